"""A latent vector for each ImageNet class, from a vision model's classifier or from images."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import timm
import torch
from accelerate import PartialState
from PIL import Image
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForImageClassification,
    BaseImageProcessor,
    PreTrainedModel,
)

from vlgbert.errors import VLGBertError
from vlgbert.grounding.class_images import find_images, open_images
from vlgbert.grounding.imagenet_classes import identify_classes
from vlgbert.grounding.table import unit
from vlgbert.hub.loading import load_model, located
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log


@dataclass
class ClassVectors:
    """Centred vectors of length 1, in the order of their sorted ids, whatever order the model had them in."""

    imagenet_ids: list[str]
    vectors: np.ndarray

    @classmethod
    def centred(cls, by_id: dict[str, np.ndarray]) -> "ClassVectors":
        vectors = np.stack([by_id[imagenet_id] for imagenet_id in sorted(by_id)]).astype(np.float64)
        return cls(sorted(by_id), unit(vectors - vectors.mean(axis=0)))


def hub_name(vision_model: str) -> str:
    """timm's own names (`resnet50.a1_in1k`) are repositories of the timm organisation."""
    if Path(vision_model).exists() or "/" in vision_model or not timm.is_model(vision_model):
        return vision_model
    config = timm.get_pretrained_cfg(vision_model)
    return f"timm/{config.architecture}.{config.tag}"


class ImageClassifier:
    """A vision model. A picture's vector is what its last layer reads, so it lies among that layer's class rows."""

    def __init__(self, stored: StoredModel, trust_remote_code: bool = False):
        self.name, self._stored, self._options = stored.name, stored, {"trust_remote_code": trust_remote_code}
        with located(stored) as where:
            self._config = config = AutoConfig.from_pretrained(**where, **self._options)
        # timm saves the class count among its arguments, and transformers passes it a second time.
        (getattr(config, "model_args", None) or {}).pop("num_classes", None)
        self.labels: list[str] = [config.id2label[index] for index in range(config.num_labels)]
        if not self.labels:
            raise VLGBertError(f"{self.name} has no ImageNet head: it is a feature extractor. Choose a classifier.")

    @cached_property
    def parts(self) -> tuple[PreTrainedModel, torch.nn.Linear | torch.nn.Conv2d]:
        """The whole model, and its last layer."""
        options = {"config": self._config, "dtype": torch.float32, **self._options}
        model, missing = load_model(AutoModelForImageClassification, self._stored, **options)
        return model.eval(), _find_head(model, missing, self.name)

    @cached_property
    def _processor(self) -> BaseImageProcessor:
        with located(self._stored) as where:
            return AutoImageProcessor.from_pretrained(**where, **self._options)

    @torch.no_grad()
    def vectors(self, pictures: Sequence[Image.Image], device: torch.device) -> np.ndarray:
        model, head = self.parts
        fed: list[torch.Tensor] = []
        with head.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0].float())):
            model.to(device)(self._processor(list(pictures), return_tensors="pt")["pixel_values"].to(device))
        # A convolutional head is applied before pooling.
        return (fed[0].mean(dim=(2, 3)) if fed[0].dim() == 4 else fed[0]).cpu().numpy()


def class_vectors(
    vision_model: str, images: str | Path | None = None, batch_size: int = 32, trust_remote_code: bool = False
) -> ClassVectors:
    classifier = ImageClassifier(StoredModel(hub_name(vision_model)), trust_remote_code)
    labels, imagenet_ids = classifier.labels, identify_classes(classifier.labels, classifier.name)
    if not images:
        rows = classifier.parts[1].weight.detach().flatten(1).numpy()
        return ClassVectors.centred({found: row for found, row in zip(imagenet_ids, rows, strict=True) if found})
    files = find_images(Path(images), [found for found in imagenet_ids if found])
    means = _mean_features(classifier, files, batch_size)
    if len(means) < 2:
        raise VLGBertError(f"{images} has readable images of {len(means)} class(es); centring needs at least two.")
    if len(means) < len(labels):
        log.warning(
            f"{images} has images of {len(means):,} of the model's {len(labels):,} classes; building from those."
        )
    return ClassVectors.centred(means)


def _find_head(model: PreTrainedModel, missing: set[str], name: str) -> torch.nn.Linear | torch.nn.Conv2d:
    for path, module in reversed(list(model.named_modules())):
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d) and len(module.weight) == model.config.num_labels:
            if f"{path}.weight" in missing:
                break
            return module
    raise VLGBertError(f"{name} has no ImageNet head: its checkpoint holds no trained classifier weights.")


def _mean_features(
    classifier: ImageClassifier, files: list[tuple[Path, str]], batch_size: int
) -> dict[str, np.ndarray]:
    sums: dict[str, np.ndarray] = {}
    counts: Counter[str] = Counter()
    pictures = open_images(files)
    while batch := list(islice(pictures, batch_size)):
        features = classifier.vectors([picture for picture, _ in batch], PartialState().device)
        for (_, imagenet_id), feature in zip(batch, features.astype(np.float64), strict=True):
            sums[imagenet_id] = sums.get(imagenet_id, 0) + feature
            counts[imagenet_id] += 1
    return {imagenet_id: total / counts[imagenet_id] for imagenet_id, total in sums.items()}
