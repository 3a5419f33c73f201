"""Read JSON and JSON Lines."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from vlgbert.corpora.files import read_lines
from vlgbert.corpora.formats.table_format import TableFile, TableFormat
from vlgbert.corpora.records import Record, Row, Table
from vlgbert.errors import VLGBertError, first_line

MAX_JSON_CHARS = 200_000_000
# Matches up to the next brace that is not inside a string.
_NEXT_BRACE = re.compile(r"""(?:[^{}"]++|"(?:[^"\\]++|\\.)*+")*+([{}])""")


def read_json_table(file: TableFile) -> Table:
    """Return the records of JSON Lines, of a list of objects, or of an object of columns, whichever the file holds."""
    return Table(file.source, [], _json_rows(file.path, file.extension))


def _json_rows(path: str | Path, extension: str) -> Iterator[Row]:
    lines = (pair for pair in enumerate(read_lines(path, MAX_JSON_CHARS), start=1) if pair[1].strip())
    first = list(islice(lines, 2))
    if not first:
        return
    opening = first[0][1].strip()
    is_one_value_a_line = (opening[0], opening[-1]) in (("{", "}"), ('"', '"')) and (
        len(first) > 1 or extension != ".json"
    )
    if is_one_value_a_line:
        values: Iterable[tuple[int, object]] = ((n, _decode(line, path, n)) for n, line in chain(first, lines))
    else:
        values = _document_records(_whole_document(chain(first, lines), path), path)
    for number, value in values:
        if not isinstance(value, dict | str):
            raise VLGBertError(f'{path}, line {number}: expected an object such as {{"text": "..."}}.')
        yield number, value if isinstance(value, dict) else {"text": value}


def _whole_document(lines: Iterable[tuple[int, str]], path: str | Path) -> str:
    """Join numbered lines, with the blank lines between them restored so that errors name the right line."""
    parts, size, previous = [], 0, 0
    for number, line in lines:
        parts.append("\n" * (number - previous - 1) + line)
        size, previous = size + len(line), number
        if size > MAX_JSON_CHARS:
            raise VLGBertError(f"{path} is over the limit of {MAX_JSON_CHARS:,} characters. Use JSON Lines.")
    return "".join(parts)


def _document_records(text: str, path: str | Path) -> Iterable[tuple[int, object]]:
    """Return a JSON document's records with the lines that they start on, or counted from 1 if they share lines."""
    objects: list[Record] = []  # In the order in which they close.

    def remember(json_object: Record) -> Record:
        objects.append(json_object)
        return json_object

    records = _records(_decode(text, path, 1, remember))
    open_brace_lines, start_lines, line, start = [], {}, 1, 0
    for json_object in objects:
        while brace := _NEXT_BRACE.match(text, start):
            line, start = line + text.count("\n", start, brace.end()), brace.end()
            if brace.group(1) == "}":
                break
            open_brace_lines.append(line)
        start_lines[id(json_object)] = open_brace_lines.pop()
    by_line = {start_lines[id(record)]: record for record in records if id(record) in start_lines}
    return by_line.items() if len(by_line) == len(records) else enumerate(records, start=1)


def _decode(
    text: str, path: str | Path, first_line_number: int, object_hook: Callable[[Record], Record] | None = None
) -> object:
    try:
        return json.loads(text.rstrip(), strict=False, object_hook=object_hook)
    except json.JSONDecodeError as error:
        raise VLGBertError(f"{path}, line {first_line_number + error.lineno - 1}: not JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:
        raise VLGBertError(f"{path}, line {first_line_number}: not readable JSON ({first_line(error)}).") from error


def _records(document: object) -> list[object]:
    """Return the records of a list, of an object that wraps one list of objects, or of an object of columns."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    wrapped = [value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(wrapped) == 1:
        return wrapped[0]
    columns = [list(value.values()) if isinstance(value, dict) else value for value in document.values()]
    if columns and all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return [document]


JSON = TableFormat((".json", ".jsonl", ".ndjson"), read_json_table)
