"""Texts and pictures as directions in one space, the vision model's, where a product is a cosine."""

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

_RBF_GAMMA, _RIDGE_ALPHA = 2.0, 0.3
_MOST_NAMES = 5000
_HEAD_SHARE = 0.5
_NEXT_CLASS = 0.7
_TEXTS_AT_ONCE = 2000


class Matcher:
    """A head that has learnt from pairs speaks alone.

    One that has only the table's vectors tells kinds apart, but hardly an accordion from a saxophone. So two sharper
    readings are added to it: of the classes whose names a text resembles, and of those that a grounded word came from.
    """

    def __init__(self, predictor: Predictor, vision_model: str | None = None, trust_remote_code: bool = False):
        stored, self._predictor = predictor.stored, predictor
        if "visual" not in stored.heads or not stored.vision_model:
            raise VLGBertError(f"{stored.name} has no visual head. Pretrain one with the laptop or the base recipe.")
        if vision_model and public_name(hub_name(vision_model)) != stored.vision_model:
            log.warning(f"{stored.name} learnt the space of {stored.vision_model}; another model's will not fit it.")
        if not vision_model and not hub_id(stored.vision_model) and not Path(stored.vision_model).exists():
            raise VLGBertError(
                f"{stored.name} used a folder called {stored.vision_model}. Name it with --vision_model."
            )
        self._store = FeatureStore(vision_model or stored.vision_model, predictor.model.device, trust_remote_code)
        self._has_seen_pairs = (
            stored.config.get("vision_model") == stored.vision_model and not stored.config["scene_size"]
        )

    @cached_property
    def classes(self) -> tuple[list[str], np.ndarray]:
        """Every name of every class, and the class's direction beside each."""
        classifier = self._store.model
        if not isinstance(classifier, ImageClassifier):
            raise VLGBertError("--vision_model must be an image classifier, as the table's was.")
        rows = classifier.parts[1].weight.detach().flatten(1).cpu().numpy()
        if rows.shape[1] != self._predictor.width("visual"):
            raise VLGBertError(f"{classifier.name} has another space than the visual head: their widths differ.")
        named = [(name.strip(), row) for row, label in enumerate(classifier.labels) for name in label.split(",")]
        return [name for name, _ in named], unit(rows - rows.mean(axis=0))[[row for _, row in named]]

    @cached_property
    def _name_regression(self) -> KernelRidge:
        """Fit a kernel ridge regression from the embeddings of the class names to their classes' directions."""
        names, directions = self.classes
        stride = len(names) // _MOST_NAMES + 1
        embeddings = unit(self._predictor.embed(names[::stride])).astype(np.float64)
        return KernelRidge(alpha=_RIDGE_ALPHA, kernel="rbf", gamma=_RBF_GAMMA).fit(embeddings, directions[::stride])

    @cached_property
    def _flattening(self) -> np.ndarray:
        """Shrinks the directions that many classes share."""
        directions = self.classes[1]
        spreads, axes = np.linalg.eigh(directions.T @ directions)
        return axes * (spreads + 0.3 * spreads.mean()) ** -0.25

    def _of_concepts(self, texts: Sequence[str]) -> np.ndarray:
        names, directions = self.classes
        direction_of = dict(zip(map(str.lower, names), directions, strict=True))
        concepts, found = self._predictor.tokenizer.concepts, np.zeros((len(texts), directions.shape[1]))
        for row, text in zip(found, map(str.lower, texts), strict=True):
            concept = concepts.get(text) or concepts.get(text.removesuffix("s"))
            for rank, name in enumerate(concept["imagenet_classes"] if concept else ()):
                row += _NEXT_CLASS**rank * direction_of.get(name.lower(), 0)
        return unit(found)

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        spaced = [text.replace("_", " ") for text in texts]
        parts = (spaced[start : start + _TEXTS_AT_ONCE] for start in range(0, len(spaced), _TEXTS_AT_ONCE))
        return np.concatenate(list(map(self._directions, parts)), dtype=np.float32)

    def _directions(self, texts: Sequence[str]) -> np.ndarray:
        states = self._predictor.embed(texts)
        model = self._predictor.model
        by_head = model.visual(torch.from_numpy(states).to(model.device, model.dtype)).detach().cpu().numpy()
        if self._has_seen_pairs:
            return by_head
        by_names = unit(self._name_regression.predict(unit(states)))
        return unit((_HEAD_SHARE * by_head + by_names + self._of_concepts(texts)) @ self._flattening)

    def pictures(self, pairs: Iterable[Pair]) -> Iterator[tuple[Pair, np.ndarray | None]]:
        """In order, with None for what cannot be read. A video is the mean of its clips."""
        for pair, file in self._store.each(pairs):
            if file is None:
                yield pair, None
            else:
                mean = np.load(file).mean(axis=(0, 1), dtype=np.float32)
                yield pair, unit(mean if self._has_seen_pairs else mean @ self._flattening)

    def words(self) -> list[str]:
        """The table's, one for each sense: the word that the sense is named for, where the table has it."""
        chosen: dict[str, str] = {}
        for word, concept in self._predictor.tokenizer.concepts.items():
            if concept["synset"] not in chosen or concept["synset"].startswith(f"{word}."):
                chosen[concept["synset"]] = word
        if not chosen:
            raise VLGBertError(f"{self._predictor.stored.name} has no grounded words. Give --texts or --query.")
        return list(chosen.values())
