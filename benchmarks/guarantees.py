"""Whether `--precision` and the accuracy interval hold on test data. `few_labels` measures this in each of its runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import balanced_accuracy_score

import vlgbert
from vlgbert.hub.folders import read_manifest
from vlgbert.inference.predictor import TextLogits

PRECISIONS = (0.8, 0.9, 0.95)
CHECKED_ROWS = 300
_SOURCES = ("from_training", "calibrated")


def _abstaining(folder: Path, found: Sequence[TextLogits], right: np.ndarray, scale: float = 1) -> dict[str, Any]:
    """Return, for each precision, the share of test rows that is answered and the share of those that is right."""
    predictor, result = vlgbert.Predictor(folder), {}
    for precision in PRECISIONS:
        rule, task = predictor.abstention(precision=precision), predictor.stored.schema.task
        assert rule is not None
        answered = np.array([not (text.reason or rule.reason(scale * text.logits, task)) for text in found])
        result[str(precision)] = {
            "answered": answered.mean(),
            "right": right[answered].mean() if answered.any() else None,
        }
    return result


def measure(
    folder: Path, found: Sequence[TextLogits], predicted: Sequence[str], labels: Sequence[str], checked_file: Path
) -> dict[str, Any]:
    """Return how the model's promises fare on the test rows, before and after it is calibrated on the checked rows."""
    right = np.array(predicted) == labels
    result = {
        "interval": read_manifest(folder)["scores"]["accuracy_interval"],
        "balanced_accuracy": balanced_accuracy_score(labels, predicted),
        "from_training": _abstaining(folder, found, right),
    }
    temperature = vlgbert.calibrate(folder, checked_file)["temperature"]
    return {**result, "calibrated": _abstaining(folder, found, right, 1 / temperature)}


def report(results: Mapping[str, Sequence[dict[str, Any]]]) -> None:
    """Print the share of rows that each task answers, and how often each promise was broken."""
    every = [result for draws in results.values() for result in draws]
    for task, draws in results.items():
        cells = []
        for source in _SOURCES:
            levels = [[result[source][str(precision)]["answered"] for result in draws] for precision in PRECISIONS]
            cells.append(" / ".join(f"{100 * np.mean(shares):.0f}" for shares in levels))
        print(f"| {task} | {' | '.join(cells)} |")
    covered = sum(result["interval"][0] <= result["balanced_accuracy"] <= result["interval"][1] for result in every)
    print(f"The interval covers class-balanced test accuracy in {covered} of {len(every)} runs.")
    for source in _SOURCES:
        for precision in PRECISIONS:
            shares = [share for result in every if (share := result[source][str(precision)]["right"]) is not None]
            short = [round(share, 3) for share in shares if share < precision]
            print(f"{source}, {precision}: {len(shares)} of {len(every)} runs answer; {len(short)} fall short {short}.")
