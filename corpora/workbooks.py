"""The cells of a sheet, as its reader sees them."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._read_only import ReadOnlyWorksheet

from vlgbert.corpora.delimited import Cells, is_blank
from vlgbert.corpora.formats import formatted
from vlgbert.errors import VLGBertError


def sheet_cells(path: str | Path, sheet: str | None) -> Iterator[Cells]:
    try:
        with (
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as values,
            closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
        ):
            for page in (*values.worksheets, *formulas.worksheets):
                page.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
            name = _chosen_sheet(path, values, sheet)
            yield from _rows(values[name], formulas[name])
    except VLGBertError:
        raise
    # SyntaxError is what both XML parsers derive theirs from.
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        LookupError,
        OSError,
        SyntaxError,
        TypeError,
        ValueError,
    ) as error:
        raise VLGBertError(f"{path} is not a readable workbook. Save it again as .xlsx, without a password.") from error


def _chosen_sheet(path: str | Path, workbook: openpyxl.Workbook, sheet: str | None) -> str:
    if sheet is None:
        visible = (page for page in workbook.worksheets if page.sheet_state == "visible")
        filled = [page.title for page in visible if any(not is_blank(cell) for row in page.values for cell in row)]
        if len(filled) > 1:
            raise VLGBertError(f"{path} has several sheets, {filled}. Name one with --sheet.")
        sheet = filled[0] if filled else workbook.sheetnames[0]
    if sheet not in workbook.sheetnames:
        raise VLGBertError(f"{path} has no sheet {sheet!r}. Its sheets are {workbook.sheetnames}.")
    return sheet


def _rows(values: ReadOnlyWorksheet, formulas: ReadOnlyWorksheet) -> Iterator[Cells]:
    merges = _merged_down(values)
    covering: dict[int, tuple[int, object]] = {}  # By column, the last row that a merged cell covers, and its value.
    for number, (row, written) in enumerate(zip(values.rows, formulas.values, strict=True), start=1):
        cells = dict(enumerate(map(_shown, row, written)))
        covering.update({column: (last, cells.get(column, "")) for column, last in merges.get(number, {}).items()})
        cells.update({column: value for column, (last, value) in covering.items() if number <= last})
        yield number, [cells.get(column, "") for column in range(max(cells, default=0) + 1)]


def _shown(cell: ReadOnlyCell, written: object) -> object:
    value = cell.value
    if value is None:  # A formula gave "", or else was never calculated, and then its own text is the best there is.
        value = "" if cell.data_type == "str" or written is None else written
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n").replace("\r", "\n")
    return formatted(value, cell.number_format)


def _merged_down(sheet: ReadOnlyWorksheet) -> dict[int, dict[int, int]]:
    """By a merged cell's first row and column, its last row. openpyxl would load the whole sheet to tell."""
    merges: dict[int, dict[int, int]] = {}
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            if element.tag.endswith("}mergeCell"):
                column, first, _, last = range_boundaries(element.attrib["ref"])
                merges.setdefault(first, {})[column - 1] = last
            element.clear()
    return merges
