"""Analyse a classifier on a labelled file: its scores, confusions, calibration and likely label errors."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.files import warn_about_lines
from vlgbert.corpora.splits import check_labels, first_copies
from vlgbert.corpora.tasks import UNSEEN, Label
from vlgbert.errors import VLGBertError
from vlgbert.evaluation.metrics import Metrics, allowing_for_more_rows, score
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.certification import certify
from vlgbert.inference.confidence import Calibration
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log, progress

_MAX_CONFUSED_PAIRS, _EXAMPLES_OF_A_PAIR = 10, 3
_PRECISIONS = (0.8, 0.9, 0.95, 0.98, 0.99)
_BINS = 10


class Mistake(TypedDict):
    """A row whose prediction differs from its label."""

    row: int
    line: int
    text: Text
    label: Label
    predicted_label: Label
    score: float


@dataclass(frozen=True)
class FilePredictions:
    """A classifier's logits for a labelled file. They are NaN for a text that it cannot read.

    Args:
        out_of_sample: As `logits`, but with the out-of-fold logits of each training row that has them.
        is_scored: The rows whose `out_of_sample` logits say how the model does on new texts.
        training_rows: How many rows the model or an ancestor has learnt; None where that is unknown.
        gain_from_rows: How much more accurate the model may be than the cross-validation models, which had fewer rows.
    """

    examples: Examples
    targets: np.ndarray
    logits: np.ndarray
    reasons: list[str | None]
    out_of_sample: np.ndarray
    is_scored: np.ndarray
    training_rows: int | None
    gain_from_rows: float

    def scores(self) -> Metrics:
        """Return the metrics. If all rows are training rows, these are in-sample and `out_of_fold` has the estimate."""
        schema, scored = self.examples.schema, self.is_scored
        estimate = score(self.out_of_sample[scored], self.targets[scored], schema) if scored.any() else None
        if estimate and self.training_rows != len(self.examples):
            return {**estimate, "training_rows": self.training_rows}
        in_sample = score(self.logits, self.targets, schema)
        return {
            **in_sample,
            "training_rows": self.training_rows,
            "out_of_fold": estimate and allowing_for_more_rows(estimate, self.gain_from_rows),
        }


def predict_file(predictor: Predictor, examples: Examples) -> FilePredictions:
    """Predict each row, and warn of the rows that cannot be used to score the model."""
    schema, source = examples.schema, examples.source
    check_labels(examples, schema)
    outputs = list(progress(predictor.read(examples.texts), "Predicting", "rows", len(examples)))
    logits, reasons = np.array([text.logits for text in outputs], float), [text.reason for text in outputs]
    is_unread = np.array(list(map(bool, reasons)))
    if is_unread.all() and not schema.task.has_classes:
        raise VLGBertError(f"{source} has no row that can be scored: {reasons[0]}.")
    fate = "are not scored" if not schema.task.has_classes else "count as errors"
    for reason in dict.fromkeys(filter(None, reasons)):
        lines = [line for line, row_reason in zip(examples.lines, reasons, strict=True) if row_reason == reason]
        warn_about_lines(source, f"{fate}, because {reason}", lines)

    training_rows = TrainingRows.load(predictor.stored)
    is_learnt, out_of_fold = training_rows.contains(examples.texts), training_rows.recall(examples.texts)
    out_of_sample = np.array([out_of_fold.get(index, row) for index, row in enumerate(logits)])
    logits[is_unread] = out_of_sample[is_unread] = np.nan
    is_scored = ~is_learnt
    is_scored[list(out_of_fold)] = training_rows.is_estimate
    if learnt := int(is_learnt.sum()):
        left_out = int((~is_scored).sum())
        fates = []
        if left_out < learnt:
            fates.append(f"{learnt - left_out:,} are scored by out-of-fold predictions")
        if left_out:
            fates.append(f"{left_out:,} cannot show how it does on new texts")
        log.warning(
            f"{source}: the model has learnt {learnt:,} of these {len(examples):,} rows: {', and '.join(fates)}."
        )
    is_known = training_rows.is_complete or learnt == len(examples)
    if not is_known:
        log.warning(f"It is unknown which rows {predictor.stored.name} has learnt. Any here would raise its scores.")
    targets = np.array([schema.target(label) for label in examples.labels])
    return FilePredictions(
        examples,
        targets,
        logits,
        reasons,
        out_of_sample,
        is_scored,
        learnt if is_known else None,
        predictor.stored.manifest.get("gain_from_rows", 0.0),
    )


def assess(predictor: Predictor, examples: Examples) -> Metrics:
    """Return what `vlgbert evaluate` prints. docs/evaluation.md describes it."""
    predictions, schema = predict_file(predictor, examples), examples.schema
    logits, targets, result = predictions.out_of_sample, predictions.targets, predictions.scores()
    is_read = ~np.isnan(logits).any(axis=1)
    result["unread_rows"] = [
        {
            "row": examples.rows[index],
            "line": examples.lines[index],
            "text": examples.texts[index],
            "reason": predictions.reasons[index],
        }
        for index in np.flatnonzero(~is_read)
    ]
    if schema.task.has_classes:
        result.update(_analyse_classes(examples, logits, targets, np.flatnonzero(predictions.is_scored & is_read)))
    readable = np.flatnonzero(is_read)
    doubts = schema.task.doubts(logits[readable], targets[readable])
    suspects = readable[np.argsort(-doubts, kind="stable")][: (doubts > schema.task.least_doubt).sum()]
    return {**result, "suspects": [_mistake(examples, index, logits[index]) for index in suspects]}


def _analyse_classes(examples: Examples, logits: np.ndarray, targets: np.ndarray, scored: np.ndarray) -> Metrics:
    """Return the confused pairs, the calibration and the coverage, from the rows whose indices are in `scored`."""
    task = examples.schema.task
    bins = calibration_bins(task.confidence(logits[scored]), task.are_right(logits[scored], targets[scored]))
    total_gap = sum(each["rows"] * abs(each["score"] - each["accuracy"]) for each in bins)
    distinct = scored[np.array(first_copies([examples.texts[index] for index in scored]), bool)]
    return {
        "confused_pairs": _confused_pairs(examples, logits, targets, scored) if task.is_exclusive else [],
        "calibration_error": total_gap / len(scored) if bins else None,
        "calibration": bins,
        "coverage": coverage_table(Calibration.of(logits[distinct], targets[distinct], task, is_cosine=False)),
    }


def calibration_bins(scores: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    """Return the mean score, the accuracy and the number of rows in each tenth of the score range that has rows."""
    bin_ids = (scores * _BINS).astype(int).clip(max=_BINS - 1)
    return [
        {"score": float(scores[in_bin].mean()), "accuracy": float(right[in_bin].mean()), "rows": int(in_bin.sum())}
        for in_bin in (bin_ids == bin_id for bin_id in np.unique(bin_ids))
    ]


def coverage_table(calibration: Calibration) -> list[dict[str, object]]:
    """Return, for several precisions, the threshold that these rows certify and the share of them that it answers."""
    table: list[dict[str, object]] = []
    for precision in _PRECISIONS:
        if threshold := certify(calibration.scores, calibration.right, precision):
            share = threshold.answered / len(calibration.scores)
            level = {"coverage": share, "rows": threshold.answered, "min_score": threshold.min_score}
            table.append({"precision": precision, **level})
        else:
            reason = calibration.shortfall(precision)
            table.append({"precision": precision, "coverage": 0.0, "rows": 0, "min_score": None, "reason": reason})
    return table


def _mistake(examples: Examples, index: int, logits: np.ndarray) -> Mistake:
    task = examples.schema.task
    return Mistake(
        row=examples.rows[index],
        line=examples.lines[index],
        text=examples.texts[index],
        label=examples.labels[index],
        predicted_label=task.label(logits, examples.schema.classes),
        score=float(task.confidence(logits)),
    )


def _confused_pairs(
    examples: Examples, logits: np.ndarray, targets: np.ndarray, scored: np.ndarray
) -> list[dict[str, object]]:
    """Return the commonest pairs of a label and a different prediction, each with its most confident examples."""
    names, predicted = examples.schema.classes, logits.argmax(axis=1)
    rows: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index in scored[np.argsort(-examples.schema.task.confidence(logits[scored]), kind="stable")]:
        if predicted[index] != targets[index]:
            label = str(examples.labels[index]) if targets[index] == UNSEEN else names[targets[index]]
            rows[label, names[predicted[index]]].append(index)
    return [
        {
            "label": label,
            "predicted_label": guess,
            "count": len(indices),
            "examples": [_mistake(examples, index, logits[index]) for index in indices[:_EXAMPLES_OF_A_PAIR]],
        }
        for (label, guess), indices in sorted(rows.items(), key=lambda item: -len(item[1]))[:_MAX_CONFUSED_PAIRS]
    ]
