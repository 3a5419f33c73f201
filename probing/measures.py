"""Define what a probing task returns, and test the difference between two models for significance."""

from collections.abc import Sequence
from typing import NotRequired, Protocol, TypedDict

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from vlgbert.probing.encoder import Encoder


class Measure(TypedDict):
    """A score by test item, whose value is `sum(gained) / sum(possible)`. Accuracy, micro-F1 and means all fit this."""

    gained: list[float]
    possible: list[float]


class HeadScores(TypedDict):
    """For some `words`, each attention head's accuracy as [layers][heads], and that of the best fixed `offset`."""

    words: int
    heads: list[list[float]]
    offset: int
    offset_accuracy: float


class Outcome(TypedDict):
    """The results of one seed: scores by name, curves such as a score by layer, and attention heads by relation."""

    measures: dict[str, Measure]
    curves: dict[str, dict[str, float]]
    attention: NotRequired[dict[str, HeadScores]]


class Difference(TypedDict):
    """The difference between two models' scores, with its 95% interval and its p-value."""

    difference: float
    interval: list[float]
    verdict: str
    p: float
    corrected_p: NotRequired[float]


class Task(Protocol):
    """A probing task with its data loaded. `counts` has the sizes that the report shows."""

    counts: dict[str, int]

    @property
    def content(self) -> object:
        """Return everything that the results depend on, apart from the encoder and the seed."""

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        """Probe the encoder, and return its results."""

    def majority(self) -> Outcome:
        """Return the results of the majority baseline, which uses no encoder."""


def measure(gained: ArrayLike, possible: ArrayLike = 1) -> Measure:
    """Return the `Measure` of these values by test item. By default its score is their mean."""
    values = np.asarray(gained, dtype=float)
    return Measure(gained=values.round(6).tolist(), possible=np.broadcast_to(possible, values.shape).tolist())


def score(measured: Measure) -> float:
    """Return a measure's value over all its test items."""
    return sum(measured["gained"]) / (sum(measured["possible"]) or 1)


def _influences(runs: Sequence[Measure]) -> np.ndarray:
    """Return each test item's influence on the score, by the delta method, averaged over seeds."""
    by_run = [
        (np.array(run["gained"]) - score(run) * np.array(run["possible"])) / (np.mean(run["possible"]) or 1)
        for run in runs
    ]
    return np.mean(by_run, axis=0)


def paired_difference(runs: Sequence[Measure], reference: Sequence[Measure]) -> Difference:
    """Return the mean difference of two models on the same items, with a 95% interval over both items and seeds.

    Runs are paired by position, and a single run is paired with all. The two variances are added, with Satterthwaite's
    degrees of freedom. That counts their interaction twice, so the interval is conservative.
    """
    by_seed = np.array(list(map(score, runs))) - np.array(list(map(score, reference)))
    by_item = _influences(runs) - _influences(reference)
    components = [
        (values.var(ddof=1) / len(values), len(values) - 1) for values in (by_seed, by_item) if len(values) > 1
    ]
    variance = sum(component for component, _ in components)
    difference = float(by_seed.mean())
    margin, p = 0.0, float(not components or abs(difference) <= 1e-9)
    if variance > 1e-20:
        degrees_of_freedom = variance**2 / sum(component**2 / degrees for component, degrees in components)
        margin = float(stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance))
        p = float(2 * stats.t.sf(abs(difference) / np.sqrt(variance), degrees_of_freedom))
    is_significant = bool(components) and abs(difference) > margin + 1e-9
    return {
        "difference": difference,
        "interval": [difference - margin, difference + margin],
        "verdict": ("higher" if difference > 0 else "lower") if is_significant else "no significant difference",
        "p": p,
    }


def add_holm_correction(differences: Sequence[Difference]) -> None:
    """Set each difference's `corrected_p` by Holm's method, which bounds the family-wise error rate."""
    corrected = 0.0
    for rank, difference in enumerate(sorted(differences, key=lambda difference: difference["p"])):
        corrected = min(1.0, max(corrected, (len(differences) - rank) * difference["p"]))
        difference["corrected_p"] = corrected
