"""Select the scores that `evaluate`'s page and `explain`'s overview show."""

from collections.abc import Mapping
from typing import Any

_SHOWN = ("rows", "accuracy", "accuracy_interval", "macro_f1", "per_class", "confusion", "mae", "pearson")


def headline_scores(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scores to go by, which on a training file are the out-of-fold scores.

    Args:
        metrics: The result of `FilePredictions.scores`.

    Returns:
        Those scores, with the class `labels`, the number of `training_rows`, and `is_in_sample`, which is true
        if the only scores come from rows that the model was trained on.
    """
    scores = metrics.get("out_of_fold") or metrics
    return {
        **{name: scores[name] for name in _SHOWN if name in scores},
        "labels": list(scores.get("per_class", ())),
        "training_rows": metrics["training_rows"],
        "is_in_sample": "out_of_fold" in metrics and not metrics["out_of_fold"],
    }
