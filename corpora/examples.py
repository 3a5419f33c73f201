"""Labelled examples from a table, with everything doubtful about them counted and told."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vlgbert.corpora.columns import find_label_columns, find_text_columns, join_text
from vlgbert.corpora.files import read_lines
from vlgbert.corpora.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL, as_number, as_set, key, spelling
from vlgbert.corpora.tables import Table
from vlgbert.errors import VLGBertError, say

# One text, or two to encode as a pair.
Text = str | tuple[str, str]

_NO_VALUE = {"na", "n/a", "#n/a", "nan", "null"}
_TRUTH = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}


@dataclass(frozen=True)
class Reading:
    """How to read a table. What is None is worked out from the training file, and then holds for the others."""

    text_column: Sequence[str] | None = None
    label_column: Sequence[str] | None = None
    text_pair: bool = False
    problem_type: str | None = None
    label_separator: str | None = None
    minus_one: str | None = None


@dataclass
class Examples:
    """A label is a class's name, a list of them, or a number."""

    source: str
    texts: list[Text]
    labels: list[Any]
    reading: Reading = field(default_factory=Reading)
    class_order: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.texts)

    def select(self, indices: Sequence[int]) -> "Examples":
        return replace(self, texts=[self.texts[i] for i in indices], labels=[self.labels[i] for i in indices])


def text_of(table: Table, number: int, row: dict[str, Any], columns: Sequence[str], as_pair: bool) -> Text:
    if not as_pair:
        return join_text(table, number, row, columns)
    if len(columns) != 2:
        raise VLGBertError(
            f"{table.source}: a pair needs two text columns, not {list(columns)}. Use --text_column A B."
        )
    return join_text(table, number, row, columns[:1]), join_text(table, number, row, columns[1:])


def read_examples(table: Table, reading: Reading, allow_unlabelled: bool = False) -> Examples:
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    label_columns = find_label_columns(
        table, reading.label_column, [table.column(c) for c in reading.text_column or ()]
    )
    text_columns = find_text_columns(table, reading.text_column, label_columns)
    say(f"{table.source}: text from {text_columns}, labels from {label_columns}.")
    numbers, texts, cells = [], [], []
    for number, row in table.rows:
        numbers.append(number)
        texts.append(text_of(table, number, row, text_columns, reading.text_pair))
        cells.append(
            _ticked(table, number, row, label_columns) if len(label_columns) > 1 else row.get(label_columns[0])
        )

    sets = [as_set(cell, reading.label_separator) for cell in cells]
    problem_type = reading.problem_type or _problem_type(cells, sets)
    reading = replace(reading, text_column=text_columns, label_column=label_columns, problem_type=problem_type)
    class_order = label_columns if len(label_columns) > 1 else table.class_names.get(label_columns[0], [])
    labels: list[Any]
    if problem_type == REGRESSION:
        while texts and _is_footer(texts[-1]):
            _tell(table, "look like a spreadsheet's total", [numbers.pop()])
            del texts[-1], cells[-1]
        labels = [_number(table, number, spelling(cell)) for number, cell in zip(numbers, cells, strict=True)]
    elif problem_type == MULTI_LABEL:
        labels = [[spelling(cell)] if found is None else found for cell, found in zip(cells, sets, strict=True)]
        labels = [
            None if found == [""] else [_name(n, table.class_names.get(label_columns[0], [])) for n in found]
            for found in labels
        ]
    else:
        labels = list(map(spelling, cells))
        reading = replace(reading, minus_one=reading.minus_one or _meaning_of_minus_one(table, labels, class_order))
        labels = ["" if label == "-1" and reading.minus_one == "hidden" else label for label in labels]
        class_order = class_order or _listed_classes(table.source, labels)
        is_from_one = not table.class_names and "0" not in labels
        labels = [_name(label, class_order, is_from_one) or None for label in labels]
        if odd := sorted({label for label in labels if label and key(label) in _NO_VALUE}):
            say(f"{table.source}: the label {odd[0]!r} is read as a class. If it means missing, empty those cells.")

    _tell(
        table,
        "have a missing or hidden (-1) label",
        [n for n, label in zip(numbers, labels, strict=True) if label is None],
    )
    _tell(table, "have no text", [number for number, text in zip(numbers, texts, strict=True) if not any(text)])
    kept = [
        index for index, (text, label) in enumerate(zip(texts, labels, strict=True)) if any(text) and label is not None
    ]
    if not kept and not allow_unlabelled:
        raise VLGBertError(f"{table.source} has no row with both a text and a label.")
    return Examples(table.source, texts, labels, reading, list(class_order)).select(kept)


def _is_footer(text: Text) -> bool:
    return bool(re.fullmatch(r"(?i)\s*(grand |sub)?(total|sum|average|mean)s?:?\s*", "".join(text)))


def _tell(table: Table, problem: str, numbers: list[int]) -> None:
    if numbers:
        first = ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
        say(f"{table.source}: {len(numbers):,} row(s) {problem}, and are left out (rows {first}).")


def _problem_type(cells: list[Any], sets: list[list[str] | None]) -> str:
    if any(found is not None for found in sets):
        return MULTI_LABEL
    values = {text for text in map(spelling, cells) if text and key(text) not in _NO_VALUE}
    numeric = [text for text in values if re.fullmatch(r"\W*\d[\d ,.']*\W*", text)]
    has_fraction = any(re.search(r"\d[.,]\d", text) for text in numeric)
    # Mostly, not wholly: a stray word or currency sign should be named, not turn all the numbers into classes.
    return REGRESSION if has_fraction and len(numeric) > len(values) / 2 else SINGLE_LABEL


def _ticked(table: Table, number: int, row: dict[str, Any], columns: Sequence[str]) -> list[str] | None:
    marks = {column: key(spelling(row.get(column))) for column in columns}
    if set(marks.values()) == {"-1"}:
        return None
    for column, mark in marks.items():
        if mark not in _TRUTH:
            raise VLGBertError(
                f"{table.source}, row {number}: with several label columns, {column!r} must be 0 or 1, not {mark!r}."
            )
    return [column for column, mark in marks.items() if _TRUTH[mark]]


def _number(table: Table, row: int, text: str) -> float | None:
    number = as_number(text)
    if number is None and text and key(text) not in _NO_VALUE:
        raise VLGBertError(
            f"{table.source}, row {row}: the target {text!r} is not a plain number such as 1234.5. "
            f"If these are classes, pass --problem_type {SINGLE_LABEL}."
        )
    return number


def _meaning_of_minus_one(table: Table, labels: list[str], class_order: Sequence[str]) -> str:
    """Hub datasets hide labels as -1, but on a scale around zero it is a class."""
    if "-1" not in labels or class_order:
        return "hidden"
    numbers = [number for label in set(labels) if (number := as_number(label)) is not None]
    is_scale = min(numbers) == -max(numbers) and labels.count("-1") >= len(labels) / 10
    meaning, other = ("class", "hidden") if is_scale else ("hidden", "class")
    say(
        f"{table.source}: {labels.count('-1'):,} label(s) of -1 are read as '{meaning}'; "
        f"--minus_one {other} overrules that."
    )
    return meaning


def _listed_classes(source: str, labels: list[str]) -> list[str]:
    """The names in a `classes.txt` beside the file, where the labels are its line numbers."""
    listing = Path(source).parent / "classes.txt"
    if not Path(source).is_file() or not listing.is_file() or not all(label.isdecimal() for label in labels if label):
        return []
    names = [spelling(line) for line in read_lines(listing) if line.strip()]
    first = 0 if "0" in labels else 1
    if (last := max((int(label) for label in labels if label), default=0)) >= first + len(names):
        raise VLGBertError(
            f"{source} has the label {last}, but {listing} names only {len(names)} classes, from {first}."
        )
    say(f"{source}: label {first} is {names[0]!r}, and so on down {listing.name}.")
    return names


def _name(label: str, names: Sequence[str], is_from_one: bool = False) -> str:
    return (
        names[int(label) - is_from_one] if label.isdecimal() and 0 <= int(label) - is_from_one < len(names) else label
    )
