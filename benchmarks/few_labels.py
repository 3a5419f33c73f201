"""`finetune` with its defaults on a few rows a class, beside frozen e5, TF-IDF and SetFit."""

import argparse
import os
import random
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vlgbert
from benchmarks import guarantees
from benchmarks.common import RUNS, once
from benchmarks.few_labels_baselines import frozen, setfit, tf_idf
from benchmarks.few_labels_data import DRAWS, TASKS, TUNED_ON, UNTOUCHED, Rows, draw, rows, scored, write
from vlgbert.cli.process import keep_freed_memory
from vlgbert.hub.folders import read_manifest
from vlgbert.syntax.spacy_trees import load_pipeline

Result = dict[str, Any]
# SetFit's pairs grow with the square of the rows, so it runs once, on six tasks that have few.
_SETFIT_TASKS = ("trec", "movie_reviews", "fin_phrasebank", "counterfactual", "subjectivity", "sms_spam")


def train(name: str, labelled: Rows, **settings: object) -> tuple[Path, Result]:
    """Timed as SetFit is: processor time from loading the encoder to the finished model, without Python's imports."""
    folder, file = RUNS / "few-labels" / name, write(name, labelled)
    load_pipeline.cache_clear()
    started = time.process_time()
    estimate = vlgbert.finetune(folder, train_file=str(file), overwrite=True, **settings)
    seconds = time.process_time() - started
    method = {key: read_manifest(folder)["method"][key] for key in ("fine_tuned", "steps", "first_fit")}
    return folder, {"rows": len(labelled), "seconds": seconds, "estimate": estimate.get("accuracy"), **method}


def warm_up() -> None:
    """Build the default encoder and import what a run needs, so that no timed run does."""
    keep_freed_memory()
    vlgbert.finetune(RUNS / "few-labels" / f"warm-{os.getpid()}", classes=["cat", "dog"], overwrite=True)


def ours(task: str, seed: int) -> Result:
    labelled, rest = draw(task, seed)
    folder, result = train(f"{task}-{seed}", labelled)
    predictor, (texts, labels) = vlgbert.Predictor(folder), zip(*rows(task, "test"), strict=True)
    found = list(predictor.read(texts))
    predicted = ["" if text.reason else predictor.labels[text.logits.argmax()] for text in found]
    scores = predictor.stored.schema.task.confidence(np.array([text.logits for text in found]))
    checked = write(f"{task}-{seed}-checked", random.Random(seed).sample(rest, guarantees.CHECKED_ROWS))
    promises = guarantees.measure(folder, found, predicted, labels, checked)
    return {**result, **scored(task, predicted), "mean_score": scores.mean(), **promises}


ARMS = {"ours": ours, "frozen": frozen, "tf-idf": tf_idf, "setfit": setfit}


def _print_table(results: dict[str, dict[str, list[Result]]], tasks: Sequence[str]) -> None:
    def cell(arm: str, among: Sequence[str]) -> str:
        runs = [run for task in among for run in results[arm].get(task, ())]
        if not runs or any(task not in results[arm] for task in among):
            return ""
        return " / ".join(f"{100 * np.mean([run[name] for run in runs]):.1f}" for name in ("accuracy", "macro_f1"))

    print(f"| Accuracy / macro F1 | {' | '.join(results)} |")
    groups = {**{task: [task] for task in tasks}, "tuned on": TUNED_ON, "untouched": UNTOUCHED, "all": TASKS}
    for name, among in groups.items():
        print(f"| {name} | {' | '.join(cell(arm, among) for arm in results)} |")


def main(tasks: Sequence[str], arms: Sequence[str]) -> None:
    warm_up()
    results: dict[str, dict[str, list[Result]]] = {arm: {} for arm in arms}
    for arm in arms:
        for task in (task for task in tasks if arm != "setfit" or task in _SETFIT_TASKS):
            seeds = DRAWS[:1] if arm == "setfit" else DRAWS
            runs = {f"few-labels/{task}-{arm}-{seed}": partial(ARMS[arm], task, seed) for seed in seeds}
            results[arm][task] = [once(name, run) for name, run in runs.items()]
    _print_table(results, tasks)
    if "ours" in arms:
        guarantees.report(results["ours"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    main(**vars(parser.parse_args()))
