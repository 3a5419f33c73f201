"""Find a score threshold whose precision is guaranteed, by a binomial test on checked rows."""

import math
from dataclasses import dataclass

import numpy as np

CONFIDENCE = 0.9
# Scores cannot predict label errors, so choosing the first test reserves this share of the allowed errors for them.
_UNFORESEEN_ERRORS = 0.25
_MAX_SUGGESTED_ROWS = 20_000


@dataclass(frozen=True)
class Threshold:
    """A certified threshold: `answered` checked rows score at least `min_score`, and `right` of those were right."""

    min_score: float
    answered: int
    right: int


def allowed_errors(rows: int, precision: float) -> np.ndarray:
    """Return the most errors that still certify `precision` among 1, 2, ... `rows` answers; -1 where none does.

    The binomial distribution function is updated row by row, because an export runs without SciPy.
    """

    def probability(errors: int, trials: int) -> float:
        ways = math.lgamma(trials + 1) - math.lgamma(errors + 1) - math.lgamma(trials - errors + 1)
        return math.exp(ways + errors * math.log1p(-precision) + (trials - errors) * math.log(precision))

    allowed, errors, p_value = np.empty(rows, int), 0, 1.0
    for trials in range(1, rows + 1):
        p_value -= (1 - precision) * probability(errors, trials - 1)
        if p_value <= 1 - CONFIDENCE:
            errors += 1
            p_value += probability(errors, trials)
        allowed[trials - 1] = errors - 1
    return allowed


def _first_test(ranked_scores: np.ndarray, allowed: np.ndarray, sizes: np.ndarray, precision: float) -> int:
    """Return the index in `sizes` of the set that is likeliest to pass, judged by its scores and not its labels."""
    rate = np.cumsum(1 - ranked_scores)[sizes - 1] / sizes
    rate += (1 - rate) * _UNFORESEEN_ERRORS * (1 - precision)
    return int(np.argmax((allowed[sizes - 1] + 0.5 - sizes * rate) / np.sqrt(sizes * rate * (1 - rate) + 1e-12)))


def certify(scores: np.ndarray, right: np.ndarray, precision: float) -> Threshold | None:
    """Return the lowest threshold at which the answers' true precision is at least `precision`, with 90% confidence.

    The set of answered rows grows, from the highest scores down, until a test fails. Tests in a fixed sequence
    need no correction for their number (Angelopoulos et al. 2021, "Learn then Test").
    """
    order = np.argsort(-scores, kind="stable")
    ranked, errors, allowed = scores[order], np.cumsum(~right[order]), allowed_errors(len(scores), precision)
    ends_tie = np.diff(ranked, append=-np.inf) < 0
    sizes = np.flatnonzero(ends_tie & (allowed >= 0)) + 1
    if not len(sizes):
        return None
    sizes = sizes[_first_test(ranked, allowed, sizes, precision) :]
    passed = sizes[np.logical_and.accumulate(errors[sizes - 1] <= allowed[sizes - 1])]
    if not len(passed):
        return None
    answered = int(passed[-1])
    return Threshold(float(ranked[answered - 1]), answered, answered - int(errors[answered - 1]))


def fewest_rows(precision: float) -> int:
    """Return how many answers, all of them right, are needed to certify `precision`."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(precision))


def rows_needed(scores: np.ndarray, right: np.ndarray, precision: float) -> int | None:
    """Estimate how many checked rows would certify `precision`, if they fared as the confident ones here do.

    Returns None where even the confident rows are wrong too often.
    """
    if not len(scores):
        return fewest_rows(precision)
    sizes = np.arange(1, len(scores) + 1)
    rates = np.cumsum(~right[np.argsort(-scores, kind="stable")]) / sizes
    allowed, answers = allowed_errors(_MAX_SUGGESTED_ROWS, precision), np.arange(1, _MAX_SUGGESTED_ROWS + 1)
    estimates = [
        math.ceil(answers[passes.argmax()] * len(scores) / size)
        for size in {math.ceil(len(scores) * tenths / 10) for tenths in range(2, 11)}
        if (passes := allowed >= rates[size - 1] * answers).any()
    ]
    if not estimates:
        return None
    # If these rows should have sufficed, they failed by chance. Ask for enough further rows to allow one more error.
    return min(estimates) if min(estimates) > len(scores) else len(scores) + fewest_rows(precision)
