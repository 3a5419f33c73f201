"""A classifier's training rows, and the terms of its loss."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor
from transformers import TrainingArguments
from transformers.utils import ModelOutput

from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.schema import Schema
from vlgbert.inference.encoding import Encoded
from vlgbert.pretraining.replay import ReplayTerm
from vlgbert.training.terms import Batch, Term


class AuxiliaryTree(TypedDict):
    word_positions: list[int]
    heads: list[int]
    relations: list[int]


class LabelledRow(Encoded):
    text: Text
    target: int | list[float] | float
    tree: NotRequired[AuxiliaryTree]


def labelled_rows(examples: Examples, encoded: Sequence[Encoded], schema: Schema) -> list[LabelledRow]:
    return [
        {**row, "text": text, "target": schema.target(label)}
        for row, text, label in zip(encoded, examples.texts, examples.labels, strict=True)
    ]


class LabelTerm(Term[LabelledRow]):
    """The task's own loss. A regressor learns `(target - centre) / scale`."""

    name = "label"

    def __init__(self, schema: Schema, rows: Sequence[LabelledRow], class_weights: bool, args: TrainingArguments):
        self.schema, self._smoothing = schema, args.label_smoothing_factor
        targets, self.centre, self.scale = self.target_array(rows), 0.0, 1.0
        if not schema.task.has_classes:
            self.centre, self.scale = float(targets.mean()), float(targets.std()) or 1.0
        self.weights: Tensor | None = None
        if (class_weights or schema.task.is_exclusive) and len(rows):
            power = 1 if class_weights else 0.5  # 0 would serve accuracy alone, and 1 each class's recall.
            weights = schema.task.class_weights(targets, len(schema.classes)) ** power
            self.weights = torch.tensor(weights).float().to(args.device)

    def target_array(self, rows: Sequence[LabelledRow]) -> np.ndarray:
        return np.array([row["target"] for row in rows], int if self.schema.task.is_exclusive else float)

    def targets(self, rows: Sequence[LabelledRow]) -> dict[str, np.ndarray]:
        return {"targets": self.target_array(rows)}

    def scaled_targets(self, rows: Sequence[LabelledRow]) -> Tensor:
        """Return the targets as the model learns them."""
        return self._scaled(torch.from_numpy(self.target_array(rows)))

    def unscale(self, logits: np.ndarray) -> np.ndarray:
        """Return a regressor's outputs in the target's own units, and a classifier's as they are."""
        return logits.astype(float) * self.scale + self.centre

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        return self.schema.task.loss(
            output.logits.float(), self._scaled(batch["targets"]), self.weights, self._smoothing
        )

    def _scaled(self, targets: Tensor) -> Tensor:
        return ((targets - self.centre) / self.scale).float() if targets.is_floating_point() else targets


class GroundedWordsTerm(ReplayTerm[LabelledRow]):
    """Keeps grounded words' embeddings where pretraining put them, so that the frozen visual head still reads them."""

    steps_apart = 4  # A forward pass costs much the same for a few words as for many.
