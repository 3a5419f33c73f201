"""Read labelled examples from a table, and report each row that is doubtful or left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from vlgbert.corpora.cells import NO_VALUE, is_blank, is_error
from vlgbert.corpora.columns import WITHOUT_LABELS, find_label_columns, find_text_columns, has_label_column, join_text
from vlgbert.corpora.files import warn_about_lines
from vlgbert.corpora.labels.inferring import infer_label_schema, with_listed_names
from vlgbert.corpora.labels.spellings import TRUTH, as_number, key, spelling
from vlgbert.corpora.records import Record, Table
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.task_list import TASKS
from vlgbert.corpora.tasks import UNSEEN, Label
from vlgbert.corpora.totals import count_totals
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

# One text, or two to encode as a pair.
Text = str | tuple[str, str]


class _Row(NamedTuple):
    line: int
    text: Text
    label_cell: object


@dataclass(frozen=True)
class Reading:
    """The user's options for reading a labelled table. Those that are None are inferred from the training file."""

    text_column: Sequence[str] | None = None
    label_column: Sequence[str] | None = None
    text_pair: bool = False
    problem_type: str | None = None
    label_separator: str | None = None
    minus_one: str | None = None
    empty_labels: str | None = None


@dataclass
class Examples:
    """The labelled texts of one table.

    Attributes:
        source: The table's name in messages.
        rows: Each example's position among the table's rows, from 1.
        lines: The line that each example starts on.
        unlabelled: The texts that have no label. They are not examples.
    """

    source: str
    schema: Schema
    texts: list[Text] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    unlabelled: list[Text] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.texts)

    def select(self, indices: Sequence[int]) -> "Examples":
        """Return the examples at `indices`, in that order."""
        texts, labels = [self.texts[i] for i in indices], [self.labels[i] for i in indices]
        rows, lines = [self.rows[i] for i in indices], [self.lines[i] for i in indices if self.lines]
        return replace(self, texts=texts, labels=labels, rows=rows, lines=lines)


def text_of(table: Table, line: int, row: Record, columns: Sequence[str], as_pair: bool) -> Text:
    """Return a row's text: its `columns` joined, or its two columns as a pair."""
    if not as_pair:
        return join_text(table, line, row, columns)
    if len(columns) != 2:
        raise VLGBertError(
            f"{table.source}: a pair needs two text columns, not {list(columns)}. Use --text_column A B."
        )
    return join_text(table, line, row, columns[:1]), join_text(table, line, row, columns[1:])


def plain_form(text: Text) -> str:
    """Return a text without differences of case and spacing, so that its duplicates compare equal."""
    return " ".join((text if isinstance(text, str) else " \0 ".join(text)).casefold().split())


def text_length(text: Text) -> int:
    """Return the number of characters in a text or a pair."""
    return len(text) if isinstance(text, str) else sum(map(len, text))


def read_examples(table: Table, reading: Reading, classes: Sequence[str] = ()) -> Examples:
    """Read a training file's examples, and infer its schema.

    `splits.with_classes` adds the classes later. If the user named `classes`, the file need not have labels.
    """
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    problem_type = reading.problem_type and TASKS[reading.problem_type].problem_type
    taken = list(map(table.column, reading.text_column or ()))
    if classes and not reading.label_column:
        label_columns = _label_columns_like(table, Schema(classes=classes), taken)
    else:
        label_columns = find_label_columns(table, reading.label_column, taken)
    text_columns = find_text_columns(table, reading.text_column, label_columns)
    rows = _read_rows(table, text_columns, label_columns, reading.text_pair, problem_type)
    stated = Schema(
        classes=tuple(label_columns) if len(label_columns) > 1 else (),
        text_columns=tuple(text_columns),
        text_pair=reading.text_pair,
        label_columns=tuple(label_columns),
        label_separator=reading.label_separator,
        minus_one=reading.minus_one,
        empty_labels=reading.empty_labels,
        task_name=None if reading.problem_type == problem_type else reading.problem_type,
        numbered=tuple(table.class_names.get(label_columns[0], ())) if label_columns else (),
    )
    cells = [row.label_cell for row in rows if any(row.text)]
    schema = infer_label_schema(table.source, cells, stated, problem_type, classes)
    if (examples := _to_examples(table, schema, rows, "count as unlabelled")) or classes:
        return examples
    raise VLGBertError(f"{table.source} has no row with both a text and a label. {WITHOUT_LABELS}")


def read_like(table: Table, schema: Schema, text_column: Sequence[str] | None = None) -> Examples:
    """Read another file's examples by the training file's schema. Columns that it lacks are detected where safe."""
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    text_column = schema.text_columns if table.has(schema.text_columns) else text_column
    if not (label_columns := _label_columns_like(table, schema, list(map(table.column, text_column or ())))):
        return Examples(table.source, schema)
    if stored_names := table.class_names.get(label_columns[0]):
        schema = replace(schema, numbered=stored_names, first_number=0)
    text_columns = find_text_columns(table, text_column, label_columns)
    rows = _read_rows(table, text_columns, label_columns, schema.text_pair, schema.problem_type)
    labels = [label for row in rows if (label := spelling(row.label_cell)) not in ("", "-1")]
    if schema.task.is_exclusive and all(schema.id_of(label) == UNSEEN for label in labels):
        schema = with_listed_names(table.source, labels, schema)
    return _to_examples(table, schema, rows, "are left out")


def _label_columns_like(table: Table, schema: Schema, taken: Sequence[str]) -> list[str]:
    """Return the table's label columns, or none if it has no column that matches the schema.

    A column with an unfamiliar name counts only if its values look like the labels. Otherwise a file's ids would be
    scored as its labels.
    """
    if table.has(schema.label_columns):
        return list(map(table.column, schema.label_columns))
    try:
        (column,) = find_label_columns(table, None, taken)
    except VLGBertError:
        return []
    values = [value for row in table.sample if (value := spelling(row.get(column)))]
    return [column] if has_label_column(table) or _look_like_labels(values, column, schema) else []


def _look_like_labels(values: Sequence[str], column: str, schema: Schema) -> bool:
    """Return whether a column holds regression targets, a few recurring class ids, or names of the classes."""
    if column.isdecimal() and not schema.task.has_classes and not "".join(values).isdecimal():
        return True
    if all(as_number(value) is not None for value in values):
        distinct = len(set(values))
        return distinct < len(values) and distinct <= len(schema.classes) + 1
    return any(key(name) in key(value) for value in values for name in schema.classes if not name.isdecimal())


def _read_rows(
    table: Table, text_columns: list[str], label_columns: list[str], as_pair: bool, problem_type: str | None
) -> list[_Row]:
    """Return each row's text and raw label cell, without the totals at the foot of a spreadsheet."""
    log.info(f"{table.source}: text from {text_columns}, labels from {label_columns or 'no column'}.")
    sources = table.expand(label_columns)

    def label_cell(line: int, row: Record) -> object:
        cells = [row.get(column) for column in sources]
        if error := next(filter(is_error, cells), None):
            return error
        if len(label_columns) > 1:
            return _indicator_cells(table, line, row, label_columns)
        # Jira repeats a column for each of a row's labels.
        return cells[0] if len(cells) == 1 else [cell for cell in cells if not is_blank(cell)] or None

    rows = [
        _Row(line, text_of(table, line, record, text_columns, as_pair), label_cell(line, record))
        for line, record in table.rows
    ]
    texts, labels = ["".join(row.text) for row in rows], [spelling(row.label_cell) for row in rows]
    end = len(rows) - count_totals(texts, labels, problem_type)
    warn_about_lines(
        table.source, "look like a spreadsheet's total, and are left out", [row.line for row in rows[end:]]
    )
    return rows[:end]


def _to_examples(table: Table, schema: Schema, rows: list[_Row], fate_without_label: str) -> Examples:
    """Interpret the label cells, and warn of doubtful rows. `fate_without_label` ends the warning on missing ones."""
    examples = Examples(table.source, schema)
    problems: dict[str, list[int]] = defaultdict(list)
    for position, (line, text, cell) in enumerate(rows, start=1):
        if not any(text):
            problems["have no text, and are left out"].append(line)
            continue
        try:
            label = schema.label(cell)
        except ValueError as error:
            raise VLGBertError(f"{table.source}, line {line}: {error}.") from error
        if label is None:
            problems[f"have {_why_unlabelled(cell, schema)}, and {fate_without_label}"].append(line)
            examples.unlabelled.append(text)
            continue
        if label == []:
            problems["name no label, and are read as having none of the classes; see --empty_labels"].append(line)
        examples.texts.append(text)
        examples.labels.append(label)
        examples.rows.append(position)
        examples.lines.append(line)
    names = {name for label in examples.labels for name in label_names(label)}
    if null := min((name for name in names if key(name) in NO_VALUE), default=None):
        log.warning(f"{table.source}: the label {null!r} is read as a class. If it means missing, empty those cells.")
    problems["have the same text as a row with another label, and are all kept"] = _conflicting_lines(examples)
    for problem, lines in problems.items():
        warn_about_lines(table.source, problem, lines)
    return examples


def _why_unlabelled(cell: object, schema: Schema) -> str:
    if schema.split(cell) in ([], {}):
        return "an empty list of labels"
    return "a spreadsheet's error for a label" if is_error(cell) else "a missing or hidden (-1) label"


def label_names(label: Label) -> list[str]:
    """Return the class names in a label, as a list even if there is only one."""
    return label if isinstance(label, list) else [str(label)]


def _conflicting_lines(examples: Examples) -> list[int]:
    """Return the lines of the texts that have different labels in different rows, with copies side by side."""
    copies: dict[str, dict[int, frozenset[str]]] = defaultdict(dict)
    for line, text, label in zip(examples.lines, examples.texts, examples.labels, strict=True):
        copies[plain_form(text)][line] = frozenset(map(key, label_names(label)))
    return [line for labels in copies.values() if len(set(labels.values())) > 1 for line in labels]


def _indicator_cells(table: Table, line: int, row: Record, columns: Sequence[str]) -> dict[str, str] | None:
    """Return a row's cells in label columns of zeros and ones, or None if they are all blank or all -1."""
    marks = {column: key(spelling(row.get(column))) for column in columns}
    if set(marks.values()) in ({"-1"}, {""}):
        return None
    for column, mark in marks.items():
        if mark not in TRUTH:
            raise VLGBertError(
                f"{table.source}, line {line}: with several label columns, {column!r} must be 0 or 1, not {mark!r}."
            )
    return marks
