"""Linear discriminant analysis of unit embeddings, in closed form. Class names and unlabelled texts count as rows."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from vlgbert.classification.hyperparameters import HYPERPARAMETERS


class LinearHead(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, embeddings: Tensor) -> Tensor:
        return embeddings @ self.weight.T + self.bias

    def scaled(self, factor: float, shift: float = 0) -> "LinearHead":
        """Return the head whose logits are `factor` times these, plus `shift`."""
        return LinearHead(factor * self.weight, factor * self.bias + shift)


@dataclass(frozen=True)
class Discriminant:
    """Scores a text by its Mahalanobis distance from each class's mean, in units of the texts' variance.

    Args:
        names: [classes, width], the embedding of each class's name, or zeros where it has none.
        background: The embeddings of unrelated texts, which show how far apart texts lie where few rows cannot.
        name_weight: How many rows a name counts as.
        unlabelled_weight: How many rows of each class all the `unlabelled` texts together count as, at most.
        rest_class: The class that means "none of the rest".
    """

    names: Tensor
    background: Tensor
    name_weight: float
    unlabelled: Tensor | None = None
    unlabelled_weight: float = 0
    rest_class: int | None = None

    def one_class_each(self, rows: Tensor, targets: Tensor) -> LinearHead:
        """Return the head for rows that each have one class. A class gains nothing by being common."""
        counts = torch.bincount(targets, minlength=len(self.names)).float()
        means = torch.zeros_like(self.names).index_add(0, targets, rows) / counts.clamp(min=1)[:, None]
        variance = self._variance(rows)
        centre = self._centre(means, counts > 0)
        rows_per_dimension = HYPERPARAMETERS.shrinkage + len(rows) / rows.shape[1]
        precision = rows_per_dimension * _inverse_scatter(rows - means[targets], variance)

        sums = counts[:, None] * (means - centre) + self.name_weight * self._name_offsets(variance)
        weights = counts + self.name_weight
        is_cluster = torch.ones_like(counts, dtype=torch.bool)
        if self.rest_class is not None:
            # It stays near the centre, where it wins any text that lies less than halfway to every other class.
            is_cluster[self.rest_class] = False
            weights[self.rest_class] += HYPERPARAMETERS.centre_weight * is_cluster.sum()

        def head_at(offsets: Tensor) -> LinearHead:
            return _nearest_mean(_evened(offsets, precision, counts, is_cluster), precision, centre)

        head = head_at(sums / weights[:, None])
        if self.unlabelled is not None and self.unlabelled_weight:
            centred = self.unlabelled - centre
            share = min(1, self.unlabelled_weight * len(counts) / len(centred))
            for _ in range(HYPERPARAMETERS.em_rounds):
                logits = head(self.unlabelled)
                sharpness = HYPERPARAMETERS.em_sharpness / logits.std(dim=1).mean().clamp(min=1e-6)
                attracted = share * (sharpness * logits).softmax(dim=1) * is_cluster
                head = head_at((sums + attracted.T @ centred) / (weights + attracted.sum(dim=0))[:, None])
        # This adds the same to every logit, and so changes no probability. It lowers the logits of a text that is far
        # from the centre, which is how a text unlike every class is told from one between two classes.
        return LinearHead(head.weight + centre / variance, head.bias - centre @ centre / variance)

    def any_classes(self, rows: Tensor, members: Tensor) -> LinearHead:
        """Return the head for rows with any number of classes, by ridge regression on each class's presence.

        For one class against the rest that is the discriminant's direction, on a scale that all the classes share.
        """
        variance, centre = self._variance(rows), rows.mean(dim=0) if len(rows) else self.background.mean(dim=0)
        sums = members.T @ (rows - centre) + self.name_weight * self._name_offsets(variance)
        weight = sums @ _inverse_scatter(rows - centre, variance)
        return LinearHead(weight, members.sum(dim=0) / max(1, len(rows)) - 0.5 - weight @ centre)

    def _variance(self, rows: Tensor) -> Tensor:
        """Return the mean squared distance of a text from its kind's mean."""
        deviations = torch.cat([texts - texts.mean(dim=0) for texts in (rows, self.background)])
        return deviations.square().sum(dim=1).mean().clamp(min=1e-8)

    def _name_offsets(self, variance: Tensor) -> Tensor:
        """Return where each name would lie from the centre if it were a text. Names have a mean of their own."""
        is_named = self.names.any(dim=1, keepdim=True)
        offsets = is_named * (self.names - self.names.sum(dim=0) / is_named.sum().clamp(min=1))
        return variance.sqrt() * functional.normalize(offsets, eps=1e-6)

    def _centre(self, means: Tensor, has_rows: Tensor) -> Tensor:
        """Return the mean of the classes' means, estimated where some classes have no row."""
        if self.unlabelled is not None:
            return torch.where(has_rows[:, None], means, self.unlabelled.mean(dim=0)).mean(dim=0)
        if has_rows.any():
            return means[has_rows].mean(dim=0)
        return self.names[self.names.any(dim=1)].mean(dim=0) if self.names.any() else self.background.mean(dim=0)


def _inverse_scatter(deviations: Tensor, variance: Tensor) -> Tensor:
    """Return the inverse of the deviations' scatter matrix, after adding a ridge in units of `variance`."""
    ridge = HYPERPARAMETERS.shrinkage * variance * torch.eye(deviations.shape[1])
    return torch.linalg.inv(deviations.T @ deviations + ridge)


def _evened(offsets: Tensor, precision: Tensor, counts: Tensor, is_cluster: Tensor) -> Tensor:
    """Return the classes' offsets from the centre, with lengths that are more alike the smaller the smallest class is.

    Noise makes the mean of a few rows lie too far out, where a small class would seldom be the nearest.
    """
    squares = (offsets @ precision * offsets).sum(dim=1).clamp(min=1e-12)
    doubt = HYPERPARAMETERS.rows_to_trust / (HYPERPARAMETERS.rows_to_trust + counts[is_cluster].min())
    return offsets * ((squares[is_cluster].mean() / squares) ** (is_cluster * doubt / 2))[:, None]


def _nearest_mean(offsets: Tensor, precision: Tensor, centre: Tensor) -> LinearHead:
    """Return the head whose highest logit is that of the nearest of `centre + offsets`."""
    weight = offsets @ precision
    return LinearHead(weight, -(weight * (centre + offsets / 2)).sum(dim=1))
