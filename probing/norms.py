"""Probe word embeddings against human norms: similarity, categories, properties, colours, shapes and materials."""

import re

import numpy as np
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict

from vlgbert.grounding.table import unit
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Outcome, measure
from vlgbert.probing.readers.norm_files import Profiles, Things
from vlgbert.probing.words import ScoredWords, correlation, word_vectors

_EXAMPLES_PER_CATEGORY = 3
_DRAWS = 50
_FOLDS = 10
_RIDGE_ALPHAS = (0.1, 0.3, 1, 3, 10)
# How the names of THINGS's 22 dimensions of colour, of shape and of texture begin.
_LOOKS = re.compile(
    "colorful|white|red|black|sand-colored|green|yellow|orange"
    "|circular|long/|tubular|spherical|elliptical|stick-shaped|upright|pointed|thin/|cylindrical"
    "|coarse pattern|grid-|repetitive|fine-grained"
)


def predicted_norms(vectors: np.ndarray, values: np.ndarray, seed: int) -> np.ndarray:
    """Return each word's values as a ridge regression on the other folds' words predicts them."""
    folds = KFold(_FOLDS, shuffle=True, random_state=seed)
    return cross_val_predict(RidgeCV(_RIDGE_ALPHAS), vectors, values, cv=folds).reshape(values.shape)


def things_looks(things: Things, vectors: np.ndarray, scored: ScoredWords, seed: int) -> Outcome:
    """Predict the dimensions of colour, shape and texture from the vectors, and average their correlations."""
    columns = [index for index, name in enumerate(things.dimension_names) if _LOOKS.match(name)]
    outcome, true = Outcome(measures={}, curves={}), things.profiles.values[:, columns]
    predicted = predicted_norms(vectors, true, seed) if columns else true
    for name, mask in scored.groups("things looks", things.profiles.words) if columns else ():
        x, y = (np.nan_to_num(stats.zscore(values[mask])) for values in (predicted, true))
        pearson = np.mean(x * y, axis=0)
        # A word's value is the correlation plus that word's influence on it.
        outcome["measures"][name] = measure((pearson + x * y - pearson * (x**2 + y**2) / 2).mean(axis=1))
    return outcome


def things_similarity(profiles: Profiles, vectors: np.ndarray, scored: ScoredWords) -> Outcome:
    """Correlate the cosines of all pairs of vectors with those of THINGS's dimensions, fitted to human choices."""
    model_cosines, human_cosines = (unit(matrix) @ unit(matrix).T for matrix in (vectors, profiles.values))
    outcome = Outcome(measures={}, curves={})
    for name, mask in scored.groups("things similarity", profiles.words):
        pairs = np.nonzero(np.triu(np.outer(mask, mask), 1))
        outcome["measures"][name] = correlation(np.array(pairs), model_cosines[pairs], human_cosines[pairs])
    return outcome


class ThingsTask:
    """Scores similarity, looks, and few-shot categorisation ("sorting") by the nearest centroid of three examples."""

    def __init__(self, things: Things, scored: ScoredWords):
        self._things, self._profiles, self._scored = things, things.profiles, scored
        self._categorised_words = list(things.categories)
        names, self._labels = np.unique(list(things.categories.values()), return_inverse=True)
        self.counts = {
            "concepts": len(things.profiles.words),
            "sorted": len(self._categorised_words),
            "categories": len(names),
        }
        self.content = [things.profiles.words, things.profiles.values.tolist(), things.categories]
        self.content.append(things.dimension_names)
        self.content.append(scored.cache_key(things.profiles.words))

    def _sorting_outcome(self, accuracies: np.ndarray) -> Outcome:
        groups = self._scored.groups("things sorting", self._categorised_words)
        return Outcome(measures={name: measure(accuracies[mask]) for name, mask in groups}, curves={})

    def majority(self) -> Outcome:
        return self._sorting_outcome(self._labels == np.bincount(self._labels.astype(int), minlength=1).argmax())

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        vectors = word_vectors(encoder, self._profiles.words)
        outcome = things_similarity(self._profiles, vectors, self._scored)
        outcome["measures"].update(things_looks(self._things, vectors, self._scored, seed)["measures"])
        if self._categorised_words:
            rows = [self._profiles.words.index(word) for word in self._categorised_words]
            accuracies = self._nearest_centroid_accuracies(vectors[rows], seed)
            outcome["measures"].update(self._sorting_outcome(accuracies)["measures"])
        return outcome

    def _nearest_centroid_accuracies(self, vectors: np.ndarray, seed: int) -> np.ndarray:
        """Return how often each word gets its category, over the random draws in which it is not an example."""
        generator = np.random.default_rng(seed)
        members = [np.flatnonzero(self._labels == label) for label in range(self.counts["categories"])]
        is_right = np.zeros((_DRAWS, len(vectors)))
        for draw in is_right:
            examples = np.array([generator.choice(rows, _EXAMPLES_PER_CATEGORY, replace=False) for rows in members])
            centroids = unit(vectors[examples].mean(axis=1))
            draw[:] = (vectors @ centroids.T).argmax(axis=1) == self._labels
            draw[examples] = np.nan
        return np.nanmean(is_right, axis=0)


def average_precisions(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Return the average precision of each row."""
    hits = np.take_along_axis(true, np.argsort(-predicted, axis=1, kind="stable"), axis=1)
    return (hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)).sum(axis=1) / hits.sum(axis=1)


def rank_correlations(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation of each row."""
    ranks = [stats.rankdata(values, axis=1) for values in (predicted, true)]
    first, second = (unit(rank - rank.mean(axis=1, keepdims=True)) for rank in ranks)
    return (first * second).sum(axis=1)


class ProfileTask:
    """Predicts a word's human norms from its embedding, by cross-validated ridge regression, and scores each word."""

    def __init__(self, name: str, sets: dict[str, Profiles], scored: ScoredWords):
        self._sets = {name if part == name else f"{name} {part}": profiles for part, profiles in sets.items()}
        self._scored = scored
        self._score = average_precisions if name == "cslb" else rank_correlations
        self.counts = {f"things in {part}": len(profiles.words) for part, profiles in sets.items()}
        self.content = [
            (part, words, values.tolist(), scored.cache_key(words)) for part, (words, values) in sets.items()
        ]

    def _outcome(self, predictions: list[np.ndarray]) -> Outcome:
        measures = {
            title: measure(self._score(predicted, values)[mask])
            for (name, (words, values)), predicted in zip(self._sets.items(), predictions, strict=True)
            for title, mask in self._scored.groups(name, words)
        }
        return Outcome(measures=measures, curves={})

    def majority(self) -> Outcome:
        return self._outcome([np.broadcast_to(values.mean(axis=0), values.shape) for _, values in self._sets.values()])

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        return self._outcome(
            [predicted_norms(word_vectors(encoder, words), values, seed) for words, values in self._sets.values()]
        )
