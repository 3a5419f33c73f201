"""A linear head fitted on frozen states, from the rows, the classes' names, and what an earlier classifier knew."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor
from torch.nn import functional

from vlgbert.classification.label_terms import label_loss
from vlgbert.corpora.labels.spellings import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from vlgbert.corpora.schema import Schema
from vlgbert.evaluation.metrics import calibrated_loss

_SCALE = 20  # From a cosine to a logit.
_NAME_WEIGHTS = (4, 1, 10)
_PENALTIES = (0.3, 0.03, 3)
# In nats over all rows. A few rows favour some setting by luck, so the first of a list stays unless it loses by this.
_CLEARLY_BETTER = 1.0
_ROUNDS, _ATTRACTION, _UNLABELLED_ROWS_A_CLASS = 10, 40, 40
_LEAST_AGREEMENT, _LEAST_ROWS_A_CLUSTER = 0.75, 5


class Head(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, states: Tensor) -> Tensor:
        return states @ self.weight.T + self.bias


@dataclass(frozen=True)
class States:
    """Unit vectors from one encoder. `names` has one for each class, or zeros where its name says nothing.

    A row in `windows` is fitted by its vector in `rows`, but scored by what `pool` makes of all its windows' logits.
    """

    rows: Tensor
    names: Tensor
    unlabelled: Tensor | None = None
    windows: Mapping[int, Tensor] = field(default_factory=dict)
    pool: Callable[[np.ndarray], np.ndarray] | None = None

    def logits(self, head: Head, chosen: np.ndarray) -> np.ndarray:
        """Return the logits of the `chosen` rows, as the finished classifier would give them."""
        logits = head(self.rows[torch.from_numpy(chosen)]).numpy()
        for place, row in enumerate(np.flatnonzero(chosen).tolist() if self.windows else ()):
            if self.pool and row in self.windows:
                logits[place] = self.pool(head(self.windows[row]).numpy())
        return logits


@dataclass(frozen=True)
class FirstFit:
    """A class starts at its prototype, the mean of its rows and its name, and logistic regression moves it from there.

    Args:
        earlier: An earlier classifier's head, with zeros for the classes that it lacked.
        name_weight: How many rows a name counts as.
        penalty: On the squared distance from the start. None stays there.
    """

    schema: Schema
    targets: Tensor
    earlier: Head | None = None
    class_weights: Tensor | None = None
    name_weight: float = _NAME_WEIGHTS[0]
    penalty: float | None = None
    uses_unlabelled: bool = False

    def head(self, states: States, chosen: Tensor | slice = slice(None), trained: Head | None = None) -> Head:
        """Fitted on the `chosen` rows. A head that was `trained` beside the encoder is the better start."""
        rows, targets = states.rows[chosen], self.targets[chosen]
        if self.schema.problem_type == REGRESSION:
            return _ridge(rows, targets, trained)
        start = trained or self._start(rows, targets, states)
        return start if self.penalty is None or not len(rows) else self._logistic(rows, targets, start, self.penalty)

    def out_of_fold(
        self, states: States, folds: np.ndarray, wanted: np.ndarray | None = None, trained: Head | None = None
    ) -> np.ndarray:
        """Each row's logits from a head that was fitted without its fold. Only the `wanted` folds' are filled in."""
        logits = np.zeros((len(folds), len(self.schema.classes)))
        for fold in np.unique(folds if wanted is None else wanted):
            held = folds == fold
            logits[held] = states.logits(self.head(states, torch.from_numpy(~held), trained), held)
        return logits

    def settled(self, states: States, folds: np.ndarray) -> "FirstFit":
        """With the settings, chosen one after another, under which the rows' out-of-fold labels are likeliest."""
        if self.schema.problem_type == REGRESSION:
            return self
        if len(np.unique(folds)) < 2:
            return replace(self, uses_unlabelled=self._clusters_agree(states))

        def best(candidates: list[FirstFit], lead: float = _CLEARLY_BETTER) -> FirstFit:
            losses = [
                calibrated_loss(fit.out_of_fold(states, folds), self.targets.numpy(), self.schema) for fit in candidates
            ]
            losses[0] -= lead / len(folds)
            return candidates[int(np.argmin(losses))]

        fit = best([replace(self, name_weight=weight) for weight in _NAME_WEIGHTS]) if states.names.any() else self
        if fit._clusters_agree(states):
            fit = best([replace(fit, uses_unlabelled=True), fit], lead=3 * _CLEARLY_BETTER)
        return best([replace(fit, penalty=penalty) for penalty in _PENALTIES])

    def _clusters_agree(self, states: States) -> bool:
        """Whether unlabelled rows leave the surer half of the answers alone. They may cluster by something else."""
        if states.unlabelled is None or self.schema.problem_type != SINGLE_LABEL or self.earlier:
            return False
        if len(states.unlabelled) < max(len(states.rows), _LEAST_ROWS_A_CLUSTER * len(states.names)):
            return False  # A few empty cells are no clusters.
        before, after = (replace(self, uses_unlabelled=uses).head(states)(states.unlabelled) for uses in (False, True))
        leads = -before.topk(2).values.diff()[:, 0]
        return bool((before.argmax(1) == after.argmax(1))[leads >= leads.median()].float().mean() >= _LEAST_AGREEMENT)

    def _start(self, rows: Tensor, targets: Tensor, states: States) -> Head:
        is_multi = self.schema.problem_type == MULTI_LABEL
        members = targets if is_multi else functional.one_hot(targets, len(states.names)).float()
        sums = members.T @ rows + self.name_weight * states.names
        if len(rows) and not is_multi:  # Texts are more alike than a text and a name, so a name alone would lose.
            absent = members.sum(dim=0) == 0
            sums[absent] += rows.sum(dim=0) / (~absent).sum()
        head = Head(_SCALE * functional.normalize(sums), torch.zeros(len(sums)))
        counts = members.sum(dim=0) + self.name_weight * states.names.any(dim=1)
        if is_multi:  # Each label against the average row, at the odds that it has.
            centre = rows.mean(dim=0)
            weight = _SCALE * (sums / counts.clamp(min=1)[:, None] - centre)
            head = Head(weight, ((members.sum(dim=0) + 0.5) / (len(rows) + 1)).logit() - weight @ centre)
        elif self.uses_unlabelled and states.unlabelled is not None:
            head = _attracted(rows, members, self.name_weight, states.names, states.unlabelled)
        return head if self.earlier is None else _with_earlier(head, self.earlier, is_multi)

    def _logistic(self, rows: Tensor, targets: Tensor, start: Head, penalty: float) -> Head:
        change = Head(*(torch.zeros_like(part, requires_grad=True) for part in start))
        optimiser = torch.optim.LBFGS(change, max_iter=30, line_search_fn="strong_wolfe")
        begun = start(rows)

        def loss() -> Tensor:
            optimiser.zero_grad()
            summed = label_loss(begun + change(rows), targets, self.schema, self.class_weights)
            total = summed + penalty / 2 * sum(part.square().sum() for part in change)
            total.backward()
            return total

        optimiser.step(loss)
        return Head(start.weight + change.weight.detach(), start.bias + change.bias.detach())


def _ridge(rows: Tensor, targets: Tensor, trained: Head | None) -> Head:
    start = trained or Head(torch.zeros(1, rows.shape[1]), torch.zeros(1))
    if len(rows) < 2:
        return start
    fitted = RidgeCV(np.logspace(-3, 1, 9)).fit(rows.double().numpy(), (targets - start(rows)[:, 0]).numpy())
    return Head(start.weight + torch.tensor(fitted.coef_).float(), start.bias + float(fitted.intercept_))


def _attracted(rows: Tensor, members: Tensor, name_weight: float, names: Tensor, unlabelled: Tensor) -> Head:
    """Soft k-means: a prototype moves towards the unlabelled rows that it attracts, and its own rows hold it back."""
    centre = torch.cat([rows, unlabelled]).mean(dim=0)
    named = names.any(dim=1, keepdim=True)
    # Names are words and not texts, so they have a centre of their own.
    own = members.T @ (rows - centre) + name_weight * named * (names - names.sum(dim=0) / named.sum().clamp(min=2))
    cloud = unlabelled - centre
    share = min(1, _UNLABELLED_ROWS_A_CLASS * len(own) / len(cloud))
    prototypes = functional.normalize(own, dim=1)
    for _ in range(_ROUNDS):
        attracted = (_ATTRACTION * cloud @ prototypes.T).softmax(dim=1).T @ cloud
        prototypes = functional.normalize(own + share * attracted, dim=1)
    return Head(_SCALE * prototypes, -_SCALE * prototypes @ centre)


def _with_earlier(fresh: Head, earlier: Head, is_multi: bool) -> Head:
    """Kept classes start as they were. New ones stand among them as their prototypes stand among the kept ones'."""
    kept = earlier.weight.any(dim=1)
    old, new = (torch.column_stack(head) for head in (earlier, fresh))
    if not is_multi and kept.sum() > 1:
        old_centre, new_centre = old[kept].mean(dim=0), new[kept].mean(dim=0)
        spread = (old[kept] - old_centre).norm() / (new[kept] - new_centre).norm().clamp(min=1)
        new = old_centre + spread * (new - new_centre)
    mixed = torch.where(kept[:, None], old, new)
    return Head(mixed[:, :-1], mixed[:, -1])
