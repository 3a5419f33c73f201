"""Find the text and label columns of a table, where they are obvious."""

import re
from collections.abc import Sequence
from itertools import takewhile

from vlgbert.corpora.cells import TEXT_NAMES, TITLE_NAMES, is_blank, is_error, name_key
from vlgbert.corpora.labels.structures import is_structure, parse_structure
from vlgbert.corpora.markup import visible_text
from vlgbert.corpora.records import Record, Table
from vlgbert.errors import VLGBertError

_LABEL_NAMES = (
    "label",
    "labels",
    "class",
    "class_index",
    "category",
    "target",
    "sentiment",
    "intent",
    "topic",
    "tags",
    "cats",
)
_DATE_WORD = re.compile(
    r"[A-Z]{1,5}|(?i:(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*|at|of|[ap]m|st|[nr]d|th)"
)
WITHOUT_LABELS = "Without labels, pass --classes to finetune, or let `vlgbert discover` propose some."
_EXPORT_FLAT = "Export the rows flat, with a column of texts and one of labels; in Label Studio, as CSV or JSON-MIN."
KNOWN_NAMES = (*TEXT_NAMES, *TITLE_NAMES, *_LABEL_NAMES)


def as_text(cell: object) -> str:
    """Return a cell as a valid Unicode string. None and NaN give ""."""
    if cell is None or cell != cell:  # NaN is how pandas writes "nothing".
        return ""
    # JSON can spell half a surrogate pair, which no tokenizer or file accepts.
    return str(cell).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _values(table: Table, column: str) -> list[object]:
    """Return the filled cells of a column in the table's first rows."""
    return [row[each] for each in table.expand([column]) for row in table.sample if not is_blank(row.get(each))]


def _is_date(text: str) -> bool:
    return (
        len(text) < 60
        and bool(re.search(r"\d", text))
        and all(map(_DATE_WORD.fullmatch, re.findall(r"[^\W\d]+", text)))
    )


def _is_prose(table: Table, column: str) -> bool:
    """Return whether a column holds varied texts of several words, as opposed to classes or dates."""
    values = _values(table, column)
    wordy = [value for value in values if isinstance(value, str) and len(value.split()) > 2 and not _is_date(value)]
    return len(wordy) > len(values) / 3 and len(set(wordy)) > len(wordy) / 2


def _named(table: Table, names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """Return the columns that have one of `names`, or else the groups of columns that share one."""
    single, repeated = (
        [column for name in names for column in columns if name_key(column) == name and column not in taken]
        for columns in (table.columns, table.repeats)
    )
    return single or repeated


def _free_columns(table: Table, taken: Sequence[str]) -> list[str]:
    """Return the columns that are not `taken`, without those that have neither a name nor a value."""
    free = [column for column in table.columns if column not in table.expand(taken)]
    return [column for column in free if not column.isdecimal() or _values(table, column)] or free


def find_text_columns(table: Table, names: Sequence[str] | None = None, taken: Sequence[str] = ()) -> list[str]:
    """Return the text columns: those in `names`, or else the obvious ones among those that are not `taken`."""
    columns = _text_columns(table, names, taken)
    for column in columns:
        values = [value.strip() for value in _values(table, column) if isinstance(value, str)]
        # In a column that the user named, JSON objects may be the texts themselves, as in a log.
        opening = ("['", '["', "[{", "{'", "b'", 'b"', *['{"'] * (not names))
        printed = [
            text
            for text in values
            if text.startswith(opening)
            and (text[0] == "b" and text[-1] == text[1] or is_structure(parse_structure(text)))
        ]
        if len(printed) > len(values) / 2:
            raise VLGBertError(
                f"{table.source}: {column!r} holds printed structures, not text: {printed[0][:40]}. Export plain texts."
            )
    return columns


def _text_columns(table: Table, names: Sequence[str] | None, taken: Sequence[str]) -> list[str]:
    """Choose the text columns. A title is joined to a body or a description, but not to a column called "text"."""
    if names:
        return [table.column(name) for name in names]
    if plain := _named(table, ["text"], taken):
        return plain[:1]
    free = _free_columns(table, taken)
    prose = [column for column in free if _is_prose(table, column)]
    bodies = _named(table, TEXT_NAMES, taken)
    if len(bodies) == 1:
        return [*(title for title in _named(table, TITLE_NAMES, taken) if title in prose), *bodies]
    if prose and not table.headings and all(column.isdecimal() for column in table.columns):
        return prose
    for candidates in (prose, free):
        # Prefer a named column, since an unnamed one usually holds side notes.
        if len(chosen := [column for column in candidates if not table.is_unnamed(column)] or candidates) == 1:
            return chosen
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    raise _unclear_column_error(table, "text")


def find_label_columns(table: Table, names: Sequence[str] | None = None, taken: Sequence[str] = ()) -> list[str]:
    """Return the label columns: those in `names`, one with a usual name, or the only one whose values recur."""
    if names:
        return [table.column(name) for name in names]
    columns = _named(table, ["label"], taken) or _named(table, _LABEL_NAMES, taken)
    if not columns:
        texts = [*taken, *_named(table, TEXT_NAMES, ())]
        free = [column for column in _free_columns(table, texts) if not _is_prose(table, column)]
        distinct = {column: len(set(map(str, _values(table, column)))) for column in free}
        varied = [column for column in free if distinct[column] > 1]
        columns = [column for column in varied if distinct[column] <= len(_values(table, column)) / 2] or varied or free
    if len(columns) != 1:
        raise _unclear_column_error(table, "label")
    return columns


def _unclear_column_error(table: Table, part: str) -> VLGBertError:
    if any(isinstance(cell, dict) for cell in table.sample[0].values()):
        return VLGBertError(f"{table.source} has nested records. {_EXPORT_FLAT}")
    if part == "label" and len(table.columns) == 1:
        return VLGBertError(f"{table.source} has texts and no labels. Add a column of them. {WITHOUT_LABELS}")
    return VLGBertError(f"{table.source}: which of {table.columns} holds the {part}? Name it with --{part}_column.")


def join_text(table: Table, line: int, row: Record, columns: Sequence[str]) -> str:
    """Return the visible text of a row's `columns`, joined by spaces."""
    texts = []
    for column in table.expand(columns):
        if is_structure(cell := row.get(column)):
            raise VLGBertError(
                f"{table.source}, line {line}: {column!r} holds a {type(cell).__name__}, not text. {_EXPORT_FLAT}"
            )
        if not is_error(cell):
            texts.append(visible_text(",".join([as_text(cell), *_overflow_cells(table, row, column, columns)]).strip()))
    return " ".join(filter(None, texts))


def _overflow_cells(table: Table, row: Record, column: str, taken: Sequence[str]) -> list[str]:
    """Return the rest of a text that a spreadsheet split at its commas: unnamed cells that start with a space."""
    following = table.columns[table.columns.index(column) + 1 :] if table.headings else []
    unnamed = takewhile(lambda other: table.is_unnamed(other) and other not in taken, following)
    return list(takewhile(lambda text: text[:1] == " " and text.strip(), (as_text(row[other]) for other in unnamed)))


def has_label_column(table: Table) -> bool:
    """Return whether a column with a usual name for labels has any value."""
    return any(_values(table, column) for column in _named(table, _LABEL_NAMES, ()))
