"""Train a recipe on EWT and score it on the test set: gold words, three sentences an input, and raw text."""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import DATA, EWT, RUNS, once, trained
from vlgbert.corpora.treebanks import Sentence, read_blocks, read_tree, read_treebank
from vlgbert.heads_vlgbert import torch_scorer
from vlgbert.inference.predictor import Predictor
from vlgbert.parsing_vlgbert import parse_words
from vlgbert.syntax.scoring import attachment_scores, count_attachments, universal


def gold_word_scores(predictor: Predictor, path: Path) -> dict[str, Any]:
    gold = list(read_treebank(path))
    parse = partial(parse_words, torch_scorer(predictor.model), predictor.tokenizer, predictor.model.config)
    words = [sentence["words"] for sentence in gold]
    return {
        name: attachment_scores(*count_attachments(gold, parse(words, per_input)))
        for name, per_input in (("one_sentence", 1), ("three_sentences", 3))
    }


def paragraphs(path: Path) -> Iterator[tuple[str, list[Sentence]]]:
    texts: list[str] = []
    trees: list[Sentence] = []
    for block in read_blocks(path):
        if trees and any(comment.startswith(("# newpar", "# newdoc")) for comment in block.comments):
            yield " ".join(texts), trees
            texts, trees = [], []
        texts += [comment.removeprefix("# text = ") for comment in block.comments if comment.startswith("# text = ")]
        trees.append(read_tree(block, path))
    yield " ".join(texts), trees


def units(sentences: Sequence[Any]) -> dict[str, set[Any]]:
    """What CoNLL 2018 compares. A word is its span among the paragraph's characters, white space aside."""
    found: dict[str, set[Any]] = {"words": set(), "sentences": set(), "uas": set(), "las": set()}
    position = 0
    for sentence in sentences:
        spans = []
        for word in sentence["words"]:
            spans.append((position, position := position + len("".join(word.split()))))
        found["sentences"].add((spans[0][0], position))
        for span, head, relation in zip(spans, sentence["heads"], sentence["relations"], strict=True):
            arc = (span, spans[head - 1] if head else None)
            found["words"].add(span)
            found["uas"].add(arc)
            found["las"].add((arc, universal(relation)))
    return found


def raw_text_scores(predictor: Predictor, path: Path) -> dict[str, float]:
    texts, gold = zip(*paragraphs(path), strict=True)
    pairs = [(units(trees), units(parsed)) for trees, parsed in zip(gold, predictor.parse(texts), strict=True)]
    return {
        f"{name}_f1": 2
        * sum(len(a[name] & b[name]) for a, b in pairs)
        / sum(len(a[name]) + len(b[name]) for a, b in pairs)
        for name in pairs[0][0]
    }


def measure(recipe: str, flags: Sequence[str]) -> dict[str, Any]:
    training = trained("pretrain", RUNS / recipe, "--recipe", recipe, *EWT, *flags)
    predictor, test = Predictor(RUNS / recipe), DATA / "ud_ewt/test.conllu"
    return {**training, "test": {**gold_word_scores(predictor, test), "raw_text": raw_text_scores(predictor, test)}}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to vlgbert pretrain.")
    parser.add_argument("recipe", choices=["laptop", "base"])
    arguments, others = parser.parse_known_args()
    once(f"parser-{arguments.recipe}", partial(measure, arguments.recipe, others))
