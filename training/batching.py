"""Build batches that pack inputs end to end, so that no work goes into padding, and add each term's targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Self

import numpy as np
import torch
from transformers import PreTrainedModel, TrainingArguments

from vlgbert.parsing_vlgbert import pad
from vlgbert.training.cpu_kernels import attends_per_input, slot_multiple
from vlgbert.training.terms import Batch, Row, Term

_LONG_ROW = 1024


def plan_packing(lengths: Sequence[int], padded_length: int, long_rows: bool = False, multiple: int = 1) -> np.ndarray:
    """Return the `packing` argument of `VLGBertModel.encode`, which lays the inputs end to end in nearly full rows.

    Args:
        lengths: The number of tokens in each input.
        padded_length: The length of the padded batch, whose flattened positions the result holds.
        long_rows: Make long rows, which leave almost no slot empty. That pays only if attention skips masked
            positions. Otherwise a row is about as long as the longest input.
        multiple: Round the number of slots up to about a multiple of this.

    Returns:
        [rows, slots], with -1 in empty slots.
    """
    row_length = max(*lengths, _LONG_ROW * long_rows)
    rows: list[list[int]] = [[] for _ in range(max(1, sum(lengths) // row_length))]
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        min(rows, key=len).extend(range(index * padded_length, index * padded_length + lengths[index]))
    packing = pad(rows, -1)
    extra_slots = -packing.shape[1] % max(1, multiple // len(rows))
    return np.pad(packing, ((0, 0), (0, extra_slots)), constant_values=-1)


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
