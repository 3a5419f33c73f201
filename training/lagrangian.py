"""The paper's loss (Eq. 4) and its multipliers (Eq. 8), as pure functions of the arc logits."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

IGNORED = -100


def residual(arc_logits: Tensor, heads: Tensor) -> Tensor:
    """Eq. 7, g = A - M, with A = softmax(logits) of Eq. 2 and row i of M one-hot at word i's head.

    Args:
        arc_logits: [batch, words, 1 + words], minus infinity in padding columns.
        heads: [batch, words]; the row of an `IGNORED` word is zero in the result.
    """
    adjacency = arc_logits.float().softmax(dim=-1)
    target = torch.zeros_like(adjacency).scatter_(-1, heads.clamp(min=0).unsqueeze(-1), 1.0)
    return (adjacency - target) * (heads != IGNORED).unsqueeze(-1)


def summed_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float().flatten(0, -2), targets.flatten(), reduction="sum")


@dataclass
class Terms:
    """Sums over the words of a batch. The caller divides by the words of the whole optimiser step."""

    total: Tensor
    task: Tensor
    violation: Tensor  # |A - M|^2
    column_sums: Tensor  # sum_i (A - M)_ij, as long as lambda


def augmented_lagrangian(arc_logits: Tensor, heads: Tensor, multipliers: Tensor, mu: float, task_loss: str) -> Terms:
    """Eq. 4: L = L_task + sum_j lambda_j sum_i (A - M)_ij + mu/2 |A - M|^2.

    L_task is Eq. 5, 1/2 |A - M|^2, for `"frobenius"`, and otherwise the heads' cross-entropy.
    """
    difference = residual(arc_logits, heads)
    violation = difference.square().sum()
    column_sums = functional.pad(difference.sum(dim=(0, 1)), (0, len(multipliers) - difference.shape[-1]))
    task = violation / 2 if task_loss == "frobenius" else summed_cross_entropy(arc_logits, heads)
    # A product and a sum, since autocast would run a dot product in half precision.
    total = task + (multipliers * column_sums).sum() + mu / 2 * violation
    return Terms(total, task, violation, column_sums)


def updated_multipliers(multipliers: Tensor, column_sums: Tensor, words: Tensor, mu: float, limit: float) -> Tensor:
    """Eq. 8: lambda_j += mu * mean_i (A - M)_ij, then held within [-limit, limit]."""
    return (multipliers + mu * column_sums / words.clamp(min=1)).clamp(-limit, limit)
