"""Edge probing (section 4.2): one probe that labels one span or two, for all ten tasks."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vlgbert.logs import log
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.fitting import Schedule, cut_validation, fit, in_batches, mlp, sample
from vlgbert.probing.measures import Measure, Outcome, measure, score
from vlgbert.probing.readers.spans import Annotated

_WIDTH = 256
# A dozen mixing weights would barely move at the classifier's rate within so few steps.
_MIX_SPEED = 10.0
_LARGEST_ATTENTION_LOGIT = 20.0


class EdgeProbe(nn.Module):
    """A learned mix of the layers, a projection and attentive pooling for each span, and an MLP."""

    def __init__(self, layers: int, width: int, spans: int, labels: int):
        super().__init__()
        self.mix = nn.Parameter(torch.zeros(layers))
        self.projections = nn.ModuleList(nn.Linear(width, _WIDTH) for _ in range(spans))
        self.attentions = nn.ModuleList(nn.Linear(_WIDTH, 1) for _ in range(spans))
        self.dropout = nn.Dropout(0.2)
        self.classifier = mlp(spans * _WIDTH, _WIDTH, labels, dropout=0.3)

    @property
    def layer_weights(self) -> Tensor:
        return (_MIX_SPEED * self.mix).softmax(dim=0)

    def forward(self, states: Tensor, spans: Tensor) -> Tensor:
        """`states` is [pieces, layers, width]; `spans` is [targets, spans, 2], each a range of those pieces."""
        weights = self.layer_weights.expand(len(states), 1, -1)
        mixed = self.dropout(torch.bmm(weights, states.float())[:, 0])
        pooled = []
        for project, attend, (starts, ends) in zip(
            self.projections, self.attentions, spans.permute(1, 2, 0), strict=True
        ):
            values = project(mixed)
            shares = attend(values).clamp(-_LARGEST_ATTENTION_LOGIT, _LARGEST_ATTENTION_LOGIT).exp()
            lengths = ends - starts
            offsets = lengths.cumsum(0) - lengths
            shifts = (starts - offsets).repeat_interleave(lengths)
            members = shifts + torch.arange(len(shifts), device=shifts.device)
            sums = functional.embedding_bag(members, torch.cat([shares * values, shares], dim=1), offsets, mode="sum")
            pooled.append(sums[:, :-1] / sums[:, -1:])
        return self.classifier(torch.cat(pooled, dim=1))


class SpanStates:
    """The states of those pieces that lie in a span, and each sentence's spans as ranges among its own."""

    def __init__(self, encoder: Encoder, sentences: Sequence[Annotated]):
        word_spans = [
            [
                (end - len(word) - 1, end - 1)
                for word, end in zip(words, accumulate(len(w) + 1 for w in words), strict=True)
            ]
            for words, _ in sentences
        ]
        rows, pieces = encoder.locate([" ".join(words) for words, _ in sentences], word_spans)
        positions, self._spans, unread = [], [], 0
        for (_, targets), of_word in zip(sentences, pieces, strict=True):
            inside = [[sum(of_word[start:end], []) for start, end in target.spans] for target in targets]
            unread += sum(not all(spans) for spans in inside)
            bounds = np.array([[(own[0], own[-1] + 1) if own else (0, 1) for own in spans] for spans in inside])
            positions.append(
                sorted({piece for start, end in bounds.reshape(-1, 2).tolist() for piece in range(start, end)})
            )
            self._spans.append(np.searchsorted(positions[-1], bounds))
        if unread:
            log.warning(f"{unread:,} target(s) have a span without pieces, for which the text's first piece stands in.")
        self.states = encoder.states(rows, positions)
        self._edges = np.cumsum([0, *map(len, positions)])

    def batch(self, items: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        states = [self.states[self._edges[item] : self._edges[item + 1]] for item in items]
        shifts = accumulate(map(len, states), initial=0)
        spans = [self._spans[item] + shift for item, shift in zip(items, shifts, strict=False)]
        return torch.from_numpy(np.concatenate(states)).to(device), torch.from_numpy(np.concatenate(spans)).to(device)


class EdgeTask:
    """Scored by micro-F1, with each sentence as one item. Where every target has one label, that is accuracy."""

    def __init__(
        self,
        name: str,
        splits: dict[str, list[Annotated]],
        most_train: int | None,
        most_eval: int | None,
        most_rounds: int,
        device: torch.device,
    ):
        self.schedule = Schedule(learning_rate=1e-3, patience=4, most_rounds=most_rounds)
        self._name, self._device = name, device
        train, test = sample(splits["train"], most_train), sample(splits["test"], most_eval)
        dev = sample(splits.get("dev", []), most_eval)
        self._train, self._validation = np.arange(len(train)), np.arange(len(dev)) + len(train)
        if not dev:
            self._train, self._validation = cut_validation(len(train), name)
        self._test = np.arange(len(test)) + len(train) + len(dev)
        self._sentences = [*train, *dev, *test]
        self.content = [self._sentences, most_rounds]
        targets = [target for sentence in self._sentences for target in sentence.targets]
        labels = sorted({label for target in targets for label in target.labels})
        self.is_single_label = all(len(target.labels) == 1 for target in targets)
        self._truth = [
            np.array([[label in target.labels for label in labels] for target in sentence.targets])
            for sentence in self._sentences
        ]
        parts = {"training": self._train, "validation": self._validation, "test": self._test}
        self.counts = {f"{part} sentences": len(items) for part, items in parts.items()}
        self.counts.update({"test targets": len(self._labels_of(self._test)), "labels": len(labels)})

    def _labels_of(self, items: np.ndarray) -> np.ndarray:
        return np.concatenate([self._truth[item] for item in items])

    def _micro_f1(self, logits: np.ndarray, items: np.ndarray) -> Measure:
        truth = self._labels_of(items)
        chosen = np.arange(truth.shape[1]) == logits.argmax(axis=1)[:, None] if self.is_single_label else logits > 0
        starts = np.cumsum([0, *(len(self._truth[item]) for item in items[:-1])])
        gained, possible = 2 * (chosen & truth).sum(axis=1), chosen.sum(axis=1) + truth.sum(axis=1)
        return measure(np.add.reduceat(gained, starts), np.add.reduceat(possible, starts))

    def majority(self) -> Outcome:
        shares = self._labels_of(self._train).mean(axis=0)
        shares[shares.argmax()] = 1  # The commonest label is chosen even where it holds for under half.
        logits = np.tile(shares - 0.5, (self.counts["test targets"], 1))
        return Outcome(measures={self._name: self._micro_f1(logits, self._test)}, curves={})

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        features = SpanStates(encoder, self._sentences)
        torch.manual_seed(seed)
        _, layers, width = features.states.shape
        probe = EdgeProbe(layers, width, len(self._sentences[0].targets[0].spans), self.counts["labels"]).to(
            self._device
        )

        def loss_of(items: np.ndarray) -> Tensor:
            logits = probe(*features.batch(items, self._device))
            truth = torch.from_numpy(self._labels_of(items)).to(logits)
            loss = functional.cross_entropy if self.is_single_label else functional.binary_cross_entropy_with_logits
            return loss(logits, truth)

        @torch.no_grad()
        def measured(items: np.ndarray) -> Measure:
            logits = torch.cat([probe(*features.batch(batch, self._device)) for batch in in_batches(items)])
            return self._micro_f1(logits.cpu().numpy(), items)

        best = fit(probe, loss_of, lambda: score(measured(self._validation)), self._train, self.schedule, seed)
        log.info(f"{self._name}: {best:.1%} on the validation sentences.")
        weights = {str(layer): weight for layer, weight in enumerate(probe.layer_weights.tolist())}
        return Outcome(measures={self._name: measured(self._test)}, curves={f"{self._name}: weight by layer": weights})
