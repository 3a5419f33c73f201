"""The contrastive loss: the visual head's vector for a text must be closer to the text's picture than to others."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.grounding.table import unit
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import Objective, PretrainingTerm, TermContext
from vlgbert.training.terms import Batch

_LOGIT_SCALE = 25
_MOST_NEGATIVES = 8192


class ContrastiveTerm(PretrainingTerm):
    """The cross-entropy of choosing a text's picture among a fixed sample of negatives.

    The vision model is frozen, so thousands of negatives cost one matrix product, whatever the batch size.
    """

    name, head = "contrastive", "visual"
    needs_pairs = True

    def __init__(self, context: TermContext):
        super().__init__(context)
        pairs, device = context.pairs, context.args.device
        assert pairs
        self._visual_inputs, self._feature_size = pairs.visual_inputs, pairs.feature_size
        negative_indices = pairs.sample_visual_inputs(_MOST_NEGATIVES)
        self._negative_indices = torch.from_numpy(negative_indices).to(device)
        self._negatives = torch.from_numpy(self._picture_vectors(negative_indices.tolist())).to(device)

    def __getstate__(self) -> dict[str, object]:
        # Data loader workers get a copy of each term, and do not need the negatives.
        return {"_visual_inputs": self._visual_inputs, "_feature_size": self._feature_size}

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return 0.0 if objective.text_only else objective.contrastive_weight

    def _picture_vectors(self, indices: Sequence[int]) -> np.ndarray:
        """Return the mean feature vector of each of these visual inputs, at unit length."""
        means = [self._visual_inputs[index].features().mean(axis=0) for index in indices]
        return unit(np.array(means, np.float32).reshape(-1, self._feature_size))

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        paired = [(row, example.visual_input) for row, example in enumerate(rows) if example.visual_input is not None]
        return {
            "paired": np.array(paired, int).reshape(-1, 2),
            "pictures": self._picture_vectors([index for _, index in paired]),
        }

    def count(self, batch: Batch) -> int:
        return len(batch["paired"])

    def loss_and_logs(self, output: ModelOutput, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        rows, picture_indices = batch["paired"].T
        texts = output.extra["visual"][rows]
        with torch.autocast(texts.device.type, enabled=False):
            positives = (texts * batch["pictures"]).sum(dim=1, keepdim=True)
            is_positive = picture_indices[:, None] == self._negative_indices
            negatives = (texts @ self._negatives.T).masked_fill(is_positive, -torch.inf)
        loss = -(_LOGIT_SCALE * torch.cat([positives, negatives], dim=1)).log_softmax(dim=1)[:, 0].sum()
        ranks = (negatives >= positives).sum(dim=1)
        return loss, {"contrastive_loss": loss, **{f"recall_at_{k}": (ranks < k).sum() for k in (1, 5, 10)}}
