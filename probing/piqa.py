"""PIQA (section 4.1): score each solution with its goal, and choose the higher."""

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
from vlgbert.probing.fitting import Schedule, cut_validation, fit, in_batches, mlp
from vlgbert.probing.last_layer import LastLayer
from vlgbert.probing.measures import Outcome, measure
from vlgbert.probing.readers.judgements import Choice

SCHEDULES = {
    "linear": Schedule(learning_rate=1e-3, patience=10, most_rounds=50),
    "mlp": Schedule(learning_rate=3e-4, patience=10, most_rounds=50),
    "last_layer": Schedule(learning_rate=1e-4, patience=2, most_rounds=8),
}
_HIDDEN = 512
_FARTHEST_DISTANCE = 5

# From candidates' indices to their scores. Item `i` has the candidates `2i` and `2i + 1`.
Scorer = Callable[[np.ndarray], Tensor]


def distance_group(choice: Choice) -> str:
    """How many words must change to turn one solution into the other."""
    first, second = (solution.split() for solution in choice.solutions)
    # Words on one side alone each cost an edit, which spares most long pairs the quadratic search.
    is_far = len(set(first) - set(second)) >= _FARTHEST_DISTANCE
    distance = _FARTHEST_DISTANCE if is_far else edit_distance(first, second)
    return f"{_FARTHEST_DISTANCE}+" if distance >= _FARTHEST_DISTANCE else str(max(1, distance))


class PiqaTask:
    """The public validation set is what is reported, so early stopping uses a part of the training set."""

    def __init__(
        self, train: list[Choice], test: list[Choice], probes: Sequence[str], pooling: str, device: torch.device
    ):
        self._choices, self._probes, self._pooling, self._device = [*train, *test], probes, pooling, device
        self._train, self._validation = cut_validation(len(train), "piqa")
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
        if self._pooling == "cls" and encoder.tokenizer.cls_token is None:
            raise VLGBertError(f"{encoder.name} has no [CLS] token. Pass --pooling mean.")
        if "last_layer" in self._probes:
            LastLayer(encoder, self._pooling)

    def majority(self) -> Outcome:
        hits = self._answers[self._test] == np.bincount(self._answers[self._train]).argmax()
        return Outcome(measures={f"piqa {name}": measure(hits) for name in self._probes}, curves={})

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        rows = encoder.encode([(choice.goal, solution) for choice in self._choices for solution in choice.solutions])
        every = [range(len(row["input_ids"])) for row in rows]
        top = Selection([range(1)] * len(rows) if self._pooling == "cls" else every, layer=-1, pooled=True)
        wanted = [top, Selection(every, layer=-2)] if "last_layer" in self._probes else [top]
        vectors, *below = (states[:, 0] for states in encoder.select(rows, *wanted))
        outcome = Outcome(measures={}, curves={})
        for name in self._probes:
            torch.manual_seed(seed)
            probe, scorer = self._tuned(encoder, rows, *below) if name == "last_layer" else self._frozen(name, vectors)
            hits = self._train_and_test(probe, scorer, SCHEDULES[name], seed)
            outcome["measures"][f"piqa {name}"] = measure(hits)
            outcome["curves"][f"piqa {name}: accuracy by edit distance"] = {
                str(group): float(hits[self._distances == group].mean()) for group in np.unique(self._distances)
            }
        return outcome

    def _frozen(self, name: str, stored: np.ndarray) -> tuple[nn.Module, Scorer]:
        vectors, width = torch.tensor(stored, device=self._device), stored.shape[1]
        probe = (nn.Linear(width, 1) if name == "linear" else mlp(width, _HIDDEN, 1)).to(self._device)
        return probe, lambda candidates: probe(vectors[candidates])

    def _tuned(self, encoder: Encoder, rows: list[Encoded], below: np.ndarray) -> tuple[nn.Module, Scorer]:
        lengths = np.array([len(row["input_ids"]) for row in rows])
        edges = np.cumsum([0, *lengths])
        layer, head = LastLayer(encoder, self._pooling), nn.Linear(below.shape[1], 1).to(encoder.model.device)

        def scores_of(part: np.ndarray) -> Tensor:
            return head(layer([rows[i] for i in part], [below[edges[i] : edges[i + 1]] for i in part]))

        def scorer(candidates: np.ndarray) -> Tensor:
            # Lengths vary tenfold, and on a CPU padding costs as much as text.
            parts = [list(range(len(candidates)))]
            if encoder.model.device.type == "cpu":
                parts = list(batches_by_length(lengths[candidates].tolist(), budget=512))
            return torch.cat([scores_of(candidates[part]) for part in parts])[np.argsort(sum(parts, []))]

        return nn.ModuleList([layer, head]), scorer

    def _train_and_test(self, probe: nn.Module, scorer: Scorer, schedule: Schedule, seed: int) -> np.ndarray:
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
