"""What a probe returns, and how two models' returns are compared."""

from collections.abc import Sequence
from typing import NotRequired, Protocol, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from vlgbert.probing.encoder import Encoder


class Measure(TypedDict):
    """A score as `sum(gained) / sum(possible)` over test items. Accuracy, micro-F1 and means all take this form."""

    gained: list[float]
    possible: list[float]


class Outcome(TypedDict):
    """One seed's measures, and its curves: further scores, each along some axis."""

    measures: dict[str, Measure]
    curves: dict[str, dict[str, float]]


class Difference(TypedDict):
    difference: float
    interval: list[float]
    verdict: str
    p: float
    corrected_p: NotRequired[float]


class Task(Protocol):
    counts: dict[str, int]

    @property
    def content(self) -> object:
        """All that its outcomes depend on, beside the encoder and the seed."""

    def run(self, encoder: Encoder, seed: int) -> Outcome: ...

    def majority(self) -> Outcome: ...


def measure(gained: ArrayLike, possible: ArrayLike = 1) -> Measure:
    values = np.asarray(gained, dtype=float)
    return Measure(gained=values.round(6).tolist(), possible=np.broadcast_to(possible, values.shape).tolist())


def score(measured: Measure) -> float:
    return sum(measured["gained"]) / (sum(measured["possible"]) or 1)


def _influences(runs: Sequence[Measure]) -> np.ndarray:
    """How far each item pulls the score, by the delta method, averaged over seeds."""
    pulls = [
        (np.array(run["gained"]) - score(run) * np.array(run["possible"])) / (np.mean(run["possible"]) or 1)
        for run in runs
    ]
    return np.mean(pulls, axis=0)


def paired_difference(runs: Sequence[Measure], reference: Sequence[Measure]) -> Difference:
    """The mean difference of two models on the same items, with a 95% interval for both item and seed noise.

    Runs are paired by position; a single run is paired with all. The two variances are added, with Satterthwaite's
    degrees of freedom. That counts their interaction twice, so the interval errs on the wide side.
    """
    by_seed = np.array(list(map(score, runs))) - np.array(list(map(score, reference)))
    by_item = _influences(runs) - _influences(reference)
    parts = [(values.var(ddof=1) / len(values), len(values) - 1) for values in (by_seed, by_item) if len(values) > 1]
    variance = sum(part for part, _ in parts)
    difference = float(by_seed.mean())
    margin, p = 0.0, float(not parts or abs(difference) <= 1e-9)
    if variance > 1e-20:
        freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
        margin = float(stats.t.ppf(0.975, freedom) * np.sqrt(variance))
        p = float(2 * stats.t.sf(abs(difference) / np.sqrt(variance), freedom))
    is_significant = bool(parts) and abs(difference) > margin + 1e-9
    return {
        "difference": difference,
        "interval": [difference - margin, difference + margin],
        "verdict": ("higher" if difference > 0 else "lower") if is_significant else "no significant difference",
        "p": p,
    }


def correct_together(differences: Sequence[Difference]) -> None:
    """Holm's correction: the chance that any `corrected_p` under 0.05 is a false finding is at most 0.05."""
    highest = 0.0
    for rank, found in enumerate(sorted(differences, key=lambda found: found["p"])):
        found["corrected_p"] = highest = min(1.0, max(highest, (len(differences) - rank) * found["p"]))
