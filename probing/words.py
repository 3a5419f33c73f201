"""Shared parts of the probes of single words: word embeddings, the choice of words, and correlations over pairs."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from vlgbert.grounding.table import unit
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Measure, measure

HALVES = ("tuning", "reported")
_MIN_WORDS = 5


def word_vectors(encoder: Encoder, words: Sequence[str]) -> np.ndarray:
    """Return each word's mean-pooled embedding, as `embed` gives it, centred over the words and scaled to length 1."""
    rows = encoder.encode(words)
    vectors = unit(
        encoder.hidden_states(rows, [range(len(row["input_ids"])) for row in rows], layer=-1, pooled=True)[:, 0]
    )
    return unit(vectors - vectors.mean(axis=0))


@dataclass(frozen=True)
class ScoredWords:
    """Which words are scored.

    Attributes:
        half: One of `HALVES`, to score only the words whose checksum puts them in that half.
        grounded: A lookup table's words. If there are any, the words outside the table also get a score of their own.
    """

    half: str | None = None
    grounded: frozenset[str] = frozenset()

    def has(self, word: str) -> bool:
        """Return whether the word is in the scored half."""
        return self.half in (None, HALVES[zlib.crc32(word.encode()) % 2])

    def groups(self, name: str, words: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name of each measure that has enough words, with the mask of those words."""
        in_half = np.array(list(map(self.has, words)), bool)
        outside_table = np.array([bool(self.grounded) and word.lower() not in self.grounded for word in words], bool)
        masks = {name: in_half, f"{name}, outside the table": in_half & outside_table}
        return ((title, mask) for title, mask in masks.items() if mask.sum() >= _MIN_WORDS)

    def cache_key(self, words: Sequence[str]) -> list[list[bool]]:
        """Return the groups' masks as plain lists, for a task's `content`."""
        return [mask.tolist() for _, mask in self.groups("", words)]


def correlation(pairs: np.ndarray, first: np.ndarray, second: np.ndarray) -> Measure:
    """Return Pearson's correlation of two values of each word pair. `pairs` is [2, pairs], the indices of the words.

    Pairs that share a word are not independent, so the measure's test items are the words. Each word's value is the
    correlation plus that word's influence on it.
    """
    x, y = (np.nan_to_num(stats.zscore(values.astype(float))) for values in (first, second))
    pearson = np.mean(x * y)
    words, word_indices = np.unique(pairs.ravel(), return_inverse=True)
    influences = np.bincount(word_indices, np.tile(x * y - pearson * (x**2 + y**2) / 2, 2))
    return measure(pearson + influences * len(words) / len(x))
