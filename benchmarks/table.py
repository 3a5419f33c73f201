"""The lookup table against people's ratings, and what it costs to build."""

import csv
from collections import Counter
from typing import Any

import numpy as np
from scipy.stats import spearmanr

from benchmarks import study
from benchmarks.common import RUNS, once, vlgbert
from vlgbert.grounding.definitions import DefinitionEncoder
from vlgbert.grounding.ground import (
    find_table,
)
from vlgbert.grounding.table import LookupTable, unit
from vlgbert.grounding.wordnet import load_wordnet
from vlgbert.probing.measures import score
from vlgbert.probing.norms import predicted_norms, things_looks, things_similarity
from vlgbert.probing.readers.judgements import read_rated_pairs
from vlgbert.probing.readers.norm_files import Profiles, read_attributes, read_things
from vlgbert.probing.words import ScoredWords

Vectors = dict[str, np.ndarray]
RATED = {name: read_rated_pairs(study.LEXICAL / f"{name}.txt") for name in ("vissim", "men-3k", "simlex-999")}
NORMS, CODA = read_things(study.LEXICAL / "things"), read_attributes(study.LEXICAL / "coda.csv")["coda"]
THINGS = NORMS.profiles
WORDS = sorted({*THINGS.words, *CODA.words, *(word for pairs in RATED.values() for pair in pairs for word in pair[:2])})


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


def looks(vectors: Vectors, half: str | None) -> dict[str, float]:
    """What ridge regressions on the vectors predict of THINGS's colours, shapes and textures, and of CoDa's colours."""

    def known(profiles: Profiles) -> tuple[Profiles, np.ndarray]:
        rows = [row for row, word in enumerate(profiles.words) if word in vectors]
        matrix = unit(np.array([vectors[profiles.words[row]] for row in rows]))
        return Profiles([profiles.words[row] for row in rows], profiles.values[rows]), unit(
            matrix - matrix.mean(axis=0)
        )

    (things, of_things), (colours, of_colours), scored = known(THINGS), known(CODA), ScoredWords(half)
    (correlation,) = things_looks(NORMS._replace(profiles=things), of_things, scored, seed=0)["measures"].values()
    is_right = predicted_norms(of_colours, colours.values, seed=0).argmax(axis=1) == colours.values.argmax(axis=1)
    is_right = is_right[list(map(scored.has, colours.words))]
    return {"looks": round(score(correlation), 4), "colour": round(is_right.mean(), 4), "colour objects": len(is_right)}


def similarities() -> dict[str, Any]:
    """The paper's table has other words. All the other vectors are of the default table's."""
    tables = {name or "vision": LookupTable.load(find_table(name)) for name in (None, "text", "random", "paper")}
    found, table = {name: rated_vectors(table) for name, table in tables.items()}, tables["vision"]
    senses = [load_wordnet().synset(table.entries[table.row(word)]["synset"]) for word in found["vision"]]
    read = DefinitionEncoder("sentence-transformers/all-mpnet-base-v2")(senses)
    found["mpnet on the definitions"] = dict(zip(found["vision"], read - read.mean(axis=0), strict=True))
    return {
        half or "all": {name: {**agreement(vectors, half), **looks(vectors, half)} for name, vectors in found.items()}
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
    megabytes = sum(path.stat().st_size for path in (RUNS / "table").iterdir()) / 1e6
    return {
        "seconds": run.seconds,
        "megabytes": megabytes,
        "peak_megabytes": run.peak_megabytes,
        "all": summary(rows),
        "by_hops": by_hops,
    }


if __name__ == "__main__":
    once("table-build", default_build)
    once("table-similarity", similarities)
