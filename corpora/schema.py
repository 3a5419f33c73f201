"""What a training file settles. It is stored with the model, and every other file is read by it."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from vlgbert.corpora.cells import NO_VALUE, is_blank, is_error
from vlgbert.corpora.columns import as_text
from vlgbert.corpora.labels.spellings import TRUTH, as_number, key, spelling
from vlgbert.corpora.labels.structures import is_broken, is_structure, unprinted
from vlgbert.corpora.tasks import SINGLE_LABEL, TASKS, UNSEEN, Label, Task


@dataclass(frozen=True)
class Schema:
    """`classes` are in the model's order; a regressor has its target's name there.

    A label that is a number stands for an entry of `numbered`, whose first has `first_number`. With `multi_hot`,
    a label has a 0 or a 1 for each of those entries. `empty_labels` is what the user said of rows that name no
    class; without it, a blank cell is unlabelled and an empty list has no class.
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
    multi_hot: bool = False
    decimal_comma: bool = False
    empty_labels: str | None = None
    task_name: str | None = None

    @property
    def task(self) -> Task:
        """The kind of task. It has a `task_name` only where transformers' `problem_type` does not tell it."""
        return TASKS[self.task_name or self.problem_type]

    @property
    def is_multi_label(self) -> bool:
        return self.task.has_classes and not self.task.is_exclusive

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

    def split(self, cell: object) -> object:
        """A cell as a list or a mapping if it is one, and else as it is."""
        found = unprinted(cell)
        if isinstance(found, list) and len(found) == 1 and isinstance(found[0], dict) and "choices" in found[0]:
            found = found[0]
        if isinstance(found, list) and all(map(is_blank, found)):  # Splitting an empty string gives [""].
            return []
        if isinstance(found, dict) and isinstance(found.get("choices"), list):  # As Label Studio writes several.
            return found["choices"]
        if self.label_separator is None or is_structure(found) or not spelling(cell):
            return found
        return [part for part in as_text(cell).split(self.label_separator) if part.strip()] or None

    def label(self, cell: object) -> Label | None:
        """What a cell means, or None if it is empty or hidden. A cell that does not fit raises `ValueError`."""
        found, text = self.split(cell), spelling(cell)
        if is_broken(found) or re.match(r"=[A-Z][A-Z.\d]*[(!]|=\$?[A-Z]+\$?\d", text):
            raise ValueError(
                f"the label {text[:60]!r} is a broken list or an uncalculated formula. Export plain values"
            )
        if is_structure(found):
            names = self.names(found)
            if self.is_multi_label:
                return list(map(self._name, names)) if names or self.empty_labels != "unlabelled" else None
            if len(names) > 1:
                raise ValueError(f"{names[:5]} are several labels, and this task takes one; see --problem_type")
            cell = text = "".join(names)
        if not self.task.has_classes:
            number = as_number(
                as_text(cell).strip() if self.decimal_comma else text, self.decimal_comma and isinstance(cell, str)
            )
            if number is None and text and key(text) not in NO_VALUE:
                raise ValueError(
                    f"the target {text!r} is not a plain number such as 1234.5. "
                    f"If these are classes, pass --problem_type {SINGLE_LABEL}"
                )
            return number
        if self.is_multi_label:  # Beside [a, b], [a] is a list too.
            if text and found is not None:
                return [self._name(re.sub(r"^[\[{](.+)[\]}]$", r"\1", text))]
            return [] if self.empty_labels == "no_class" and not is_error(cell) else None
        is_hidden = text == "-1" and self.minus_one != "class" and self.id_of(text) == UNSEEN
        return None if is_hidden else self._name(text) or None

    def names(self, found: object) -> list[str]:
        """The labels that a list names, or that a mapping or a multi-hot row marks."""
        values = list(found.values()) if isinstance(found, dict) else found
        if not isinstance(values, list) or any(map(is_structure, values)):
            raise ValueError(
                f"the label {str(found)[:60]} is nested, as spans of a text are. Give each whole text its classes"
            )
        names = list(map(spelling, values))
        if isinstance(found, dict) or (self.multi_hot and names):
            keys = list(found) if isinstance(found, dict) else range(len(self.numbered))
            if len(keys) != len(names) or not {key(name) for name in names} <= set(TRUTH):
                raise ValueError(f"the label {str(found)[:60]} must mark each class with 0 or 1")
            return [spelling(name) for name, mark in zip(keys, names, strict=True) if TRUTH[key(mark)]]
        is_ragged = len(names) > 2 and set(names) <= {"0", "1"}
        if is_ragged or (self.task.has_classes and any(re.fullmatch(r"-?0\.\d+(e-\d+)?", n) for n in names)):
            raise ValueError(f"the label {str(found)[:60]} holds scores. Give names, or rows of 0 and 1 of one length")
        return list(filter(None, names))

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
