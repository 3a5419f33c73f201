"""`ablate` on tasks that should reward syntax or grounding, with a new draw of the training rows for each seed."""

import argparse
from functools import partial
from typing import Any

import vlgbert
from benchmarks.common import RUNS, once
from benchmarks.few_labels_data import DRAWS, draw, split_file, write
from vlgbert.cli.process import keep_freed_memory
from vlgbert.hub.folders import read_json
from vlgbert.probing.ablation import compare_arms

_SYNTAX_ARMS = {"arms": ["backbone", "syntax"]}
_GROUNDING_ARMS = {"arms": ["syntax", "both", "text"], "num_train_epochs": 0}
TASKS: dict[str, dict[str, Any]] = {
    "trec": _SYNTAX_ARMS,
    "counterfactual": _SYNTAX_ARMS,
    "textures": _GROUNDING_ARMS,
    "instacart": _GROUNDING_ARMS,
}


def measure(task: str) -> dict[str, Any]:
    outcomes: dict[str, list] = {arm: [] for arm in TASKS[task]["arms"]}
    for seed in DRAWS:
        folder, train_file = RUNS / "arms" / f"{task}-{seed}", write(f"arms-{task}-{seed}", draw(task, seed)[0])
        files = {"train_file": train_file, "test_file": split_file(task, "test")}
        vlgbert.ablate(folder, **files, seeds=[seed], overwrite=True, **TASKS[task])
        for arm, runs in outcomes.items():
            runs.append(read_json(max(folder.glob(f"parts/{arm}-*.json"), key=lambda path: path.stat().st_mtime)))
    return compare_arms(outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    keep_freed_memory()
    for name in parser.parse_args().tasks:
        once(f"arms/{name}", partial(measure, name))
