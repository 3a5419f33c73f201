"""Load an image classifier, for its weights and for the features that it gives pictures."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForImageClassification,
    BaseImageProcessor,
    PreTrainedModel,
)

from vlgbert.errors import VLGBertError
from vlgbert.hub.loading import load_model, located
from vlgbert.hub.stored import StoredModel


def hub_name(vision_model: str) -> str:
    """Return the Hub id for one of timm's model names, such as `resnet50.a1_in1k`, and any other name unchanged."""
    if Path(vision_model).exists() or "/" in vision_model or not timm.is_model(vision_model):
        return vision_model
    config = timm.get_pretrained_cfg(vision_model)
    return f"timm/{config.architecture}.{config.tag}"


class ImageClassifier:
    """An image classifier as a feature extractor.

    An image's vector is the input of the classification head, so it is in the same space as that head's weights.
    """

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
    def _model_and_head(self) -> tuple[PreTrainedModel, torch.nn.Linear | torch.nn.Conv2d]:
        """Load the model, and return it with its classification head."""
        options = {"config": self._config, "dtype": torch.float32, **self._options}
        model, missing = load_model(AutoModelForImageClassification, self._stored, **options)
        return model.eval(), _find_head(model, missing, self.name)

    @property
    def head_weights(self) -> np.ndarray:
        """Return the weights of the classification head, as [labels, width]."""
        _, head = self._model_and_head
        return head.weight.detach().flatten(1).cpu().numpy()

    @cached_property
    def _processor(self) -> BaseImageProcessor:
        with located(self._stored) as where:
            return AutoImageProcessor.from_pretrained(**where, **self._options)

    @torch.no_grad()
    def vectors(self, pictures: Sequence[Image.Image], device: torch.device) -> np.ndarray:
        """Return the pictures' features, as [pictures, width]."""
        model, head = self._model_and_head
        head_inputs: list[torch.Tensor] = []
        with head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0].float())):
            model.to(device)(self._processor(list(pictures), return_tensors="pt")["pixel_values"].to(device))
        features = head_inputs[0]
        if features.dim() == 4:  # A convolutional head reads the feature map before it is pooled.
            features = features.mean(dim=(2, 3))
        return features.cpu().numpy()


def _find_head(model: PreTrainedModel, missing: set[str], name: str) -> torch.nn.Linear | torch.nn.Conv2d:
    """Return the model's last layer with one output for each label, unless its weights are among the `missing`."""
    for path, module in reversed(list(model.named_modules())):
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d) and len(module.weight) == model.config.num_labels:
            if f"{path}.weight" in missing:
                break
            return module
    raise VLGBertError(f"{name} has no ImageNet head: its checkpoint holds no trained classifier weights.")
