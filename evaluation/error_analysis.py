"""What a labelled file says of a classifier: its scores, its confusions, how far to trust it, and doubtful labels."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.files import tell_lines
from vlgbert.corpora.splits import check_labels, first_copies
from vlgbert.corpora.tasks import UNSEEN, Label
from vlgbert.errors import VLGBertError
from vlgbert.evaluation.metrics import Metrics, allowing_for_more_rows, score
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.certification import certify
from vlgbert.inference.confidence import Calibration
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log, progress

_PAIRS, _EXAMPLES_OF_A_PAIR = 10, 3
_PRECISIONS = (0.8, 0.9, 0.95, 0.98, 0.99)
_BINS = 10


class Mistake(TypedDict):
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
        out_of_sample: As `logits`, but from an out-of-fold copy for each training row that has one.
        is_scored: The rows whose `out_of_sample` logits say how the model does on new texts.
        training_rows: How many rows the model or an ancestor has learnt; None where that is unknown.
        gain_from_rows: The accuracy that the model may have over its out-of-fold copies.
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
        """Return the metrics. Where every row is a training row they are in-sample, and `out_of_fold` has estimates."""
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
    """Predict each row, and tell the user which rows cannot score the model."""
    schema, source = examples.schema, examples.source
    check_labels(examples, schema)
    found = list(progress(predictor.read(examples.texts), "Predicting", "rows", len(examples)))
    logits, reasons = np.array([text.logits for text in found], float), [text.reason for text in found]
    is_unread = np.array(list(map(bool, reasons)))
    if is_unread.all() and not schema.task.has_classes:
        raise VLGBertError(f"{source} has no row that can be scored: {reasons[0]}.")
    fate = "are not scored" if not schema.task.has_classes else "count as errors"
    for reason in dict.fromkeys(filter(None, reasons)):
        lines = [line for line, own in zip(examples.lines, reasons, strict=True) if own == reason]
        tell_lines(source, f"{fate}, because {reason}", lines)

    record = TrainingRows.load(predictor.stored)
    is_learnt, recalled = record.contains(examples.texts), record.recall(examples.texts)
    out_of_sample = np.array([recalled.get(index, row) for index, row in enumerate(logits)])
    logits[is_unread] = out_of_sample[is_unread] = np.nan
    is_scored = ~is_learnt
    is_scored[list(recalled)] = record.is_estimate
    if learnt := int(is_learnt.sum()):
        left_out = int((~is_scored).sum())
        fates = [f"{learnt - left_out:,} are scored by out-of-fold predictions"] * (left_out < learnt)
        fates += [f"{left_out:,} cannot show how it does on new texts"] * bool(left_out)
        log.warning(
            f"{source}: the model has learnt {learnt:,} of these {len(examples):,} rows: {', and '.join(fates)}."
        )
    is_known = record.is_complete or learnt == len(examples)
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
    found, schema = predict_file(predictor, examples), examples.schema
    logits, targets, result = found.out_of_sample, found.targets, found.scores()
    is_read = ~np.isnan(logits).any(axis=1)
    result["unread_rows"] = [
        {
            "row": examples.rows[index],
            "line": examples.lines[index],
            "text": examples.texts[index],
            "reason": found.reasons[index],
        }
        for index in np.flatnonzero(~is_read)
    ]
    if schema.task.has_classes:
        scored = np.flatnonzero(found.is_scored & is_read)
        right = schema.task.are_right(logits[scored], targets[scored])
        bins = calibration_bins(schema.task.confidence(logits[scored]), right)
        error = sum(own["rows"] * abs(own["score"] - own["accuracy"]) for own in bins) / len(scored) if bins else None
        distinct = np.array(first_copies([examples.texts[index] for index in scored]), bool)
        calibration = Calibration.of(logits[scored][distinct], targets[scored][distinct], schema.task, is_cosine=False)
        pairs = _confused_pairs(examples, logits, targets, scored) if schema.task.is_exclusive else []
        result.update(
            confused_pairs=pairs, calibration_error=error, calibration=bins, coverage=coverage_table(calibration)
        )
    read = np.flatnonzero(is_read)
    doubts = schema.task.doubts(logits[read], targets[read])
    suspects = read[np.argsort(-doubts, kind="stable")][: (doubts > schema.task.least_doubt).sum()]
    return {**result, "suspects": [_mistake(examples, index, logits[index]) for index in suspects]}


def calibration_bins(scores: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    places = (scores * _BINS).astype(int).clip(max=_BINS - 1)
    return [
        {"score": float(scores[own].mean()), "accuracy": float(right[own].mean()), "rows": int(own.sum())}
        for own in (places == place for place in np.unique(places))
    ]


def coverage_table(calibration: Calibration) -> list[dict[str, object]]:
    """Return, for several precisions, the threshold that these rows certify and the share of them that it answers."""
    table: list[dict[str, object]] = []
    for precision in _PRECISIONS:
        if found := certify(calibration.scores, calibration.right, precision):
            share = found.answered / len(calibration.scores)
            level = {"coverage": share, "rows": found.answered, "min_score": found.min_score}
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
        for (label, guess), indices in sorted(rows.items(), key=lambda item: -len(item[1]))[:_PAIRS]
    ]
