"""The kinds of task: what a model's outputs mean, how they are learnt, and when they are right.

Arrays of logits are [rows, outputs], or one such row. Losses use only tensors' own methods, so that this module
needs no torch.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from vlgbert.windows_vlgbert import Pooling

if TYPE_CHECKING:
    from torch import Tensor

SINGLE_LABEL = "single_label_classification"
MULTI_LABEL = "multi_label_classification"
REGRESSION = "regression"
# The target of a label that is none of the model's classes.
UNSEEN = -1
# A class's name, a list of them, or a number.
Label = str | list[str] | float


class Task(ABC):
    """A kind of task. A new kind subclasses the one whose labels it shares, and joins the list in `task_list.py`.

    Attributes:
        name: Its value of `--problem_type`.
        problem_type: What transformers calls it, which tells a pipeline how to read the logits.
        has_classes: Whether the outputs are classes with probabilities.
        is_exclusive: Whether each row has exactly one class.
        sentence_pooling: How to pool the sentences of a long text, where their logits show which of them matter.
        least_doubt: The value of `doubts` above which a row's label is likely an error.
    """

    name: ClassVar[str]
    problem_type: ClassVar[str]
    has_classes: ClassVar[bool] = True
    is_exclusive: ClassVar[bool] = False
    sentence_pooling: ClassVar[Pooling | None] = None
    least_doubt: ClassVar[float] = np.log(2)

    @abstractmethod
    def scores(self, logits: np.ndarray) -> np.ndarray:
        """Return the outputs as users see them: probabilities, or values."""

    @abstractmethod
    def decide(self, logits: np.ndarray) -> np.ndarray:
        """Return the answers, in the form of the targets."""

    @abstractmethod
    def label(self, logits: np.ndarray, classes: Sequence[str]) -> Label:
        """Return one row's answer, in the form of a file's labels."""

    @abstractmethod
    def loss(
        self, logits: "Tensor", targets: "Tensor", weights: "Tensor | None" = None, smoothing: float = 0
    ) -> "Tensor":
        """Return the training loss, summed over the rows. `weights` has one for each class."""

    @abstractmethod
    def log_loss(self, logits: np.ndarray, targets: np.ndarray, smoothing: float = 0) -> float:
        """Return how unlikely the targets are, in nats for each decision that the model makes."""

    @abstractmethod
    def doubts(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return how strongly each row's prediction speaks against its label."""

    def class_weights(self, targets: np.ndarray, classes: int) -> np.ndarray:
        """Return the weights that make rare classes count as much as common ones."""
        return np.ones(classes)

    def threshold(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """Return what to take off every logit, so that the answers suit these held-out rows."""
        return 0.0

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        """Return the score of each row's whole answer."""
        return self.scores(logits).max(axis=-1)

    def are_right(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return whether each row's whole answer is right."""
        is_same = self.decide(logits) == targets
        return is_same.all(axis=1) if is_same.ndim > 1 else is_same

    def prediction(self, ranked: Sequence[tuple[str, float]]) -> dict[str, Any]:
        """Return a row's `label` and `score`, from all its labels and scores, best first."""
        return {"label": ranked[0][0], "score": ranked[0][1]}


class SingleLabel(Task):
    """Each text has one of the classes."""

    name = problem_type = SINGLE_LABEL
    is_exclusive = True
    sentence_pooling = "softmax"

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(_log_softmax(logits))

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=-1)

    def label(self, logits: np.ndarray, classes: Sequence[str]) -> Label:
        return classes[int(logits.argmax())]

    def loss(
        self, logits: "Tensor", targets: "Tensor", weights: "Tensor | None" = None, smoothing: float = 0
    ) -> "Tensor":
        losses = -logits.log_softmax(dim=1) * (1 if weights is None else weights)
        return (1 - smoothing) * losses.gather(1, targets[:, None]).sum() + smoothing * losses.mean(dim=1).sum()

    def log_loss(self, logits: np.ndarray, targets: np.ndarray, smoothing: float = 0) -> float:
        is_known = targets != UNSEEN
        losses = -_log_softmax(logits[is_known])
        of_targets = np.take_along_axis(losses, targets[is_known, None], axis=1)
        return float((1 - smoothing) * of_targets.mean() + smoothing * losses.mean())

    def doubts(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.where(targets == UNSEEN, np.inf, logits.max(axis=1) - logits[np.arange(len(targets)), targets])

    def class_weights(self, targets: np.ndarray, classes: int) -> np.ndarray:
        return len(targets) / classes / np.bincount(targets, minlength=classes).clip(min=1)


class MultiLabel(Task):
    """Each text has any number of the classes."""

    name = problem_type = MULTI_LABEL
    sentence_pooling = "max"

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -logits.astype(float)))

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits > 0

    def label(self, logits: np.ndarray, classes: Sequence[str]) -> Label:
        return [name for name, logit in zip(classes, logits, strict=True) if logit > 0]

    def loss(
        self, logits: "Tensor", targets: "Tensor", weights: "Tensor | None" = None, smoothing: float = 0
    ) -> "Tensor":
        if_present, if_absent = (signed.logaddexp(logits.new_zeros(())) for signed in (-logits, logits))
        return ((1 if weights is None else weights) * targets * if_present + (1 - targets) * if_absent).sum()

    def log_loss(self, logits: np.ndarray, targets: np.ndarray, smoothing: float = 0) -> float:
        smoothed = (1 - smoothing) * targets + smoothing / 2
        return float((smoothed * np.logaddexp(0, -logits) + (1 - smoothed) * np.logaddexp(0, logits)).mean())

    def doubts(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (logits * (1 - 2 * targets)).max(axis=1)

    def class_weights(self, targets: np.ndarray, classes: int) -> np.ndarray:
        return (1 - targets).sum(axis=0).clip(min=1) / targets.sum(axis=0).clip(min=1)

    def threshold(self, logits: np.ndarray, targets: np.ndarray) -> float:
        """Return the threshold at which the rows get as many labels as they have.

        Where no label is more likely than not, as on a hard task, a threshold of 0 would give every row none.
        """
        count = int(targets.sum())
        if count in (0, targets.size) or (logits > 0).sum() == count:
            return 0.0
        return float(np.sort(logits, axis=None)[[-count - 1, -count]].mean())

    def confidence(self, logits: np.ndarray) -> np.ndarray:
        return self.scores(np.abs(logits)).prod(axis=-1)

    def prediction(self, ranked: Sequence[tuple[str, float]]) -> dict[str, Any]:
        chosen = {label: score for label, score in ranked if score > 0.5}
        return {"label": list(chosen), "score": list(chosen.values())}


class Regression(Task):
    """Each text has a number. A label is in doubt when it lies three standard deviations from the prediction."""

    name = problem_type = REGRESSION
    has_classes = False
    least_doubt = 3

    def scores(self, logits: np.ndarray) -> np.ndarray:
        return logits.astype(float)

    def decide(self, logits: np.ndarray) -> np.ndarray:
        return logits[..., 0]

    def label(self, logits: np.ndarray, classes: Sequence[str]) -> Label:
        return float(logits[0])

    def loss(
        self, logits: "Tensor", targets: "Tensor", weights: "Tensor | None" = None, smoothing: float = 0
    ) -> "Tensor":
        return (logits[:, 0] - targets).square().sum()

    def log_loss(self, logits: np.ndarray, targets: np.ndarray, smoothing: float = 0) -> float:
        """Return the log-loss of normal errors of the observed size, less a constant."""
        return float(np.log(np.mean((logits[:, 0] - targets) ** 2) + 1e-12) / 2)

    def doubts(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        errors = logits[:, 0] - targets
        # From the median absolute deviation, which the wrong labels themselves cannot inflate.
        deviation = np.median(np.abs(errors - np.median(errors))) / NormalDist().inv_cdf(0.75)
        return np.abs(errors) / (deviation or np.inf)


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(float) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
