"""Seeded draws of a few rows from each class, written as a user's files."""

import csv
import random
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.common import DATA, RUNS

Rows = list[tuple[str, str]]
# The defaults were tuned on other draws of the first tasks, scored on rows of their training sets.
TUNED_ON = (
    *("banking77", "trec", "ag_news", "emotion", "movie_reviews"),
    *("fin_phrasebank", "counterfactual", "stackoverflow", "instacart"),
)
UNTOUCHED = ("subjectivity", "sms_spam", "hwu64", "textures", "bbc_news")
TASKS = (*TUNED_ON, *UNTOUCHED)
DRAWS = (1, 2, 3)
_INTENT_TASKS = ("banking77", "hwu64")


def split_file(task: str, split: str) -> Path:
    return DATA / ("" if task == "ag_news" else "few_shot") / task / f"{split}.csv"


@cache
def rows(task: str, split: str) -> Rows:
    with split_file(task, split).open(newline="", encoding="utf-8") as file:
        return [(record["text"], record["label"]) for record in csv.DictReader(file)]


def draw(task: str, seed: int, per_class: int | None = None) -> tuple[Rows, Rows]:
    """The labelled rows, and the rest of the training set in random order."""
    shuffled = random.Random(seed).sample(rows(task, "train"), len(rows(task, "train")))
    most = (10 if task in _INTENT_TASKS else 8) if per_class is None else per_class
    taken: dict[str, int] = defaultdict(int)
    parts: tuple[Rows, Rows] = [], []
    for text, label in shuffled:
        taken[label] += 1
        parts[taken[label] > most].append((text, label))
    return parts


def scored(task: str, predicted: Sequence[str]) -> dict[str, float]:
    """Return the accuracy and the macro F1 of predictions for the whole test set."""
    labels = [label for _, label in rows(task, "test")]
    return {
        "accuracy": float(np.mean(np.array(predicted) == labels)),
        "macro_f1": float(f1_score(labels, predicted, average="macro", labels=sorted(set(labels)))),
    }


def write(name: str, labelled: Rows) -> Path:
    path = RUNS / "few-labels" / f"{name}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *labelled])
    return path
