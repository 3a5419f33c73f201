"""The paper's augmented Lagrangian loss (Eq. 4), and the update of its multipliers (Eq. 8)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor
from torch.nn import functional
from transformers.utils import ModelOutput

from vlgbert.parsing_vlgbert import pad
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm, TermContext
from vlgbert.training.terms import IGNORED, Batch, summed_cross_entropy


def residual(arc_logits: Tensor, heads: Tensor) -> Tensor:
    """Return the residual of Eq. 7, g = A - M.

    A is the softmax of the logits (Eq. 2), and row i of M is one-hot at the head of word i.

    Args:
        arc_logits: [batch, words, 1 + words], minus infinity in padding columns.
        heads: [batch, words]; the row of an `IGNORED` word is zero in the result.
    """
    adjacency = arc_logits.float().softmax(dim=-1)
    target = torch.zeros_like(adjacency).scatter_(-1, heads.clamp(min=0).unsqueeze(-1), 1.0)
    return (adjacency - target) * (heads != IGNORED).unsqueeze(-1)


@dataclass
class Sums:
    """The parts of Eq. 4, summed over a batch's words. The caller divides by the words of the whole optimiser step."""

    total: Tensor
    task: Tensor
    violation: Tensor  # |A - M|^2
    column_sums: Tensor  # sum_i (A - M)_ij, as long as lambda


def augmented_lagrangian(arc_logits: Tensor, heads: Tensor, multipliers: Tensor, mu: float, task_loss: str) -> Sums:
    """Return Eq. 4: L = L_task + sum_j lambda_j sum_i (A - M)_ij + mu/2 |A - M|^2.

    L_task is Eq. 5, 1/2 |A - M|^2, for `"frobenius"`, and otherwise the cross-entropy of each word's head.
    """
    difference = residual(arc_logits, heads)
    violation = difference.square().sum()
    column_sums = functional.pad(difference.sum(dim=(0, 1)), (0, len(multipliers) - difference.shape[-1]))
    task = violation / 2 if task_loss == "frobenius" else summed_cross_entropy(arc_logits, heads)
    # This is a product and a sum, because autocast would run a dot product in half precision.
    total = task + (multipliers * column_sums).sum() + mu / 2 * violation
    return Sums(total, task, violation, column_sums)


def updated_multipliers(multipliers: Tensor, column_sums: Tensor, words: Tensor, mu: float, limit: float) -> Tensor:
    """Return the multipliers after Eq. 8, lambda_j += mu * mean_i (A - M)_ij, clipped to [-limit, limit]."""
    return (multipliers + mu * column_sums / words.clamp(min=1)).clamp(-limit, limit)


class ConstraintTerm(PretrainingTerm):
    """Uses Eq. 4 as the loss of some matrix A, and applies Eq. 8 after each optimiser step.

    The multipliers stay in fp32, and are equal on all ranks.

    Attributes:
        prefix: Tells this term's figures and multipliers from those of another matrix.
    """

    prefix: ClassVar[str] = ""

    def __init__(self, context: TermContext):
        super().__init__(context)
        self._objective, self._step = context.objective, 0
        self.multipliers = torch.zeros(context.model.config.max_position_embeddings, device=context.args.device)
        self._column_sums = torch.zeros_like(self.multipliers)

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        return {"heads": pad([example.heads for example in rows], IGNORED)}

    def logits(self, output: ModelOutput) -> Tensor:
        """Return the logits whose softmax is A."""
        raise NotImplementedError

    def heads(self, batch: Batch) -> Tensor:
        """Return the column in which each row of M has its 1."""
        raise NotImplementedError

    def count(self, batch: Batch) -> Tensor:
        return (self.heads(batch) != IGNORED).sum()

    def before_step(self, step: int) -> None:
        self._step = step

    @property
    def _mu(self) -> float:
        return self._objective.mu_at(self._step)

    def loss_and_logs(self, output: ModelOutput, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        logits, heads = self.logits(output), self.heads(batch)
        sums = augmented_lagrangian(logits, heads, self.multipliers, self._mu, self._objective.task_loss)
        self._column_sums += sums.column_sums.detach()
        logs = {"task_loss": sums.task, "violation": sums.violation, "uas": (logits.argmax(-1) == heads).sum()}
        return sums.total, {self.prefix + name: value for name, value in logs.items()}

    def after_step(self, count: Tensor, accelerator: Accelerator) -> None:
        column_sums = accelerator.reduce(self._column_sums, reduction="sum")
        if not accelerator.optimizer_step_was_skipped:
            limit = self._objective.multiplier_limit
            self.multipliers = updated_multipliers(self.multipliers, column_sums, count, self._mu, limit)
        self._column_sums, self._step = torch.zeros_like(column_sums), self._step + 1

    def status(self) -> dict[str, float]:
        return {f"{self.prefix}multiplier_norm": self.multipliers.norm().item(), "mu": self._mu}

    def state_dict(self) -> dict[str, Tensor]:
        return {f"{self.prefix}multipliers": self.multipliers}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.multipliers = state[f"{self.prefix}multipliers"].to(self.multipliers.device)


class LagrangianTerm(ConstraintTerm):
    """Eq. 4 on the syntax head's matrix, as in the paper."""

    name = head = "syntax"

    def logits(self, output: ModelOutput) -> Tensor:
        return output.arc_logits

    def heads(self, batch: Batch) -> Tensor:
        return batch["heads"]
