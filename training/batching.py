"""Build batches that pack inputs end to end, so that no work goes into padding, and add each term's targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Self

import numpy as np
import torch
from transformers import PreTrainedModel, TrainingArguments

from vlgbert.inference.packing import plan_packing
from vlgbert.training.cpu_kernels import attends_per_input, slot_multiple
from vlgbert.training.terms import Batch, Row, Term


@dataclass
class Collator(Generic[Row]):
    """Turns examples into a batch: the encoder's inputs, their packing, and the targets of each term.

    Args:
        inputs: Pads the examples into the encoder's inputs.
        long_rows, multiple: As in `plan_packing`.
    """

    inputs: Callable[[Sequence[Row]], dict[str, np.ndarray]]
    terms: Sequence[Term[Row]]
    long_rows: bool = False
    multiple: int = 1

    @classmethod
    def for_model(
        cls,
        model: PreTrainedModel,
        args: TrainingArguments,
        inputs: Callable[[Sequence[Row]], dict[str, np.ndarray]],
        terms: Sequence[Term[Row]],
    ) -> Self:
        """Return a collator whose packing is the fastest for this model and device."""
        return cls(inputs, terms, attends_per_input(model, args), slot_multiple(args))

    def __call__(self, rows: Sequence[Row]) -> Batch:
        batch = self.inputs(rows)
        lengths = batch["attention_mask"].sum(axis=1).tolist()
        batch["packing"] = plan_packing(lengths, max(lengths), self.long_rows, self.multiple)
        for term in self.terms:
            batch.update(term.targets(rows))
        tensors = {name: torch.from_numpy(array) for name, array in batch.items()}
        return {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
