"""The lookup table against people's ratings, and what it costs to build. `--tune` searches the spread."""

import argparse
import csv
import itertools
from collections import Counter
from dataclasses import asdict
from functools import cache
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from benchmarks import study
from benchmarks.common import RUNS, once, vlgbert
from vlgbert.grounding.concepts import Vocabulary
from vlgbert.grounding.definitions import DefinitionEncoder
from vlgbert.grounding.ground import (
    DEFAULT_TEXT_MODEL,
    DEFAULT_TOKENIZER,
    DEFAULT_VISION_MODEL,
    build_table,
    find_words,
)
from vlgbert.grounding.table import LookupTable, unit
from vlgbert.grounding.vectors import ClassWeighting
from vlgbert.grounding.vision import ClassVectors, class_vectors
from vlgbert.grounding.wordnet import load_wordnet
from vlgbert.hub.loading import load_vlgbert_tokenizer
from vlgbert.probing.measures import score
from vlgbert.probing.norms import things_similarity
from vlgbert.probing.readers.judgements import read_rated_pairs
from vlgbert.probing.readers.norm_files import Profiles, read_things
from vlgbert.probing.words import ScoredWords

Vectors = dict[str, np.ndarray]
RATED = {name: read_rated_pairs(study.LEXICAL / f"{name}.txt") for name in ("vissim", "men-3k", "simlex-999")}
THINGS = read_things(study.LEXICAL / "things").profiles
WORDS = sorted({*THINGS.words, *(word for pairs in RATED.values() for pair in pairs for word in pair[:2])})


def agreement(vectors: Vectors, half: str | None) -> dict[str, float]:
    """On the pairs that have vectors, and both words in this half."""
    vectors, found = {word: unit(vector) for word, vector in vectors.items() if ScoredWords(half).has(word)}, {}
    for name, rated in RATED.items():
        pairs = [(vectors[a] @ vectors[b], rating) for a, b, rating in rated if a in vectors and b in vectors]
        found.update({name: round(spearmanr(pairs).statistic, 4), f"{name} pairs": len(pairs)})
    rows = [row for row, word in enumerate(THINGS.words) if word in vectors]
    known = Profiles([THINGS.words[row] for row in rows], THINGS.values[rows])
    (things,) = things_similarity(known, np.array(list(map(vectors.get, known.words))), ScoredWords())[
        "measures"
    ].values()
    return {**found, "things": round(score(things), 4), "things concepts": len(rows)}


def rated_vectors(table: LookupTable) -> Vectors:
    return {word: table.vectors[table.row(word)] for word in WORDS if word in table}


@cache
def _parts() -> tuple[ClassVectors, Vocabulary]:
    classes = class_vectors(DEFAULT_VISION_MODEL)
    return classes, find_words(classes, load_vlgbert_tokenizer(DEFAULT_TOKENIZER).get_vocab(), 10_000)


def as_the_paper(spread: ClassWeighting, strength: float = 0.01) -> Vectors:
    return rated_vectors(build_table(*_parts(), spread, strength, margin=1.0))


def similarities() -> dict[str, Any]:
    found = {arm: rated_vectors(LookupTable.load(study.table(arm))) for arm in ("vision", "random", "text")}
    found.update(
        {f"the paper's, Eq. 1 at {strength}": as_the_paper(ClassWeighting(), strength) for strength in (0, 0.01, 0.3)}
    )
    table = LookupTable.load(study.table())
    senses = [load_wordnet().synset(table.entries[table.row(word)]["synset"]) for word in found["vision"]]
    read = DefinitionEncoder(DEFAULT_TEXT_MODEL)(senses)
    found["definitions alone"] = dict(zip(found["vision"], read - read.mean(axis=0), strict=True))
    return {
        half or "all": {name: agreement(vectors, half) for name, vectors in found.items()}
        for half in (None, "reported")
    }


def default_build() -> dict[str, Any]:
    run = vlgbert("ground", "--output_dir", RUNS / "table", "--overwrite")
    table = LookupTable.load(RUNS / "table")
    with (study.LEXICAL / "concreteness.tsv").open() as ratings:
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
    for values in itertools.product((0.6, 0.8), (0.7,), (0.03, 0.06, 0.15), (0.2, 0.4, 0.6)):
        print(
            asdict(ClassWeighting(*values)),
            agreement(as_the_paper(ClassWeighting(*values)), "tuning")["vissim"],
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    if parser.parse_args().tune:
        tune()
    else:
        once("table-build", default_build)
        once("table-similarity", similarities)
