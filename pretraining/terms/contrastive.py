"""The visual head's vector of a text must be nearer to its own picture than to others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.grounding.table import unit
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import Objective, PretrainingTerm, Setup
from vlgbert.training.terms import Batch

_SCALE = 25
_MOST_RIVALS = 8192


class ContrastiveTerm(PretrainingTerm):
    """The vision model is frozen, so thousands of rivals cost one product, whatever the size of the batch."""

    name, head = "contrastive", "visual"
    matches = True

    def __init__(self, setup: Setup):
        super().__init__(setup)
        assert setup.pairs
        self._scenes, numbers = setup.pairs.scenes, setup.pairs.some_scenes(_MOST_RIVALS)
        self._width = setup.pairs.width
        self._numbers = torch.from_numpy(numbers).to(setup.args.device)
        self._rivals = torch.from_numpy(self._directions(numbers.tolist())).to(setup.args.device)

    def __getstate__(self) -> dict[str, object]:
        return {"_scenes": self._scenes, "_width": self._width}  # A loader's workers need no rivals.

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return objective.contrastive_weight * (not objective.text_only)

    def _directions(self, numbers: Sequence[int]) -> np.ndarray:
        means = [self._scenes[number].features().mean(axis=0) for number in numbers]
        return unit(np.array(means, np.float32).reshape(-1, self._width))

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        paired = [(row, forest.scene) for row, forest in enumerate(rows) if forest.scene is not None]
        return {
            "paired": np.array(paired, int).reshape(-1, 2),
            "pictures": self._directions([own for _, own in paired]),
        }

    def count(self, batch: Batch) -> int:
        return len(batch["paired"])

    def loss_and_logs(self, output: ModelOutput, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        rows, numbers = batch["paired"].T
        texts = output.extra["visual"][rows]
        with torch.autocast(texts.device.type, enabled=False):
            own = (texts * batch["pictures"]).sum(dim=1, keepdim=True)
            rivals = (texts @ self._rivals.T).masked_fill(numbers[:, None] == self._numbers, -torch.inf)
        loss = -(_SCALE * torch.cat([own, rivals], dim=1)).log_softmax(dim=1)[:, 0].sum()
        ahead = (rivals >= own).sum(dim=1)
        return loss, {"contrastive_loss": loss, **{f"recall_at_{k}": (ahead < k).sum() for k in (1, 5, 10)}}
