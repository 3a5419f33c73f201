"""Train a probe with early stopping."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from vlgbert.errors import VLGBertError

BATCH_SIZE = 32
_VALIDATION_SHARE = 0.1
# Adjacent items are often near-duplicates or from one document, so the validation split takes them in groups.
_GROUP_SIZE = 4
_STEPS_PER_ROUND = (100, 1000)


@dataclass(frozen=True)
class Schedule:
    """How a probe is trained.

    Training runs in rounds. A round is an epoch, but at least 100 and at most 1,000 steps. The learning rate halves
    after every two rounds without improvement, and training stops after `patience` of them.
    """

    learning_rate: float
    patience: int
    max_rounds: int


def sample(items: list, limit: int | None) -> list:
    """Return a random sample of at most `limit` items in their order, the same for every model and seed."""
    if limit is None or len(items) <= limit:
        return items
    return [items[index] for index in sorted(np.random.default_rng(0).choice(len(items), limit, replace=False))]


def split_validation(count: int, task: str) -> tuple[np.ndarray, np.ndarray]:
    """Split `count` items into training and validation indices, the same for every model and seed."""
    groups = np.arange(count) // _GROUP_SIZE
    if count <= _GROUP_SIZE:
        raise VLGBertError(f"{task} has {count} training item(s), and needs at least {_GROUP_SIZE + 1}.")
    held_out = np.random.default_rng(0).permutation(groups[-1] + 1)[: math.ceil(_VALIDATION_SHARE * groups[-1])]
    return np.flatnonzero(~np.isin(groups, held_out)), np.flatnonzero(np.isin(groups, held_out))


def in_batches(items: np.ndarray, size: int = BATCH_SIZE) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _repeated_batches(items: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    generator = np.random.default_rng(seed)
    while True:
        yield from in_batches(generator.permutation(items))


def fit(
    probe: nn.Module,
    loss_of: Callable[[np.ndarray], Tensor],
    validate: Callable[[], float],
    items: np.ndarray,
    schedule: Schedule,
    seed: int,
) -> float:
    """Train the probe, leave it in evaluation mode with its best weights, and return their validation score.

    Args:
        loss_of: Returns the loss of a batch of `items`.
        validate: Returns the probe's current validation score, where higher is better.
        items: The indices of the training items.
    """
    optimizer = torch.optim.Adam([p for p in probe.parameters() if p.requires_grad], schedule.learning_rate, fused=True)
    batches = _repeated_batches(items, seed)
    steps = int(np.clip(math.ceil(len(items) / BATCH_SIZE), *_STEPS_PER_ROUND))
    best, best_weights, rounds_since_best = -math.inf, {}, 0
    for _ in range(schedule.max_rounds):
        probe.train()
        for batch in islice(batches, steps):
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
        probe.eval()
        with torch.no_grad():
            current = validate()
        rounds_since_best += 1
        if current > best:
            best, best_weights, rounds_since_best = current, copy.deepcopy(probe.state_dict()), 0
        elif rounds_since_best == schedule.patience:
            break
        elif rounds_since_best % 2 == 0:
            optimizer.param_groups[0]["lr"] /= 2
    probe.load_state_dict(best_weights)
    return best


def mlp(width: int, hidden: int, outputs: int, dropout: float = 0.0) -> nn.Module:
    """Return the classifier of Yun, Sun and Pavlick's appendix B.1, which edge probing uses too."""
    layers = nn.Linear(width, hidden), nn.Tanh(), nn.LayerNorm(hidden), nn.Dropout(dropout), nn.Linear(hidden, outputs)
    return nn.Sequential(*layers)
