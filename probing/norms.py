"""Does a word's vector know the thing: what it is like, its category, its properties, its colour?"""

import numpy as np
from scipy import stats
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import KFold, cross_val_predict

from vlgbert.grounding.table import unit
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Outcome, measure
from vlgbert.probing.readers.norm_files import Profiles, Things
from vlgbert.probing.words import Scored, correlation, word_vectors

_EXAMPLES, _DRAWS = 3, 50
_FOLDS = 10
_RIDGES = (0.1, 0.3, 1, 3, 10)


def things_similarity(profiles: Profiles, vectors: np.ndarray, scored: Scored) -> Outcome:
    """How the vectors' cosines follow those of the dimensions that were fitted to people's choices, over all pairs."""
    ours, theirs = (unit(own) @ unit(own).T for own in (vectors, profiles.values))
    outcome = Outcome(measures={}, curves={})
    for name, chosen in scored.groups("things similarity", profiles.words):
        pairs = np.nonzero(np.triu(np.outer(chosen, chosen), 1))
        outcome["measures"][name] = correlation(np.array(pairs), ours[pairs], theirs[pairs])
    return outcome


class ThingsTask:
    """Similarity, and sorting by the nearest mean of three examples a category."""

    def __init__(self, things: Things, scored: Scored):
        self._profiles, self._scored, self._sorted = things.profiles, scored, list(things.categories)
        names, self._labels = np.unique(list(things.categories.values()), return_inverse=True)
        self.counts = {"concepts": len(things.profiles.words), "sorted": len(self._sorted), "categories": len(names)}
        self.content = [things.profiles.words, things.profiles.values.tolist(), things.categories]
        self.content.append(scored.key(things.profiles.words))

    def _sorting(self, right: np.ndarray) -> Outcome:
        groups = self._scored.groups("things sorting", self._sorted)
        return Outcome(measures={name: measure(right[chosen]) for name, chosen in groups}, curves={})

    def majority(self) -> Outcome:
        return self._sorting(self._labels == np.bincount(self._labels.astype(int), minlength=1).argmax())

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        vectors = word_vectors(encoder, self._profiles.words)
        outcome = things_similarity(self._profiles, vectors, self._scored)
        if self._sorted:
            own, generator = vectors[list(map(self._profiles.words.index, self._sorted))], np.random.default_rng(seed)
            members = [np.flatnonzero(self._labels == label) for label in range(self.counts["categories"])]
            right = np.zeros((_DRAWS, len(own)))
            for draw in right:
                examples = np.array([generator.choice(rows, _EXAMPLES, replace=False) for rows in members])
                draw[:] = (own @ unit(own[examples].mean(axis=1)).T).argmax(axis=1) == self._labels
                draw[examples] = np.nan
            outcome["measures"].update(self._sorting(np.nanmean(right, axis=0))["measures"])
        return outcome


def average_precisions(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    hits = np.take_along_axis(true, np.argsort(-predicted, axis=1, kind="stable"), axis=1)
    return (hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)).sum(axis=1) / hits.sum(axis=1)


def rank_correlations(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    ranks = [stats.rankdata(values, axis=1) for values in (predicted, true)]
    first, second = (unit(own - own.mean(axis=1, keepdims=True)) for own in ranks)
    return (first * second).sum(axis=1)


class ProfileTask:
    """Ridge regression from a word's vector to what people said of it, scored for each word in a fold without it."""

    def __init__(self, name: str, sets: dict[str, Profiles], scored: Scored):
        self._sets = {name if part == name else f"{name} {part}": profiles for part, profiles in sets.items()}
        self._scored, self._score = scored, average_precisions if name == "cslb" else rank_correlations
        self.counts = {f"things in {part}": len(profiles.words) for part, profiles in sets.items()}
        self.content = [(part, words, values.tolist(), scored.key(words)) for part, (words, values) in sets.items()]

    def _outcome(self, predictions: list[np.ndarray]) -> Outcome:
        measures = {
            title: measure(self._score(predicted, values)[chosen])
            for (name, (words, values)), predicted in zip(self._sets.items(), predictions, strict=True)
            for title, chosen in self._scored.groups(name, words)
        }
        return Outcome(measures=measures, curves={})

    def majority(self) -> Outcome:
        return self._outcome([np.broadcast_to(values.mean(axis=0), values.shape) for _, values in self._sets.values()])

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        folds = KFold(_FOLDS, shuffle=True, random_state=seed)
        return self._outcome(
            [
                cross_val_predict(RidgeCV(_RIDGES), word_vectors(encoder, words), values, cv=folds)
                for words, values in self._sets.values()
            ]
        )
