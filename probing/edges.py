"""Edge probing (Yun, Sun and Pavlick, section 4.2): one probe for all ten tasks, which labels one span or two."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vlgbert.logs import log
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.fitting import Schedule, fit, in_batches, mlp, sample, split_validation
from vlgbert.probing.measures import Measure, Outcome, measure, score
from vlgbert.probing.readers.spans import Annotated
from vlgbert.segmentation_vlgbert import Span

_WIDTH = 256
# The layer weights' logits are scaled by this. At the classifier's learning rate they would otherwise barely move.
_MIX_SCALE = 10.0
_MAX_ATTENTION_LOGIT = 20.0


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
        return (_MIX_SCALE * self.mix).softmax(dim=0)

    def forward(self, hidden_states: Tensor, spans: Tensor) -> Tensor:
        """Return the logits, as [targets, labels].

        Args:
            hidden_states: [tokens, layers, width].
            spans: [targets, spans, 2], each span's start and end among those tokens.
        """
        weights = self.layer_weights.expand(len(hidden_states), 1, -1)
        mixed = self.dropout(torch.bmm(weights, hidden_states.float())[:, 0])
        pooled = []
        for project, attend, (starts, ends) in zip(
            self.projections, self.attentions, spans.permute(1, 2, 0), strict=True
        ):
            values = project(mixed)
            attention = attend(values).clamp(-_MAX_ATTENTION_LOGIT, _MAX_ATTENTION_LOGIT).exp()
            # A softmax within each span: sum the weighted values and the weights, and divide.
            lengths = ends - starts
            offsets = lengths.cumsum(0) - lengths
            shifts = (starts - offsets).repeat_interleave(lengths)
            token_indices = shifts + torch.arange(len(shifts), device=shifts.device)
            sums = functional.embedding_bag(
                token_indices, torch.cat([attention * values, attention], dim=1), offsets, mode="sum"
            )
            pooled.append(sums[:, :-1] / sums[:, -1:])
        return self.classifier(torch.cat(pooled, dim=1))


def _character_spans(words: Sequence[str]) -> list[Span]:
    """Return each word's start and end in the text that joins the words with spaces."""
    starts = accumulate((len(word) + 1 for word in words), initial=0)
    return [(start, start + len(word)) for word, start in zip(words, starts, strict=False)]


class SpanFeatures:
    """The hidden states of the tokens that are inside some target's span, and the spans as ranges of those tokens."""

    def __init__(self, encoder: Encoder, sentences: Sequence[Annotated]):
        texts = [" ".join(sentence.words) for sentence in sentences]
        rows, word_tokens = encoder.locate(texts, [_character_spans(sentence.words) for sentence in sentences])
        positions, self._spans = [], []
        without_tokens = 0
        for sentence, tokens_by_word in zip(sentences, word_tokens, strict=True):
            span_tokens = [
                [sum(tokens_by_word[start:end], []) for start, end in target.spans] for target in sentence.targets
            ]
            without_tokens += sum(not all(spans) for spans in span_tokens)
            bounds = np.array(
                [[(tokens[0], tokens[-1] + 1) if tokens else (0, 1) for tokens in spans] for spans in span_tokens]
            )
            kept = sorted({token for start, end in bounds.reshape(-1, 2).tolist() for token in range(start, end)})
            positions.append(kept)
            self._spans.append(np.searchsorted(kept, bounds))
        if without_tokens:
            log.warning(
                f"{without_tokens:,} target(s) have a span without tokens. The text's first token is used instead."
            )
        self.hidden_states = encoder.hidden_states(rows, positions)
        self._offsets = np.cumsum([0, *map(len, positions)])

    def batch(self, items: np.ndarray, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the inputs of `EdgeProbe` for the sentences with these indices."""
        hidden_states = [self.hidden_states[self._offsets[item] : self._offsets[item + 1]] for item in items]
        shifts = accumulate(map(len, hidden_states), initial=0)
        spans = [self._spans[item] + shift for item, shift in zip(items, shifts, strict=False)]
        return torch.from_numpy(np.concatenate(hidden_states)).to(device), torch.from_numpy(np.concatenate(spans)).to(
            device
        )


class EdgeTask:
    """An edge-probing task, scored by micro-F1, which equals accuracy if every target has one label.

    The test items, over which intervals are computed, are the sentences.
    """

    def __init__(
        self,
        name: str,
        splits: dict[str, list[Annotated]],
        max_train_samples: int | None,
        max_eval_samples: int | None,
        max_rounds: int,
        device: torch.device,
    ):
        self.schedule = Schedule(learning_rate=1e-3, patience=4, max_rounds=max_rounds)
        self._name, self._device = name, device
        train, test = sample(splits["train"], max_train_samples), sample(splits["test"], max_eval_samples)
        dev = sample(splits.get("dev", []), max_eval_samples)
        self._train, self._validation = np.arange(len(train)), np.arange(len(dev)) + len(train)
        if not dev:
            self._train, self._validation = split_validation(len(train), name)
        self._test = np.arange(len(test)) + len(train) + len(dev)
        self._sentences = [*train, *dev, *test]
        self.content = [self._sentences, max_rounds]
        targets = [target for sentence in self._sentences for target in sentence.targets]
        labels = sorted({label for target in targets for label in target.labels})
        self.is_single_label = all(len(target.labels) == 1 for target in targets)
        self._gold = [
            np.array([[label in target.labels for label in labels] for target in sentence.targets])
            for sentence in self._sentences
        ]
        parts = {"training": self._train, "validation": self._validation, "test": self._test}
        self.counts = {f"{part} sentences": len(items) for part, items in parts.items()}
        self.counts.update({"test targets": len(self._labels_of(self._test)), "labels": len(labels)})

    def _labels_of(self, items: np.ndarray) -> np.ndarray:
        """Return the gold labels of these sentences' targets, as booleans [targets, labels]."""
        return np.concatenate([self._gold[item] for item in items])

    def _micro_f1(self, logits: np.ndarray, items: np.ndarray) -> Measure:
        """Return the numerator and the denominator of micro-F1 for each of these sentences."""
        gold = self._labels_of(items)
        predicted = np.arange(gold.shape[1]) == logits.argmax(axis=1)[:, None] if self.is_single_label else logits > 0
        gained = 2 * (predicted & gold).sum(axis=1)
        possible = predicted.sum(axis=1) + gold.sum(axis=1)
        starts = np.cumsum([0, *(len(self._gold[item]) for item in items[:-1])])
        return measure(np.add.reduceat(gained, starts), np.add.reduceat(possible, starts))

    def majority(self) -> Outcome:
        """Score the baseline that predicts the most frequent label, and any other that over half the targets have."""
        frequencies = self._labels_of(self._train).mean(axis=0)
        frequencies[frequencies.argmax()] = 1
        logits = np.tile(frequencies - 0.5, (self.counts["test targets"], 1))
        return Outcome(measures={self._name: self._micro_f1(logits, self._test)}, curves={})

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        features = SpanFeatures(encoder, self._sentences)
        torch.manual_seed(seed)
        _, layers, width = features.hidden_states.shape
        spans_per_target = len(self._sentences[0].targets[0].spans)
        probe = EdgeProbe(layers, width, spans_per_target, self.counts["labels"]).to(self._device)

        def loss_of(items: np.ndarray) -> Tensor:
            logits = probe(*features.batch(items, self._device))
            gold = torch.from_numpy(self._labels_of(items)).to(logits)
            loss = functional.cross_entropy if self.is_single_label else functional.binary_cross_entropy_with_logits
            return loss(logits, gold)

        @torch.no_grad()
        def evaluate(items: np.ndarray) -> Measure:
            logits = torch.cat([probe(*features.batch(batch, self._device)) for batch in in_batches(items)])
            return self._micro_f1(logits.cpu().numpy(), items)

        best = fit(probe, loss_of, lambda: score(evaluate(self._validation)), self._train, self.schedule, seed)
        log.info(f"{self._name}: {best:.1%} on the validation sentences.")
        weights = {str(layer): weight for layer, weight in enumerate(probe.layer_weights.tolist())}
        return Outcome(measures={self._name: evaluate(self._test)}, curves={f"{self._name}: weight by layer": weights})
