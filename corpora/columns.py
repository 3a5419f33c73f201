"""Find the text and label columns of a table, where they are obvious."""

from collections.abc import Sequence

from vlgbert.corpora.delimited import is_blank, name_key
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
_LABEL_NAMES = ("label", "labels", "class", "class_index", "category", "target", "sentiment", "intent", "topic", "tags")
KNOWN_NAMES = (*_TEXT_NAMES, *_TITLE_NAMES, *_LABEL_NAMES)


def as_text(cell: object) -> str:
    if cell is None or cell != cell:  # NaN is how pandas writes "nothing".
        return ""
    # JSON can spell half a surrogate pair, which no tokenizer or file accepts.
    return str(cell).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _values(table: Table, column: str) -> list[object]:
    return [row[column] for row in table.sample if not is_blank(row.get(column))]


def _is_prose(table: Table, column: str) -> bool:
    values = _values(table, column)
    wordy = [value for value in values if isinstance(value, str) and len(value.split()) > 2]
    return len(wordy) > len(values) / 3 and len(set(wordy)) > len(wordy) / 2


def _named(table: Table, names: Sequence[str], taken: Sequence[str]) -> list[str]:
    return [column for name in names for column in table.columns if name_key(column) == name and column not in taken]


def find_text_columns(table: Table, names: Sequence[str] | None = None, taken: Sequence[str] = ()) -> list[str]:
    """The columns to read, other than the `taken` labels. A title joins a body, but not a column called "text"."""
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
    raise VLGBertError(f"{table.source}: which of {table.columns} holds the text? Name it with --text_column.")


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
        raise VLGBertError(f"{table.source}: which of {table.columns} holds the label? Name it with --label_column.")
    return found


def join_text(table: Table, number: int, row: Record, columns: Sequence[str]) -> str:
    for column in columns:
        if isinstance(row.get(column), dict | list | bytes):
            raise VLGBertError(
                f"{table.source}, row {number}: {column!r} holds a {type(row[column]).__name__}, not text."
            )
    return " ".join(filter(None, (as_text(row.get(column)).strip() for column in columns)))


def has_label_column(table: Table) -> bool:
    return any(_values(table, column) for column in _named(table, _LABEL_NAMES, ()))
