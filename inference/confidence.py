"""Decide when a classifier abstains, from its scores on checked rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vlgbert.corpora.tasks import Task
from vlgbert.errors import VLGBertError
from vlgbert.hub import format_1
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.certification import CONFIDENCE, certify, fewest_rows, rows_needed
from vlgbert.logs import log

CALIBRATION_FILE = "calibration.json"
LOW_SCORE, OUT_OF_DISTRIBUTION = "the score is under the threshold", "the text is unlike every class"
_UNFAMILIAR_SHARE = 0.01


@dataclass(frozen=True)
class Abstention:
    """A rule for leaving a row without a label.

    Args:
        min_logit: A text whose logits are all lower is out of distribution. Its probabilities would not show that.
        low_score: The reason to give for a score under `min_score`.
    """

    min_score: float
    min_logit: float | None = None
    low_score: str = LOW_SCORE

    def reason(self, logits: np.ndarray, task: Task) -> str | None:
        """Return why the row gets no label, or None if it gets one."""
        if task.confidence(logits) < self.min_score:
            return self.low_score
        return OUT_OF_DISTRIBUTION if self.min_logit is not None and logits.max() < self.min_logit else None


@dataclass(frozen=True)
class Calibration:
    """A classifier's scores on checked rows that it had not learnt, and whether each answer was right."""

    scores: np.ndarray
    right: np.ndarray
    min_logit: float | None = None

    @classmethod
    def of(cls, logits: np.ndarray, targets: np.ndarray, task: Task, is_cosine: bool) -> Self:
        """Return the calibration from the logits and targets of checked rows.

        Out-of-distribution texts are detected only with a cosine classifier, since only there does a low logit mean
        that a text is far from a class.
        """
        right = task.are_right(logits, targets)
        has_floor = is_cosine and task.is_exclusive and right.any()
        min_logit = float(np.quantile(logits[right].max(axis=1), _UNFAMILIAR_SHARE)) if has_floor else None
        scores = task.confidence(logits)
        order = np.argsort(-scores)  # The file is published, so it must not reveal the rows' order.
        return cls(scores[order], right[order], min_logit)

    @classmethod
    def load(cls, stored: StoredModel) -> Self:
        """Read a model's calibration. It has no rows if the model has none that can be trusted."""
        content = stored.read(CALIBRATION_FILE)
        if not content or ("source" not in content and format_1.has_unsound_calibration(stored)):
            return cls(np.zeros(0), np.zeros(0, bool))
        return cls(np.array(content["scores"]), np.array(content["right"], bool), content["min_logit"])

    def as_json(self, source: str) -> dict[str, object]:
        """Return the stored form. `source` is the rows' origin: "out-of-fold", "held-out", "checked" or "exported"."""
        scores, right = self.scores.tolist(), self.right.tolist()
        return {"source": source, "scores": scores, "right": right, "min_logit": self.min_logit}

    def abstention(self, precision: float) -> Abstention:
        """Return the rule that guarantees `precision`. Where the rows certify no threshold, it answers nothing."""
        wanted = f"{100 * precision:g}%"
        if threshold := certify(self.scores, self.right, precision):
            log.info(
                f"Answering where the score is at least {threshold.min_score:.3f}. At that threshold, "
                f"{threshold.right:,} of {threshold.answered:,} checked rows were right, "
                f"which guarantees {wanted} with {CONFIDENCE:.0%} confidence."
            )
            return Abstention(threshold.min_score, self.min_logit)
        shortfall = self.shortfall(precision)
        log.warning(f"No row is answered: {shortfall}. Supply them with `vlgbert calibrate MODEL FILE`.")
        return Abstention(np.inf, low_score=shortfall)

    def shortfall(self, precision: float) -> str:
        """Return a phrase that says why these rows do not certify `precision`, and how many rows would."""
        wanted, rows = f"{100 * precision:g}%", len(self.scores)
        needed, fewest = rows_needed(self.scores, self.right, precision), fewest_rows(precision)
        if not rows:
            return f"guaranteeing {wanted} takes at least {fewest:,} checked rows, and there are none"
        if needed:
            return f"{rows:,} checked rows are too few to guarantee {wanted}, and about {needed:,} would do"
        return (
            f"guaranteeing {wanted} takes at least {fewest:,} checked rows that are confidently right, "
            f"and among the {rows:,} here even the confident answers are wrong too often"
        )


def check_thresholds(task: Task, min_score: float | None, precision: float | None) -> None:
    """Refuse a `min_score` or `precision` that is out of range, given with the other, or given for a regressor."""
    if min_score is None and precision is None:
        return
    if not task.has_classes:
        raise VLGBertError("--min_score and --precision need a model with classes, and this is a regressor.")
    is_min_score = precision is None and min_score is not None and 0 <= min_score <= 1
    if not (is_min_score or (min_score is None and precision is not None and 0 < precision < 1)):
        raise VLGBertError("Give either --min_score or --precision, as a share between 0 and 1, such as 0.95.")
