"""A short path: one epoch of `laptop` on EWT, then 2,000 AG News rows; and the `paper` recipe at full size."""

import sys
from typing import Any

from benchmarks.common import AG_NEWS, DATA, EWT, ROWS_ONLY, RUNS, once, trained
from benchmarks.parser import gold_word_scores
from vlgbert.hub.folders import read_json
from vlgbert.inference.predictor import Predictor


def one_epoch() -> dict[str, Any]:
    return trained("pretrain", RUNS / "one-epoch", "--recipe", "laptop", *ROWS_ONLY, *EWT, "--num_train_epochs", 1)


def ag_news() -> dict[str, Any]:
    one_epoch()
    start = ("--recipe", "laptop", "--model_name_or_path", RUNS / "one-epoch")
    return trained("finetune", RUNS / "ag-news-2000", *start, *AG_NEWS, "--max_train_samples", 2000, "--no_first_fit")


def kept_syntax() -> dict[str, Any]:
    ag_news()
    dev = DATA / "ud_ewt/dev.conllu"
    return {name: gold_word_scores(Predictor(RUNS / name), dev) for name in ("one-epoch", "ag-news-2000")}


def paper_steps() -> dict[str, Any]:
    # Short inputs: over a hundred columns, the Frobenius loss barely moves in so few steps.
    small: tuple = ("--max_steps", 40, "--per_device_train_batch_size", 16, "--sentences_per_input", 1)
    small += ("--logging_steps", 10, "--save_strategy", "no")
    result = trained("pretrain", RUNS / "paper", "--recipe", "paper", *EWT[:2], *small)
    return {**result, "log": [entry for entry in read_json(RUNS / "paper/log_history.json") if "loss" in entry]}


if __name__ == "__main__":
    parts = {"one-epoch": one_epoch, "ag-news-2000": ag_news, "kept-syntax": kept_syntax, "paper-steps": paper_steps}
    for name in sys.argv[1:] or parts:
        once(name, parts[name])
