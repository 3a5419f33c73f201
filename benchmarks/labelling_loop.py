"""The labelling page's whole loop, with the data set's own labels in the place of a person."""

import argparse
import csv
import random
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.common import RUNS, once
from benchmarks.few_labels_data import DRAWS, Rows, rows
from vlgbert.labelling.active_learning import start_learning
from vlgbert.labelling.finishing import finish
from vlgbert.labelling.frozen_encoder import FrozenEncoder, stored_encoder
from vlgbert.labelling.inbox import Inbox
from vlgbert.labelling.label_store import LabelStore
from vlgbert.serving.label_api import Labelling

INTENTS, OTHER_SHARE, LABELS, PRECISION = 12, 0.2, 250, 0.95


def inbox_rows(task: str, seed: int) -> Rows:
    """Return the rows of twelve random intents, with rows of the others as `other`."""
    generator, every_row = random.Random(seed), rows(task, "train")
    intents = generator.sample(sorted({label for _, label in every_row}), INTENTS)
    inside = [row for row in every_row if row[1] in intents]
    outside = [(text, "other") for text, label in every_row if label not in intents]
    return inside + generator.sample(outside, round(len(inside) * OTHER_SHARE / (1 - OTHER_SHARE)))


def simulate(task: str, seed: int) -> dict[str, object]:
    labelled, folder = inbox_rows(task, seed), RUNS / "labelling-loop" / f"{task}-{seed}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with (folder / "inbox.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text"], *([text] for text, _ in labelled)])
    inbox, store = Inbox.read(folder / "inbox.csv", [], [], {}), LabelStore(folder)
    truth = dict(zip(inbox.texts, (label for _, label in labelled), strict=True))
    for name in sorted(set(truth.values())):
        store.propose_class(name)
    learner = start_learning(inbox.texts, store, FrozenEncoder(stored_encoder(None)), folder / ".embeddings")
    while len(store.answered) < LABELS and (chosen := learner.next_text()):
        store.answer(learner.texts[chosen[0]], truth[learner.texts[chosen[0]]])
        learner.learn()

    started = time.perf_counter()
    summary = finish(learner, inbox, folder / "labelled.csv", PRECISION)
    with (folder / "labelled.csv").open(newline="", encoding="utf-8-sig") as file:
        by_model = [pair for pair in zip(csv.DictReader(file), labelled, strict=True) if pair[0]["score"]]
    is_right = np.array([row["label"] == label for row, (_, label) in by_model])
    is_guaranteed = np.array([row["guaranteed"] == "True" for row, _ in by_model])
    return {
        "inbox": len(labelled),
        "page": learner.fit and learner.fit.estimate(PRECISION),
        "estimate": {name: summary["scores"][name] for name in ("rows", "accuracy", "accuracy_interval")},
        "accuracy": is_right.mean(),
        "answered": is_guaranteed.mean(),
        "right": is_right[is_guaranteed].mean() if is_guaranteed.any() else None,
        "seconds_to_finish": time.perf_counter() - started,
    }


def latency() -> dict[str, object]:
    """The server's time for each request, on all 10,003 texts of Banking77's training set and its 77 classes."""
    truth, folder = dict(rows("banking77", "train")), RUNS / "labelling-loop" / "latency"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    store, encoder, started = LabelStore(folder), FrozenEncoder(stored_encoder(None)), time.perf_counter()
    for name in sorted(set(truth.values())):
        store.propose_class(name)
    page = Labelling(start_learning(list(truth), store, encoder, folder / ".embeddings"), encoder, "", PRECISION)
    state, seconds = page.state(), defaultdict(list, start=[time.perf_counter() - started])

    def timed(request: Callable[..., Any], *arguments: object) -> Any:
        started, reply = time.perf_counter(), request(*arguments)
        seconds[request.__name__].append(time.perf_counter() - started)
        return reply

    for count in range(LABELS):
        state = timed(page.answer, state["current"]["id"], truth[state["current"]["text"]])
        if count % 10 == 0:
            timed(page.evidence, state["current"]["id"])
            timed(page.estimate, PRECISION)
    return {name: {"median": np.median(times), "longest": max(times)} for name, times in seconds.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, nargs="+", default=[*DRAWS, 4, 5])
    for draw in parser.parse_args().draws:
        once(f"labelling-loop/banking77-{draw}", partial(simulate, "banking77", draw))
    once("labelling-loop/latency", latency)
