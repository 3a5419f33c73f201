"""An object detector's view of a picture: a vector for each region that most likely holds something."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection, BaseImageProcessor, PreTrainedModel

from vlgbert.hub.loading import load_model, located
from vlgbert.hub.stored import StoredModel

DEFAULT_DETECTOR = "facebook/detr-resnet-50"
MOST_REGIONS = 36
_LARGEST = (1333, 800)  # What DETR was trained on. Smaller pictures are not enlarged, which would only cost time.


class Detector:
    """A model of DETR's kind. A region is its decoder's state followed by its box, and the surest comes first."""

    def __init__(self, stored: StoredModel, trust_remote_code: bool = False):
        self._stored, self._options = stored, {"trust_remote_code": trust_remote_code}

    @cached_property
    def _parts(self) -> tuple[PreTrainedModel, BaseImageProcessor]:
        model = load_model(AutoModelForObjectDetection, self._stored, dtype=torch.float32, **self._options)[0]
        with located(self._stored) as where:
            return model.eval(), AutoImageProcessor.from_pretrained(**where, do_resize=False, **self._options)

    @torch.no_grad()
    def vectors(self, pictures: Sequence[Image.Image], device: torch.device) -> np.ndarray:
        """[pictures, regions, width]."""
        model, processor = self._parts
        found = []
        # Padding would make a picture's regions depend on its batch.
        for _, alike in groupby(map(_fitted, pictures), key=lambda picture: picture.size):
            output = model.to(device)(**processor(list(alike), return_tensors="pt").to(device))
            regions = torch.cat([output.last_hidden_state.float(), output.pred_boxes.float()], dim=-1)
            surest = output.logits.float().softmax(dim=-1)[..., -1].argsort(dim=1)[:, :MOST_REGIONS]  # "No object".
            found.append(regions.take_along_dim(surest[..., None], dim=1).cpu().numpy())
        return np.concatenate(found)


def _fitted(picture: Image.Image) -> Image.Image:
    picture = picture.copy()
    picture.thumbnail(_LARGEST if picture.width > picture.height else _LARGEST[::-1])
    return picture
