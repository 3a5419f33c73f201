"""How well an attention head follows the tree: after each stage, in the paper's recipe, and under each loss."""

import argparse
import shutil
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import vlgbert
from benchmarks import paper
from benchmarks.common import AG_NEWS, DATA, EWT, RUNS, once, trained
from benchmarks.parser import gold_word_scores
from vlgbert.cli.process import keep_freed_memory
from vlgbert.corpora.formats.treebanks import read_treebank
from vlgbert.heads_vlgbert import torch_scorer
from vlgbert.hub.folders import is_finished, read_json, write_json
from vlgbert.hub.stored import StoredModel
from vlgbert.parsing_vlgbert import parse_words
from vlgbert.probing.attention import ALL_WORDS, AttentionTask
from vlgbert.probing.comparison import compare
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Outcome, measure
from vlgbert.syntax.scoring import count_attachments

TEST, SEEDS = DATA / "ud_ewt/test.conllu", (0, 1, 2)
LOSSES: dict[str, dict[str, Any]] = {
    "cross-entropy alone": {"mu": 0},
    "with the constraint": {"mu": 1},
    "the constraint alone": {"mu": 1, "task_loss": "frobenius"},
}


def _laptop() -> Path:
    trained("pretrain", RUNS / "laptop", "--recipe", "laptop", *EWT)
    return RUNS / "laptop"


def _fine_tuned() -> Path:
    start = ("--model_name_or_path", _laptop(), "--max_train_samples", 4000)
    trained("finetune", RUNS / "laptop-ag-news", *AG_NEWS[:2], *start)
    return RUNS / "laptop-ag-news"


def _paper(arm: str) -> Path:
    """The paper's recipe from scratch, at the size of `benchmarks.paper`, on EWT's own trees."""
    if not is_finished(folder := RUNS / f"paper-ewt-{arm}"):
        settings = {**paper.SCALE, **paper.ARMS[arm], "max_steps": paper.COMPARED_STEPS}
        vlgbert.pretrain(folder, recipe="paper", model_name_or_path=paper.sizes(), train_file=str(EWT[1]), **settings)
    return folder


MODELS: dict[str, Callable[[], str | Path]] = {
    "backbone": lambda: "intfloat/e5-small-v2",
    "laptop": _laptop,
    "fine-tuned": _fine_tuned,
    "paper": partial(_paper, "scabert"),
    "paper-masked-words": partial(_paper, "masked-words"),
}


@cache
def _task(path: Path, count: int | None = None) -> AttentionTask:
    return AttentionTask(list(read_treebank(path))[:count])


def on_test(name: str) -> dict[str, Any]:
    model = MODELS[name]()
    by_relation, stored = _task(TEST).run(Encoder(model), seed=0)["attention"], StoredModel(model)
    heads, held = np.array(by_relation[ALL_WORDS]["heads"]), stored.config.get("tree_attention")
    return {
        "best_head": heads.max(),
        "held_head": held and heads[tuple(held)],
        "fixed_offset": by_relation[ALL_WORDS]["offset_accuracy"],
        "best_by_relation": {relation: np.max(scores["heads"]) for relation, scores in by_relation.items()},
        "parser": gold_word_scores(vlgbert.Predictor(model), TEST) if "syntax" in stored.heads else None,
    }


def _trained_under(loss: str, seed: int) -> dict[str, Any]:
    """100 steps of `fast` without grounding, scored on 500 sentences of EWT dev."""
    folder, dev = RUNS / "attention-losses", DATA / "ud_ewt/dev.conllu"
    settings = {"recipe": "fast", "grounding": "none", "max_steps": 100, "seed": seed, **LOSSES[loss]}
    shutil.rmtree(folder, ignore_errors=True)
    vlgbert.pretrain(folder, train_file=DATA / "ud_ewt/train.conllu", **settings)
    gold, parser = list(read_treebank(dev))[:500], vlgbert.Predictor(folder)
    trees = parse_words(torch_scorer(parser.model), parser.tokenizer, parser.config, [tree["words"] for tree in gold])
    words, attached, _ = zip(*(count_attachments([a], [b]) for a, b in zip(gold, trees, strict=True)), strict=True)
    return {**_task(dev, 500).run(Encoder(folder), seed)["measures"], "uas": measure(attached, words)}


def under_loss(loss: str, seed: int) -> Outcome:
    """The stored outcome of one run, so that the comparison resumes."""
    if not (path := RUNS / f"attention-{loss.replace(' ', '-')}-{seed}.json").exists():
        write_json(path, _trained_under(loss, seed))
    return Outcome(measures=read_json(path), curves={})


def losses() -> dict[str, Any]:
    outcomes = {loss: [under_loss(loss, seed) for seed in SEEDS] for loss in LOSSES}
    first, *others = LOSSES
    return compare(outcomes, [(loss, first) for loss in others])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=[*MODELS, "losses"], default=[*MODELS, "losses"])
    keep_freed_memory()
    for part in parser.parse_args().parts:
        once(f"attention/{part}", losses if part == "losses" else partial(on_test, part))
