"""Write rows of results as JSON Lines, CSV or xlsx. In a spreadsheet, a user's text never becomes a formula."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, time
from pathlib import Path
from typing import IO, Any

from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import replacing
from vlgbert.logs import log

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?\d+([.,]\d+)?\s*")
_SHEET_ROWS = 1_048_576
_CELL_CHARS = 32_767


def check_destination(path: str | Path | None, overwrite: bool, suffixes: tuple[str, ...] = ()) -> None:
    if path is None:
        return
    if Path(path).is_dir() or (suffixes and Path(path).suffix.lower() not in suffixes):
        raise VLGBertError(f"{path} must be a file{' ending in ' if suffixes else ''}{', '.join(suffixes)}.")
    if Path(path).exists() and not overwrite:
        raise VLGBertError(f"{path} exists. Choose another name, or pass --overwrite.")


@contextmanager
def text_output(path: str | Path | None, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """Standard output, or a file that appears only when it is whole."""
    if path is None:
        yield sys.stdout
        return
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, errors="replace", newline="") as stream:
        yield stream


def write_rows(rows: Iterable[dict[str, object]], path: str | Path | None, columns: list[str]) -> None:
    kind = Path(path).suffix.lower() if path else ".jsonl"
    if kind == ".xlsx":
        _write_workbook(_as_cells(rows, columns), Path(str(path)))
    elif kind in (".csv", ".tsv"):
        with text_output(path, "utf-8-sig") as stream:  # Excel needs the mark to read UTF-8.
            writer = csv.writer(stream, delimiter="," if kind == ".csv" else "\t")
            writer.writerows(map(_defused, cells) for cells in _as_cells(rows, columns))
    else:
        with text_output(path) as stream:
            for row in rows:
                plain = {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in row.items()}
                print(json.dumps(plain, default=str), file=stream)


def _as_cells(rows: Iterable[dict[str, object]], columns: list[str]) -> Iterator[list[object]]:
    yield [*columns]
    for number, row in enumerate(rows, start=1):
        if late := [name for name in row if name not in columns]:
            raise VLGBertError(f"Row {number} brings a column that earlier rows lack, {late[0]!r}. Write JSON Lines.")
        values = (row.get(column) for column in columns)
        yield [json.dumps(v, ensure_ascii=False, default=str) if isinstance(v, list | dict) else v for v in values]


def _defused(cell: object) -> object:
    """CSV has no types. A leading apostrophe is how spreadsheets are told that a cell is text."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def _write_workbook(rows: Iterable[list[object]], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("predictions")
    replaced = 0
    try:
        for number, values in enumerate(rows, start=1):
            cells: list[Any] = []
            for value in values:
                if value is None or isinstance(value, int | float | date | time) and not getattr(value, "tzinfo", None):
                    cells.append(value)
                    continue
                text, count = ILLEGAL_CHARACTERS_RE.subn("\ufffd", str(value))
                if len(text) > _CELL_CHARS or number > _SHEET_ROWS:
                    raise VLGBertError(
                        f"{path}, row {number}: a sheet holds {_SHEET_ROWS:,} rows of {_CELL_CHARS:,} "
                        "characters a cell. Write CSV."
                    )
                replaced += count
                cells.append(WriteOnlyCell(sheet, text))
                cells[-1].data_type = "s"
            sheet.append(cells)
    except BaseException:
        sheet.close()
        raise
    with replacing(path) as scratch:
        workbook.save(scratch)
    if replaced:
        log.warning(f"{path}: replaced {replaced:,} control character(s) that a workbook cannot hold.")
