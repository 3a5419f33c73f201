"""Open a file of any supported format as a `Table`."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TypedDict

from vlgbert.corpora.cells import name_key
from vlgbert.corpora.files import STANDARD_INPUT, suffix
from vlgbert.corpora.formats import treebanks
from vlgbert.corpora.formats.class_folders import folder_rows
from vlgbert.corpora.formats.delimited import DELIMITED
from vlgbert.corpora.formats.in_memory import InMemory
from vlgbert.corpora.formats.json_records import JSON
from vlgbert.corpora.formats.parquet import PARQUET
from vlgbert.corpora.formats.plain_text import PLAIN_TEXT
from vlgbert.corpora.formats.table_format import TableFile, TableFormat
from vlgbert.corpora.formats.xlsx import XLSX
from vlgbert.corpora.records import Table
from vlgbert.errors import VLGBertError
from vlgbert.unused_flags import Rule, check_flags

# A file whose extension belongs to none of these is read as plain text.
FORMATS: list[TableFormat] = [DELIMITED, JSON, PARQUET, XLSX]
SUFFIXES = tuple(extension for table_format in FORMATS for extension in table_format.extensions)
_UNSUPPORTED = (".xls", ".xlsb", ".ods", ".numbers", ".docx", ".pdf")
# These names suggest a header row, whatever the table is for.
_HEADER_NAMES = ("id", "score")


class ReaderOptions(TypedDict, total=False):
    """The user's description of a file's layout. Every command that reads a table takes these options."""

    file_format: str | None
    sheet: str | None
    header: bool | None


def file_extension(path: str | Path, file_format: str | None = None) -> str:
    """Return the extension that selects a file's format: that of `--format`, or else the file's own."""
    if isinstance(path, InMemory):
        return ".parquet"  # Like that format, it has typed columns and no layout to describe.
    return f".{file_format}" if file_format else suffix(path)


def _format_of(extension: str) -> TableFormat:
    return next((table_format for table_format in FORMATS if extension in table_format.extensions), PLAIN_TEXT)


def reader_rules(files: Sequence[str | Path], file_format: str | None) -> list[Rule]:
    """Return the rules by which `check_flags` refuses a reader option that has no effect on any of `files`."""
    extensions = {file_extension(file, file_format) for file in files if not Path(file).is_dir()}
    used = {option for extension in extensions - {*treebanks.SUFFIXES} for option in _format_of(extension).options}
    return [
        (not extensions or all(isinstance(file, InMemory) for file in files), "without a file", "file_format"),
        ("sheet" not in used, "unless a file is a workbook", "sheet"),
        ("header" not in used, "unless a file is CSV, TSV, text or a workbook", "header"),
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
    """Open a file, standard input, a folder of classes or rows in memory as a table.

    Args:
        known_names: Usual column names. A row that holds them is likely to be the header.
        named: The columns that the user named. The row that holds them is the header.
        needs_labels: Whether the command needs a label column, which makes delimited plain text a table.
    """
    if isinstance(path, InMemory):
        return path.table()
    if path != STANDARD_INPUT and not Path(path).exists():
        raise VLGBertError(f"{path}: no such file.")
    if path != STANDARD_INPUT and Path(path).is_dir():
        return Table(str(path), [], folder_rows(Path(path)))
    extension = file_extension(path, file_format)
    if extension in _UNSUPPORTED and extension not in SUFFIXES:
        raise VLGBertError(f"{path}: {extension} files are not read. Save it as .xlsx, .csv or .txt.")
    # A short number is a column's position, and a long one, such as a year, is its name.
    named_columns = {name_key(name) for name in named if not re.fullmatch(r"\d{1,3}", name)}
    file = TableFile(
        path=path,
        extension=extension,
        is_format_stated=bool(file_format),
        known_names={*map(name_key, [*known_names, *_HEADER_NAMES]), *named_columns},
        named_columns=named_columns,
        sheet=sheet,
        header=header,
        needs_labels=needs_labels,
    )
    return _format_of(extension).read(file)
