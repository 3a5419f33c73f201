"""Labelled examples from a table, with everything doubtful about them counted and told."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vlgbert.corpora.cells import NO_VALUE, is_blank, is_error
from vlgbert.corpora.columns import find_label_columns, find_text_columns, has_label_column, join_text
from vlgbert.corpora.files import tell_lines
from vlgbert.corpora.labels.inferring import settle_labels, with_listed_names
from vlgbert.corpora.labels.spellings import TRUTH, as_number, key, spelling
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.tables import Record, Table
from vlgbert.corpora.tasks import REGRESSION, TASKS, UNSEEN, Label
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

# One text, or two to encode as a pair.
Text = str | tuple[str, str]
# A row's line, its text and its label cell.
_Row = tuple[int, Text, object]
_TOTAL = re.compile(
    r"(?i)\W*(grand |sub-?)?(total|totale|totaal|sum|summe|gesamt|итого|合计|合計|count|average|avg|mean|median)s?\W*"
)
# In fewer rows, a label is the sum of those above it by chance, as in 0, 1, 2, 3.
_LEAST_SUMMED_ROWS = 8


@dataclass(frozen=True)
class Reading:
    """What the user says of a table. What is None is worked out from the training file."""

    text_column: Sequence[str] | None = None
    label_column: Sequence[str] | None = None
    text_pair: bool = False
    problem_type: str | None = None
    label_separator: str | None = None
    minus_one: str | None = None
    empty_labels: str | None = None


@dataclass
class Examples:
    """`rows` has each example's place among its table's rows, from 1, and `lines` the line that it starts on."""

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
        texts, labels = [self.texts[i] for i in indices], [self.labels[i] for i in indices]
        rows, lines = [self.rows[i] for i in indices], [self.lines[i] for i in indices if self.lines]
        return replace(self, texts=texts, labels=labels, rows=rows, lines=lines)


def text_of(table: Table, number: int, row: Record, columns: Sequence[str], as_pair: bool) -> Text:
    if not as_pair:
        return join_text(table, number, row, columns)
    if len(columns) != 2:
        raise VLGBertError(
            f"{table.source}: a pair needs two text columns, not {list(columns)}. Use --text_column A B."
        )
    return join_text(table, number, row, columns[:1]), join_text(table, number, row, columns[1:])


def plain_form(text: Text) -> str:
    """Return what copies of a text share."""
    return " ".join((text if isinstance(text, str) else " \0 ".join(text)).casefold().split())


def text_length(text: Text) -> int:
    return len(text) if isinstance(text, str) else sum(map(len, text))


def read_examples(table: Table, reading: Reading, classes: Sequence[str] = ()) -> Examples:
    """A training file, with the schema that it settles. The classes are left for `splits.with_classes`.

    Where the user has named `classes`, it need not have labels.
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
    rows = _rows(table, text_columns, label_columns, reading.text_pair, problem_type)
    given = Schema(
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
    cells = [cell for _, text, cell in rows if any(text)]
    schema = settle_labels(table.source, cells, given, problem_type, classes)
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
    text_columns = find_text_columns(table, text_column, label_columns)
    rows = _rows(table, text_columns, label_columns, schema.text_pair, schema.problem_type)
    labels = [label for _, _, cell in rows if (label := spelling(cell)) not in ("", "-1")]
    if schema.task.is_exclusive and all(schema.id_of(label) == UNSEEN for label in labels):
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
        column.isdecimal() and not schema.task.has_classes and not "".join(values).isdecimal()
    ):
        return [column]
    if is_numbers:
        return [column] * (len(set(values)) < len(values) and len(set(values)) <= len(schema.classes) + 1)
    return [column] * any(
        key(name) in key(value) for value in values for name in schema.classes if not name.isdecimal()
    )


def _rows(
    table: Table, text_columns: list[str], label_columns: list[str], as_pair: bool, problem_type: str | None
) -> list[_Row]:
    log.info(f"{table.source}: text from {text_columns}, labels from {label_columns or 'no column'}.")
    sources = table.expand(label_columns)

    def label_cell(line: int, row: Record) -> object:
        cells = [row.get(column) for column in sources]
        if error := next(filter(is_error, cells), None):
            return error
        if len(label_columns) > 1:
            return _ticked(table, line, row, label_columns)
        # Jira repeats a column for each of a row's labels.
        return cells[0] if len(cells) == 1 else [cell for cell in cells if not is_blank(cell)] or None

    rows = [(line, text_of(table, line, row, text_columns, as_pair), label_cell(line, row)) for line, row in table.rows]
    totals = [rows.pop()[0] for _ in range(_count_totals(rows, problem_type))]
    tell_lines(table.source, "look like a spreadsheet's total, and are left out", totals[::-1])
    return rows


def _count_totals(rows: list[_Row], problem_type: str | None) -> int:
    """Count the closing rows that are called Total or the like, or hold the sum, and whose label is no class."""
    start = len(rows)
    while start and _TOTAL.fullmatch("".join(rows[start - 1][1])):
        start -= 1
    labels = [spelling(cell) for _, _, cell in rows]
    numbers = [as_number(label) or 0.0 for label in labels[:start]]
    if start > _LEAST_SUMMED_ROWS and numbers[-1] and math.isclose(numbers[-1], sum(numbers[:-1])):
        start -= 1
    is_regression = problem_type == REGRESSION or (not problem_type and any(number % 1 for number in numbers))
    for place in reversed(range(start, len(rows))):
        is_class = labels[place] in labels[:start] or not re.fullmatch(r"[\W\d]*|=.*", labels[place])
        if labels[place] and is_class and not is_regression:
            return len(rows) - 1 - place
    return len(rows) - start


def _labelled(table: Table, schema: Schema, rows: list[_Row], fate_without_label: str) -> Examples:
    examples = Examples(table.source, schema)
    problems: dict[str, list[int]] = defaultdict(list)
    for place, (line, text, cell) in enumerate(rows, start=1):
        if not any(text):
            problems["have no text, and are left out"].append(line)
            continue
        try:
            label = schema.label(cell)
        except ValueError as error:
            raise VLGBertError(f"{table.source}, line {line}: {error}.") from error
        if label is None:
            cause = "a spreadsheet's error for a label" if is_error(cell) else "a missing or hidden (-1) label"
            cause = "an empty list of labels" if schema.split(cell) in ([], {}) else cause
            problems[f"have {cause}, and {fate_without_label}"].append(line)
            examples.unlabelled.append(text)
            continue
        if label == []:
            problems["name no label, and are read as having none of the classes; see --empty_labels"].append(line)
        examples.texts.append(text)
        examples.labels.append(label)
        examples.rows.append(place)
        examples.lines.append(line)
    if odd := sorted({name for label in examples.labels for name in label_names(label) if key(name) in NO_VALUE}):
        log.warning(f"{table.source}: the label {odd[0]!r} is read as a class. If it means missing, empty those cells.")
    problems["have the same text as a row with another label, and are all kept"] = _conflicting_lines(examples)
    for problem, lines in problems.items():
        tell_lines(table.source, problem, lines)
    return examples


def label_names(label: Label) -> list[str]:
    return label if isinstance(label, list) else [str(label)]


def _conflicting_lines(examples: Examples) -> list[int]:
    """Return the lines of the texts that have different labels in different rows, with copies side by side."""
    copies: dict[str, dict[int, frozenset[str]]] = defaultdict(dict)
    for line, text, label in zip(examples.lines, examples.texts, examples.labels, strict=True):
        copies[plain_form(text)][line] = frozenset(map(key, label_names(label)))
    return [line for labels in copies.values() if len(set(labels.values())) > 1 for line in labels]


def _ticked(table: Table, line: int, row: Record, columns: Sequence[str]) -> dict[str, str] | None:
    marks = {column: key(spelling(row.get(column))) for column in columns}
    if set(marks.values()) in ({"-1"}, {""}):
        return None
    for column, mark in marks.items():
        if mark not in TRUTH:
            raise VLGBertError(
                f"{table.source}, line {line}: with several label columns, {column!r} must be 0 or 1, not {mark!r}."
            )
    return marks
