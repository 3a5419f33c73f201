"""Scores for classifiers, through `evaluate` and with no network, and the temperature that calibrates them."""

import warnings
from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
from scipy import optimize, special, stats
from sklearn import metrics

from vlgbert.corpora.labels.spellings import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from vlgbert.corpora.schema import Schema

# As `eval_results.json` holds them.
Scores = dict[str, Any]
_NO_LABEL = -2  # It differs from every class, and from an unseen label.
_TEMPERATURES = (0.2, 20.0)


class TableOneMetrics(evaluate.Metric):
    """The paper's Table 1: accuracy, and each class's precision, recall and F1. `evaluate.load` would need the Hub."""

    def _info(self) -> evaluate.MetricInfo:
        ids = datasets.Value("int32")
        shapes = [datasets.Features(predictions=shape, references=shape) for shape in (ids, datasets.List(ids))]
        return evaluate.MetricInfo(description=self.__doc__, citation="", features=shapes)

    def _compute(self, predictions: list, references: list, names: Sequence[str]) -> Scores:
        predicted, true = np.array(predictions), np.array(references)
        options = {"labels": range(len(names)), "zero_division": 0}
        precision, recall, f1, support = metrics.precision_recall_fscore_support(true, predicted, **options)
        correct = int((predicted == true).reshape(len(true), -1).all(axis=1).sum())
        scores = {
            "accuracy": correct / len(true),
            "accuracy_interval": list(map(float, stats.binomtest(correct, len(true)).proportion_ci(method="exact"))),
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


def score(logits: np.ndarray, targets: np.ndarray, schema: Schema) -> Scores:
    """Return the metrics of the task. A row whose logits are NaN got no label, and counts as an error."""
    is_answered = ~np.isnan(logits).any(axis=1)
    if schema.problem_type == REGRESSION:
        logits, targets = logits[is_answered], targets[is_answered]
        errors = logits[:, 0] - targets
        with warnings.catch_warnings(action="ignore"):  # Constant values have no correlation; that reads as 0.
            pearson = np.nan_to_num(np.corrcoef(logits[:, 0], targets)[0, 1])
        return {
            "mse": float(np.mean(errors**2)),
            "mae": float(np.abs(errors).mean()),
            "pearson": float(pearson),
            "rows": len(targets),
        }
    predicted = (
        logits > 0 if schema.problem_type == MULTI_LABEL else np.where(is_answered, logits.argmax(axis=1), _NO_LABEL)
    )
    scores = TableOneMetrics(keep_in_memory=True).compute(
        predictions=predicted.astype(int).tolist(), references=targets.astype(int).tolist(), names=schema.classes
    )
    return {**scores, "loss": negative_log_likelihood(np.nan_to_num(logits), targets, schema), "rows": len(targets)}


def are_right(logits: np.ndarray, targets: np.ndarray, schema: Schema) -> np.ndarray:
    if schema.problem_type == MULTI_LABEL:
        return ((logits > 0) == targets).all(axis=1)
    return logits.argmax(axis=1) == targets


def selection_score(scores: Scores) -> float:
    """What makes a checkpoint the best. Small validation sets tie often, and then the lower loss wins."""
    if "mse" in scores:
        return -scores["mse"]
    return scores.get("micro_f1", scores["accuracy"]) - 1e-5 * scores["loss"]


def negative_log_likelihood(logits: np.ndarray, targets: np.ndarray, schema: Schema, smoothing: float = 0) -> float:
    if schema.problem_type == SINGLE_LABEL:
        log_probabilities = special.log_softmax(logits[targets >= 0], axis=1)
        truth = np.eye(len(schema.classes))[targets[targets >= 0]]
    else:
        log_probabilities = special.log_expit(np.stack([-logits, logits], axis=-1))
        truth = np.stack([1 - targets, targets], axis=-1)
    truth = (1 - smoothing) * truth + smoothing / truth.shape[-1]
    return float(-(truth * log_probabilities).sum(axis=-1).mean())


def fit_temperature(logits: np.ndarray, targets: np.ndarray, schema: Schema) -> float:
    """The divisor of the logits under which held-out labels are likeliest.

    The labels are smoothed by one row's worth, so that a few rows without an error do not buy certainty.
    """
    if schema.problem_type == REGRESSION or not len(targets):
        return 1.0
    smoothing = 1 / (len(targets) + 1)
    best = optimize.minimize_scalar(
        lambda log: negative_log_likelihood(logits / np.exp(log), targets, schema, smoothing),
        bounds=np.log(_TEMPERATURES),
    )
    return float(np.exp(best.x))


def calibrated_loss(logits: np.ndarray, targets: np.ndarray, schema: Schema) -> float:
    """How unlikely a row's label is, in nats, once the logits are calibrated. It is far less noisy than accuracy."""
    if schema.problem_type == REGRESSION:
        return float(np.log(np.mean((logits[:, 0] - targets) ** 2) + 1e-12) / 2)
    loss = negative_log_likelihood(logits / fit_temperature(logits, targets, schema), targets, schema)
    return loss * (targets.shape[1] if schema.problem_type == MULTI_LABEL else 1)
