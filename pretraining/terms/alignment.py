"""Whether an input's second segment is its text's own: a picture, a stretch of video, or a twin's next sentence."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional
from transformers.utils import ModelOutput

from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm
from vlgbert.training.terms import IGNORED, Batch


class AlignmentTerm(PretrainingTerm):
    name = head = "alignment"
    matches = True

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        return {"belongs": np.array([forest.belongs for forest in rows])}

    def count(self, batch: Batch) -> Tensor:
        return (batch["belongs"] != IGNORED).sum()

    def loss_and_logs(self, output: ModelOutput, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        logits, belongs = output.extra["alignment_logits"].float(), batch["belongs"]
        loss = functional.binary_cross_entropy_with_logits(logits, belongs.float(), belongs != IGNORED, reduction="sum")
        return loss, {"alignment_loss": loss, "alignment_accuracy": ((logits > 0) == belongs).sum()}
