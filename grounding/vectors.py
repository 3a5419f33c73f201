"""Compute each synset's visual vector as a weighted mean of class vectors, and regularise it by Eq. 1."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from nltk.corpus.reader.wordnet import Synset
from scipy import sparse

from vlgbert.grounding.wordnet import ClassHierarchy, ancestors


@dataclass(frozen=True)
class ClassWeighting:
    """How much each ImageNet class contributes to a synset's vector.

    `benchmarks/table.py --tune` chose the defaults on half of VisSim's words.

    Attributes:
        up: A class's weight is multiplied by this for each WordNet link from the synset up to a common ancestor.
        down: It is multiplied by this for each link from that ancestor down to the class.
        widest_share: An ancestor of more than this share of the classes counts only if it is the synset's nearest.
        definition_share: The share of the weight that goes to the things that the synset's definition mentions.
    """

    up: float = 0.8
    down: float = 0.7
    widest_share: float = 0.06
    definition_share: float = 0.4


# A class with less than this fraction of a word's largest weight is dropped, so that the rest are few enough to list.
_MIN_RELATIVE_WEIGHT = 0.01


@dataclass(frozen=True)
class Paths:
    """The weighted paths from senses to classes. Each matrix has rows that sum to 1.

    Path distances in WordNet alone would give all the hyponyms of a class the same vector, so each sense also takes
    weights from the things that its definition mentions.

    Attributes:
        to_mentions: [senses, senses], from a sense to itself and to those things.
        to_ancestors: [senses, ancestors], from a sense up to the synsets that have classes below them.
        to_classes: [ancestors, classes], from those down to their classes.
        nearest_ancestors: [senses], each sense's nearest such synset, which may be the sense itself.
        nearness: [senses], the weight that is left after the links up to it.
        own_classes: [senses], the index of the class that a sense is, or -1.
    """

    to_mentions: sparse.csr_array
    to_ancestors: sparse.csr_array
    to_classes: sparse.csr_array
    nearest_ancestors: np.ndarray
    nearness: np.ndarray
    own_classes: np.ndarray


def find_paths(
    hierarchy: ClassHierarchy, synsets: Sequence[Synset], synset_by_word: Mapping[str, Synset], spread: ClassWeighting
) -> Paths:
    class_count = len(hierarchy.classes)
    column_of = {ancestor: column for column, ancestor in enumerate(hierarchy.classes_below)}
    ancestor_to_classes = [
        dict(zip(indices, spread.down**distances, strict=True))
        for indices, distances in hierarchy.classes_below.values()
    ]
    synset_to_ancestors, nearest = [], []
    for synset in synsets:
        reached = sorted((up, column_of[above]) for above, up in ancestors(synset).items() if above in column_of)
        narrow = [
            (up, column)
            for up, column in reached[1:]
            if len(ancestor_to_classes[column]) <= spread.widest_share * class_count
        ]
        synset_to_ancestors.append({column: spread.up**up for up, column in reached[:1] + narrow})
        nearest.append(reached[0])

    row_of = {synset: row for row, synset in enumerate(synsets)}
    synset_to_mentions = []
    for row, synset in enumerate(synsets):
        mentioned = {synset_by_word.get(word) for word in re.findall(r"[a-z]+", synset.definition().lower())}
        mentioned_rows = [row_of[other] for other in mentioned - {None, synset}]
        # A synset with classes below it relies less on its definition. That of "dog" mentions the wolf.
        classes_below = len(ancestor_to_classes[column_of[synset]]) if synset in column_of else 0
        share = spread.definition_share / (1 + classes_below)
        synset_to_mentions.append({row: 1 - share, **{other: share / len(mentioned_rows) for other in mentioned_rows}})
    class_of = {synset: index for index, synset in enumerate(hierarchy.classes)}
    return Paths(
        _weight_matrix(synset_to_mentions, len(synsets)),
        _weight_matrix(synset_to_ancestors, len(column_of)),
        _weight_matrix(ancestor_to_classes, class_count),
        nearest_ancestors=np.array([column for _, column in nearest]),
        nearness=np.array([spread.up**up for up, _ in nearest], np.float32),
        own_classes=np.array([class_of.get(synset, -1) for synset in synsets]),
    )


def class_weights(paths: Paths) -> sparse.csr_array:
    """Return the weight of each class in each sense's mean, as [senses, classes] with rows that sum to 1."""
    weights = (paths.to_mentions @ (paths.to_ancestors @ paths.to_classes)).tocsr()
    row_maxima = np.repeat(weights.max(axis=1).toarray().ravel(), np.diff(weights.indptr))
    weights.data[weights.data < _MIN_RELATIVE_WEIGHT * row_maxima] = 0
    weights.eliminate_zeros()
    return _normalised(weights)


def classes_by_weight(weights: sparse.csr_array) -> Iterator[np.ndarray]:
    """Yield, for each row of weights, the indices of its classes from the largest weight to the smallest."""
    for start, end in pairwise(weights.indptr):
        yield weights.indices[start:end][np.argsort(-weights.data[start:end], kind="stable")]


def _weight_matrix(rows: Sequence[Mapping[int, float]], width: int) -> sparse.csr_array:
    """Return a sparse matrix with these weights by column, each row scaled to sum to 1."""
    # Sorting the columns fixes the order of every sum, so the vectors are reproducible to the last bit.
    columns, values = zip(*(pair for row in rows for pair in sorted(row.items())), strict=True)
    row_starts = np.cumsum([0, *map(len, rows)])
    return _normalised(sparse.csr_array((values, columns, row_starts), shape=(len(rows), width), dtype=float))


def _normalised(weights: sparse.csr_array) -> sparse.csr_array:
    weights.sort_indices()
    weights.data /= np.repeat(weights.sum(axis=1), np.diff(weights.indptr))
    return weights


def hierarchy_penalty(hypernym_distance: int, hyponym_distance: int, strength: float, margin: float) -> float:
    """Return R of Eq. 1: lambda * max(0, d(w, hyper) - d(w, hypo) + delta)."""
    return strength * max(0.0, hypernym_distance - hyponym_distance + margin)


def regularise(raw: np.ndarray, synsets: Sequence[Synset], strength: float, margin: float) -> np.ndarray:
    """Return the vectors pulled towards those of their hypernyms: raw + mean(R * (raw_hyper - raw)).

    R is Eq. 1, and the mean is over each synset's (hyponym, hypernym) pairs among `synsets`. A synset without a
    hyponym has d(w, hypo) = 0.
    """
    row_of = {synset: row for row, synset in enumerate(synsets)}
    hypernyms = [
        [(row_of[above], distance) for above, distance in ancestors(synset).items() if distance and above in row_of]
        for synset in synsets
    ]
    hyponym_distances: dict[int, Counter[int]] = defaultdict(Counter)
    for pairs in hypernyms:
        for row, distance in pairs:
            hyponym_distances[row][distance] += 1

    vectors = raw.copy()
    for row, pairs in enumerate(hypernyms):
        distance_counts = hyponym_distances.get(row) or Counter({0: 1})
        for above, distance in pairs:
            pull = sum(
                count * hierarchy_penalty(distance, down, strength, margin) for down, count in distance_counts.items()
            )
            vectors[row] += pull / (distance_counts.total() * len(pairs)) * (raw[above] - raw[row])
    return vectors
