"""Describe a picture by the regions in which an object detector most likely sees an object."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection, BaseImageProcessor, PreTrainedModel

from vlgbert.hub.loading import load_model, located
from vlgbert.hub.stored import StoredModel

_MAX_REGIONS = 36
_MAX_SIZE = (1333, 800)  # DETR was trained at this size. Enlarging smaller pictures would only cost time.


class Detector:
    """A DETR-like object detector. A region's vector is its hidden state in the decoder, followed by its box."""

    def __init__(self, stored: StoredModel, trust_remote_code: bool = False):
        self._stored, self._options = stored, {"trust_remote_code": trust_remote_code}

    @cached_property
    def _model_and_processor(self) -> tuple[PreTrainedModel, BaseImageProcessor]:
        model = load_model(AutoModelForObjectDetection, self._stored, dtype=torch.float32, **self._options)[0]
        with located(self._stored) as where:
            return model.eval(), AutoImageProcessor.from_pretrained(**where, do_resize=False, **self._options)

    @torch.no_grad()
    def vectors(self, pictures: Sequence[Image.Image], device: torch.device) -> np.ndarray:
        """Return the features as [pictures, regions, width], with each picture's most confident region first."""
        model, processor = self._model_and_processor
        features = []
        # Only pictures of the same size share a batch, because padding would change their regions.
        for _, batch in groupby(map(_shrunk, pictures), key=lambda picture: picture.size):
            output = model.to(device)(**processor(list(batch), return_tensors="pt").to(device))
            regions = torch.cat([output.last_hidden_state.float(), output.pred_boxes.float()], dim=-1)
            no_object_probability = output.logits.float().softmax(dim=-1)[..., -1]
            most_confident = no_object_probability.argsort(dim=1)[:, :_MAX_REGIONS]
            features.append(regions.take_along_dim(most_confident[..., None], dim=1).cpu().numpy())
        return np.concatenate(features)


def _shrunk(picture: Image.Image) -> Image.Image:
    picture = picture.copy()
    picture.thumbnail(_MAX_SIZE if picture.width > picture.height else _MAX_SIZE[::-1])
    return picture
