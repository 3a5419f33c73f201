"""Write rows of results as JSON Lines, CSV, xlsx or npy. In a spreadsheet, a user's text never becomes a formula."""

import csv
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import IO

import numpy as np

from vlgbert.corpora.cells import SheetCell, guarded, original_cells
from vlgbert.corpora.files import STANDARD_INPUT, suffix
from vlgbert.corpora.records import Record, Table
from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import check_not_input, replacing
from vlgbert.hub.stored import StoredModel

_MODEL_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "README.md")
# Built-in formats as openpyxl spells them. The dates follow a user's own order of day and month, which no file
# records, and the accounting format has lost its semicolons.
_BUILT_IN = {
    "mm-dd-yy": "yyyy-mm-dd",
    "m/d/yy h:mm": "yyyy-mm-dd hh:mm",
    r'_("$"* #,##0.00_)_("$"* \(#,##0.00\)_("$"* "-"??_)_(@_)': '"$"#,##0.00;("$"#,##0.00)',
}


def check_destination(
    path: str | Path | None,
    overwrite: bool,
    file: str | Path | None,
    model: StoredModel,
    suffixes: tuple[str, ...] = (),
) -> None:
    """Refuse an output path that would replace the input `file` or the model, has another extension, or exists."""
    if path is None:
        return
    model_files = [Path(model.name, name) for name in (*model.manifest.get("files", ()), *_MODEL_FILES)]
    input_files = ["/dev/stdin"] if file == STANDARD_INPUT else [file, *Path(file).glob("*/*")] if file else []
    check_not_input(path, [*input_files, *model_files])
    if Path(path).is_dir() or (suffixes and Path(path).suffix.lower() not in suffixes):
        raise VLGBertError(f"{path} must be a file{' ending in ' if suffixes else ''}{', '.join(suffixes)}.")
    if Path(path).exists() and not overwrite:
        raise VLGBertError(f"{path} exists. Choose another name, or pass --overwrite.")


@contextmanager
def text_output(path: str | Path | None, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """Yield standard output, or a stream to a file that appears only once it is complete."""
    if path is None:
        yield sys.stdout
        return
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, errors="replace", newline="") as stream:
        yield stream


def write_rows(
    rows: Iterable[dict[str, object]], path: str | Path | None, columns: list[str], header: Sequence[object] = ()
) -> None:
    """Write rows in the format that `path` ends in. A spreadsheet's `header` is by default the names of `columns`."""
    kind = Path(path).suffix.lower() if path else ".jsonl"
    if kind == ".xlsx":
        from vlgbert.inference.xlsx_writer import write_workbook

        write_workbook(_as_cells(rows, columns, header), Path(str(path)))
    elif kind in (".csv", ".tsv"):
        with text_output(path, "utf-8-sig") as stream:  # Excel needs the byte order mark to read UTF-8.
            writer = csv.writer(stream, delimiter="," if kind == ".csv" else "\t")
            writer.writerows(map(_for_csv, cells) for cells in _as_cells(rows, columns, header))
    else:
        with text_output(path) as stream:
            for row in rows:
                print(json.dumps({name: _for_json(cell) for name, cell in row.items()}, default=str), file=stream)


def write_beside_input(
    rows: Iterable[tuple[Record, Record]], table: Table, path: str | Path | None, output_columns: list[str]
) -> None:
    """Write each row's cells from `table`, and then its results. A column called like a result gets `input_`."""

    def kept_name(column: str) -> str:
        name = column
        while name in output_columns or (name != column and name in table.columns):
            name = f"input_{name}"
        return name

    joined = (
        {**{kept_name(column): value for column, value in original_cells(cells).items()}, **results}
        for cells, results in rows
    )
    # Keep the input's header, with its repeated and empty names, except where a name is also an output column's.
    headings = [table.headings.get(column, column) for column in table.columns]
    shown = [kept_name(str(name)) if name in output_columns else name for name in headings]
    write_rows(joined, path, [*map(kept_name, table.columns), *output_columns], [*shown, *output_columns])


def labelled_suffix(file: str | Path) -> str:
    """Return the extension for a labelled copy of a file: its own if that can be written, and otherwise `.csv`."""
    return suffix(file) if suffix(file) in (".xlsx", ".tsv", ".jsonl") else ".csv"


def write_vectors(vectors: Iterable[np.ndarray], path: str | Path, width: int) -> int:
    """Stream vectors into a `.npy` file, and return their number.

    The header is written again at the end, which works because numpy leaves room in it for the shape to grow.
    """
    header = {"descr": "<f4", "fortran_order": False}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {**header, "shape": (0, width)})
        rows = sum(bool(file.write(vector.astype("<f4").tobytes())) for vector in vectors)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, {**header, "shape": (rows, width)})
    return rows


def _as_cells(
    rows: Iterable[dict[str, object]], columns: list[str], header: Sequence[object]
) -> Iterator[list[object]]:
    """Yield the header and then each row as a list of cells, with lists and mappings written as JSON."""
    yield list(header or columns)
    known = set(columns)
    for number, row in enumerate(rows, start=1):
        if late := [name for name in row if name not in known]:
            raise VLGBertError(f"Row {number} brings a column that earlier rows lack, {late[0]!r}. Write JSON Lines.")
        values = (row.get(column) for column in columns)
        yield [json.dumps(v, ensure_ascii=False, default=str) if isinstance(v, list | dict) else v for v in values]


def _shown(cell: SheetCell) -> object:
    """Return a cell's value as its sheet showed it."""
    if isinstance(cell.value, str) or cell.number_format in ("General", "@"):
        return cell.value
    from xlfmt import format_value

    value = cell.value / timedelta(days=1) if isinstance(cell.value, timedelta) else cell.value
    try:
        return str(format_value(value, _BUILT_IN.get(cell.number_format, cell.number_format))).strip() or cell.value
    except (ArithmeticError, ValueError):  # The sheet showed #####.
        return cell.value


def _for_csv(cell: object) -> object:
    value = _shown(cell) if isinstance(cell, SheetCell) else cell
    return guarded(value) if isinstance(value, str) else value


def _for_json(cell: object) -> object:
    if isinstance(cell, SheetCell):
        return _shown(cell) if isinstance(cell.value, timedelta) else cell.value
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
