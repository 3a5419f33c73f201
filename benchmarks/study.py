"""Does grounding help? Five arms with the same text, tokenizer and steps, three seeds, and two starts."""

import argparse
import multiprocessing
import shutil
import time
import traceback
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import vlgbert
from benchmarks import study_data
from benchmarks.common import DATA, RESULTS, RUNS, hardware
from benchmarks.probes import BIGRAMS, PATHS
from vlgbert.corpora.examples import Reading, read_examples
from vlgbert.corpora.tables import open_table
from vlgbert.hub import folders
from vlgbert.logs import log
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.fitting import sample
from vlgbert.probing.measures import Outcome, Task, measure, score
from vlgbert.probing.report import compare, write_report
from vlgbert.probing.suite import joined, run_tasks
from vlgbert.probing.tasks import TaskSettings, load_tasks

FOLDER = RUNS / "study"
SEEDS = (0, 1, 2)
# All arms predict masked words and have the table's tokens, so they differ in nothing but these switches.
ARMS: dict[str, dict[str, Any]] = {
    "text-only": {"grounding_control": "tokens_only", "syntax_weight": 0},
    "grounding": {"syntax_weight": 0},
    "syntax": {"grounding_control": "tokens_only"},
    "both": {},
    "shuffled": {"grounding_control": "shuffled"},
}
CONTRASTS = [("grounding", "text-only"), ("syntax", "text-only"), ("both", "syntax"), ("both", "shuffled")]


@dataclass(frozen=True)
class Budget:
    """What every arm of one start gets. The larger model gets less, so that its 15 runs fit two cores."""

    pretraining: dict[str, Any]
    finetuning_rate: float
    epochs_by_rows: dict[int, int]
    most_piqa_items: int | None = None
    most_test_rows: int | None = None


STARTS = {
    "pretrained": Budget(
        {"max_steps": 200, "head_warmup_steps": 20},
        finetuning_rate=2e-4,
        epochs_by_rows={200: 5, 2000: 1},
        most_piqa_items=2000,
        most_test_rows=2000,
    ),
    "scratch": Budget(
        {
            "model_name_or_path": str(study_data.FOLDER / "small"),
            "from_scratch": True,
            "distillation_weight": 0,
            "max_steps": 400,
            "learning_rate": 1e-3,
        },
        finetuning_rate=1e-3,
        epochs_by_rows={200: 8, 2000: 2},
    ),
}
COMMON = {
    "recipe": "laptop",
    "per_device_train_batch_size": 32,
    "eval_strategy": "no",
    "save_strategy": "no",
    "disable_tqdm": True,
    "overwrite": True,
}
LABELLED = {
    "ag-news": (DATA / "ag_news/train.csv", DATA / "ag_news/test.csv"),
    "definitions": (study_data.FOLDER / "definitions-train.csv", study_data.FOLDER / "definitions-test.csv"),
}


@cache
def tasks(start: str) -> dict[str, Task]:
    # A GPU that several runs share is slower at such small steps than each run's own core.
    common: dict[str, Any] = {"probe_device": "cpu", "piqa_probes": ["linear", "mlp"], "max_edge_rounds": 6, **BIGRAMS}
    whole = {name: PATHS[name] for name in ("composition", "similarity")}
    return {
        **load_tasks({"piqa": PATHS["piqa"]}, TaskSettings(STARTS[start].most_piqa_items, **common)),
        **load_tasks(whole, TaskSettings(**common)),
        **load_tasks({"semeval": PATHS["semeval"]}, TaskSettings(max_train_samples=3000, **common)),
        **load_tasks({"dependencies": PATHS["dependencies"]}, TaskSettings(1000, 600, **common)),
    }


def classified(encoder: Path, name: str, rows: int, seed: int, budget: Budget) -> Outcome:
    train, test = LABELLED[name]
    folder = encoder.parent / f"{name}-{rows}"
    if not folders.is_finished(folder):
        size = {"max_train_samples": rows, "num_train_epochs": budget.epochs_by_rows[rows]}
        data = {"model_name_or_path": str(encoder), "train_file": str(train)}
        plain = {"keep_syntax": False, "first_fit": False, "learning_rate": budget.finetuning_rate}
        vlgbert.finetune(folder, seed=seed, **plain, **COMMON, **size, **data)
    examples = read_examples(open_table(test), Reading())
    examples = examples.select(sample(list(range(len(examples))), budget.most_test_rows))
    predicted = [row["label"] for row in vlgbert.Predictor(folder).predict(examples.texts)]
    return Outcome(measures={f"{name}, {rows} rows": measure(np.array(predicted) == examples.labels)}, curves={})


def run(start: str, arm: str, seed: int, flags: dict[str, Any]) -> Outcome:
    """Pretrain, probe and fine-tune. Only the encoder and the outcome stay on disk."""
    name = f"{start}-{arm}-{seed}"
    encoder, work, stored = FOLDER / name / "encoder", FOLDER / name, FOLDER / f"{name}.json"
    if stored.exists():
        return folders.read_json(stored)
    budget, started = STARTS[start], time.process_time()
    settings = {**COMMON, **budget.pretraining, **ARMS[arm], "masked_word_weight": 1, "seed": seed, **flags}
    if not folders.is_finished(encoder):
        vlgbert.pretrain(encoder, train_file=str(study_data.FOLDER / "trees"), **settings)
    probed = run_tasks(Encoder(encoder, cache_dir=work / "features"), tasks(start), seed, work / "parts", name)
    tuned = [classified(encoder, data, rows, seed, budget) for data, rows in product(LABELLED, budget.epochs_by_rows)]
    outcome = joined([probed, *tuned])
    log = [entry for entry in folders.read_json(encoder / "log_history.json") if "masked_word_loss" in entry]
    scores = {measured: round(score(items), 5) for measured, items in outcome["measures"].items()}
    cost = {"hardware": hardware(), "cpu_minutes": round((time.process_time() - started) / 60, 1)}
    folders.write_json(RESULTS / f"study/{name}.json", {**cost, "last_log": log[-1], "scores": scores})
    folders.write_json(stored, outcome)
    for leftover in work.glob("[!e]*"):
        shutil.rmtree(leftover)
    return outcome


def report(start: str, outcomes: dict[str, list[Outcome]]) -> None:
    majority = joined([task.majority() for task in tasks(start).values()])
    results = compare({**outcomes, "majority": [majority]}, CONTRASTS)
    results["data"] = {name: task.counts for name, task in tasks(start).items()}
    results["text"] = folders.read_json(study_data.FOLDER / "summary.json")
    write_report(results, RESULTS / f"study/{start}")


def _tell(job: tuple, future: Future) -> None:
    """At once, since the report may wait hours for this run's turn."""
    log.warning(f"{job}: {''.join(traceback.format_exception(error)) if (error := future.exception()) else 'done'}")


def main(jobs: int, starts: list[str], flags: dict[str, Any]) -> None:
    study_data.write_data()
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        runs = {job: pool.submit(partial(run, *job), flags) for job in product(starts, ARMS, SEEDS)}
        for job, future in runs.items():
            future.add_done_callback(partial(_tell, job))
        for start in starts:
            report(start, {arm: [runs[start, arm, seed].result() for seed in SEEDS] for arm in ARMS})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="Runs at a time. Give each one thread: OMP_NUM_THREADS=1.")
    parser.add_argument("--starts", nargs="+", choices=STARTS, default=list(STARTS))
    parser.add_argument("--tf32", action="store_true", help="Use a GPU's faster matrix products.")
    arguments = parser.parse_args()
    main(arguments.jobs, arguments.starts, {"tf32": True} if arguments.tf32 else {})
