"""Labelled examples from a table, with everything doubtful about them counted and told."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vlgbert.corpora.columns import find_label_columns, find_text_columns, join_text
from vlgbert.corpora.files import read_lines
from vlgbert.corpora.labels import MULTI_LABEL, NO_VALUE, REGRESSION, SINGLE_LABEL, as_number, as_set, key, spelling
from vlgbert.corpora.schema import UNSEEN, Label, Schema
from vlgbert.corpora.tables import Record, Table
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

# One text, or two to encode as a pair.
Text = str | tuple[str, str]
# A row's number, its text and its label cell.
_Row = tuple[int, Text, object]

_TRUTH = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}


@dataclass(frozen=True)
class Reading:
    """What the user says of a table. What is None is worked out from the training file."""

    text_column: Sequence[str] | None = None
    label_column: Sequence[str] | None = None
    text_pair: bool = False
    problem_type: str | None = None
    label_separator: str | None = None
    minus_one: str | None = None


@dataclass
class Examples:
    source: str
    schema: Schema
    texts: list[Text]
    labels: list[Label]

    def __len__(self) -> int:
        return len(self.texts)

    def select(self, indices: Sequence[int]) -> "Examples":
        return replace(self, texts=[self.texts[i] for i in indices], labels=[self.labels[i] for i in indices])


def text_of(table: Table, number: int, row: Record, columns: Sequence[str], as_pair: bool) -> Text:
    if not as_pair:
        return join_text(table, number, row, columns)
    if len(columns) != 2:
        raise VLGBertError(
            f"{table.source}: a pair needs two text columns, not {list(columns)}. Use --text_column A B."
        )
    return join_text(table, number, row, columns[:1]), join_text(table, number, row, columns[1:])


def read_examples(table: Table, reading: Reading) -> Examples:
    """A training file, with the schema that it settles. The classes are left for `splits.with_classes`."""
    text_columns, label_columns = _columns(table, reading.text_column, reading.label_column)
    rows = _rows(table, text_columns, label_columns, reading.text_pair)
    cells = [cell for _, _, cell in rows]
    schema = Schema(
        problem_type=reading.problem_type or _problem_type(cells, reading.label_separator),
        classes=tuple(label_columns) if len(label_columns) > 1 else (),
        text_columns=tuple(text_columns),
        text_pair=reading.text_pair,
        label_columns=tuple(label_columns),
        label_separator=reading.label_separator,
        numbered=tuple(table.class_names.get(label_columns[0], ())),
    )
    if schema.problem_type == SINGLE_LABEL:
        labels = list(map(spelling, cells))
        schema = replace(schema, minus_one=reading.minus_one or _meaning_of_minus_one(table, labels, schema.numbered))
        labels = [label for label in labels if label and (label != "-1" or schema.minus_one == "class")]
        if not schema.numbered and (listed := _listed_classes(table.source, labels)):
            schema = replace(schema, numbered=listed, first_number=int("0" not in labels))
    if examples := _labelled(table, schema, rows):
        return examples
    raise VLGBertError(f"{table.source} has no row with both a text and a label.")


def read_like(table: Table, schema: Schema, named: Reading) -> Examples:
    """Another file, by the training file's schema. Columns that it lacks are those `named`, or are found anew."""
    text_columns, label_columns = _columns(
        table,
        schema.text_columns if table.has(schema.text_columns) else named.text_column,
        schema.label_columns if table.has(schema.label_columns) else named.label_column,
    )
    if own_names := table.class_names.get(label_columns[0]):
        schema = replace(schema, numbered=own_names, first_number=0)
    rows = _rows(table, text_columns, label_columns, schema.text_pair)
    labels = [label for _, _, cell in rows if (label := spelling(cell))]
    if (
        not schema.numbered
        and UNSEEN in map(schema.id_of, labels)
        and (listed := _listed_classes(table.source, labels))
    ):
        schema = replace(schema, numbered=listed, first_number=int("0" not in labels))
    return _labelled(table, schema, rows)


def _columns(table: Table, text: Sequence[str] | None, label: Sequence[str] | None) -> tuple[list[str], list[str]]:
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    label_columns = find_label_columns(table, label, [table.column(name) for name in text or ()])
    text_columns = find_text_columns(table, text, label_columns)
    log.info(f"{table.source}: text from {text_columns}, labels from {label_columns}.")
    return text_columns, label_columns


def _rows(table: Table, text_columns: list[str], label_columns: list[str], as_pair: bool) -> list[_Row]:
    return [
        (
            number,
            text_of(table, number, row, text_columns, as_pair),
            _ticked(table, number, row, label_columns) if len(label_columns) > 1 else row.get(label_columns[0]),
        )
        for number, row in table.rows
    ]


def _labelled(table: Table, schema: Schema, rows: list[_Row]) -> Examples:
    while schema.problem_type == REGRESSION and rows and _is_footer(rows[-1][1]):
        _tell(table, "look like a spreadsheet's total", [rows.pop()[0]])
    examples = Examples(table.source, schema, [], [])
    unlabelled = []
    for number, text, cell in rows:
        try:
            label = schema.label(cell)
        except ValueError as error:
            raise VLGBertError(f"{table.source}, row {number}: {error}.") from error
        if label is None:
            unlabelled.append(number)
        elif any(text):
            examples.texts.append(text)
            examples.labels.append(label)
    if odd := sorted({label for label in examples.labels if isinstance(label, str) and key(label) in NO_VALUE}):
        log.warning(f"{table.source}: the label {odd[0]!r} is read as a class. If it means missing, empty those cells.")
    _tell(table, "have a missing or hidden (-1) label", unlabelled)
    _tell(table, "have no text", [number for number, text, _ in rows if not any(text)])
    return examples


def _is_footer(text: Text) -> bool:
    return bool(re.fullmatch(r"(?i)\s*(grand |sub)?(total|sum|average|mean)s?:?\s*", "".join(text)))


def _tell(table: Table, problem: str, numbers: list[int]) -> None:
    if numbers:
        first = ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
        log.warning(f"{table.source}: {len(numbers):,} row(s) {problem}, and are left out (rows {first}).")


def _problem_type(cells: list[object], separator: str | None) -> str:
    if any(as_set(cell, separator) is not None for cell in cells):
        return MULTI_LABEL
    values = {text for text in map(spelling, cells) if text and key(text) not in NO_VALUE}
    numeric = [text for text in values if re.fullmatch(r"\W*\d[\d ,.']*\W*", text)]
    has_fraction = any(re.search(r"\d[.,]\d", text) for text in numeric)
    # Mostly, not wholly: a stray word or currency sign should be named, not turn all the numbers into classes.
    return REGRESSION if has_fraction and len(numeric) > len(values) / 2 else SINGLE_LABEL


def _ticked(table: Table, number: int, row: Record, columns: Sequence[str]) -> list[str] | None:
    marks = {column: key(spelling(row.get(column))) for column in columns}
    if set(marks.values()) == {"-1"}:
        return None
    for column, mark in marks.items():
        if mark not in _TRUTH:
            raise VLGBertError(
                f"{table.source}, row {number}: with several label columns, {column!r} must be 0 or 1, not {mark!r}."
            )
    return [column for column, mark in marks.items() if _TRUTH[mark]]


def _meaning_of_minus_one(table: Table, labels: list[str], class_order: Sequence[str]) -> str:
    """Hub datasets hide labels as -1, but on a scale around zero it is a class."""
    if "-1" not in labels or class_order:
        return "hidden"
    numbers = [number for label in set(labels) if (number := as_number(label)) is not None]
    is_scale = min(numbers) == -max(numbers) and labels.count("-1") >= len(labels) / 10
    meaning, other = ("class", "hidden") if is_scale else ("hidden", "class")
    log.warning(
        f"{table.source}: {labels.count('-1'):,} label(s) of -1 are read as '{meaning}'; "
        f"--minus_one {other} overrules that."
    )
    return meaning


def _listed_classes(source: str, labels: list[str]) -> tuple[str, ...]:
    """The names in a `classes.txt` beside the file, where the labels are its line numbers."""
    listing = Path(source).parent / "classes.txt"
    if not Path(source).is_file() or not listing.is_file() or not all(label.isdecimal() for label in labels):
        return ()
    names = tuple(spelling(line) for line in read_lines(listing) if line.strip())
    first = 0 if "0" in labels else 1
    if (last := max((int(label) for label in labels), default=0)) >= first + len(names):
        raise VLGBertError(
            f"{source} has the label {last}, but {listing} names only {len(names)} classes, from {first}."
        )
    log.info(f"{source}: label {first} is {names[0]!r}, and so on down {listing.name}.")
    return names
