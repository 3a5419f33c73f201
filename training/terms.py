"""The base class of the loss's terms, through which the Trainer learns any task."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, TypeVar

import numpy as np
from accelerate import Accelerator
from torch import Tensor
from torch.nn import functional
from transformers.utils import ModelOutput

IGNORED = -100
Batch = dict[str, Tensor]
Row = TypeVar("Row")


class Term(Generic[Row]):
    """One term of the loss.

    The Trainer adds up `weight * summed_loss / count` over its terms. Each count covers the whole optimiser step, on
    all ranks, so the result does not depend on how the step is split into batches.
    """

    name: ClassVar[str]
    weight: float = 1.0

    def targets(self, rows: Sequence[Row]) -> Mapping[str, np.ndarray]:
        """Return the arrays to add to the batch of these rows. The model receives those that its `forward` names."""
        return {}

    def count(self, batch: Batch) -> Tensor | int:
        """Return the number of items in the batch that the loss is a mean over. By default these are the inputs."""
        return len(batch["input_ids"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        """Return the loss, summed over the items that `count` counts."""
        raise NotImplementedError

    def loss_and_logs(self, output: ModelOutput, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the summed loss, and the sums to log. The log shows each sum divided by `count`."""
        loss = self.summed_loss(output, batch)
        return loss, {f"{self.name}_loss": loss}

    def before_step(self, step: int) -> None:
        """Prepare for an optimiser step. `step` is the number of steps taken so far."""

    def after_step(self, count: Tensor, accelerator: Accelerator) -> None:
        """Update the term's state after an optimiser step. The result must be the same on every rank."""

    def status(self) -> dict[str, float]:
        """Return the figures of the term's state that the log shows."""
        return {}

    def state_dict(self) -> dict[str, Tensor]:
        """Return the term's state, to be saved in a checkpoint."""
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the term's state from `state`, which holds the entries of all terms."""


def summed_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy in fp32, summed over the targets that are not `IGNORED`."""
    return functional.cross_entropy(logits.float().flatten(0, -2), targets.flatten(), reduction="sum")
