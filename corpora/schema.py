"""`Schema`: how a training file is read. It is stored with the model, and applies to every other file."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from vlgbert.corpora.cells import NO_VALUE, is_blank, is_error
from vlgbert.corpora.columns import as_text
from vlgbert.corpora.labels.spellings import TRUTH, as_number, key, spelling
from vlgbert.corpora.labels.structures import is_broken, is_structure, parse_structure
from vlgbert.corpora.task_list import TASKS
from vlgbert.corpora.tasks import SINGLE_LABEL, UNSEEN, Label, Task

_FORMULA = re.compile(r"=[A-Z][A-Z.\d]*[(!]|=\$?[A-Z]+\$?\d")


@dataclass(frozen=True)
class Schema:
    """The columns, the kind of task and the meaning of the labels in a training file.

    Attributes:
        classes: The class names, in the order of the model's outputs. A regressor has its target's name here.
        minus_one: Whether the label -1 is "hidden" or a "class".
        numbered: The class names that numeric labels stand for.
        first_number: The numeric label of the first name in `numbered`.
        multi_hot: Whether a label is a row with a 0 or a 1 for each name in `numbered`.
        decimal_comma: Whether regression targets use a decimal comma, so that 1.200 means twelve hundred.
        empty_labels: Whether rows that name no class are "unlabelled" or have "no_class". By default, a blank cell
            is unlabelled and an empty list has no class.
        task_name: The task's name in `TASKS`, where that differs from its `problem_type`.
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
        """The kind of task."""
        return TASKS[self.task_name or self.problem_type]

    @property
    def is_multi_label(self) -> bool:
        return self.task.has_classes and not self.task.is_exclusive

    def as_config(self) -> dict[str, object]:
        """Return the configuration fields from which `StoredModel.schema` reads this schema back."""
        rest = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}
        del rest["classes"]
        return {
            "id2label": dict(enumerate(self.classes)),
            "label2id": {name: index for index, name in enumerate(self.classes)},
            **{name: rest.pop(name) for name in ("problem_type", "text_columns", "text_pair")},
            "label_reading": rest,
        }

    def split(self, cell: object) -> object:
        """Return a label cell as a list or a mapping if it holds one, and otherwise unchanged."""
        parsed = parse_structure(cell)
        if isinstance(parsed, list) and len(parsed) == 1 and isinstance(parsed[0], dict) and "choices" in parsed[0]:
            parsed = parsed[0]
        if isinstance(parsed, list) and all(map(is_blank, parsed)):  # Splitting an empty string gives [""].
            return []
        if isinstance(parsed, dict) and isinstance(parsed.get("choices"), list):  # As Label Studio writes several.
            return parsed["choices"]
        if self.label_separator is None or is_structure(parsed) or not spelling(cell):
            return parsed
        return [part for part in as_text(cell).split(self.label_separator) if part.strip()] or None

    def label(self, cell: object) -> Label | None:
        """Return a cell's label, or None if it is empty or hidden. A cell that does not fit raises `ValueError`."""
        parsed, text = self.split(cell), spelling(cell)
        if is_broken(parsed) or _FORMULA.match(text):
            raise ValueError(
                f"the label {text[:60]!r} is a broken list or an uncalculated formula. Export plain values"
            )
        if is_structure(parsed):
            names = self.names(parsed)
            if self.is_multi_label:
                return list(map(self._name, names)) if names or self.empty_labels != "unlabelled" else None
            if len(names) > 1:
                raise ValueError(f"{names[:5]} are several labels, and this task takes one; see --problem_type")
            cell = text = "".join(names)
        if not self.task.has_classes:
            return self._number(cell, text)
        if self.is_multi_label:
            if text and parsed is not None:  # In a column that has [a, b], the cell [a] is a list too.
                return [self._name(re.sub(r"^[\[{](.+)[\]}]$", r"\1", text))]
            return [] if self.empty_labels == "no_class" and not is_error(cell) else None
        is_hidden = text == "-1" and self.minus_one != "class" and self.id_of(text) == UNSEEN
        return None if is_hidden else self._name(text) or None

    def _number(self, cell: object, text: str) -> float | None:
        """Return the regression target in a cell whose `spelling` is `text`, or None if it is missing."""
        written = as_text(cell).strip() if self.decimal_comma else text  # `spelling` would turn 1.000 into 1.
        number = as_number(written, self.decimal_comma and isinstance(cell, str))
        if number is None and text and key(text) not in NO_VALUE:
            raise ValueError(
                f"the target {text!r} is not a plain number such as 1234.5. "
                f"If these are classes, pass --problem_type {SINGLE_LABEL}"
            )
        return number

    def names(self, parsed: object) -> list[str]:
        """Return the labels that a list names, or that a mapping or a multi-hot row marks as present."""
        values = list(parsed.values()) if isinstance(parsed, dict) else parsed
        if not isinstance(values, list) or any(map(is_structure, values)):
            raise ValueError(
                f"the label {str(parsed)[:60]} is nested, as spans of a text are. Give each whole text its classes"
            )
        names = list(map(spelling, values))
        if isinstance(parsed, dict) or (self.multi_hot and names):
            keys = list(parsed) if isinstance(parsed, dict) else range(len(self.numbered))
            if len(keys) != len(names) or not {key(name) for name in names} <= set(TRUTH):
                raise ValueError(f"the label {str(parsed)[:60]} must mark each class with 0 or 1")
            return [spelling(name) for name, mark in zip(keys, names, strict=True) if TRUTH[key(mark)]]
        is_ragged = len(names) > 2 and set(names) <= {"0", "1"}
        if is_ragged or (self.task.has_classes and any(re.fullmatch(r"-?0\.\d+(e-\d+)?", n) for n in names)):
            raise ValueError(f"the label {str(parsed)[:60]} holds scores. Give names, or rows of 0 and 1 of one length")
        return list(filter(None, names))

    def _name(self, label: str) -> str:
        """Return the class name that a numeric label stands for, or any other label unchanged."""
        index = int(label) - self.first_number if label.isdecimal() else -1
        return self.numbered[index] if 0 <= index < len(self.numbered) else label

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {key(name): index for index, name in enumerate(self.classes)}

    def id_of(self, name: str) -> int:
        """Return a class's id under any of its spellings, or `UNSEEN`."""
        return self._ids.get(key(name), UNSEEN)

    def target(self, label: Label) -> int | list[float] | float:
        """Return a label as the loss needs it: a class id, a row of zeros and ones, or a number."""
        if isinstance(label, list):
            present = set(map(self.id_of, label))
            return [float(index in present) for index in range(len(self.classes))]
        return self.id_of(label) if isinstance(label, str) else label
