"""The lookup table against people's ratings, and what it costs to build. `--tune` searches the spread."""

import argparse
import csv
import itertools
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.stats import spearmanr
from transformers import BertModel

from benchmarks.common import DATA, RUNS, once, vlgbert
from vlgbert.grounding.build import DEFAULT_TOKENIZER, DEFAULT_VISION_MODEL, assemble, find_words
from vlgbert.grounding.table import LookupTable
from vlgbert.grounding.vectors import Spread
from vlgbert.grounding.vision import class_vectors
from vlgbert.hub.loading import load_bert_tokenizer

Pairs = list[tuple[str, str, float]]
STRENGTHS = (0, 0.01, 0.03, 0.1, 0.3)


def rated_pairs(table: LookupTable) -> dict[str, Pairs]:
    """The pairs that the table covers. A word's checksum puts it in one half; mixed pairs are in neither."""
    sets = {}
    for name in ("vissim", "men-3k", "simlex-999"):
        rows = map(str.split, (DATA / "lexical" / f"{name}.txt").read_text().splitlines())
        sets[name] = [
            (first, second, float(score)) for first, second, score in rows if first in table and second in table
        ]
    for half, name in enumerate(("vissim-tuning-half", "vissim-other-half")):
        sets[name] = [
            pair for pair in sets["vissim"] if all(zlib.crc32(word.encode()) % 2 == half for word in pair[:2])
        ]
    return sets


def correlation(similarity: Callable[[str, str], float], pairs: Pairs) -> float:
    return round(spearmanr([similarity(*pair[:2]) for pair in pairs], [pair[2] for pair in pairs]).statistic, 4)


def bert_similarity() -> Callable[[str, str], float]:
    tokenizer = load_bert_tokenizer(DEFAULT_TOKENIZER)
    rows = BertModel.from_pretrained(DEFAULT_TOKENIZER).get_input_embeddings().weight.detach().numpy()

    def similarity(*words: str) -> float:
        first, second = (rows[tokenizer.encode(word, add_special_tokens=False)].mean(axis=0) for word in words)
        return float(first @ second / np.linalg.norm(first) / np.linalg.norm(second))

    return similarity


def similarities() -> dict[str, Any]:
    classes = {name: class_vectors(name) for name in (DEFAULT_VISION_MODEL, "timm/resnet50.a1_in1k")}
    words = find_words(classes[DEFAULT_VISION_MODEL], load_bert_tokenizer(DEFAULT_TOKENIZER).get_vocab(), 10_000)
    scores = {}
    for (name, vectors), strength in itertools.product(classes.items(), STRENGTHS):
        table = assemble(vectors, words, Spread(), strength, margin=1.0)
        sets = rated_pairs(table)
        scores[f"{name}, strength {strength}"] = {key: correlation(table.similarity, sets[key]) for key in sets}
    similarity = bert_similarity()
    scores["BERT-base input embeddings"] = {key: correlation(similarity, sets[key]) for key in sets}
    return {"pairs": {key: len(pairs) for key, pairs in sets.items()}, "spearman": scores}


def default_build() -> dict[str, Any]:
    run = vlgbert("ground", "--output_dir", RUNS / "table", "--overwrite")
    table = LookupTable.load(RUNS / "table")
    with (DATA / "lexical" / "concreteness.tsv").open() as ratings:
        rating = {row["Word"]: float(row["Conc.M"]) for row in csv.DictReader(ratings, delimiter="\t")}
    rows = [row for row, entry in enumerate(table.entries) if entry["token_id"] is not None]

    def summary(rows: list[int]) -> dict[str, Any]:
        rated = [rating[word] for row in rows if (word := table.entries[row]["word"].lower()) in rating]
        sharers = Counter(table.raw[row].tobytes() for row in rows)
        return {
            "words": len(rows),
            "rated": len(rated),
            "concrete_share": round(float(np.mean(np.array(rated) >= 3.5)), 4),
            "distinct_raw_vectors": len(sharers),
            "most_words_on_one_vector": max(sharers.values()),
        }

    by_hops = {
        hops: summary([row for row in rows if table.entries[row]["hops"] == hops])
        for hops in sorted({table.entries[row]["hops"] for row in rows})
    }
    return {"seconds": run.seconds, "peak_megabytes": run.peak_megabytes, "all": summary(rows), "by_hops": by_hops}


def tune() -> None:
    classes = class_vectors(DEFAULT_VISION_MODEL)
    words = find_words(classes, load_bert_tokenizer(DEFAULT_TOKENIZER).get_vocab(), 10_000)
    for values in itertools.product((0.6, 0.8), (0.7,), (0.03, 0.06, 0.15), (0.2, 0.4, 0.6)):
        table = assemble(classes, words, Spread(*values), strength=0.01, margin=1.0)
        print(
            asdict(Spread(*values)), correlation(table.similarity, rated_pairs(table)["vissim-tuning-half"]), flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    if parser.parse_args().tune:
        tune()
    else:
        once("table-build", default_build)
        once("table-similarity", similarities)
