"""What the probes of single words share: their vectors, which words are scored, and correlations over pairs."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from vlgbert.grounding.table import unit
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Measure, measure

HALVES = ("tuning", "reported")
_FEWEST_ITEMS = 5


def word_vectors(encoder: Encoder, words: Sequence[str]) -> np.ndarray:
    """Each word as `embed` gives it, less the mean of the words, at length 1."""
    rows = encoder.encode(words)
    vectors = unit(encoder.states(rows, [range(len(row["input_ids"])) for row in rows], layer=-1, pooled=True)[:, 0])
    return unit(vectors - vectors.mean(axis=0))


@dataclass(frozen=True)
class Scored:
    """The words of one half, or all; and apart from that, those of them that are not `grounded`."""

    half: str | None = None
    grounded: frozenset[str] = frozenset()

    def has(self, word: str) -> bool:
        return self.half in (None, HALVES[zlib.crc32(word.encode()) % 2])

    def groups(self, name: str, words: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Each measure's name, and which words count for it."""
        chosen = np.array(list(map(self.has, words)), bool)
        outside = chosen & np.array([bool(self.grounded) and word.lower() not in self.grounded for word in words], bool)
        named = ((name, chosen), (f"{name}, outside the table", outside))
        return ((title, own) for title, own in named if own.sum() >= _FEWEST_ITEMS)

    def key(self, words: Sequence[str]) -> list[list[bool]]:
        return [own.tolist() for _, own in self.groups("", words)]


def correlation(pairs: np.ndarray, first: np.ndarray, second: np.ndarray) -> Measure:
    """Pearson's, over `pairs` [2, pairs] of word numbers.

    Pairs that share a word are not independent, so the items are words: each the correlation, plus its pull on it.
    """
    x, y = (np.nan_to_num(stats.zscore(values.astype(float))) for values in (first, second))
    found = np.mean(x * y)
    words, places = np.unique(pairs.ravel(), return_inverse=True)
    pulls = np.bincount(places, np.tile(x * y - found * (x**2 + y**2) / 2, 2))
    return measure(found + pulls * len(words) / len(x))
