"""Does grounding help, and is it vision that does? Three tables under the same text and steps, and the backbone."""

import argparse
import random
import shutil
import time
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import vlgbert
from benchmarks.common import DATA, RESULTS, RUNS, hardware
from benchmarks.few_labels_data import write
from benchmarks.probes import PATHS
from vlgbert.cli.process import keep_freed_memory
from vlgbert.hub import folders
from vlgbert.pretraining.tree_data import built_in_text
from vlgbert.probing.comparison import compare, write_report
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Outcome, Task, measure, score
from vlgbert.probing.probe_tasks import TaskSettings, load_tasks
from vlgbert.probing.readers.norm_files import read_things
from vlgbert.probing.suite import merge_outcomes, run_tasks
from vlgbert.probing.words import ScoredWords
from vlgbert.training.flags import load_recipe

FOLDER = RUNS / "study"
SEEDS = (0, 1, 2)
ARMS = ("vision", "random", "text", "backbone")
LEXICAL = DATA / "lexical"
WORD_TASKS = {
    "similarity": PATHS["similarity"],
    "things": LEXICAL / "things",
    "cslb": LEXICAL / "cslb.csv",
    "coda": LEXICAL / "coda.csv",
    "vicomte": LEXICAL / "vicomte",
}
_SENTENCES, _EXAMPLES = 3000, 3
# They repeat what the pooled measures say, and each would add to the correction.
_LEFT_OUT = ("first layer", "last layer")


def table(arm: str = "vision") -> Path:
    folder = RUNS / ("table" if arm == "vision" else f"table-{arm}")
    if not folders.is_finished(folder):
        vlgbert.ground(folder, control=None if arm == "vision" else arm)
    return folder


@cache
def tasks() -> dict[str, Task]:
    small: dict[str, Any] = {"probe_device": "cpu", "piqa_probes": ["linear"], "pooling": "mean", "max_edge_rounds": 4}
    return {
        **load_tasks(WORD_TASKS, TaskSettings(word_half="reported", table=table())),
        **load_tasks({"piqa": PATHS["piqa"]}, TaskSettings(500, 500, **small)),
        **load_tasks({"semeval": PATHS["semeval"]}, TaskSettings(1000, 600, **small)),
        **load_tasks({"dependencies": PATHS["dependencies"]}, TaskSettings(300, 150, **small)),
    }


def sorted_by_finetune(encoder: str, folder: Path, seed: int) -> Outcome:
    """`finetune` with its defaults, on three concepts a category from one half of the words, scored on the other."""
    categories, is_reported = read_things(LEXICAL / "things").categories, ScoredWords("reported").has
    rows = [
        (word, name)
        for name in sorted(set(categories.values()))
        for word in random.Random(seed).sample(
            [word for word, category in categories.items() if category == name and not is_reported(word)], _EXAMPLES
        )
    ]
    file = write(f"things-{seed}", rows)
    vlgbert.finetune(folder, recipe="fast", model_name_or_path=encoder, train_file=file, seed=seed, overwrite=True)
    words = list(filter(is_reported, categories))
    predicted = np.array([row["label"] for row in vlgbert.Predictor(folder).predict(words)])
    return Outcome(
        measures={"things sorting by finetune": measure(predicted == list(map(categories.get, words)))}, curves={}
    )


def run(arm: str, seed: int) -> Outcome:
    work, started = FOLDER / f"{arm}-{seed}", time.process_time()
    if (work / "outcome.json").exists():
        return folders.read_json(work / "outcome.json")
    encoder = load_recipe("fast", "pretrain")["model_name_or_path"] if arm == "backbone" else str(work / "encoder")
    if arm != "backbone" and not folders.is_finished(encoder):
        settings = {"train_file": str(built_in_text(_SENTENCES)), "num_train_epochs": 1, "seed": seed}
        vlgbert.pretrain(encoder, recipe="fast", grounding=str(table(arm)), **settings)
    features = FOLDER / "features" if arm == "backbone" else work / "features"
    probed = run_tasks(Encoder(encoder, cache_dir=features), tasks(), seed, work / "parts", work.name)
    outcome = merge_outcomes([probed, sorted_by_finetune(encoder, work / "sorter", seed)])
    outcome["measures"] = {
        name: measure for name, measure in outcome["measures"].items() if not name.endswith(_LEFT_OUT)
    }
    scores = {name: round(score(items), 5) for name, items in outcome["measures"].items()}
    cost = {"hardware": hardware(), "cpu_minutes": round((time.process_time() - started) / 60, 1)}
    folders.write_json(RESULTS / f"study/{work.name}.json", {**cost, "scores": scores})
    folders.write_json(work / "outcome.json", outcome)
    shutil.rmtree(work / "features", ignore_errors=True)
    return outcome


def main(arms: list[str], seeds: list[int]) -> None:
    keep_freed_memory()
    outcomes = {(arm, seed): run(arm, seed) for arm, seed in product(arms, seeds)}
    if set(outcomes) == set(product(ARMS, SEEDS)):
        by_arm = {arm: [outcomes[arm, seed] for seed in SEEDS] for arm in ARMS}
        results = compare(by_arm, [("vision", control) for control in ("backbone", "random", "text")])
        write_report({**results, "data": {name: task.counts for name, task in tasks().items()}}, RESULTS / "study")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Parts may run side by side. The whole reports.")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=list(SEEDS))
    main(**vars(parser.parse_args()))
