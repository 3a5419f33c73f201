"""Write rows of results as JSON Lines, CSV, xlsx or npy. In a spreadsheet, a user's text never becomes a formula."""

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

import numpy as np

from vlgbert.corpora.files import STANDARD_INPUT
from vlgbert.corpora.formats import Formatted, as_shown
from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import check_not_input, replacing
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?\d+([.,]\d+)?\s*")
_MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "README.md")
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_EXACT_DIGITS = 15  # Of a spreadsheet's numbers.
_SHEET_ROWS = 1_048_576
_CELL_CHARS = 32_767


def check_destination(
    path: str | Path | None,
    overwrite: bool,
    file: str | Path | None,
    model: StoredModel,
    suffixes: tuple[str, ...] = (),
) -> None:
    """`file` and `model` are what the command reads."""
    if path is None:
        return
    own = [Path(model.name, name) for name in (*model.manifest.get("files", ()), *_MODEL_FILES)]
    read = ["/dev/stdin"] if file == STANDARD_INPUT else [file, *Path(file).glob("*/*")] if file else []
    check_not_input(path, [*read, *own])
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
            writer.writerows(map(_defused, map(as_shown, cells)) for cells in _as_cells(rows, columns))
    else:
        with text_output(path) as stream:
            for row in rows:
                plain = {name: None if isinstance(v, float) and not math.isfinite(v) else v for name, v in row.items()}
                print(json.dumps(plain, default=str), file=stream)


def write_vectors(vectors: Iterable[np.ndarray], path: str | Path, width: int) -> int:
    """Without holding them: numpy's header leaves room for the number of rows to grow. Returns that number."""
    header = {"descr": "<f4", "fortran_order": False}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {**header, "shape": (0, width)})
        rows = sum(bool(file.write(vector.astype("<f4").tobytes())) for vector in vectors)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {**header, "shape": (rows, width)})
    return rows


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


def _is_native(value: object) -> bool:
    """Whether a cell can hold it exactly. All else is written as text."""
    if isinstance(value, int | float):
        return abs(value) < 10**_EXACT_DIGITS if isinstance(value, int) else not math.isinf(value)
    return value is None or (isinstance(value, date | time) and not getattr(value, "tzinfo", None))


def _write_workbook(rows: Iterable[list[object]], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("predictions")
    replaced = 0
    try:
        for number, values in enumerate(rows, start=1):
            cells: list[Any] = []
            for value in values:
                if _is_native(value):
                    cells.append(WriteOnlyCell(sheet, value if value == value else None))
                    if isinstance(value, Formatted):
                        cells[-1].number_format = value.number_format
                    continue
                text, count = _NOT_XML.subn("\ufffd", str(value))
                if len(text) > _CELL_CHARS or number > _SHEET_ROWS:
                    raise VLGBertError(
                        f"{path}, row {number}: a sheet holds {_SHEET_ROWS:,} rows of {_CELL_CHARS:,} "
                        "characters a cell. Write CSV."
                    )
                replaced += count
                cells.append(
                    WriteOnlyCell(sheet, re.sub("_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", text))
                )  # Or it would be an escape.
                cells[-1].data_type = "s"
            sheet.append(cells)
    except BaseException:
        sheet.close()
        raise
    with replacing(path) as scratch:
        workbook.save(scratch)
    if replaced:
        log.warning(f"{path}: replaced {replaced:,} character(s) that a workbook cannot hold.")
