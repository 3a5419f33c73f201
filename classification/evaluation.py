"""What a labelled file says of a classifier: its scores, its confusions, how far to trust it, and doubtful labels."""

from collections import defaultdict
from typing import TypedDict

import numpy as np
from scipy import special, stats

from vlgbert.classification.held_out import recall_logits
from vlgbert.classification.metrics import Scores, are_right, score
from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from vlgbert.corpora.schema import UNSEEN, Label, Schema
from vlgbert.corpora.splits import check_labels
from vlgbert.inference.confidence import confidence, find_threshold
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log, progress

_PAIRS, _EXAMPLES_OF_A_PAIR = 10, 3
_PRECISIONS = (0.8, 0.9, 0.95, 0.98, 0.99)
_BINS = 10
# A suspect's label has less than half the predicted one's odds, or lies this many deviations from the prediction.
_LEAST_DOUBT = {SINGLE_LABEL: np.log(2), MULTI_LABEL: np.log(2), REGRESSION: 3}


class Mistake(TypedDict):
    row: int
    text: Text
    label: Label
    predicted_label: Label
    score: float


def assess(predictor: Predictor, examples: Examples) -> Scores:
    """docs/evaluation.md describes the result."""
    schema = examples.schema
    check_labels(examples, schema)
    targets = np.array([schema.target(label) for label in examples.labels])
    logits = np.array(list(progress(predictor.logits(examples.texts), "Predicting", "rows", len(examples))), float)
    # A model has learnt its training rows' labels, wrong ones too.
    recalled = recall_logits(predictor.stored, examples.texts)
    unbiased = np.array([recalled.get(index, own) for index, own in enumerate(logits)])
    if recalled:
        log.warning(
            f"{examples.source}: {len(recalled):,} of {len(examples):,} rows trained this model, which flatters the "
            "scores. Suspects among them come from out-of-fold predictions."
        )
    doubts = _doubts(unbiased, targets, schema)
    suspects = [
        index for index in np.argsort(-doubts, kind="stable") if doubts[index] > _LEAST_DOUBT[schema.problem_type]
    ]
    result = {**score(logits, targets, schema), "training_rows": len(recalled)}
    if schema.problem_type != REGRESSION:
        scores, right = confidence(logits, schema.problem_type), are_right(logits, targets, schema)
        bins = calibration_bins(scores, right)
        result.update(
            confused_pairs=_confused_pairs(examples, logits, targets) if schema.problem_type == SINGLE_LABEL else [],
            calibration_error=sum(own["rows"] * abs(own["score"] - own["accuracy"]) for own in bins) / len(scores),
            calibration=bins,
            coverage=[_coverage(scores, right, precision) for precision in _PRECISIONS],
        )
    return {**result, "suspects": [_mistake(examples, index, unbiased[index]) for index in suspects]}


def calibration_bins(scores: np.ndarray, right: np.ndarray) -> list[dict[str, float]]:
    places = (scores * _BINS).astype(int).clip(max=_BINS - 1)
    return [
        {"score": float(scores[own].mean()), "accuracy": float(right[own].mean()), "rows": int(own.sum())}
        for own in (places == place for place in np.unique(places))
    ]


def _coverage(scores: np.ndarray, right: np.ndarray, precision: float) -> dict[str, float | None]:
    found = find_threshold(scores, right, precision)
    share = found.answered / len(scores)
    return {"precision": precision, "coverage": share, "rows": found.answered, "min_score": found.min_score}


def _doubts(logits: np.ndarray, targets: np.ndarray, schema: Schema) -> np.ndarray:
    """How strongly each row's prediction speaks against its label."""
    if schema.problem_type == REGRESSION:
        errors = logits[:, 0] - targets
        return np.abs(errors) / (stats.median_abs_deviation(errors, scale="normal") or np.inf)
    if schema.problem_type == MULTI_LABEL:
        return (logits * (1 - 2 * targets)).max(axis=1)
    log_scores = special.log_softmax(logits, axis=1)
    against = log_scores.max(axis=1) - log_scores[np.arange(len(targets)), targets]
    return np.where(targets == UNSEEN, np.inf, against)


def _mistake(examples: Examples, index: int, logits: np.ndarray) -> Mistake:
    schema = examples.schema
    predicted: Label = float(logits[0]) if schema.problem_type == REGRESSION else schema.classes[int(logits.argmax())]
    if schema.problem_type == MULTI_LABEL:
        predicted = [name for name, logit in zip(schema.classes, logits, strict=True) if logit > 0]
    return Mistake(
        row=examples.rows[index],
        text=examples.texts[index],
        label=examples.labels[index],
        predicted_label=predicted,
        score=float(confidence(logits, schema.problem_type)),
    )


def _confused_pairs(examples: Examples, logits: np.ndarray, targets: np.ndarray) -> list[dict[str, object]]:
    names, predicted = examples.schema.classes, logits.argmax(axis=1)
    rows: dict[tuple[str, str], list[int]] = defaultdict(list)
    for index in np.argsort(-confidence(logits, SINGLE_LABEL), kind="stable"):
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
