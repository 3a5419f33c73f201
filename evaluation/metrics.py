"""Compute a classifier's metrics offline, and fit the temperature that calibrates it."""

import warnings
from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
from scipy import optimize, stats
from sklearn import metrics

from vlgbert.corpora.schema import Schema
from vlgbert.corpora.tasks import Task

# As `eval_results.json` holds them.
Metrics = dict[str, Any]
_NO_LABEL = -2  # It differs from every class, and from an unseen label.
_TEMPERATURE_BOUNDS = (0.2, 20.0)
_MOST_LOGITS_TO_FIT = 2_000_000  # More would not change a temperature, and would take seconds and gigabytes.


class TableOneMetrics(evaluate.Metric):
    """The paper's Table 1: accuracy, and each class's precision, recall and F1. `evaluate.load` would need the Hub."""

    def _info(self) -> evaluate.MetricInfo:
        ids = datasets.Value("int32")
        shapes = [datasets.Features(predictions=shape, references=shape) for shape in (ids, datasets.List(ids))]
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=shapes)

    def _compute(self, predictions: list, references: list, names: Sequence[str]) -> Metrics:
        predicted, true = np.array(predictions), np.array(references)
        options = {"labels": range(len(names)), "zero_division": 0}
        precision, recall, f1, support = metrics.precision_recall_fscore_support(true, predicted, **options)
        correct = int((predicted == true).reshape(len(true), -1).all(axis=1).sum())
        scores = {
            "accuracy": correct / len(true),
            "accuracy_interval": accuracy_interval(correct, len(true)),
            "macro_f1": float(f1[support > 0].mean()) if support.any() else 0.0,
            "per_class": {
                name: {
                    "precision": precision[i].item(),
                    "recall": recall[i].item(),
                    "f1": f1[i].item(),
                    "support": int(support[i]),
                }
                for i, name in enumerate(names)
            },
        }
        if true.ndim == 2:
            return {**scores, "micro_f1": float(metrics.f1_score(true, predicted, average="micro", **options))}
        return {**scores, "confusion": metrics.confusion_matrix(true, predicted, labels=options["labels"]).tolist()}


def accuracy_interval(right: int, rows: int) -> list[float]:
    """Return the exact 95% confidence interval of an accuracy."""
    return list(map(float, stats.binomtest(right, rows).proportion_ci(method="exact")))


def score(logits: np.ndarray, targets: np.ndarray, schema: Schema) -> Metrics:
    """Return the task's metrics. A row with NaN logits has no answer: it counts as an error, or regression skips it."""
    task, is_answered = schema.task, ~np.isnan(logits).any(axis=1)
    if not task.has_classes:
        return _regression_metrics(task.decide(logits[is_answered]), targets[is_answered])
    predicted = task.decide(logits).astype(int)
    predicted[~is_answered] = _NO_LABEL if task.is_exclusive else 0
    scores = TableOneMetrics(keep_in_memory=True).compute(
        predictions=predicted.tolist(), references=targets.astype(int).tolist(), names=schema.classes
    )
    return {**scores, "loss": task.log_loss(np.nan_to_num(logits), targets), "rows": len(targets)}


def _regression_metrics(predicted: np.ndarray, targets: np.ndarray) -> Metrics:
    errors = predicted - targets
    with warnings.catch_warnings(action="ignore"):  # Constant values have no correlation, which is reported as 0.
        pearson = np.nan_to_num(np.corrcoef(predicted, targets)[0, 1])
    mse, mae = float(np.mean(errors**2)), float(np.abs(errors).mean())
    return {"mse": mse, "mae": mae, "pearson": float(pearson), "rows": len(targets)}


def allowing_for_more_rows(scores: Metrics, gain: float) -> Metrics:
    """Raise the top of an out-of-fold accuracy interval by the `gain` that the final model may have from more rows."""
    if "accuracy_interval" not in scores:
        return scores
    low, high = scores["accuracy_interval"]
    return {**scores, "accuracy_interval": [low, min(1.0, high + gain)]}


def selection_score(scores: Metrics) -> float:
    """Return the value by which the best checkpoint is chosen. Where accuracy ties, the lower loss wins."""
    if "mse" in scores:
        return -scores["mse"]
    return scores.get("micro_f1", scores["accuracy"]) - 1e-5 * scores["loss"]


def fit_temperature(logits: np.ndarray, targets: np.ndarray, task: Task) -> float:
    """Return the temperature, a divisor of the logits, that minimises the log-loss.

    The targets are smoothed by one row's worth, so that a few rows without an error do not make the model certain.
    """
    if not task.has_classes or not len(targets):
        return 1.0
    smoothing, stride = 1 / (len(targets) + 1), 1 + logits.size // _MOST_LOGITS_TO_FIT
    logits, targets = logits[::stride], targets[::stride]
    best = optimize.minimize_scalar(
        lambda log_temperature: task.log_loss(logits / np.exp(log_temperature), targets, smoothing),
        bounds=np.log(_TEMPERATURE_BOUNDS),
    )
    return float(np.exp(best.x))


def fit_calibration(logits: np.ndarray, targets: np.ndarray, task: Task) -> tuple[float, float]:
    """Return the threshold to take off held-out logits, and the temperature to divide them by after that."""
    threshold = task.threshold(logits, targets)
    return threshold, fit_temperature(logits - threshold, targets, task)


def calibrated(logits: np.ndarray, targets: np.ndarray, task: Task) -> np.ndarray:
    """Return the logits at their best threshold and temperature."""
    threshold, temperature = fit_calibration(logits, targets, task)
    return (logits - threshold) / temperature


def calibrated_loss(logits: np.ndarray, targets: np.ndarray, task: Task) -> float:
    """Return the log-loss per row at the best threshold and temperature. It is far less noisy than accuracy."""
    return task.log_loss(calibrated(logits, targets, task), targets) * targets[0].size
