"""Train a probe, stopping early on items cut from its training set."""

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
# Neighbours in a file are often twins or share a document, so they stay on one side of the cut.
_NEIGHBOURS = 4
_STEPS_PER_ROUND = (100, 1000)


@dataclass(frozen=True)
class Schedule:
    """A round is an epoch, within bounds. The rate halves after every second round without a new best."""

    learning_rate: float
    patience: int
    most_rounds: int


def sample(items: list, most: int | None) -> list:
    """At most `most` items in their order, the same for every model and seed."""
    if most is None or len(items) <= most:
        return items
    return [items[index] for index in sorted(np.random.default_rng(0).choice(len(items), most, replace=False))]


def cut_validation(count: int, task: str) -> tuple[np.ndarray, np.ndarray]:
    """Indices to train on and to stop by, the same for every model and seed."""
    groups = np.arange(count) // _NEIGHBOURS
    if count <= _NEIGHBOURS:
        raise VLGBertError(f"{task} has {count} training item(s), and needs at least {_NEIGHBOURS + 1}.")
    held = np.random.default_rng(0).permutation(groups[-1] + 1)[: math.ceil(_VALIDATION_SHARE * groups[-1])]
    return np.flatnonzero(~np.isin(groups, held)), np.flatnonzero(np.isin(groups, held))


def in_batches(items: np.ndarray, size: int = BATCH_SIZE) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _endless(items: np.ndarray, seed: int) -> Iterator[np.ndarray]:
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
    """Leave `probe` in evaluation mode with the weights that validated best, and return their score."""
    optimizer = torch.optim.Adam([p for p in probe.parameters() if p.requires_grad], schedule.learning_rate, fused=True)
    batches = _endless(items, seed)
    steps = int(np.clip(math.ceil(len(items) / BATCH_SIZE), *_STEPS_PER_ROUND))
    best, best_weights, waited = -math.inf, {}, 0
    for _ in range(schedule.most_rounds):
        probe.train()
        for batch in islice(batches, steps):
            optimizer.zero_grad()
            loss_of(batch).backward()
            optimizer.step()
        probe.eval()
        with torch.no_grad():
            current = validate()
        waited += 1
        if current > best:
            best, best_weights, waited = current, copy.deepcopy(probe.state_dict()), 0
        elif waited == schedule.patience:
            break
        elif waited % 2 == 0:
            optimizer.param_groups[0]["lr"] /= 2
    probe.load_state_dict(best_weights)
    return best


def mlp(width: int, hidden: int, outputs: int, dropout: float = 0.0) -> nn.Module:
    """The classifier of the paper's B.1, which edge probing uses too."""
    layers = nn.Linear(width, hidden), nn.Tanh(), nn.LayerNorm(hidden), nn.Dropout(dropout), nn.Linear(hidden, outputs)
    return nn.Sequential(*layers)
