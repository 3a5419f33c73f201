"""Train a recipe on a treebank, and score it on the test set by CoNLL 2018's measures."""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import vlgbert
from benchmarks.common import DATA, RUNS, once, trained
from vlgbert.corpora.formats.treebanks import read_treebank
from vlgbert.heads_vlgbert import torch_scorer
from vlgbert.inference.predictor import Predictor
from vlgbert.parsing_vlgbert import parse_words
from vlgbert.syntax.scoring import attachment_scores, count_attachments

TREEBANKS = {"ewt": "ud_ewt/{}.conllu", "afrikaans": "ud_afrikaans/af_afribooms-ud-{}.conllu.gz"}


def gold_word_scores(predictor: Predictor, path: Path) -> dict[str, Any]:
    gold = list(read_treebank(path))
    parse = partial(parse_words, torch_scorer(predictor.model), predictor.tokenizer, predictor.model.config)
    words = [sentence["words"] for sentence in gold]
    return {
        name: attachment_scores(*count_attachments(gold, parse(words, per_input)))
        for name, per_input in (("one_sentence", 1), ("three_sentences", 3))
    }


def measure(name: str, recipe: str, treebank: str, flags: Sequence[str]) -> dict[str, Any]:
    train, dev, test = (DATA / TREEBANKS[treebank].format(split) for split in ("train", "dev", "test"))
    training = trained(
        "pretrain", RUNS / name, "--recipe", recipe, "--train_file", train, "--validation_file", dev, *flags
    )
    return {**training, "test": vlgbert.evaluate(RUNS / name, test)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to vlgbert pretrain.", allow_abbrev=False
    )
    parser.add_argument("recipe", choices=["laptop", "fast", "base", "accurate", "multilingual"])
    parser.add_argument("--treebank", choices=list(TREEBANKS), default="ewt")
    parser.add_argument("--name", help="Of the run and its result; by default the recipe's.")
    given, others = parser.parse_known_args()
    name = given.name or given.recipe
    once(f"parser-{name}", partial(measure, name, given.recipe, given.treebank, others))
