"""The paper's augmented Lagrangian loss (Eq. 4), and the update of its multipliers (Eq. 8)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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


class LagrangianTerm(PretrainingTerm):
    """Uses Eq. 4 as the loss, and applies Eq. 8 after each optimiser step.

    The multipliers stay in fp32, and are equal on all ranks.
    """

    name = head = "syntax"

    def __init__(self, context: TermContext):
        super().__init__(context)
        self._objective, self._step = context.objective, 0
        self.multipliers = torch.zeros(context.model.config.max_position_embeddings, device=context.args.device)
        self._column_sums = torch.zeros_like(self.multipliers)

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        return {"heads": pad([example.heads for example in rows], IGNORED)}

    def count(self, batch: Batch) -> Tensor:
        return (batch["heads"] != IGNORED).sum()

    def before_step(self, step: int) -> None:
        self._step = step

    @property
    def _mu(self) -> float:
        return self._objective.mu_at(self._step)

    def loss_and_logs(self, output: ModelOutput, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        logits, heads = output.arc_logits, batch["heads"]
        sums = augmented_lagrangian(logits, heads, self.multipliers, self._mu, self._objective.task_loss)
        self._column_sums += sums.column_sums.detach()
        return sums.total, {
            "task_loss": sums.task,
            "violation": sums.violation,
            "uas": (logits.argmax(-1) == heads).sum(),
        }

    def after_step(self, count: Tensor, accelerator: Accelerator) -> None:
        column_sums = accelerator.reduce(self._column_sums, reduction="sum")
        if not accelerator.optimizer_step_was_skipped:
            limit = self._objective.multiplier_limit
            self.multipliers = updated_multipliers(self.multipliers, column_sums, count, self._mu, limit)
        self._column_sums, self._step = torch.zeros_like(column_sums), self._step + 1

    def status(self) -> dict[str, float]:
        return {"multiplier_norm": self.multipliers.norm().item(), "mu": self._mu}

    def state_dict(self) -> dict[str, Tensor]:
        return {"multipliers": self.multipliers}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.multipliers = state["multipliers"].to(self.multipliers.device)
