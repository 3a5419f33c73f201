"""A linear head on frozen embeddings: its fit for each kind of task, its cross-validation, and its weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from scipy import special
from sklearn.linear_model import RidgeCV
from torch import Tensor
from torch.nn import functional

from vlgbert.classification.discriminant import Discriminant, LinearHead
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.corpora.schema import Schema
from vlgbert.evaluation.metrics import fit_calibration


@dataclass(frozen=True)
class Embeddings:
    """Unit vectors from one encoder. `Discriminant` describes `names`, `background` and `unlabelled`.

    A row in `windows` is fitted by its vector in `rows`, but scored by what `pool` makes of all its windows' logits.
    """

    rows: Tensor
    names: Tensor
    background: Tensor
    unlabelled: Tensor | None = None
    windows: Mapping[int, Tensor] = field(default_factory=dict)
    pool: Callable[[np.ndarray], np.ndarray] | None = None

    @property
    def centre(self) -> Tensor:
        """The mean of the rows and the names."""
        return torch.cat([self.rows, self.names[self.names.any(dim=1)]]).mean(dim=0)

    def logits(self, head: LinearHead, chosen: np.ndarray) -> np.ndarray:
        """Return the logits of the `chosen` rows, as the finished classifier would give them."""
        logits = head(self.rows[torch.from_numpy(chosen)]).numpy()
        for place, row in enumerate(np.flatnonzero(chosen).tolist() if self.windows else ()):
            if self.pool and row in self.windows:
                logits[place] = self.pool(head(self.windows[row]).numpy())
        return logits


@dataclass(frozen=True)
class LinearProbe:
    """Discriminant analysis for classes, and ridge regression for numbers. Both are solved without a gradient step.

    Args:
        earlier: An earlier classifier's head. Only its rows for the `kept_classes` count.
        name_weight, unlabelled_weight, rest_class: See `Discriminant`.
        earlier_weight: How many rows of each class the earlier head counts as.
        scale, threshold: A logit is the discriminant's score, less the threshold, times the scale.
    """

    schema: Schema
    targets: Tensor
    earlier: LinearHead | None = None
    kept_classes: Tensor | None = None
    rest_class: int | None = None
    name_weight: float = float(np.mean(HYPERPARAMETERS.name_weights))
    unlabelled_weight: float = float(np.mean(HYPERPARAMETERS.unlabelled_weights))
    earlier_weight: float = float(np.mean(HYPERPARAMETERS.earlier_weights))
    scale: float = HYPERPARAMETERS.scale
    threshold: float = 0.0

    def fit(
        self, embeddings: Embeddings, chosen: Tensor | slice = slice(None), start: LinearHead | None = None
    ) -> LinearHead:
        """Return the head for the `chosen` rows.

        `start` is the head under which the encoder was fine-tuned. A regressor's new head is fitted to the errors of
        `start`. A single-label head is averaged with `start`, since learnt rows lie closer together than new ones do.
        """
        rows, targets, task = embeddings.rows[chosen], self.targets[chosen], self.schema.task
        if not task.has_classes:
            return _ridge_regression(rows, targets, start)
        discriminant = Discriminant(
            embeddings.names,
            embeddings.background,
            self.name_weight,
            embeddings.unlabelled,
            self.unlabelled_weight,
            self.rest_class,
        )
        scores = (discriminant.one_class_each if task.is_exclusive else discriminant.any_classes)(rows, targets)
        head = scores.scaled(self.scale, -self.scale * self.threshold)
        if self.earlier is not None and self.kept_classes is not None:
            counts = self.memberships(targets).sum(dim=0)
            earlier_shares = self.kept_classes * self.earlier_weight / (self.earlier_weight + counts)
            head = _mixed(head, self.earlier, earlier_shares, task.is_exclusive)
        if start is not None and task.is_exclusive:
            head = _mixed(start, head, torch.full_like(head.bias, 0.5), is_exclusive=True)
        return head

    def out_of_fold(
        self,
        embeddings: Embeddings,
        folds: np.ndarray,
        wanted: Sequence[int] | None = None,
        start: LinearHead | None = None,
    ) -> np.ndarray:
        """Return the logits of the rows in the `wanted` folds, or in all, each from a head fitted without its fold.

        Leaving out one row at a time would be as quick, but its copies would stay in and flatter the scores.
        """
        scored = folds if wanted is None else folds[np.isin(folds, wanted)]
        logits = np.zeros((len(scored), len(self.schema.classes)), np.float32)
        for fold in np.unique(scored):
            head = self.fit(embeddings, torch.from_numpy(folds != fold), start)
            logits[scored == fold] = embeddings.logits(head, folds == fold)
        return logits

    def weighed(self, embeddings: Embeddings, folds: np.ndarray) -> Self:
        """Return the probe with the weights and the scale that cross-validation supports.

        Each weight is the mean of its candidates, weighted by how likely each makes the held-out labels. A few rows
        therefore leave it near the middle, and no further row can make it jump.
        """
        if not self.schema.task.has_classes or len(np.unique(folds)) < 2:
            return self
        candidates = {
            "name_weight": HYPERPARAMETERS.name_weights if embeddings.names.any() else (),
            "unlabelled_weight": () if embeddings.unlabelled is None else HYPERPARAMETERS.unlabelled_weights,
            "earlier_weight": () if self.earlier is None else HYPERPARAMETERS.earlier_weights,
        }
        probe = self
        for name, weights in candidates.items():
            if weights:
                losses = np.array([probe._with(name, weight)._calibrated(embeddings, folds)[1] for weight in weights])
                probe = probe._with(name, float(special.softmax(-losses) @ weights))
        return probe._calibrated(embeddings, folds)[0]

    def memberships(self, targets: Tensor) -> Tensor:
        """Return [rows, classes], with a 1 where a row has a class."""
        is_exclusive = self.schema.task.is_exclusive
        return functional.one_hot(targets, len(self.schema.classes)).float() if is_exclusive else targets

    def _with(self, name: str, value: Any) -> Self:
        return replace(self, **{name: value})

    def _calibrated(self, embeddings: Embeddings, folds: np.ndarray) -> tuple[Self, float]:
        """Return the probe with the scale and the threshold that suit held-out labels, and their summed log-loss."""
        sizes = np.bincount(folds)
        wanted = np.flatnonzero(sizes.cumsum() - sizes < HYPERPARAMETERS.rows_to_weigh).tolist()
        targets, task = self.targets.numpy()[np.isin(folds, wanted)], self.schema.task
        logits = self.out_of_fold(embeddings, folds, wanted)
        threshold, temperature = fit_calibration(logits, targets, task)
        loss = task.log_loss((logits - threshold) / temperature, targets) * targets.size
        if self.earlier:  # It has its own scale, to which the new classes are brought.
            return self, loss
        return replace(self, scale=self.scale / temperature, threshold=self.threshold + threshold / self.scale), loss


def _ridge_regression(rows: Tensor, targets: Tensor, start: LinearHead | None) -> LinearHead:
    start = start or LinearHead(torch.zeros(1, rows.shape[1]), torch.zeros(1))
    if len(rows) < 2:
        return start
    fitted = RidgeCV(np.logspace(-3, 1, 9)).fit(rows.double().numpy(), (targets - start(rows)[:, 0]).numpy())
    return LinearHead(start.weight + torch.tensor(fitted.coef_).float(), start.bias + float(fitted.intercept_))


def _mixed(head: LinearHead, reference: LinearHead, shares: Tensor, is_exclusive: bool) -> LinearHead:
    """Return `head` on the scale of `reference`, with each class moved that share of the way towards it."""
    moved, fixed, common = torch.column_stack(head), torch.column_stack(reference), shares > 0
    if is_exclusive and common.sum() > 1:
        moved_centre, fixed_centre = moved[common].mean(dim=0), fixed[common].mean(dim=0)
        spread = (fixed[common] - fixed_centre).norm() / (moved[common] - moved_centre).norm().clamp(min=1)
        moved = fixed_centre + spread * (moved - moved_centre)
    mixed = torch.lerp(moved, fixed, shares[:, None])
    return LinearHead(mixed[:, :-1], mixed[:, -1])
