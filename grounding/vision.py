"""A latent vector for each ImageNet class, from a vision model's classifier or from images."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import timm
import torch
from accelerate import PartialState
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForImageClassification,
    BaseImageProcessor,
    PreTrainedModel,
)

from vlgbert.errors import VLGBertError
from vlgbert.grounding.classes import identify_classes
from vlgbert.grounding.images import find_images, open_images
from vlgbert.grounding.table import unit
from vlgbert.hub.loading import load_model
from vlgbert.hub.stored import loading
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


def class_vectors(
    vision_model: str, images: str | Path | None = None, batch_size: int = 32, trust_remote_code: bool = False
) -> ClassVectors:
    name = hub_name(vision_model)
    options = {"trust_remote_code": trust_remote_code}
    with loading(name):
        config = AutoConfig.from_pretrained(name, **options)
    # timm saves the class count among its arguments, and transformers passes it a second time.
    (getattr(config, "model_args", None) or {}).pop("num_classes", None)
    labels = [config.id2label[index] for index in range(config.num_labels)]
    if not labels:
        raise VLGBertError(f"{name} has no ImageNet head: it is a feature extractor. Choose a classifier.")
    imagenet_ids = identify_classes(labels, name)
    files = find_images(Path(images), [found for found in imagenet_ids if found]) if images else None
    model, missing = load_model(AutoModelForImageClassification, name, config=config, dtype=torch.float32, **options)
    head = _find_head(model, missing, name)
    if files is None:
        rows = head.weight.detach().flatten(1).numpy()
        return ClassVectors.centred({found: row for found, row in zip(imagenet_ids, rows, strict=True) if found})
    with loading(name):
        processor = AutoImageProcessor.from_pretrained(name, **options)
    means = _mean_features(model, head, processor, files, batch_size)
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


@torch.no_grad()
def _mean_features(
    model: PreTrainedModel,
    head: torch.nn.Module,
    processor: BaseImageProcessor,
    files: list[tuple[Path, str]],
    batch_size: int,
) -> dict[str, np.ndarray]:
    device = PartialState().device
    model.to(device).eval()
    fed: list[torch.Tensor] = []
    head.register_forward_pre_hook(lambda _, inputs: fed.append(inputs[0]))
    sums: dict[str, np.ndarray] = {}
    counts: Counter[str] = Counter()
    pictures = open_images(files)
    while batch := list(islice(pictures, batch_size)):
        model(processor([picture for picture, _ in batch], return_tensors="pt")["pixel_values"].to(device))
        features = fed.pop()
        if features.dim() == 4:  # A convolutional head is applied before pooling.
            features = features.mean(dim=(2, 3))
        for (_, imagenet_id), feature in zip(batch, features.cpu().double().numpy(), strict=True):
            sums[imagenet_id] = sums.get(imagenet_id, 0) + feature
            counts[imagenet_id] += 1
    return {imagenet_id: total / counts[imagenet_id] for imagenet_id, total in sums.items()}
