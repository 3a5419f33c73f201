"""A short path: one epoch of `laptop` on EWT, then 2,000 AG News rows."""

import sys
from typing import Any

from benchmarks.common import AG_NEWS, DATA, EWT, ROWS_ONLY, RUNS, once, trained
from benchmarks.parser import gold_word_scores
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


if __name__ == "__main__":
    parts = {"one-epoch": one_epoch, "ag-news-2000": ag_news, "kept-syntax": kept_syntax}
    for name in sys.argv[1:] or parts:
        once(name, parts[name])
