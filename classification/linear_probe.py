"""A linear head on frozen embeddings, fitted from the rows, the classes' names, and an earlier classifier's head."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor
from torch.nn import functional

from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.corpora.schema import Schema
from vlgbert.evaluation.metrics import calibrated_loss


class LinearHead(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, embeddings: Tensor) -> Tensor:
        return embeddings @ self.weight.T + self.bias


@dataclass(frozen=True)
class Embeddings:
    """Unit vectors from one encoder. `names` has one for each class, or zeros where its name has no words.

    A row in `windows` is fitted by its vector in `rows`, but scored by what `pool` makes of all its windows' logits.
    """

    rows: Tensor
    names: Tensor
    unlabelled: Tensor | None = None
    windows: Mapping[int, Tensor] = field(default_factory=dict)
    pool: Callable[[np.ndarray], np.ndarray] | None = None

    def logits(self, head: LinearHead, chosen: np.ndarray) -> np.ndarray:
        """Return the logits of the `chosen` rows, as the finished classifier would give them."""
        logits = head(self.rows[torch.from_numpy(chosen)]).numpy()
        for place, row in enumerate(np.flatnonzero(chosen).tolist() if self.windows else ()):
            if self.pool and row in self.windows:
                logits[place] = self.pool(head(self.windows[row]).numpy())
        return logits


@dataclass(frozen=True)
class LinearProbe:
    """A class starts at its prototype, the mean of its rows and its name, and logistic regression moves it from there.

    Args:
        earlier: An earlier classifier's head. Only its rows for the `kept_classes` count.
        name_weight: How many rows a name counts as.
        penalty: The weight of the squared distance from the start. With None, the head stays at the start.
    """

    schema: Schema
    targets: Tensor
    earlier: LinearHead | None = None
    kept_classes: Tensor | None = None
    class_weights: Tensor | None = None
    name_weight: float = HYPERPARAMETERS.name_weights[0]
    penalty: float | None = None
    uses_unlabelled: bool = False

    def fit(
        self, embeddings: Embeddings, chosen: Tensor | slice = slice(None), start: LinearHead | None = None
    ) -> LinearHead:
        """Return the head for the `chosen` rows. After fine-tuning, the head that was trained is the better `start`."""
        rows, targets = embeddings.rows[chosen], self.targets[chosen]
        if not self.schema.task.has_classes:
            return _ridge_regression(rows, targets, start)
        start = start or self._prototypes(rows, targets, embeddings)
        if self.penalty is None or not len(rows):
            return start
        return self._logistic_regression(rows, targets, start, self.penalty)

    def out_of_fold(
        self,
        embeddings: Embeddings,
        folds: np.ndarray,
        wanted: np.ndarray | None = None,
        start: LinearHead | None = None,
    ) -> np.ndarray:
        """Return each row's logits from a head fitted without its fold. Only the `wanted` folds are filled in."""
        logits = np.zeros((len(folds), len(self.schema.classes)))
        for fold in np.unique(folds if wanted is None else wanted):
            is_held = folds == fold
            logits[is_held] = embeddings.logits(self.fit(embeddings, torch.from_numpy(~is_held), start), is_held)
        return logits

    def select_hyperparameters(self, embeddings: Embeddings, folds: np.ndarray) -> Self:
        """Return the probe with the settings, chosen one after another, that give the lowest out-of-fold loss."""
        task, margin = self.schema.task, HYPERPARAMETERS.default_margin
        if not task.has_classes:
            return self
        if len(np.unique(folds)) < 2:
            return replace(self, uses_unlabelled=self._clusters_agree(embeddings))

        def best(candidates: list[Self], margin: float) -> Self:
            losses = [
                calibrated_loss(each.out_of_fold(embeddings, folds), self.targets.numpy(), task) for each in candidates
            ]
            losses[0] -= margin / len(folds)
            return candidates[int(np.argmin(losses))]

        probe = self
        if embeddings.names.any():
            probe = best([replace(probe, name_weight=weight) for weight in HYPERPARAMETERS.name_weights], margin)
        if probe._clusters_agree(embeddings):
            probe = best([replace(probe, uses_unlabelled=True), probe], 3 * margin)
        return best([replace(probe, penalty=penalty) for penalty in HYPERPARAMETERS.penalties], margin)

    def memberships(self, targets: Tensor) -> Tensor:
        """Return [rows, classes], with a 1 where a row has a class."""
        return (
            functional.one_hot(targets, len(self.schema.classes)).float() if self.schema.task.is_exclusive else targets
        )

    def _clusters_agree(self, embeddings: Embeddings) -> bool:
        """Return whether soft k-means keeps the confident predictions. The texts may cluster by something else."""
        unlabelled = embeddings.unlabelled
        if unlabelled is None or not self.schema.task.is_exclusive or self.earlier:
            return False
        if len(unlabelled) < max(len(embeddings.rows), HYPERPARAMETERS.fewest_rows_per_cluster * len(embeddings.names)):
            return False
        before, after = (replace(self, uses_unlabelled=uses).fit(embeddings)(unlabelled) for uses in (False, True))
        margins = -before.topk(2).values.diff()[:, 0]
        is_unchanged = (before.argmax(1) == after.argmax(1))[margins >= margins.median()]
        return bool(is_unchanged.float().mean() >= HYPERPARAMETERS.least_agreement)

    def _prototypes(self, rows: Tensor, targets: Tensor, embeddings: Embeddings) -> LinearHead:
        members, names, scale = self.memberships(targets), embeddings.names, HYPERPARAMETERS.cosine_scale
        sums, is_exclusive = members.T @ rows + self.name_weight * names, self.schema.task.is_exclusive
        if not is_exclusive:  # Each label is set against the average row, at the odds that it has.
            centre, counts = rows.mean(dim=0), members.sum(dim=0) + self.name_weight * names.any(dim=1)
            weight = scale * (sums / counts.clamp(min=1)[:, None] - centre)
            head = LinearHead(weight, ((members.sum(dim=0) + 0.5) / (len(rows) + 1)).logit() - weight @ centre)
        elif self.uses_unlabelled and embeddings.unlabelled is not None:
            head = _soft_kmeans(rows, members, self.name_weight, names, embeddings.unlabelled)
        else:
            if len(rows):  # Texts are more alike than a text and a name, so a class with only a name would never win.
                is_absent = members.sum(dim=0) == 0
                sums[is_absent] += rows.sum(dim=0) / (~is_absent).sum()
            head = LinearHead(scale * functional.normalize(sums), torch.zeros(len(sums)))
        if self.earlier is None or self.kept_classes is None:
            return head
        return _keeping_classes(head, self.earlier, self.kept_classes, is_exclusive)

    def _logistic_regression(self, rows: Tensor, targets: Tensor, start: LinearHead, penalty: float) -> LinearHead:
        change = LinearHead(*(torch.zeros_like(part, requires_grad=True) for part in start))
        optimiser = torch.optim.LBFGS(change, max_iter=30, line_search_fn="strong_wolfe")
        start_logits = start(rows)

        def loss() -> Tensor:
            optimiser.zero_grad()
            summed = self.schema.task.loss(start_logits + change(rows), targets, self.class_weights)
            total = summed + penalty / 2 * sum(part.square().sum() for part in change)
            total.backward()
            return total

        optimiser.step(loss)
        return LinearHead(start.weight + change.weight.detach(), start.bias + change.bias.detach())


def _ridge_regression(rows: Tensor, targets: Tensor, start: LinearHead | None) -> LinearHead:
    start = start or LinearHead(torch.zeros(1, rows.shape[1]), torch.zeros(1))
    if len(rows) < 2:
        return start
    fitted = RidgeCV(np.logspace(-3, 1, 9)).fit(rows.double().numpy(), (targets - start(rows)[:, 0]).numpy())
    return LinearHead(start.weight + torch.tensor(fitted.coef_).float(), start.bias + float(fitted.intercept_))


def _soft_kmeans(rows: Tensor, members: Tensor, name_weight: float, names: Tensor, unlabelled: Tensor) -> LinearHead:
    """Move each prototype towards the unlabelled rows that it attracts, while its labelled rows hold it back."""
    centre = torch.cat([rows, unlabelled]).mean(dim=0)
    is_named = names.any(dim=1, keepdim=True)
    # Names are words and not texts, so they have a centre of their own.
    centred_names = is_named * (names - names.sum(dim=0) / is_named.sum().clamp(min=2))
    anchors, centred = members.T @ (rows - centre) + name_weight * centred_names, unlabelled - centre
    share = min(1, HYPERPARAMETERS.unlabelled_rows_per_class * len(anchors) / len(centred))
    prototypes = functional.normalize(anchors, dim=1)
    for _ in range(HYPERPARAMETERS.kmeans_rounds):
        attracted = (HYPERPARAMETERS.kmeans_scale * centred @ prototypes.T).softmax(dim=1).T @ centred
        prototypes = functional.normalize(anchors + share * attracted, dim=1)
    weight = HYPERPARAMETERS.cosine_scale * prototypes
    return LinearHead(weight, -weight @ centre)


def _keeping_classes(fresh: LinearHead, earlier: LinearHead, kept: Tensor, is_exclusive: bool) -> LinearHead:
    """Return a head with the `earlier` rows for the kept classes, and the others moved onto the same scale."""
    old, new = (torch.column_stack(head) for head in (earlier, fresh))
    if is_exclusive and kept.sum() > 1:
        old_centre, new_centre = old[kept].mean(dim=0), new[kept].mean(dim=0)
        spread = (old[kept] - old_centre).norm() / (new[kept] - new_centre).norm().clamp(min=1)
        new = old_centre + spread * (new - new_centre)
    mixed = torch.where(kept[:, None], old, new)
    return LinearHead(mixed[:, :-1], mixed[:, -1])
