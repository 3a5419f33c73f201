"""Word similarity: correlate the cosines of words, each encoded alone, with human ratings in each layer."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from vlgbert.grounding.table import unit
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Measure, Outcome, measure
from vlgbert.probing.readers.judgements import RatedPair
from vlgbert.probing.words import ScoredWords, correlation, word_vectors


def _standardised_ranks(values: ArrayLike) -> np.ndarray:
    ranks = stats.rankdata(values, axis=0)
    return (ranks - ranks.mean(axis=0)) / ranks.std(axis=0).clip(min=1e-12)


class SimilarityTask:
    """Scores Spearman's correlation as the mean product of standardised ranks, so that each pair is a test item."""

    def __init__(self, sets: dict[str, list[RatedPair]], scored: ScoredWords):
        self._words = sorted({word for pairs in sets.values() for pair in pairs for word in pair[:2]})
        scored_sets = {name: [pair for pair in pairs if all(map(scored.has, pair[:2]))] for name, pairs in sets.items()}
        self._sets, self._scored = {name: pairs for name, pairs in scored_sets.items() if pairs}, scored
        self.content = [sets, scored.cache_key(self._words)]
        self.counts = {f"{name} pairs": len(pairs) for name, pairs in scored_sets.items()}

    def majority(self) -> Outcome:
        return Outcome(measures={}, curves={})

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        words = self._words
        rows, positions = encoder.locate(words, [[(0, len(word))] for word in words])
        hidden_states = encoder.hidden_states(rows, [tokens or [0] for (tokens,) in positions], pooled=True)
        direction = dict(zip(words, unit(hidden_states), strict=True))
        outcome = Outcome(measures={}, curves={})
        for name, pairs in self._sets.items():
            cosines = [(direction[pair.first] * direction[pair.second]).sum(axis=1) for pair in pairs]
            products = _standardised_ranks(cosines) * _standardised_ranks([pair.rating for pair in pairs])[:, None]
            outcome["measures"][f"{name} first layer"] = measure(products[:, 0])
            outcome["measures"][f"{name} last layer"] = measure(products[:, -1])
            by_layer = enumerate(products.mean(axis=0).tolist())
            outcome["curves"][f"{name}: correlation by layer"] = {str(layer): value for layer, value in by_layer}
        outcome["measures"].update(self._pooled_measures(word_vectors(encoder, words)))
        return outcome

    def _pooled_measures(self, vectors: np.ndarray) -> Iterator[tuple[str, Measure]]:
        """Yield each set's Spearman correlation for the words' mean-pooled embeddings."""
        index_of = {word: index for index, word in enumerate(self._words)}
        for name, rated in self._sets.items():
            pairs = np.array([(index_of[pair.first], index_of[pair.second]) for pair in rated]).T
            cosines = vectors[pairs].prod(axis=0).sum(axis=1)
            ratings = np.array([pair.rating for pair in rated])
            for title, word_mask in self._scored.groups(f"{name} pooled", self._words):
                kept = word_mask[pairs].all(axis=0)
                if kept.sum() > 2:
                    yield (
                        title,
                        correlation(pairs[:, kept], stats.rankdata(cosines[kept]), stats.rankdata(ratings[kept])),
                    )
