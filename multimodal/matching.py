"""Embed texts and pictures as unit vectors in the vision model's space, so that dot products are cosines."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge

from vlgbert.errors import VLGBertError
from vlgbert.grounding.table import unit
from vlgbert.grounding.vision import ImageClassifier, hub_name
from vlgbert.hub.cards import hub_id, public_name
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log
from vlgbert.multimodal.features import FeatureStore
from vlgbert.multimodal.pair_reader import Pair

_RBF_GAMMA, _RIDGE_ALPHA = 1.6, 0.3  # The first is for embeddings of variance 1.
_MAX_FITTED_NAMES = 5000
_HEAD_WEIGHT = 0.5
_CLASS_RANK_DECAY = 0.7  # Each of a word's ImageNet classes weighs this much of the one before it.
_TEXT_BATCH_SIZE = 2000


class Matcher:
    """Embeds texts and pictures for matching.

    If the visual head was trained on image-text pairs, a text's vector is that head's output.

    Otherwise matching is zero-shot. A head that learnt only the lookup table tells broad categories apart, but hardly
    an accordion from a saxophone. Finer estimates are then added to its output: from the ImageNet classes whose names
    are the text or resemble it, and from the classes that a grounded word's vector came from.
    """

    def __init__(self, predictor: Predictor, vision_model: str | None = None, trust_remote_code: bool = False):
        stored, self._predictor = predictor.stored, predictor
        if "visual" not in stored.heads or not stored.vision_model:
            raise VLGBertError(f"{stored.name} has no visual head. Pretrain one with the laptop or the base recipe.")
        if vision_model and public_name(hub_name(vision_model)) != stored.vision_model:
            log.warning(f"{stored.name} was trained with {stored.vision_model}. Other models' features will not match.")
        if not vision_model and not hub_id(stored.vision_model) and not Path(stored.vision_model).exists():
            raise VLGBertError(
                f"{stored.name} was trained with the vision model in a folder called {stored.vision_model}. "
                "Give that folder with --vision_model."
            )
        self._store = FeatureStore(vision_model or stored.vision_model, predictor.model.device, trust_remote_code)
        self._trained_on_pairs = (
            stored.config.get("vision_model") == stored.vision_model and not stored.config["scene_size"]
        )

    @cached_property
    def classes(self) -> tuple[list[str], np.ndarray]:
        """Return all the names of the vision model's classes, and for each name its class's vector."""
        classifier = self._store.model
        if not isinstance(classifier, ImageClassifier):
            raise VLGBertError("--vision_model must be an image classifier, like the one that the lookup table used.")
        weights = classifier.head_weights
        if weights.shape[1] != self._predictor.width("visual"):
            raise VLGBertError(f"The features of {classifier.name} do not fit the visual head: their widths differ.")
        named = [(name.strip(), index) for index, label in enumerate(classifier.labels) for name in label.split(",")]
        class_vectors = unit(weights - weights.mean(axis=0))
        return [name for name, _ in named], class_vectors[[index for _, index in named]]

    @cached_property
    def _name_regression(self) -> KernelRidge:
        """Fit a kernel ridge regression from the embeddings of the class names to their classes' directions."""
        names, directions = self.classes
        stride = len(names) // _MAX_FITTED_NAMES + 1
        embeddings = unit(self._predictor.embed(names[::stride])).astype(np.float64)
        gamma = _RBF_GAMMA / embeddings.var(axis=0).sum()
        return KernelRidge(alpha=_RIDGE_ALPHA, kernel="rbf", gamma=gamma).fit(embeddings, directions[::stride])

    @cached_property
    def _whitening(self) -> np.ndarray:
        """Return a partial whitening matrix, which shrinks the directions that many classes share."""
        _, directions = self.classes
        eigenvalues, eigenvectors = np.linalg.eigh(directions.T @ directions)
        return eigenvectors * (eigenvalues + 0.3 * eigenvalues.mean()) ** -0.25

    @cached_property
    def _direction_by_name(self) -> dict[str, np.ndarray]:
        """Return each lower-case name's direction, which is the mean of all the classes that have that name."""
        sums: dict[str, np.ndarray] = {}
        for name, direction in zip(*self.classes, strict=True):
            sums[name.lower()] = sums.get(name.lower(), 0) + direction
        return {name: unit(total) for name, total in sums.items()}

    def _from_classes(self, text: str) -> np.ndarray:
        """Return the direction of the classes that a text names, plus that of its grounded sense's classes."""
        by_name, concepts = self._direction_by_name, self._predictor.tokenizer.concepts
        forms, zeros = (text.lower(), text.lower().removesuffix("s")), np.zeros_like(self.classes[1][0])
        sources = next((concepts[form]["imagenet_classes"] for form in forms if form in concepts), ())
        weighted = (_CLASS_RANK_DECAY**rank * by_name.get(name.lower(), zeros) for rank, name in enumerate(sources))
        return next((by_name[form] for form in forms if form in by_name), zeros) + unit(sum(weighted, zeros))

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text. An underscore is read as a space."""
        spaced = [text.replace("_", " ") for text in texts]
        batches = (spaced[start : start + _TEXT_BATCH_SIZE] for start in range(0, len(spaced), _TEXT_BATCH_SIZE))
        return np.concatenate(list(map(self._embed_batch, batches)), dtype=np.float32)

    def _embed_batch(self, texts: Sequence[str]) -> np.ndarray:
        embeddings = self._predictor.embed(texts)
        model = self._predictor.model
        by_head = model.visual(torch.from_numpy(embeddings).to(model.device, model.dtype)).detach().cpu().numpy()
        if self._trained_on_pairs:
            return by_head
        by_names = unit(self._name_regression.predict(unit(embeddings)))
        return unit(
            (_HEAD_WEIGHT * by_head + by_names + np.array(list(map(self._from_classes, texts)))) @ self._whitening
        )

    def pictures(self, pairs: Iterable[Pair]) -> Iterator[tuple[Pair, np.ndarray | None]]:
        """Yield each pair in order with its picture's unit vector, or with None if the picture is unreadable.

        A video's vector is the mean of its clips.
        """
        for pair, file in self._store.with_features(pairs):
            if file is None:
                yield pair, None
            else:
                mean = np.load(file).mean(axis=(0, 1), dtype=np.float32)
                yield pair, unit(mean if self._trained_on_pairs else mean @ self._whitening)

    def words(self) -> list[str]:
        """Return one grounded word for each sense, preferring the word that the synset is named after."""
        chosen: dict[str, str] = {}
        for word, concept in self._predictor.tokenizer.concepts.items():
            if concept["synset"] not in chosen or concept["synset"].startswith(f"{word}."):
                chosen[concept["synset"]] = word
        if not chosen:
            raise VLGBertError(f"{self._predictor.stored.name} has no grounded words. Give --texts or --query.")
        return list(chosen.values())
