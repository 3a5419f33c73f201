"""Labelled examples from a table, with everything doubtful about them counted and told."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vlgbert.corpora.columns import find_label_columns, find_text_columns, has_label_column, join_text
from vlgbert.corpora.inferring import settle_labels, with_listed_names
from vlgbert.corpora.labels import NO_VALUE, REGRESSION, SINGLE_LABEL, TRUTH, as_number, key, spelling
from vlgbert.corpora.schema import UNSEEN, Label, Schema
from vlgbert.corpora.tables import Record, Table
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

# One text, or two to encode as a pair.
Text = str | tuple[str, str]
# A row's number, its text and its label cell.
_Row = tuple[int, Text, object]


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
    """`rows` has each example's place among its table's rows, from 1."""

    source: str
    schema: Schema
    texts: list[Text] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    unlabelled: list[Text] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.texts)

    def select(self, indices: Sequence[int]) -> "Examples":
        texts, labels = [self.texts[i] for i in indices], [self.labels[i] for i in indices]
        return replace(self, texts=texts, labels=labels, rows=[self.rows[i] for i in indices])


def text_of(table: Table, number: int, row: Record, columns: Sequence[str], as_pair: bool) -> Text:
    if not as_pair:
        return join_text(table, number, row, columns)
    if len(columns) != 2:
        raise VLGBertError(
            f"{table.source}: a pair needs two text columns, not {list(columns)}. Use --text_column A B."
        )
    return join_text(table, number, row, columns[:1]), join_text(table, number, row, columns[1:])


def text_length(text: Text) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text))


def read_examples(table: Table, reading: Reading, classes: Sequence[str] = ()) -> Examples:
    """A training file, with the schema that it settles. The classes are left for `splits.with_classes`.

    Where the user has named `classes`, it need not have labels.
    """
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    taken = list(map(table.column, reading.text_column or ()))
    if classes and not reading.label_column:
        label_columns = _label_columns_like(table, Schema(classes=classes), taken)
    else:
        label_columns = find_label_columns(table, reading.label_column, taken)
    text_columns = find_text_columns(table, reading.text_column, label_columns)
    rows = _rows(table, text_columns, label_columns, reading.text_pair)
    given = Schema(
        classes=tuple(label_columns) if len(label_columns) > 1 else (),
        text_columns=tuple(text_columns),
        text_pair=reading.text_pair,
        label_columns=tuple(label_columns),
        label_separator=reading.label_separator,
        minus_one=reading.minus_one,
        numbered=tuple(table.class_names.get(label_columns[0], ())) if label_columns else (),
    )
    schema = settle_labels(table.source, [cell for _, _, cell in rows], given, reading.problem_type, classes)
    if (examples := _labelled(table, schema, rows, "count as unlabelled")) or classes:
        return examples
    raise VLGBertError(f"{table.source} has no row with both a text and a label. Without labels, pass --classes.")


def read_like(table: Table, schema: Schema, text_column: Sequence[str] | None = None) -> Examples:
    """Another file, by the training file's schema. Columns that it lacks are found anew, where that is safe."""
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    text_column = schema.text_columns if table.has(schema.text_columns) else text_column
    if not (label_columns := _label_columns_like(table, schema, list(map(table.column, text_column or ())))):
        return Examples(table.source, schema)
    if own_names := table.class_names.get(label_columns[0]):
        schema = replace(schema, numbered=own_names, first_number=0)
    rows = _rows(table, find_text_columns(table, text_column, label_columns), label_columns, schema.text_pair)
    labels = [label for _, _, cell in rows if (label := spelling(cell)) not in ("", "-1")]
    if schema.problem_type == SINGLE_LABEL and all(schema.id_of(label) == UNSEEN for label in labels):
        schema = with_listed_names(table.source, labels, schema)
    return _labelled(table, schema, rows, "are left out")


def _label_columns_like(table: Table, schema: Schema, taken: Sequence[str]) -> list[str]:
    """A column under an unfamiliar name must prove itself, or a file's ids would be scored as its labels."""
    if table.has(schema.label_columns):
        return list(map(table.column, schema.label_columns))
    try:
        (column,) = find_label_columns(table, None, taken)
    except VLGBertError:
        return []
    values = [value for row in table.sample if (value := spelling(row.get(column)))]
    is_numbers = all(as_number(value) is not None for value in values)
    if has_label_column(table) or (
        column.isdecimal() and schema.problem_type == REGRESSION and not "".join(values).isdecimal()
    ):
        return [column]
    if is_numbers:
        return [column] * (len(set(values)) < len(values) and len(set(values)) <= len(schema.classes) + 1)
    return [column] * any(
        key(name) in key(value) for value in values for name in schema.classes if not name.isdecimal()
    )


def _rows(table: Table, text_columns: list[str], label_columns: list[str], as_pair: bool) -> list[_Row]:
    log.info(f"{table.source}: text from {text_columns}, labels from {label_columns or 'no column'}.")

    def label_cell(number: int, row: Record) -> object:
        if len(label_columns) > 1:
            return _ticked(table, number, row, label_columns)
        return row.get(label_columns[0]) if label_columns else None

    return [
        (number, text_of(table, number, row, text_columns, as_pair), label_cell(number, row))
        for number, row in table.rows
    ]


def _labelled(table: Table, schema: Schema, rows: list[_Row], fate_without_label: str) -> Examples:
    while schema.problem_type == REGRESSION and rows and _is_footer(rows[-1][1]):
        _tell(table, "look like a spreadsheet's total, and are left out", [rows.pop()[0]])
    examples = Examples(table.source, schema)
    unlabelled = []
    for place, (number, text, cell) in enumerate(rows, start=1):
        try:
            label = schema.label(cell)
        except ValueError as error:
            raise VLGBertError(f"{table.source}, row {number}: {error}.") from error
        if label is None:
            unlabelled.append(number)
            examples.unlabelled += [text] * any(text)
        elif any(text):
            examples.texts.append(text)
            examples.labels.append(label)
            examples.rows.append(place)
    if odd := sorted({label for label in examples.labels if isinstance(label, str) and key(label) in NO_VALUE}):
        log.warning(f"{table.source}: the label {odd[0]!r} is read as a class. If it means missing, empty those cells.")
    _tell(table, f"have a missing or hidden (-1) label, and {fate_without_label}", unlabelled)
    _tell(table, "have no text, and are left out", [number for number, text, _ in rows if not any(text)])
    return examples


def _is_footer(text: Text) -> bool:
    return bool(re.fullmatch(r"(?i)\s*(grand |sub)?(total|sum|average|mean)s?:?\s*", "".join(text)))


def _tell(table: Table, problem: str, numbers: list[int]) -> None:
    if numbers:
        first = ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
        log.warning(f"{table.source}: {len(numbers):,} row(s) {problem} (rows {first}).")


def _ticked(table: Table, number: int, row: Record, columns: Sequence[str]) -> list[str] | None:
    marks = {column: key(spelling(row.get(column))) for column in columns}
    if set(marks.values()) == {"-1"}:
        return None
    for column, mark in marks.items():
        if mark not in TRUTH:
            raise VLGBertError(
                f"{table.source}, row {number}: with several label columns, {column!r} must be 0 or 1, not {mark!r}."
            )
    return [column for column, mark in marks.items() if TRUTH[mark]]
