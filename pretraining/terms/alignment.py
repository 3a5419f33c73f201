"""Predict whether an input's second segment (a picture, a video segment or a next sentence) belongs to its text."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional
from transformers.utils import ModelOutput

from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm
from vlgbert.training.terms import IGNORED, Batch


class AlignmentTerm(PretrainingTerm):
    """The binary cross-entropy of that prediction."""

    name = head = "alignment"
    needs_pairs = True

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        return {"is_aligned": np.array([example.is_aligned for example in rows])}

    def count(self, batch: Batch) -> Tensor:
        return (batch["is_aligned"] != IGNORED).sum()

    def loss_and_logs(self, output: ModelOutput, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        logits, labels = output.extra["alignment_logits"].float(), batch["is_aligned"]
        loss = functional.binary_cross_entropy_with_logits(logits, labels.float(), labels != IGNORED, reduction="sum")
        return loss, {"alignment_loss": loss, "alignment_accuracy": ((logits > 0) == labels).sum()}
