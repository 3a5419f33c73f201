"""What the controlled study trains and tests on, written once."""

import csv
import random
from pathlib import Path

from transformers import AutoConfig

import vlgbert
from benchmarks.common import DATA, RUNS
from vlgbert.corpora.documents import file_paragraphs
from vlgbert.grounding.build import cached_table
from vlgbert.grounding.wordnet_text import definitions
from vlgbert.hub import folders
from vlgbert.hub.loading import load_bert_tokenizer
from vlgbert.segmentation_vlgbert import split_sentences
from vlgbert.training.flags import load_recipe

FOLDER = RUNS / "study-data"
_SENTENCES = 38_000
_WORDS = range(8, 45)
_DEFINITIONS_PER_CLASS, _TEST_DEFINITIONS = 700, 2000
_SCRATCH_SIZES = {"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 512}


def richest_sentences() -> list[str]:
    """The Wikipedia sentences with the largest share of grounded words, shuffled."""
    table = vlgbert.LookupTable.load(cached_table())
    shares = {}
    for paragraph in (text for file in sorted((DATA / "wikipedia").glob("*.gz")) for text in file_paragraphs(file)):
        for spans in split_sentences(paragraph):
            words = [paragraph[start:end] for start, end in spans]
            if len(words) in _WORDS and words[-1] == ".":
                grounded = sum(word.isalpha() and word.islower() and word in table for word in words)
                shares[paragraph[spans[0][0] : spans[-1][1]]] = grounded / len(words)
    chosen = sorted(shares, key=lambda sentence: -shares[sentence])[:_SENTENCES]
    random.Random(0).shuffle(chosen)
    return chosen


def write_data() -> None:
    if not FOLDER.exists():
        with folders.replacing(FOLDER) as scratch:
            _write(scratch)


def _write(folder: Path) -> None:
    folder.mkdir()
    text = folder / "wikipedia.txt"
    text.write_text("\n".join(richest_sentences()), encoding="utf-8")
    parsed = vlgbert.prepare(folder / "trees", train_file=text) or {}
    coverage = vlgbert.coverage(cached_table(), text)

    rows = definitions(_DEFINITIONS_PER_CLASS, seed=0)
    for name, part in (("test", rows[:_TEST_DEFINITIONS]), ("train", rows[_TEST_DEFINITIONS:])):
        with (folder / f"definitions-{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *part])
    shares = {
        "wikipedia": coverage["share"],
        "definitions": vlgbert.coverage(cached_table(), folder / "definitions-test.csv")["share"],
        "ag-news": vlgbert.coverage(cached_table(), DATA / "ag_news/test.csv")["share"],
    }
    sizes = {"sentences": parsed["sentences"], "words": parsed["words"]}
    folders.write_json(folder / "summary.json", {**sizes, "grounded_share": shares})

    backbone = load_recipe("laptop", "pretrain")["model_name_or_path"]
    AutoConfig.from_pretrained(backbone, **_SCRATCH_SIZES).save_pretrained(folder / "small")
    load_bert_tokenizer(backbone).save_pretrained(folder / "small")
