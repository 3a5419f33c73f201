"""Adjective-noun composition (Yun, Sun and Pavlick, section 4.3): can a noun's embedding reveal its adjective?"""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.metrics import homogeneity_completeness_v_measure, v_measure_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vlgbert.errors import VLGBertError
from vlgbert.probing.bigrams import Context
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import Outcome, measure

_FOLDS = 5
_PLOTTED_NOUNS = 4
_CLUSTER_SCORES = ("homogeneity", "completeness", "v-measure")


class CompositionTask:
    """Clusters each noun's contextual embeddings, and predicts their adjectives with a linear probe.

    The clustering scores are means over nouns. The linear probe is cross-validated over all the contexts.
    """

    def __init__(self, contexts: list[Context]):
        self.content = self._contexts = contexts
        self._adjectives = np.array([context.adjective for context in contexts])
        nouns = np.array([context.noun for context in contexts])
        self._rows_of = {str(noun): np.flatnonzero(nouns == noun) for noun in np.unique(nouns)}
        self.counts = {
            "nouns": len(self._rows_of),
            "adjectives": len(set(self._adjectives)),
            "bigrams": len({context[:2] for context in contexts}),
            "contexts": len(contexts),
        }
        if len(contexts) < 2 * _FOLDS:
            raise VLGBertError(f"Only {len(contexts)} different sentences contain the bigrams. Give more text.")

    def _vectors(self, encoder: Encoder) -> np.ndarray:
        """Return the noun's embedding in each context: the mean of its tokens' last hidden states."""
        spans = [[(context.noun_start, context.noun_start + len(context.noun))] for context in self._contexts]
        rows, positions = encoder.locate([context.sentence for context in self._contexts], spans)
        return encoder.hidden_states(rows, [tokens or [0] for (tokens,) in positions], layer=-1, pooled=True)[:, 0]

    def majority(self) -> Outcome:
        """Score the baseline that predicts each noun's most frequent adjective, whatever the context."""
        hits = np.zeros(len(self._contexts))
        for rows in self._rows_of.values():
            hits[rows] = self._adjectives[rows] == Counter(self._adjectives[rows]).most_common(1)[0][0]
        return Outcome(measures={"composition linear": measure(hits)}, curves={})

    def run(self, encoder: Encoder, seed: int) -> Outcome:
        vectors, generator = self._vectors(encoder), np.random.default_rng(seed)
        scores, by_chance = [], []
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for rows in self._rows_of.values():
                adjectives = self._adjectives[rows]
                clusters = KMeans(len(set(adjectives)), n_init=10, random_state=seed).fit_predict(vectors[rows])
                scores.append(homogeneity_completeness_v_measure(adjectives, clusters))
                by_chance.append(v_measure_score(adjectives, generator.permutation(clusters)))
            probe = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-3))
            folds = KFold(_FOLDS, shuffle=True, random_state=seed)
            hits = cross_val_predict(probe, vectors, self._adjectives, cv=folds) == self._adjectives
        by_measure = {**dict(zip(_CLUSTER_SCORES, np.transpose(scores), strict=True)), "linear": hits}
        # With small clusters, even a random assignment has a V-measure far above zero.
        by_measure["v-measure by chance"] = by_chance
        return Outcome(
            measures={f"composition {name}": measure(values) for name, values in by_measure.items()}, curves={}
        )

    def plot(self, encoder: Encoder, title: str, path: Path) -> None:
        """Save a t-SNE plot of the embeddings of the nouns with the most contexts, coloured by adjective."""
        vectors = self._vectors(encoder)
        nouns = sorted(self._rows_of, key=lambda noun: -len(self._rows_of[noun]))[:_PLOTTED_NOUNS]
        figure = Figure(figsize=(5.5 * len(nouns), 4.5), layout="constrained")
        figure.suptitle(title, parse_math=False)
        for axes, noun in zip(figure.subplots(1, len(nouns), squeeze=False)[0], nouns, strict=True):
            rows = self._rows_of[noun]
            points = TSNE(perplexity=min(15, len(rows) - 1), random_state=0).fit_transform(vectors[rows])
            for index, adjective in enumerate(np.unique(self._adjectives[rows])):
                adjective_points = points[self._adjectives[rows] == adjective]
                axes.scatter(*adjective_points.T, label=adjective, s=18, marker="os^D"[index // 10 % 4])
            axes.set(title=noun, xticks=[], yticks=[])
            axes.legend(frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
        figure.savefig(path, dpi=90)
