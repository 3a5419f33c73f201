"""The probing suite on `bert-base-uncased`, one task at a time, to set beside the figures of Yun, Sun and Pavlick."""

import sys
from functools import partial
from typing import Any

import vlgbert
from benchmarks.common import DATA, RUNS, once

EDGES = DATA / "edge_probing"
PATHS: dict[str, Any] = {
    "winograd": EDGES / "winograd",
    "spr2": EDGES / "spr2",
    "semeval": EDGES / "semeval",
    "dependencies": DATA / "ud_ewt",
    "composition": [DATA / "composition", DATA / "wikipedia"],
    "similarity": DATA / "lexical/*.txt",
    "ner": EDGES / "ner",
    "srl": EDGES / "srl",
    "pos": DATA / "ud_ewt",
    "constituents": EDGES / "gum",
    "coreference": EDGES / "gum",
    "piqa": DATA / "piqa",
}
# No noun of these corpora meets the paper's thresholds, 10 and 11.
BIGRAMS = {"min_bigram_count": 4, "min_adjectives": 3}
_FEWER = {"max_train_samples": 2000, "max_eval_samples": 700}
SETTINGS: dict[str, dict[str, Any]] = {
    "composition": BIGRAMS,
    "piqa": {"probe_device": "cpu"},
    "dependencies": {"max_train_samples": 4000, "max_eval_samples": 1000},
    **dict.fromkeys(["pos", "constituents", "coreference"], _FEWER),
}


def measure(task: str) -> dict[str, Any]:
    options = {"baselines": ["majority"], "overwrite": True, **SETTINGS.get(task, {})}
    models = {"bert-base": "google-bert/bert-base-uncased"}
    return vlgbert.probe(models, {task: PATHS[task]}, RUNS / f"probe-{task}", **options)


if __name__ == "__main__":
    for name in sys.argv[1:] or PATHS:
        once(f"probe-{name}", partial(measure, name))
