"""Find the text and label columns of a table, where they are obvious."""

import re
from collections.abc import Sequence

from vlgbert.corpora.delimited import is_blank, name_key
from vlgbert.corpora.structures import is_structure, unprinted
from vlgbert.corpora.tables import Record, Table
from vlgbert.errors import VLGBertError

_TEXT_NAMES = (
    "text",
    "sentence",
    "content",
    "body",
    "review",
    "message",
    "comment",
    "tweet",
    "description",
    "document",
)
_TITLE_NAMES = ("title", "subject", "headline")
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
_EXPORT_FLAT = "Export the rows flat, with a column of texts and one of labels; in Label Studio, as CSV or JSON-MIN."
KNOWN_NAMES = (*_TEXT_NAMES, *_TITLE_NAMES, *_LABEL_NAMES)


def as_text(cell: object) -> str:
    if cell is None or cell != cell:  # NaN is how pandas writes "nothing".
        return ""
    # JSON can spell half a surrogate pair, which no tokenizer or file accepts.
    return str(cell).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _values(table: Table, column: str) -> list[object]:
    return [row[column] for row in table.sample if not is_blank(row.get(column))]


def _is_date(text: str) -> bool:
    return (
        len(text) < 60
        and bool(re.search(r"\d", text))
        and all(map(_DATE_WORD.fullmatch, re.findall(r"[^\W\d]+", text)))
    )


def _is_prose(table: Table, column: str) -> bool:
    values = _values(table, column)
    wordy = [value for value in values if isinstance(value, str) and len(value.split()) > 2 and not _is_date(value)]
    return len(wordy) > len(values) / 3 and len(set(wordy)) > len(wordy) / 2


def _named(table: Table, names: Sequence[str], taken: Sequence[str]) -> list[str]:
    return [column for name in names for column in table.columns if name_key(column) == name and column not in taken]


def find_text_columns(table: Table, names: Sequence[str] | None = None, taken: Sequence[str] = ()) -> list[str]:
    """The columns to read, other than the `taken` labels."""
    columns = _text_columns(table, names, taken)
    for column in columns:
        values = [value.strip() for value in _values(table, column) if isinstance(value, str)]
        # JSON objects may be the very texts, as in a log, where the user says so.
        opening = ("['", '["', "[{", "{'", "b'", 'b"', *['{"'] * (not names))
        printed = [
            text
            for text in values
            if text.startswith(opening) and (text[0] == "b" and text[-1] == text[1] or is_structure(unprinted(text)))
        ]
        if len(printed) > len(values) / 2:
            raise VLGBertError(
                f"{table.source}: {column!r} holds printed structures, not text: {printed[0][:40]}. Export plain texts."
            )
    return columns


def _text_columns(table: Table, names: Sequence[str] | None, taken: Sequence[str]) -> list[str]:
    """A title joins a body, but not a column called "text"."""
    if names:
        return [table.column(name) for name in names]
    if plain := _named(table, ["text"], taken):
        return plain[:1]
    free = [column for column in table.columns if column not in taken]
    prose = [column for column in free if _is_prose(table, column)]
    bodies = _named(table, _TEXT_NAMES, taken)
    if len(bodies) == 1:
        return [*(title for title in _named(table, _TITLE_NAMES, taken) if title in prose), *bodies]
    is_headerless = all(column.isdecimal() for column in table.columns)
    if len(prose) == 1 or (prose and is_headerless):
        return prose
    if len(free) == 1:
        return free
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    raise _which(table, "text")


def find_label_columns(table: Table, names: Sequence[str] | None = None, taken: Sequence[str] = ()) -> list[str]:
    if names:
        return [table.column(name) for name in names]
    found = _named(table, ["label"], taken) or _named(table, _LABEL_NAMES, taken)
    if not found:
        texts = {*taken, *_named(table, _TEXT_NAMES, ())}
        free = [column for column in table.columns if column not in texts and not _is_prose(table, column)]
        distinct = {column: len(set(map(str, _values(table, column)))) for column in free}
        varied = [column for column in free if distinct[column] > 1]
        found = [column for column in varied if distinct[column] <= len(_values(table, column)) / 2] or varied or free
    if len(found) != 1:
        raise _which(table, "label")
    return found


def _which(table: Table, part: str) -> VLGBertError:
    if any(isinstance(cell, dict) for cell in table.sample[0].values()):
        return VLGBertError(f"{table.source} has nested records. {_EXPORT_FLAT}")
    if part == "label" and len(table.columns) == 1:
        return VLGBertError(f"{table.source} has texts and no labels. Save it as a CSV file with a column of each.")
    return VLGBertError(f"{table.source}: which of {table.columns} holds the {part}? Name it with --{part}_column.")


def join_text(table: Table, number: int, row: Record, columns: Sequence[str]) -> str:
    for column in columns:
        if is_structure(row.get(column)):
            raise VLGBertError(
                f"{table.source}, row {number}: {column!r} holds a {type(row[column]).__name__}, not text. "
                + _EXPORT_FLAT
            )
    return " ".join(filter(None, (as_text(row.get(column)).strip() for column in columns)))


def has_label_column(table: Table) -> bool:
    return any(_values(table, column) for column in _named(table, _LABEL_NAMES, ()))
