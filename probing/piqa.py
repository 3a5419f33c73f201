"""PIQA (Yun, Sun and Pavlick, section 4.1): score each of two solutions with its goal, and choose the higher."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from nltk import edit_distance
from torch import Tensor, nn
from torch.nn import functional

from vlgbert.errors import VLGBertError
from vlgbert.inference.encoding import Encoded
from vlgbert.parsing_vlgbert import batches_by_length
from vlgbert.probing.encoder import Encoder, Selection
from vlgbert.probing.fitting import Schedule, fit, in_batches, mlp, split_validation
from vlgbert.probing.last_layer import LastLayer
from vlgbert.probing.measures import Outcome, measure
from vlgbert.probing.readers.judgements import Choice

SCHEDULES = {
    "linear": Schedule(learning_rate=1e-3, patience=10, max_rounds=50),
    "mlp": Schedule(learning_rate=3e-4, patience=10, max_rounds=50),
    "last_layer": Schedule(learning_rate=1e-4, patience=2, max_rounds=8),
}
_MLP_HIDDEN_SIZE = 512
_MAX_DISTANCE = 5

# Maps the indices of candidate solutions to their scores. Item `i` has the candidates `2i` and `2i + 1`.
Scorer = Callable[[np.ndarray], Tensor]


def distance_group(choice: Choice) -> str:
    """Return the edit distance in words between the two solutions, as one of "1" to "4", or "5+"."""
    first, second = (solution.split() for solution in choice.solutions)
    # Each word that only one solution has costs an edit. This bound avoids the quadratic search for most long pairs.
    is_far = len(set(first) - set(second)) >= _MAX_DISTANCE
    distance = _MAX_DISTANCE if is_far else edit_distance(first, second)
    return f"{_MAX_DISTANCE}+" if distance >= _MAX_DISTANCE else str(max(1, distance))


class PiqaTask:
    """The PIQA probes. The public validation set is the test set, so early stopping uses part of the training set."""

    def __init__(
        self, train: list[Choice], test: list[Choice], probes: Sequence[str], pooling: str, device: torch.device
    ):
        self._choices, self._probes, self._pooling, self._device = [*train, *test], probes, pooling, device
        self._train, self._validation = split_validation(len(train), "piqa")
        self._test = np.arange(len(test)) + len(train)
        self._answers = np.array([choice.answer for choice in self._choices])
        self._distances = np.array(list(map(distance_group, test)))
        self.content = [train, test, list(probes), pooling]
        self.counts = {
            "training items": len(self._train),
            "validation items": len(self._validation),
            "test items": len(test),
        }

    def check(self, encoder: Encoder) -> None:
        """Raise an error if the chosen pooling or probes cannot run on this encoder."""
        if self._pooling == "cls" and encoder.tokenizer.cls_token is None:
            raise VLGBertError(f"{encoder.name} has no [CLS] token. Pass --pooling mean.")
        if "last_layer" in self._probes:
            LastLayer(encoder, self._pooling)

    def majority(self) -> Outcome:
        hits = self._answers[self._test] == np.bincount(self._answers[self._train]).argmax()
        return Outcome(measures={f"piqa {name}": measure(hits) for name in self._probes}, curves={})

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        rows = encoder.encode([(choice.goal, solution) for choice in self._choices for solution in choice.solutions])
        all_tokens = [range(len(row["input_ids"])) for row in rows]
        pooled_tokens = [range(1)] * len(rows) if self._pooling == "cls" else all_tokens
        selections = [Selection(pooled_tokens, layer=-1, pooled=True)]
        if "last_layer" in self._probes:
            selections.append(Selection(all_tokens, layer=-2))
        features = [hidden_states[:, 0] for hidden_states in encoder.select(rows, *selections)]
        outcome = Outcome(measures={}, curves={})
        for name in self._probes:
            torch.manual_seed(seed)
            if name == "last_layer":
                probe, scorer = self._last_layer_probe(encoder, rows, features[1])
            else:
                probe, scorer = self._frozen_probe(name, features[0])
            hits = self._train_and_test(probe, scorer, SCHEDULES[name], seed)
            outcome["measures"][f"piqa {name}"] = measure(hits)
            outcome["curves"][f"piqa {name}: accuracy by edit distance"] = {
                str(group): float(hits[self._distances == group].mean()) for group in np.unique(self._distances)
            }
        return outcome

    def _frozen_probe(self, name: str, embeddings: np.ndarray) -> tuple[nn.Module, Scorer]:
        """Return a linear or MLP probe of the pooled embeddings, and its scorer."""
        vectors, width = torch.tensor(embeddings, device=self._device), embeddings.shape[1]
        probe = (nn.Linear(width, 1) if name == "linear" else mlp(width, _MLP_HIDDEN_SIZE, 1)).to(self._device)
        return probe, lambda candidates: probe(vectors[candidates])

    def _last_layer_probe(
        self, encoder: Encoder, rows: list[Encoded], layer_inputs: np.ndarray
    ) -> tuple[nn.Module, Scorer]:
        """Return a trainable copy of the last layer with a linear head, and its scorer."""
        lengths = np.array([len(row["input_ids"]) for row in rows])
        offsets = np.cumsum([0, *lengths])
        layer, head = LastLayer(encoder, self._pooling), nn.Linear(layer_inputs.shape[1], 1).to(encoder.model.device)

        def scores_of(batch: np.ndarray) -> Tensor:
            return head(layer([rows[i] for i in batch], [layer_inputs[offsets[i] : offsets[i + 1]] for i in batch]))

        def scorer(candidates: np.ndarray) -> Tensor:
            # On a CPU, group by length: lengths vary tenfold, and padding costs as much as text.
            batches = [list(range(len(candidates)))]
            if encoder.model.device.type == "cpu":
                batches = list(batches_by_length(lengths[candidates].tolist(), budget=512))
            return torch.cat([scores_of(candidates[batch]) for batch in batches])[np.argsort(sum(batches, []))]

        return nn.ModuleList([layer, head]), scorer

    def _train_and_test(self, probe: nn.Module, scorer: Scorer, schedule: Schedule, seed: int) -> np.ndarray:
        """Train the probe, and return whether it answers each test item correctly."""

        def logits(items: np.ndarray) -> Tensor:
            return scorer((2 * items[:, None] + [0, 1]).ravel()).view(-1, 2)

        def loss_of(items: np.ndarray) -> Tensor:
            scores = logits(items)
            return functional.cross_entropy(scores, torch.from_numpy(self._answers[items]).to(scores.device))

        @torch.no_grad()
        def hits(items: np.ndarray) -> np.ndarray:
            return torch.cat(list(map(logits, in_batches(items)))).argmax(dim=1).cpu().numpy() == self._answers[items]

        fit(probe, loss_of, lambda: float(hits(self._validation).mean()), self._train, schedule, seed)
        return hits(self._test)
