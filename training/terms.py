"""A term of the loss: all that the Trainer knows of what a model learns."""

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
    """The Trainer adds up `weight * summed_loss / count`, with each count over the whole optimiser step."""

    name: ClassVar[str]
    weight: float = 1.0

    def targets(self, rows: Sequence[Row]) -> Mapping[str, np.ndarray]:
        """What to put into the batch of these rows. The model is given the entries that its `forward` names."""
        return {}

    def count(self, batch: Batch) -> Tensor | int:
        """What the loss is a mean over; by default the inputs."""
        return len(batch["input_ids"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        raise NotImplementedError

    def loss_and_logs(self, output: ModelOutput, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The summed loss, and the sums that the log shows as means over `count`."""
        loss = self.summed_loss(output, batch)
        return loss, {f"{self.name}_loss": loss}

    def before_step(self, step: int) -> None:
        """Called with the number of optimiser steps so far."""

    def after_step(self, count: Tensor, accelerator: Accelerator) -> None:
        """Moves the term's state, alike on every rank."""

    def status(self) -> dict[str, float]:
        """What the log shows of that state."""
        return {}

    def state_dict(self) -> dict[str, Tensor]:
        """What a checkpoint keeps of it."""
        return {}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Given the states of all terms."""


def summed_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float().flatten(0, -2), targets.flatten(), reduction="sum")
