"""Fit a starting model to the features of pictures and clips that it will see."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans

from vlgbert.grounding.table import unit
from vlgbert.grounding.vision import hub_name
from vlgbert.hub.cards import public_name
from vlgbert.logs import log
from vlgbert.pairs_vlgbert import SceneEmbeddings
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pairs import Pairs

_MOST_FEATURES = 200_000


def pair_config(
    start: Mapping[str, Any],
    is_newly_grounded: bool,
    objective: Objective,
    pairs: Pairs | None,
    vision_model: str | None,
) -> tuple[dict[str, object], np.ndarray | None]:
    """What pairs settle of the configuration; and the features to fit on, unless the `start`'s way in is kept."""
    config: dict[str, object] = {"scene_size": 0, "visual_words": 0}
    if pairs is None or vision_model is None:
        return {**config, "vision_model": None if is_newly_grounded else start.get("vision_model")}, None
    config["vision_model"] = name = public_name(hub_name(vision_model))
    if not objective.sees_scenes:
        return {**config, "visual_size": pairs.width}, None
    is_alike = start.get("vision_model") == name and bool(start["visual_words"]) == bool(objective.visual_words)
    if is_alike and "scene" in (start["extra_heads"] or ()):
        return {}, None
    features = _sample_features(pairs)
    if objective.visual_words > len(features):
        log.warning(f"There are only {len(features):,} clips, and so that many visual words. Lower --visual_words.")
    return {**config, "scene_size": pairs.width, "visual_words": min(objective.visual_words, len(features))}, features


def _sample_features(pairs: Pairs) -> np.ndarray:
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
