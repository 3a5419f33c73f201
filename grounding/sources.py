"""The sources of a lookup table's class vectors: a classifier's weights, features of pictures, and two controls."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

import numpy as np
from accelerate import PartialState
from nltk.corpus.reader.wordnet import Synset

from vlgbert.errors import VLGBertError
from vlgbert.grounding.class_images import find_images, open_images
from vlgbert.grounding.imagenet_classes import identify_classes, is_in_imagenet_1k
from vlgbert.grounding.table import unit
from vlgbert.grounding.vision import ImageClassifier
from vlgbert.grounding.wordnet import is_physical, synset_of
from vlgbert.logs import log


class VisionSource(Protocol):
    """Anything that has a vector for each of some ImageNet classes. `ground` takes one as its `vision_model`."""

    @property
    def name(self) -> str:
        """The model whose space the vectors are in."""

    @property
    def latent(self) -> str:
        """What a class's vector is, for the table's card."""

    def vectors(self) -> dict[str, np.ndarray]:
        """Return each class's vector by its WordNet id, such as `n01443537`."""


@dataclass
class ClassVectors:
    """A centred vector of length 1 for each class, sorted by ImageNet id whatever the model's own order."""

    imagenet_ids: list[str]
    vectors: np.ndarray

    @classmethod
    def of(cls, source: VisionSource) -> "ClassVectors":
        """Return the source's classes of things. ImageNet-21k's classes of people are left out, as many are slurs."""
        by_id = source.vectors()
        ids = sorted(key for key in by_id if is_in_imagenet_1k(key) or is_physical(synset_of(key)))
        if len(ids) < 2:
            raise VLGBertError(f"{source.name} gives {len(ids)} class(es) of things. A table needs at least two.")
        vectors = np.stack([by_id[key] for key in ids]).astype(np.float64)
        return cls(ids, unit(vectors - vectors.mean(axis=0)))


@dataclass
class ClassifierWeights:
    """Each class's row of weights in a classifier's last layer. This needs no picture."""

    classifier: ImageClassifier
    latent = "classifier row"

    @property
    def name(self) -> str:
        return self.classifier.name

    def vectors(self) -> dict[str, np.ndarray]:
        rows = zip(identify_classes(self.classifier.labels, self.name), self.classifier.head_weights, strict=True)
        return {imagenet_id: row for imagenet_id, row in rows if imagenet_id}


@dataclass
class MeanImageFeatures:
    """The mean feature of each class's readable pictures in a folder."""

    classifier: ImageClassifier
    folder: Path
    batch_size: int
    latent = "mean image feature"

    @property
    def name(self) -> str:
        return self.classifier.name

    def vectors(self) -> dict[str, np.ndarray]:
        labels = self.classifier.labels
        pictures = open_images(find_images(self.folder, list(filter(None, identify_classes(labels, self.name)))))
        sums: dict[str, np.ndarray] = {}
        counts: Counter[str] = Counter()
        while batch := list(islice(pictures, self.batch_size)):
            features = self.classifier.vectors([picture for picture, _ in batch], PartialState().device)
            for (_, imagenet_id), feature in zip(batch, features.astype(np.float64), strict=True):
                sums[imagenet_id] = sums.get(imagenet_id, 0) + feature
                counts[imagenet_id] += 1
        if len(sums) < 2:
            raise VLGBertError(
                f"{self.folder} has readable images of {len(sums)} class(es). A table needs at least two."
            )
        if len(sums) < len(labels):
            log.warning(
                f"{self.folder} has images of {len(sums):,} of the model's {len(labels):,} classes. "
                "The table uses only those."
            )
        return {imagenet_id: total / counts[imagenet_id] for imagenet_id, total in sums.items()}


@dataclass
class Control:
    """The classes of another source, with vectors that owe nothing to vision.

    They are the embeddings of the classes' definitions by `encode`, or without it random.
    """

    source: VisionSource
    encode: Callable[[Sequence[Synset]], np.ndarray] | None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def latent(self) -> str:
        return self.source.latent

    def vectors(self) -> dict[str, np.ndarray]:
        classes = ClassVectors.of(self.source)
        if self.encode:
            replacements = self.encode(list(map(synset_of, classes.imagenet_ids)))
        else:
            replacements = np.random.default_rng(0).normal(size=classes.vectors.shape)
        return dict(zip(classes.imagenet_ids, replacements, strict=True))
