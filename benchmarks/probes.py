"""The probing suite on `bert-base-uncased`, one task at a time, to set beside the figures of Yun, Sun and Pavlick."""

import sys
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import sem

import vlgbert
from benchmarks.common import DATA, RUNS, once
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import score
from vlgbert.probing.probe_tasks import TaskSettings, load_tasks

BERT = "google-bert/bert-base-uncased"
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
BIGRAMS: dict[str, Any] = {"min_bigram_count": 4, "min_adjectives": 3}
_FEWER = {"max_train_samples": 2000, "max_eval_samples": 700}
SETTINGS: dict[str, dict[str, Any]] = {
    "composition": BIGRAMS,
    "piqa": {"probe_device": "cpu"},
    "dependencies": {"max_train_samples": 4000, "max_eval_samples": 1000},
    **dict.fromkeys(["pos", "constituents", "coreference"], _FEWER),
}


def measure(task: str) -> dict[str, Any]:
    options = {"baselines": ["majority"], "overwrite": True, **SETTINGS.get(task, {})}
    return vlgbert.probe({"bert-base": BERT}, {task: PATHS[task]}, RUNS / f"probe-{task}", **options)


class _TopLayer(Encoder):
    def hidden_states(self, *arguments: Any, **options: Any) -> np.ndarray:
        return super().hidden_states(*arguments, **options)[:, -1:]


def gaps() -> dict[str, Any]:
    """What moves the scores that lie far from the paper's. Seed 0, after the main runs; nothing was chosen by it."""
    found: dict[str, Any] = {}
    for name in ("winograd", "semeval"):
        task: Any = load_tasks({name: PATHS[name]}, TaskSettings())[name]
        found[name] = {"top layer only": score(task.run(_TopLayer(BERT), 0)["measures"][name])}
        schedule, task.schedule = task.schedule, replace(task.schedule, learning_rate=1e-4)
        found[name]["learning rate 1e-4"] = score(task.run(Encoder(BERT), 0)["measures"][name])
        task.schedule, task.is_single_label = schedule, False
        found[name]["a sigmoid for each label"] = score(task.run(Encoder(BERT), 0)["measures"][name])
    task = load_tasks({"composition": PATHS["composition"]}, TaskSettings(**BIGRAMS))["composition"]
    by_noun = np.array(task.run(Encoder(BERT), 0)["measures"]["composition v-measure"]["gained"])
    takes = Counter(noun for noun, _ in sorted({context[:2] for context in task.content}))
    is_few = np.array(list(takes.values())) == BIGRAMS["min_adjectives"]
    parts = {"three adjectives": by_noun[is_few], "more": by_noun[~is_few], "all": by_noun}
    found["v-measure"] = {
        name: {"nouns": len(scores), "mean": scores.mean(), "standard_error": sem(scores)}
        for name, scores in parts.items()
    }
    return found


if __name__ == "__main__":
    for name in sys.argv[1:] or [*PATHS, "gaps"]:
        once(f"probe-{name}", gaps if name == "gaps" else partial(measure, name))
