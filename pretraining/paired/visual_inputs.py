"""Fit a starting model's visual input layer to the features of the pictures and clips that it will train on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans

from vlgbert.grounding.table import unit
from vlgbert.grounding.vision import hub_name
from vlgbert.hub.cards import public_name
from vlgbert.logs import log
from vlgbert.pairs_vlgbert import VisualInputEmbeddings
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pairs import Pairs

_MOST_FEATURES = 200_000


def pair_config(
    stored_config: Mapping[str, Any],
    is_newly_grounded: bool,
    objective: Objective,
    pairs: Pairs | None,
    vision_model: str | None,
) -> tuple[dict[str, object], np.ndarray | None]:
    """Return the config fields that the pairs decide, and a sample of features to fit the visual input layer on.

    The sample is None if the model takes no visual input, or if the starting model's layer can be kept.
    """
    config: dict[str, object] = {"scene_size": 0, "visual_words": 0}
    if pairs is None or vision_model is None:
        return {**config, "vision_model": None if is_newly_grounded else stored_config.get("vision_model")}, None
    config["vision_model"] = name = public_name(hub_name(vision_model))
    if not objective.has_visual_input:
        return {**config, "visual_size": pairs.feature_size}, None
    if (
        stored_config.get("vision_model") == name
        and bool(stored_config["visual_words"]) == bool(objective.visual_words)
        and "scene" in (stored_config["extra_heads"] or ())
    ):
        return {}, None
    features = _sample_features(pairs)
    if objective.visual_words > len(features):
        log.warning(f"There are only {len(features):,} clips, so --visual_words is capped at that.")
    visual_words = min(objective.visual_words, len(features))
    return {**config, "scene_size": pairs.feature_size, "visual_words": visual_words}, features


def _sample_features(pairs: Pairs) -> np.ndarray:
    features: list[np.ndarray] = []
    for index in pairs.sample_visual_inputs(_MOST_FEATURES):
        if len(features) < _MOST_FEATURES:
            features.extend(pairs.visual_inputs[index].features())
    return np.array(features[:_MOST_FEATURES])


@torch.no_grad()
def fit_visual_embeddings(layer: VisualInputEmbeddings, features: np.ndarray, seed: int) -> None:
    """Set the layer's standardisation from the features, and its visual words by k-means if it has any."""
    layer.centre.copy_(torch.from_numpy(features.mean(axis=0)))
    layer.spread.copy_(torch.from_numpy(features.std(axis=0) + features.std() / 10 + 1e-6))
    if layer.centroids is not None:
        directions = unit(layer.standardised(torch.from_numpy(features)).numpy())
        # k-means++ would take hours to initialise VideoBERT's 20,736 centroids.
        k_means = MiniBatchKMeans(len(layer.centroids), init="random", n_init=1, batch_size=4096, random_state=seed)
        layer.centroids.copy_(torch.from_numpy(unit(k_means.fit(directions).cluster_centers_)))
