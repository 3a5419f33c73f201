"""`VLGBertClassifier`: `finetune` and `Predictor` as a scikit-learn estimator."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from vlgbert.classification.finetune import finetune
from vlgbert.corpora.labels.spellings import spelling
from vlgbert.corpora.tasks import MULTI_LABEL, SINGLE_LABEL
from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.hub.labelled_rows import ignore_hidden_rows
from vlgbert.hub.scratch import scratch_folder
from vlgbert.hub.swapping import with_parent
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log


class VLGBertClassifier(ClassifierMixin, BaseEstimator):
    """A text classifier with scikit-learn's interface. It keeps nothing on disk until `save_pretrained`.

    Args:
        class_names: The classes in words. They name the targets 0, 1, ..., or the columns of a 0/1 matrix.
            Beside targets that are words already, they add classes that have no row.
        recipe, model_name_or_path, num_train_epochs, learning_rate: As in `finetune`. None takes its default.
        random_state: The seed.
        settings: Any other arguments of `finetune`.

    Attributes:
        classes_: The targets, in the order of `predict_proba`'s columns.
        predictor_: The `Predictor`, which also abstains, embeds and can be explained.
        scores_: What `finetune` returned.
    """

    def __init__(
        self,
        *,
        class_names: Sequence[str] | None = None,
        recipe: str | None = None,
        model_name_or_path: str | Path | None = None,
        num_train_epochs: float | None = None,
        learning_rate: float | None = None,
        random_state: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ):
        self.class_names = class_names
        self.recipe = recipe
        self.model_name_or_path = model_name_or_path
        self.num_train_epochs = num_train_epochs
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.settings = settings

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array, tags.classifier_tags.multi_label = True, False, True
        return tags

    def fit(self, X: Iterable[str], y: Any = None) -> Self:
        """Train on the texts `X`. `y` has a label for each, or is a 0/1 matrix. None and NaN mark unlabelled rows."""
        texts = _as_texts(X)
        targets = np.full(len(texts), None) if y is None else np.asarray(y, dtype=object)
        if len(targets) != len(texts):
            raise VLGBertError(f"There are {len(texts):,} texts and {len(targets):,} targets.")
        if targets.ndim == 2 and targets.shape[1] == 1:
            targets = targets[:, 0]
        is_matrix = targets.ndim == 2
        classes, names, labels = self._read_matrix(y, targets) if is_matrix else self._read_labels(targets)
        own = {name: getattr(self, name) for name in ("model_name_or_path", "num_train_epochs", "learning_rate")}
        settings = {name: value for name, value in {**own, "seed": self.random_state}.items() if value is not None}
        settings.update({"empty_labels": "no_class"} if is_matrix else {"minus_one": "class"})
        with scratch_folder() as scratch:
            self.scores_ = finetune(
                scratch / "classifier",
                recipe=self.recipe,
                train_file=[{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)],  # type: ignore[arg-type]
                text_column="text",
                label_column="label",
                problem_type=MULTI_LABEL if is_matrix else SINGLE_LABEL,
                classes=names if is_matrix or self.class_names is not None else None,
                **{**settings, **(self.settings or {})},
            )
            self._load(scratch / "classifier")
        self.classes_ = classes
        self._columns = [self.predictor_.stored.schema.id_of(spelling(name)) for name in names]
        if sorted(self._columns) != list(range(len(names))):
            raise VLGBertError("Each class needs a row with a text, and a name that differs by more than its spelling.")
        return self

    def predict_proba(self, X: Iterable[str]) -> np.ndarray:
        """Return each text's probability for each of `classes_`. A text that cannot be read favours no class."""
        check_is_fitted(self)
        task, found = self.predictor_.stored.schema.task, list(self.predictor_.read(_as_texts(X)))
        scores = task.scores(np.array([text.logits for text in found]).reshape(len(found), len(self._columns)))
        if unread := [index for index, text in enumerate(found) if text.reason]:
            log.warning(
                f"{len(unread):,} text(s) cannot be read, such as number {unread[0]}: {found[unread[0]].reason}."
            )
            scores[unread] = task.is_exclusive / len(self._columns)
        return scores[:, self._columns]

    def predict(self, X: Iterable[str]) -> np.ndarray:
        """Return each text's likeliest class, or a 0/1 matrix if the targets were one."""
        scores = self.predict_proba(X)
        is_exclusive = self.predictor_.stored.schema.task.is_exclusive
        return self.classes_[scores.argmax(axis=1)] if is_exclusive else (scores > 0.5).astype(int)

    def save_pretrained(self, output_dir: str | Path, overwrite: bool = False) -> None:
        """Write the checkpoint that `finetune` would have written."""
        check_is_fitted(self)
        if not self._files:
            raise VLGBertError(f"{self.predictor_.stored.name} was not written by vlgbert, so it is not copied.")
        with folders.claimed(output_dir, overwrite), folders.staged(output_dir) as scratch:
            for name, content in self._files.items():
                with_parent(scratch / name).write_bytes(content)
            ignore_hidden_rows(scratch, Path(output_dir))

    @classmethod
    def from_pretrained(cls, name_or_path: str | Path) -> Self:
        """Load a classifier from a folder or the Hub. Its `classes_` are the names, and `fit` would retrain it."""
        estimator = cls(model_name_or_path=name_or_path)
        estimator._load(name_or_path)
        labels = estimator.predictor_.labels
        if not estimator.predictor_.stored.schema.task.has_classes:
            raise VLGBertError(f"{name_or_path} is a regressor. Load it with vlgbert.Predictor.")
        are_numbers = all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in labels)
        estimator.classes_ = np.array(labels).astype(int if are_numbers else str)
        estimator._columns = list(range(len(labels)))
        return estimator

    def _load(self, name_or_path: str | Path) -> None:
        """Load the model, and hold its files for `save_pretrained`."""
        self.predictor_ = Predictor(name_or_path)
        stored = self.predictor_.stored
        names = [*stored.manifest.get("files", ()), *stored.manifest.get("hidden_files", ()), folders.CARD]
        inside = [name for name in names if not Path(name).is_absolute() and ".." not in Path(name).parts]
        paths = {name: stored.file(name) for name in inside if stored.manifest}
        self._files = {name: path.read_bytes() for name, path in paths.items() if path}

    def _read_labels(self, targets: np.ndarray) -> tuple[np.ndarray, list[str], list[Any]]:
        """Return the classes, their names, and each row's class by name."""
        if any(isinstance(target, list | tuple | set | np.ndarray) for target in targets):
            raise VLGBertError("Give several labels a row as a 0/1 matrix, such as MultiLabelBinarizer makes.")
        is_missing, given = pd.isna(targets), list(() if self.class_names is None else self.class_names)
        seen = set(targets[~is_missing].tolist())
        if given and seen and seen <= set(range(len(given))):
            name_of: dict[Any, str] = dict(enumerate(given))
        elif given and not all(isinstance(target, str) for target in seen):
            raise VLGBertError(f"With {len(given)} class_names, the targets are names or 0 to {len(given) - 1}.")
        else:
            name_of = {target: spelling(target) for target in sorted({*seen, *given})}
        labels = [None if missing else name_of[target] for target, missing in zip(targets, is_missing, strict=True)]
        return np.array(list(name_of)), list(name_of.values()), labels

    def _read_matrix(self, y: Any, targets: np.ndarray) -> tuple[np.ndarray, list[str], list[Any]]:
        """Return the columns' numbers, their names, and each row's classes by name."""
        columns = getattr(y, "columns", [f"label {index}" for index in range(targets.shape[1])])
        names = list(map(str, columns if self.class_names is None else self.class_names))
        is_missing = pd.isna(targets).all(axis=1)
        if len(names) != targets.shape[1] or not set(targets[~is_missing].ravel().tolist()) <= {0, 1}:
            raise VLGBertError(
                f"Give several labels a row as a 0/1 matrix of {len(names)} columns, such as MultiLabelBinarizer makes."
            )
        labels = [
            None if missing else [name for name, is_present in zip(names, row, strict=True) if is_present]
            for row, missing in zip(targets, is_missing, strict=True)
        ]
        return np.arange(len(names)), names, labels


def _as_texts(X: Any) -> list[Any]:
    """Return the texts of a list, a Series, or an array or a DataFrame of one column."""
    array = np.asarray(X if hasattr(X, "shape") or isinstance(X, str) else list(X), dtype=object)
    if array.ndim not in (1, 2) or array.shape[1:] not in ((), (1,)):
        raise VLGBertError(f"X must be a list or one column of texts, but its shape is {array.shape}.")
    return [None if pd.isna(text) else text for text in array.ravel()]
