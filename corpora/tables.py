"""Open any table of records, from a file or the Hub, as named columns and a stream of rows."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from vlgbert.corpora.cells import Cells, SheetRecord, SheetRow, is_blank, name_key
from vlgbert.corpora.files import MAX_RECORD_CHARS, STANDARD_INPUT, read_lines, suffix, windows
from vlgbert.corpora.formats import plain_text
from vlgbert.corpora.formats.delimited import read_delimited
from vlgbert.corpora.headers import split_header
from vlgbert.errors import VLGBertError, first_line, hub_failure
from vlgbert.unused_flags import Rule, check_flags

if TYPE_CHECKING:
    from datasets import Dataset

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xlsm")
MAX_JSON_CHARS = 200_000_000
_SAMPLE_ROWS = 1000
_SAMPLE_LINES = 100
_SELF_DESCRIBING = (".json", ".jsonl", ".ndjson", ".parquet")
# Names that only a header holds, whatever the table is for.
_HEADER_NAMES = ("id", "score")
_NEXT_BRACE = re.compile(r"""(?:[^{}"]++|"(?:[^"\\]++|\\.)*+")*+([{}])""")

# Cells by column, and the line that a row starts on. Where a source has no lines, its rows are counted from 1.
Record = dict[str, Any]
Row = tuple[int, Record]


class ReaderOptions(TypedDict, total=False):
    """What the user says of how a file is laid out. Every command that reads a table takes these."""

    file_format: str | None
    sheet: str | None
    header: bool | None


def _size(row: Row) -> int:
    return sum(len(cell) for cell in row[1].values() if isinstance(cell, str))


@dataclass
class Table:
    """`rows` can be read once. `sample` holds its first rows, for looking at beforehand.

    A column without a name is called by its number, and one with a repeated name as in `Labels (4)`.
    `headings` has each column's cell in the header, and `repeats` the columns that share a name.
    """

    source: str
    columns: list[str]
    rows: Iterator[Row]
    class_names: dict[str, list[str]] = field(default_factory=dict)
    headings: Record = field(default_factory=dict)
    repeats: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        first = next(windows(self.rows, _size, _SAMPLE_ROWS), [])
        self.sample = [row for _, row in first]
        self.columns = list(dict.fromkeys([*self.columns, *(name for row in self.sample for name in row)]))
        self.rows = self._within_limit(chain(first, self.rows))

    def _within_limit(self, rows: Iterable[Row]) -> Iterator[Row]:
        for number, row in rows:
            if _size((number, row)) > MAX_RECORD_CHARS:
                raise VLGBertError(f"{self.source}, line {number}: over the limit of {MAX_RECORD_CHARS:,} characters.")
            yield number, row

    def has(self, names: Collection[str]) -> bool:
        return bool(names) and set(map(name_key, names)) <= set(map(name_key, [*self.columns, *self.repeats]))

    def column(self, name: str) -> str:
        """Return the column that a user's `name` means: by spelling, else by position from 1."""
        choices = [*self.columns, *self.repeats]
        matches = [name] if name in choices else [choice for choice in choices if name_key(choice) == name_key(name)]
        if not matches and name.isdecimal() and 0 < int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        if len(matches) != 1:
            raise VLGBertError(f"{self.source} has no single column {name!r}. Its columns are {self.columns}.")
        return matches[0]

    def expand(self, columns: Iterable[str]) -> list[str]:
        """Replace each repeated name with all the columns that have it."""
        return [each for column in columns for each in self.repeats.get(column, [column])]

    def is_unnamed(self, column: str) -> bool:
        return column in self.headings and is_blank(self.headings[column])


def file_kind(path: str | Path, file_format: str | None = None) -> str:
    """Return the extension that a file is read by."""
    return f".{file_format}" if file_format else suffix(path)


def reader_rules(files: Sequence[str | Path], file_format: str | None) -> list[Rule]:
    """Return when each reader option has no effect on any of `files`."""
    kinds = {file_kind(file, file_format) for file in files if not Path(file).is_dir()}
    return [
        (not kinds, "without a file", "file_format"),
        (not any(kind.startswith(".xls") for kind in kinds), "unless a file is a workbook", "sheet"),
        (kinds <= {*_SELF_DESCRIBING, ".conllu", ".conll"}, "unless a file is CSV, TSV, text or a workbook", "header"),
    ]


def check_options(files: Sequence[str | Path], options: ReaderOptions) -> None:
    """Refuse a reader option that has no effect on any of `files`."""
    check_flags(options, reader_rules(files, options.get("file_format")))


def open_table(
    path: str | Path,
    known_names: Collection[str] = (),
    *,
    named: Collection[str] = (),
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    needs_labels: bool = False,
) -> Table:
    """Open a file by its extension. Plain text gives one row a line.

    `known_names` are evidence of a header, and the columns that the user has `named` settle which row it is.
    """
    source = "standard input" if path == STANDARD_INPUT else str(path)
    kind = file_kind(path, file_format)
    if path != STANDARD_INPUT and not Path(path).exists():
        raise VLGBertError(f"{path}: no such file.")
    if path != STANDARD_INPUT and Path(path).is_dir():
        return Table(source, [], plain_text.folder_rows(Path(path)))
    if kind in (".xls", ".ods", ".numbers", ".docx", ".pdf"):
        raise VLGBertError(f"{path}: {kind} files are not read. Save it as .xlsx, .csv or .txt.")
    if kind == ".parquet":
        return _parquet_table(path)
    if kind in _SELF_DESCRIBING:
        return Table(source, [], _json_rows(path, kind))
    familiar = set(map(name_key, [*known_names, *_HEADER_NAMES]))
    # A short number is a column's position, and a long one, such as a year, is its name.
    given = {name_key(name) for name in named if not re.fullmatch(r"\d{1,3}", name)}
    if kind.startswith(".xls"):
        from vlgbert.corpora.formats.xlsx import sheet_cells

        cells = sheet_cells(path, sheet)
    else:
        lines = read_lines(path)
        if kind not in SUFFIXES:
            sample = [] if file_format else next(windows(lines, len, _SAMPLE_LINES), [])
            lines = chain(sample, lines)
            if not header and plain_text.is_fasttext(sample):
                return Table(source, [], plain_text.fasttext_rows(lines))
            if not plain_text.is_delimited(source, sample, familiar | given, needs_labels):
                column = next(lines, "").strip() or "text" if header else "text"
                texts = enumerate(lines, start=1 + bool(header))
                return Table(source, [column], ((number, {column: line.rstrip("\n")}) for number, line in texts))
        cells = read_delimited(source, lines, familiar | given, prefers_tabs=kind != ".csv")
    return _sheet_table(source, *split_header(cells, source, familiar, given, header))


def _sheet_table(source: str, header: Cells | None, width: int, rows: Iterable[Cells]) -> Table:
    """Give each column a name of its own, and each row its cells by those names."""
    names = [str(cell).strip() for cell in header[1]] if header else [""] * width
    counts = Counter(name or str(place) for place, name in enumerate(names, start=1))
    columns: list[str] = []
    repeats: dict[str, list[str]] = {}
    for place, name in enumerate(names, start=1):
        column = name or str(place)
        if counts[column] > 1:
            while column in counts:
                column = f"{column} ({place})"
            repeats.setdefault(name or str(place), []).append(column)
        columns.append(column)

    def record(cells: list[object]) -> Record:
        values = dict(zip(columns, chain(cells, [""] * width), strict=False))
        if isinstance(cells, SheetRow):
            values = SheetRecord(values)
            values.originals = {columns[place]: cell for place, cell in cells.originals.items() if place < width}
        return values

    headings = record(header[1]) if header else {}
    return Table(source, columns, ((line, record(cells)) for line, cells in rows), {}, headings, repeats)


def _json_rows(path: str | Path, kind: str) -> Iterator[Row]:
    """JSON Lines, a list of records, or an object of columns, whichever the file turns out to hold."""
    lines = (pair for pair in enumerate(read_lines(path, MAX_JSON_CHARS), start=1) if pair[1].strip())
    first = list(islice(lines, 2))
    if not first:
        return
    opening = first[0][1].strip()
    is_one_value_a_line = (opening[0], opening[-1]) in (("{", "}"), ('"', '"')) and (len(first) > 1 or kind != ".json")
    if is_one_value_a_line:
        values: Iterable[tuple[int, object]] = ((n, _decode(line, path, n)) for n, line in chain(first, lines))
    else:
        parts, size, previous = [], 0, 0
        for number, line in chain(first, lines):
            parts.append("\n" * (number - previous - 1) + line)
            size, previous = size + len(line), number
            if size > MAX_JSON_CHARS:
                raise VLGBertError(f"{path} is over the limit of {MAX_JSON_CHARS:,} characters. Use JSON Lines.")
        values = _document_records("".join(parts), path)
    for number, value in values:
        if not isinstance(value, dict | str):
            raise VLGBertError(f'{path}, line {number}: expected an object such as {{"text": "..."}}.')
        yield number, value if isinstance(value, dict) else {"text": value}


def _document_records(text: str, path: str | Path) -> Iterable[tuple[int, object]]:
    """Return a JSON document's records by the lines that they open on, or by count where they share lines."""
    objects: list[Record] = []  # In the order in which they close.

    def remember(found: Record) -> Record:
        objects.append(found)
        return found

    records = _records(_decode(text, path, 1, remember))
    opened, lines, line, start = [], {}, 1, 0
    for found in objects:
        while brace := _NEXT_BRACE.match(text, start):
            line, start = line + text.count("\n", start, brace.end()), brace.end()
            if brace.group(1) == "}":
                break
            opened.append(line)
        lines[id(found)] = opened.pop()
    by_line = {lines[id(record)]: record for record in records if id(record) in lines}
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
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    wrapped = [value for value in document.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(wrapped) == 1:
        return wrapped[0]
    columns = [list(value.values()) if isinstance(value, dict) else value for value in document.values()]
    if columns and all(isinstance(column, list) and len(column) == len(columns[0]) for column in columns):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*columns, strict=True)]
    return [document]


def _parquet_table(path: str | Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(path, buffer_size=2**20)
    except (pa.ArrowException, OSError) as error:
        raise VLGBertError(f"{path} is not a readable Parquet file ({first_line(error)}).") from error
    stored = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    class_names = _class_names(stored.get("info", {}).get("features", {}))
    records = (record for batch in file.iter_batches(batch_size=32) for record in batch.to_pylist())
    return Table(str(path), file.schema_arrow.names, enumerate(records, start=1), class_names)


def _class_names(features: Record) -> dict[str, list[str]]:
    """From the description of its features that `datasets` stores. A list's items are described inside it."""
    inner = {name: own[0] if isinstance(own, list) else own.get("feature", own) for name, own in features.items()}
    return {
        name: own["names"] for name, own in inner.items() if isinstance(own, dict) and own.get("_type") == "ClassLabel"
    }


def load_hub_dataset(name: str, config: str | None = None, streaming: bool = False) -> Mapping[str, "Dataset"]:
    """The splits of `name`, which may be written `name:config@revision`."""
    import datasets

    match = re.fullmatch(r"([^:@]*)(?::([^@]+))?(?:@(.+))?", name)
    path, written_config, revision = match.groups() if match and not Path(name).exists() else (name, None, None)
    try:
        return datasets.load_dataset(path, config or written_config, revision=revision, streaming=streaming)
    except Exception as error:  # Network, Hub and builder errors share no base class.
        raise VLGBertError(f"Cannot load the dataset {name} ({hub_failure(error) or first_line(error)}).") from error


def hub_table(name: str, splits: Mapping[str, "Dataset"], split: str) -> Table:
    if split not in splits:
        raise VLGBertError(f"The dataset {name} has no split {split!r}. Its splits are {list(splits)}.")
    dataset = splits[split]
    rows, features = enumerate(dataset, start=1), dataset.features.to_dict() if dataset.features else {}
    return Table(f"{name} ({split})", list(features), rows, _class_names(features))
