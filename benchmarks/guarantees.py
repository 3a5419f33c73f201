"""Whether `--precision` and the accuracy interval hold on test data, from a few rows a class."""

import argparse
import random
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score

import vlgbert
from benchmarks.common import once
from benchmarks.few_labels import Result, train
from benchmarks.few_labels_data import ALL_TASKS, draw, rows, write
from vlgbert.cli.process import keep_freed_memory
from vlgbert.hub.folders import read_manifest
from vlgbert.inference.predictor import TextLogits

# Draw 0 showed that out-of-fold intervals lay too low, and so helped to design them.
DRAWS = (1, 2, 3)
PRECISIONS = (0.8, 0.9, 0.95)
_CHECKED_ROWS = 300


def _abstaining(folder: Path, found: Sequence[TextLogits], right: np.ndarray, scale: float = 1) -> Result:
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


def run(task: str, seed: int) -> Result:
    labelled, rest = draw(task, seed)
    started = time.process_time()
    folder, result = train(f"{task}-{seed}", labelled)
    result["seconds"] = time.process_time() - started
    predictor, (texts, labels) = vlgbert.Predictor(folder), zip(*rows(task, "test"), strict=True)
    found = list(predictor.read(texts))
    predicted = np.array(["" if text.reason else predictor.labels[text.logits.argmax()] for text in found])
    right = predicted == labels
    result.update(
        interval=read_manifest(folder)["scores"]["accuracy_interval"],
        gain_from_rows=read_manifest(folder)["gain_from_rows"],
        accuracy=right.mean(),
        balanced_accuracy=balanced_accuracy_score(labels, predicted),
        unread_rows=sum(bool(text.reason) for text in found),
        pooling=predictor.windows.pooling,
        from_training=_abstaining(folder, found, right),
    )
    checked = write(f"{task}-{seed}-checked", random.Random(seed).sample(rest, _CHECKED_ROWS))
    temperature = vlgbert.calibrate(folder, checked)["temperature"]
    return {**result, "calibrated": _abstaining(folder, found, right, 1 / temperature)}


def report(results: dict[str, list[Result]]) -> None:
    every = [result for draws in results.values() for result in draws]
    for task, draws in results.items():
        cells = [f"{100 * np.mean([result['accuracy'] for result in draws]):.1f}"]
        for source in ("from_training", "calibrated"):
            levels = [[result[source][str(precision)]["answered"] for result in draws] for precision in PRECISIONS]
            cells.append(" / ".join(f"{100 * np.mean(shares):.0f}" for shares in levels))
        print(f"| {task} | {' | '.join(cells)} |")
    covered = sum(result["interval"][0] <= result["balanced_accuracy"] <= result["interval"][1] for result in every)
    print(f"The interval covers class-balanced test accuracy in {covered} of {len(every)} runs.")
    for source in ("from_training", "calibrated"):
        for precision in PRECISIONS:
            shares = [share for result in every if (share := result[source][str(precision)]["right"]) is not None]
            short = [round(share, 3) for share in shares if share < precision]
            print(f"{source}, {precision}: {len(shares)} of {len(every)} runs answer; {len(short)} fall short {short}.")


def main(tasks: Sequence[str], draws: Sequence[int]) -> None:
    keep_freed_memory()
    report({task: [once(f"guarantees/{task}-{seed}", partial(run, task, seed)) for seed in draws] for task in tasks})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tasks", nargs="+", choices=ALL_TASKS, default=[task for task in ALL_TASKS if task != "ag_news"]
    )
    parser.add_argument("--draws", nargs="+", type=int, default=DRAWS)
    main(**vars(parser.parse_args()))
