"""Fit a new model's way in for pictures and clips to the features that it will see."""

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans

from vlgbert.grounding.table import unit
from vlgbert.pairs_vlgbert import SceneEmbeddings
from vlgbert.pretraining.pairs import Pairs

_MOST_FEATURES = 200_000


def sample_features(pairs: Pairs) -> np.ndarray:
    found: list[np.ndarray] = []
    for number in pairs.some_scenes(_MOST_FEATURES):
        if len(found) < _MOST_FEATURES:
            found.extend(pairs.scenes[number].features())
    return np.array(found[:_MOST_FEATURES])


@torch.no_grad()
def fit_scene_embeddings(scene: SceneEmbeddings, features: np.ndarray, seed: int) -> None:
    scene.centre.copy_(torch.from_numpy(features.mean(axis=0)))
    scene.spread.copy_(torch.from_numpy(features.std(axis=0) + features.std() / 10 + 1e-6))
    if scene.centroids is not None:
        directions = unit(scene.standardised(torch.from_numpy(features)).numpy())
        # k-means++ would take hours to place the paper's 20,736.
        k_means = MiniBatchKMeans(len(scene.centroids), init="random", n_init=1, batch_size=4096, random_state=seed)
        scene.centroids.copy_(torch.from_numpy(unit(k_means.fit(directions).cluster_centers_)))
