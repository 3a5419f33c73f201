"""Find the clusters of texts' embeddings, and the texts that stand for them."""

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

from vlgbert.grounding.table import unit

_CLUSTER_COUNTS = (3, 4, 5, 6, 8, 10, 12, 14, 17, 20, 25, 30)
_ROWS_TO_CHOOSE_COUNT = 1500
_FEWEST_ROWS_PER_CLUSTER = 5


def directions(embeddings: np.ndarray) -> np.ndarray:
    """Return each text's direction from the texts' mean, which leaves out what they all share."""
    return unit(unit(embeddings) - unit(embeddings).mean(axis=0))


def clusters(vectors: np.ndarray, count: int, seed: int, starts: int = 1) -> list[np.ndarray]:
    """Return the indices in each k-means cluster, the largest cluster first and its most typical member first."""
    count = min(count, len(np.unique(vectors, axis=0)))
    kmeans = KMeans(count, n_init=starts, random_state=seed).fit(vectors)
    distances = np.linalg.norm(vectors - kmeans.cluster_centers_[kmeans.labels_], axis=1)
    order = np.argsort(distances, kind="stable")
    members = (order[kmeans.labels_[order] == cluster] for cluster in range(count))
    return sorted(filter(len, members), key=len, reverse=True)


def cluster_count(vectors: np.ndarray, seed: int) -> int:
    """Return the number of clusters with the best silhouette, on a sample of the texts."""
    sample = np.random.default_rng(seed).permutation(vectors)[:_ROWS_TO_CHOOSE_COUNT]
    most = len(np.unique(sample, axis=0)) // _FEWEST_ROWS_PER_CLUSTER

    def silhouette(count: int) -> float:
        return silhouette_score(sample, KMeans(count, n_init=3, random_state=seed).fit_predict(sample), metric="cosine")

    return max((count for count in _CLUSTER_COUNTS if count <= most), key=silhouette, default=2)
