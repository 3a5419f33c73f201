"""What a training file settles. It is stored with the model, and every other file is read by it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from vlgbert.corpora.labels import MULTI_LABEL, NO_VALUE, REGRESSION, SINGLE_LABEL, as_number, as_set, key, spelling

UNSEEN = -1
# A class's name, a list of them, or a number.
Label = str | list[str] | float


@dataclass(frozen=True)
class Schema:
    """`classes` are in the model's order; a regressor has its target's name there.

    A label that is a number stands for an entry of `numbered`, whose first has `first_number`.
    """

    problem_type: str = SINGLE_LABEL
    classes: Sequence[str] = ()
    text_columns: Sequence[str] = ()
    text_pair: bool = False
    label_columns: Sequence[str] = ()
    label_separator: str | None = None
    minus_one: str | None = None
    numbered: Sequence[str] = ()
    first_number: int = 0

    def as_config(self) -> dict[str, object]:
        """The fields of a checkpoint's configuration from which `StoredModel.schema` reads it back."""
        rest = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        del rest["classes"]
        return {
            "id2label": dict(enumerate(self.classes)),
            "label2id": {name: index for index, name in enumerate(self.classes)},
            **{name: rest.pop(name) for name in ("problem_type", "text_columns", "text_pair")},
            "label_reading": rest,
        }

    def label(self, cell: object) -> Label | None:
        """What a cell means, or None if it is empty or hidden. A cell that does not fit raises `ValueError`."""
        text = spelling(cell)
        if self.problem_type == REGRESSION:
            if (number := as_number(text)) is None and text and key(text) not in NO_VALUE:
                raise ValueError(
                    f"the target {text!r} is not a plain number such as 1234.5. "
                    f"If these are classes, pass --problem_type {SINGLE_LABEL}"
                )
            return number
        if self.problem_type == MULTI_LABEL:
            found = as_set(cell, self.label_separator)
            return list(map(self._name, found)) if found is not None else [self._name(text)] if text else None
        is_hidden = text == "-1" and self.minus_one != "class" and self.id_of(text) == UNSEEN
        return None if is_hidden else self._name(text) or None

    def _name(self, label: str) -> str:
        index = int(label) - self.first_number if label.isdecimal() else -1
        return self.numbered[index] if 0 <= index < len(self.numbered) else label

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {key(name): index for index, name in enumerate(self.classes)}

    def id_of(self, name: str) -> int:
        return self._ids.get(key(name), UNSEEN)

    def target(self, label: Label) -> int | list[float] | float:
        """What the loss compares with: a class id, a row of zeros and ones, or a number."""
        if isinstance(label, list):
            present = set(map(self.id_of, label))
            return [float(index in present) for index in range(len(self.classes))]
        return self.id_of(label) if isinstance(label, str) else label
