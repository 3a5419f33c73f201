"""Each synset's visual vector: a weighted mean of classes, then Eq. 1."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from nltk.corpus.reader.wordnet import Synset
from scipy import sparse

from vlgbert.grounding.wordnet import ClassHierarchy, ancestors


@dataclass(frozen=True)
class Spread:
    """How class vectors spread to words. `benchmarks/table.py --tune` chose these on half of VisSim's words."""

    up: float = 0.8  # A class's weight falls by this factor with each hop up to a common ancestor,
    down: float = 0.7  # and by this one with each hop down from there.
    widest_share: float = 0.06  # An ancestor over more than this share of the classes counts only if it is the nearest.
    definition_share: float = 0.4  # What the things named in a synset's definition add.


# A class under this fraction of a word's heaviest class is dropped, which keeps the word's origin listable.
_LIGHTEST_CLASS = 0.01


def class_weights(
    hierarchy: ClassHierarchy, synsets: Sequence[Synset], synset_by_word: Mapping[str, Synset], spread: Spread
) -> sparse.csr_array:
    """[synsets, classes], rows summing to 1.

    Path distance alone gives all the hyponyms of a class one vector. Their definitions tell them apart.
    """
    class_count = len(hierarchy.classes)
    column_of = {ancestor: column for column, ancestor in enumerate(hierarchy.below)}
    downwards = [dict(zip(indices, spread.down**down, strict=True)) for indices, down in hierarchy.below.values()]
    upwards = []
    for synset in synsets:
        reached = sorted((up, column_of[above]) for above, up in ancestors(synset).items() if above in column_of)
        narrow = [pair for pair in reached[1:] if len(downwards[pair[1]]) <= spread.widest_share * class_count]
        upwards.append({column: spread.up**up for up, column in reached[:1] + narrow})
    by_path = _shares(upwards, len(downwards)) @ _shares(downwards, class_count)

    row_of = {synset: row for row, synset in enumerate(synsets)}
    mixes = []
    for row, synset in enumerate(synsets):
        named = {synset_by_word.get(word) for word in re.findall(r"[a-z]+", synset.definition().lower())}
        mentioned = [row_of[other] for other in named - {None, synset}]
        # A synset over classes of its own needs less of it: "dog" is not the wolf that its definition names.
        share = spread.definition_share / (1 + len(downwards[column_of[synset]]) if synset in column_of else 1)
        mixes.append({row: 1 - share, **{other: share / len(mentioned) for other in mentioned}})
    weights = (_shares(mixes, len(synsets)) @ by_path).tocsr()
    heaviest = np.repeat(weights.max(axis=1).toarray().ravel(), np.diff(weights.indptr))
    weights.data[weights.data < _LIGHTEST_CLASS * heaviest] = 0
    weights.eliminate_zeros()
    return _normalised(weights)


def _shares(rows: Sequence[Mapping[int, float]], width: int) -> sparse.csr_array:
    # Sorted columns fix the order of every sum, and with it the last bit of every vector.
    columns, values = zip(*(pair for row in rows for pair in sorted(row.items())), strict=True)
    return _normalised(
        sparse.csr_array((values, columns, np.cumsum([0, *map(len, rows)])), shape=(len(rows), width), dtype=float)
    )


def _normalised(weights: sparse.csr_array) -> sparse.csr_array:
    weights.sort_indices()
    weights.data /= np.repeat(weights.sum(axis=1), np.diff(weights.indptr))
    return weights


def hierarchy_penalty(hypernym_distance: int, hyponym_distance: int, strength: float, margin: float) -> float:
    """Eq. 1: R = lambda * max(0, d(w, hyper) - d(w, hypo) + delta)."""
    return strength * max(0.0, hypernym_distance - hyponym_distance + margin)


def regularise(raw: np.ndarray, synsets: Sequence[Synset], strength: float, margin: float) -> np.ndarray:
    """vector = raw + mean(R * (raw_hyper - raw)), over each synset's (hyponym, hypernym) pairs among `synsets`."""
    row_of = {synset: row for row, synset in enumerate(synsets)}
    hypernyms = [
        [(row_of[above], distance) for above, distance in ancestors(synset).items() if distance and above in row_of]
        for synset in synsets
    ]
    hyponyms_at: dict[int, Counter[int]] = defaultdict(Counter)
    for pairs in hypernyms:
        for row, distance in pairs:
            hyponyms_at[row][distance] += 1

    vectors = raw.copy()
    for row, pairs in enumerate(hypernyms):
        below = hyponyms_at.get(row) or Counter({0: 1})
        for above, distance in pairs:
            pull = sum(count * hierarchy_penalty(distance, down, strength, margin) for down, count in below.items())
            vectors[row] += pull / (below.total() * len(pairs)) * (raw[above] - raw[row])
    return vectors
