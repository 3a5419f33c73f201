"""The terms that teach a classifier its labels."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import TrainingArguments
from transformers.utils import ModelOutput

from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.labels.spellings import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from vlgbert.corpora.schema import Schema
from vlgbert.inference.encoding import Encoded
from vlgbert.pretraining.replay import RehearsalTerm
from vlgbert.training.terms import Batch, Term


class KeptTree(TypedDict):
    word_positions: list[int]
    heads: list[int]
    relations: list[int]


class LabelledRow(Encoded):
    text: Text
    target: int | list[float] | float
    tree: NotRequired[KeptTree]


def labelled_rows(examples: Examples, encoded: Sequence[Encoded], schema: Schema) -> list[LabelledRow]:
    return [
        {**row, "text": text, "target": schema.target(label)}
        for row, text, label in zip(encoded, examples.texts, examples.labels, strict=True)
    ]


class LabelTerm(Term[LabelledRow]):
    """For regression the model learns `(target - centre) / scale`."""

    name = "label"

    def __init__(self, schema: Schema, rows: Sequence[LabelledRow], class_weights: bool, args: TrainingArguments):
        self.schema, self._smoothing = schema, args.label_smoothing_factor
        targets = self.targets(rows)["targets"]
        self.centre, self.scale = 0.0, 1.0
        if schema.problem_type == REGRESSION:
            self.centre, self.scale = float(targets.mean()), float(targets.std()) or 1.0
        is_weighed = class_weights and len(rows)
        self.weights = torch.tensor(self._class_weights(targets)).float().to(args.device) if is_weighed else None

    def _class_weights(self, targets: np.ndarray) -> np.ndarray:
        if self.schema.problem_type == MULTI_LABEL:
            return (1 - targets).sum(axis=0).clip(min=1) / targets.sum(axis=0).clip(min=1)
        classes = len(self.schema.classes)
        return len(targets) / classes / np.bincount(targets, minlength=classes).clip(min=1)

    def targets(self, rows: Sequence[LabelledRow]) -> dict[str, np.ndarray]:
        kind = int if self.schema.problem_type == SINGLE_LABEL else float
        return {"targets": np.array([row["target"] for row in rows], kind)}

    def learnt_targets(self, rows: Sequence[LabelledRow]) -> Tensor:
        targets = torch.from_numpy(self.targets(rows)["targets"])
        return ((targets - self.centre) / self.scale).float() if targets.is_floating_point() else targets

    def in_own_units(self, logits: np.ndarray) -> np.ndarray:
        return logits.astype(float) * self.scale + self.centre

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        logits, targets = output.logits.float(), batch["targets"]
        if self.schema.problem_type == REGRESSION:
            return functional.mse_loss(logits[:, 0], (targets - self.centre) / self.scale, reduction="sum")
        return label_loss(logits, targets, self.schema, self.weights, self._smoothing)


def label_loss(logits: Tensor, targets: Tensor, schema: Schema, weights: Tensor | None, smoothing: float = 0) -> Tensor:
    if schema.problem_type == MULTI_LABEL:
        return functional.binary_cross_entropy_with_logits(logits, targets, pos_weight=weights, reduction="sum")
    return functional.cross_entropy(logits, targets, weights, reduction="sum", label_smoothing=smoothing)


class KeptWordsTerm(RehearsalTerm[LabelledRow]):
    """Grounded words stay where pretraining put them, so the frozen visual head still reads them."""

    steps_apart = 4  # A pass costs much the same for few words as for more.


class PairTerm(Term[LabelledRow]):
    """Pulls the cosine of two rows to 1 within a class and to 0 between classes, as SetFit does, for a whole batch.

    A head alone soon fits a few rows, and then teaches the encoder nothing. Among many classes, though, some are
    rightly alike, so the term fades with their number.
    """

    name = "pair"

    def __init__(self, classes: int):
        self.weight = min(8.0, (16 / classes) ** 2)

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        vectors, targets = functional.normalize(output.pooled.float()), batch["targets"]
        same = targets[:, None] == targets
        errors = (vectors @ vectors.T - same.float()).square()
        sides = (same & ~torch.eye(len(same), dtype=torch.bool, device=same.device), ~same)
        return len(same) * torch.stack([(errors * side).sum() / side.sum().clamp(min=1) for side in sides]).sum()
