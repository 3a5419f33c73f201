"""Seeded draws of a few rows from each class, written as a user's files."""

import csv
import random
from collections import defaultdict
from functools import cache
from pathlib import Path

from benchmarks.common import DATA, RUNS

Rows = list[tuple[str, str]]
# Each task's folder, and its rows for each class.
TASKS = {
    "banking77": ("few_shot/banking77", 10),
    "trec": ("few_shot/trec", 8),
    "ag_news": ("ag_news", 8),
    "emotion": ("few_shot/emotion", 8),
    "instacart": ("few_shot/instacart", 5),
}
OTHER_TASKS = {
    name: (f"few_shot/{name}", 8)
    for name in (
        *("counterfactual", "fin_phrasebank", "movie_reviews", "sms_spam", "subjectivity"),
        *("stackoverflow", "textures", "hwu64", "bbc_news"),
    )
}
ALL_TASKS = TASKS | OTHER_TASKS


def split_file(task: str, split: str) -> Path:
    return DATA / ALL_TASKS[task][0] / f"{split}.csv"


@cache
def rows(task: str, split: str) -> Rows:
    with split_file(task, split).open(newline="", encoding="utf-8") as file:
        return [(record["text"], record["label"]) for record in csv.DictReader(file)]


def draw(task: str, seed: int, per_class: int | None = None) -> tuple[Rows, Rows]:
    """The labelled rows, and the rest of the training set in random order."""
    shuffled = random.Random(seed).sample(rows(task, "train"), len(rows(task, "train")))
    taken: dict[str, int] = defaultdict(int)
    parts: tuple[Rows, Rows] = [], []
    for text, label in shuffled:
        taken[label] += 1
        parts[taken[label] > (ALL_TASKS[task][1] if per_class is None else per_class)].append((text, label))
    return parts


def write(name: str, labelled: Rows) -> Path:
    path = RUNS / "few-labels" / f"{name}.csv"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *labelled])
    return path
