"""Build the default table's vectors from a sense's own class, the classes around it, and its definition."""

import numpy as np
from sklearn.linear_model import Ridge

from vlgbert.grounding.table import unit
from vlgbert.grounding.vectors import Paths

# These were chosen on one half of the words of THINGS, CoDa and VisSim.
_DEFINITION_SHARE = 0.68
_OWN_CLASS_WEIGHT = 1.8
_RIDGE_ALPHA = 25
_COVARIANCE_POWER = 0.4


def blended_vectors(paths: Paths, class_vectors: np.ndarray, definitions: np.ndarray) -> np.ndarray:
    """Return each sense's vector, of length 1.

    Its own class knows how the thing looks. The classes around it know its category, and so does its definition, which
    a ridge regression maps into the visual space.

    Args:
        class_vectors: [classes, visual width].
        definitions: [senses, text width], the embeddings of the senses' definitions.
    """
    class_vectors, is_class = class_vectors.astype(np.float32), paths.own_classes >= 0
    of_ancestors = paths.to_classes.astype(np.float32) @ class_vectors
    around = unit(paths.to_mentions.astype(np.float32) @ (paths.to_ancestors.astype(np.float32) @ of_ancestors))
    own = unit(unit(of_ancestors[paths.nearest_ancestors]) + is_class[:, None] * class_vectors[paths.own_classes])

    definitions = (definitions - definitions.mean(axis=0)).astype(np.float32)
    ridge = Ridge(alpha=_RIDGE_ALPHA, fit_intercept=False).fit(definitions[is_class], own[is_class])
    category = _centred((1 - _DEFINITION_SHARE) * around + _DEFINITION_SHARE * unit(ridge.predict(definitions)))
    return _coloured(_centred(category + _OWN_CLASS_WEIGHT * paths.nearness[:, None] * own))


def _centred(vectors: np.ndarray) -> np.ndarray:
    return unit(vectors - vectors.mean(axis=0))


def _coloured(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors times a power of their covariance, scaled to length 1.

    A classifier's rows are whitened, so their cosines hardly show which things are alike. This restores the weight of
    the directions that many things share, and a linear probe can still read the others.
    """
    variances, axes = np.linalg.eigh(vectors.T @ vectors)
    return unit(vectors @ (axes * variances.clip(min=0) ** _COVARIANCE_POWER @ axes.T))
