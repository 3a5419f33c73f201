"""How sure a classifier is, and which answers it should leave for a person."""

from dataclasses import dataclass

import numpy as np

from vlgbert.corpora.labels import MULTI_LABEL, REGRESSION
from vlgbert.errors import VLGBertError
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log

CALIBRATION_FILE = "calibration.json"
_TOLERATED_SHORTFALL = 0.05


def label_scores(logits: np.ndarray, problem_type: str) -> np.ndarray:
    """Probabilities, or for regression the values themselves."""
    logits = logits.astype(float)
    if problem_type == REGRESSION:
        return logits
    if problem_type == MULTI_LABEL:
        return np.exp(-np.logaddexp(0, -logits))
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def confidence(logits: np.ndarray, problem_type: str) -> np.ndarray:
    """The probability of each row's whole answer."""
    scores = label_scores(logits, problem_type)
    return np.maximum(scores, 1 - scores).prod(axis=-1) if problem_type == MULTI_LABEL else scores.max(axis=-1)


@dataclass(frozen=True)
class Threshold:
    """Of the rows on which it was set, `answered` score at least `min_score`, and `right` of those were right."""

    min_score: float | None = None
    answered: int = 0
    right: int = 0

    @property
    def lower_bound(self) -> float:
        """On their precision, at 95% from one side (Wilson)."""
        z, share = 1.645, self.right / self.answered
        spread = z * np.sqrt(share * (1 - share) / self.answered + (z / self.answered / 2) ** 2)
        return float((share + z**2 / self.answered / 2 - spread) / (1 + z**2 / self.answered))


def find_threshold(scores: np.ndarray, right: np.ndarray, precision: float, trust_in_scores: float = 0) -> Threshold:
    """The lowest score from which the answers reach `precision`.

    A few rows reach it by luck. With `trust_in_scores`, that share of each outcome is replaced by its calibrated
    probability, which is far less noisy.
    """
    order = np.argsort(-scores, kind="stable")
    ranked, hits = scores[order], right[order].astype(float)
    means = np.cumsum(trust_in_scores * ranked + (1 - trust_in_scores) * hits) / np.arange(1, len(hits) + 1)
    ends_tie = np.append(np.diff(ranked) < 0, True)
    if not len(reached := np.flatnonzero((means >= precision - 1e-9) & ends_tie)):
        return Threshold()
    return Threshold(float(ranked[reached[-1]]), int(reached[-1]) + 1, int(hits[: reached[-1] + 1].sum()))


@dataclass(frozen=True)
class Abstention:
    """Scores share out all the probability, even where a text is like no class. Its logits are then all low."""

    min_score: float
    min_logit: float | None = None

    def answers(self, logits: np.ndarray, problem_type: str) -> bool:
        is_familiar = self.min_logit is None or logits.max() >= self.min_logit
        return bool(is_familiar and confidence(logits, problem_type) >= self.min_score)


def abstention(stored: StoredModel, min_score: float | None, precision: float | None) -> Abstention | None:
    """The rule that the user asks for, if any."""
    if min_score is None and precision is None:
        return None
    if stored.schema.problem_type == REGRESSION:
        raise VLGBertError("--min_score and --precision need a model with classes, and this is a regressor.")
    if precision is None and min_score is not None and 0 <= min_score <= 1:
        return Abstention(min_score)
    if min_score is None and precision is not None and 0 < precision < 1:
        return _for_precision(stored, precision)
    raise VLGBertError("Give either --min_score or --precision, as a share between 0 and 1, such as 0.95.")


def _for_precision(stored: StoredModel, precision: float) -> Abstention:
    if not (held_out := stored.read(CALIBRATION_FILE)):
        raise VLGBertError(
            f"{stored.name} has no held-out predictions from which to set a precision. "
            "Take a --min_score from `vlgbert evaluate` on labelled rows."
        )
    scores = np.array(held_out["scores"])
    found = find_threshold(scores, np.array(held_out["right"]), precision, trust_in_scores=0.5)
    wanted = f"{100 * precision:g}%"
    if found.min_score is None:
        log.warning(
            f"Too few rows stand behind a precision of {wanted}: at no score do the {len(scores):,} held-out rows "
            "reach it, so no row is answered. Label more rows, or ask for less."
        )
        return Abstention(np.inf)
    log.info(
        f"Answering from a score of {found.min_score:.3f}, "
        f"where {found.right:,} of {found.answered:,} held-out rows were right."
    )
    if found.lower_bound < precision - min(_TOLERATED_SHORTFALL, 1 - precision):
        log.warning(
            f"Too few rows stand behind a precision of {wanted}: those {found.answered:,} vouch only for "
            f"{found.lower_bound:.0%}. Label more rows to be sure."
        )
    return Abstention(found.min_score, held_out["min_logit"])
