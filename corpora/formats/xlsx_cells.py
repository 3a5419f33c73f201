"""Read the cells of a workbook's sheet, with their number formats, links and notes."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.comments.comment_sheet import CommentSheet
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.utils import coordinate_to_tuple, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.xml.constants import COMMENTS_NS, REL_NS

from vlgbert.corpora.cells import Cells, SheetCell, SheetRow, is_blank
from vlgbert.errors import VLGBertError


@dataclass
class _Layout:
    """The facts about a sheet that openpyxl's read-only mode omits. Rows count from 1, and columns from 0."""

    width: int = 0
    # The last row of each merged range, by its first row and its first column.
    merges: dict[int, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    # The `SheetCell` fields for a cell's link and note, by its row and column.
    attached: dict[tuple[int, int], dict[str, str]] = field(default_factory=lambda: defaultdict(dict))


def sheet_cells(path: str | Path, sheet: str | None) -> Iterator[Cells]:
    """Yield the number and the cells of each row of `sheet`, or of the only visible sheet that has content."""
    with _opened(path, data_only=True) as values, _opened(path, data_only=False) as formulas:
        name = _chosen_sheet(path, values, sheet)
        yield from _rows(values[name], formulas[name])


def filled_sheets(path: str | Path) -> list[str]:
    """Return the names of a workbook's visible sheets that have content."""
    with _opened(path, data_only=True) as workbook:
        return _filled_sheets(workbook)


@contextmanager
def _opened(path: str | Path, data_only: bool) -> Iterator[openpyxl.Workbook]:
    """Yield a workbook with its values or its formulas. It is read lazily, so a fault may show only in the block."""
    try:
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=data_only)) as workbook:
            for page in workbook.worksheets:
                page.reset_dimensions()  # Some programs store a wrong size, which would cut rows off.
            yield workbook
    except VLGBertError:
        raise
    # Both XML parsers derive their errors from SyntaxError.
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


def _filled_sheets(workbook: openpyxl.Workbook) -> list[str]:
    visible = (page for page in workbook.worksheets if page.sheet_state == "visible")
    return [page.title for page in visible if any(not is_blank(cell) for row in page.values for cell in row)]


def _chosen_sheet(path: str | Path, workbook: openpyxl.Workbook, sheet: str | None) -> str:
    if sheet is None:
        filled = _filled_sheets(workbook)
        if len(filled) > 1:
            raise VLGBertError(f"{path} has several sheets, {filled}. Name one with --sheet.")
        sheet = filled[0] if filled else workbook.sheetnames[0]
    if sheet not in workbook.sheetnames:
        raise VLGBertError(f"{path} has no sheet {sheet!r}. Its sheets are {workbook.sheetnames}.")
    return sheet


def _rows(values: ReadOnlyWorksheet, formulas: ReadOnlyWorksheet) -> Iterator[Cells]:
    """Yield a sheet's rows. A merged cell is repeated in each row that it covers."""
    layout = _read_layout(values)
    covering: dict[int, tuple[int, SheetCell]] = {}  # By column, the last row that a merged cell covers, and the cell.
    for number, (row, formula_row) in enumerate(zip(values.rows, formulas.values, strict=True), start=1):
        cells = [
            _sheet_cell(row[column], formula_row[column], layout.attached.get((number, column), {}))
            if column < len(row)
            else SheetCell("", **layout.attached.get((number, column), {}))
            for column in range(layout.width)
        ]
        covering.update(
            {at: (last, cells[at]) for at, last in layout.merges.get(number, {}).items() if at < layout.width}
        )
        for column, (last, cell) in covering.items():
            cells[column] = cell if number <= last else cells[column]
        sheet_row = SheetRow(cell.value for cell in cells)
        sheet_row.originals = {column: cell for column, cell in enumerate(cells) if cell != SheetCell(cell.value)}
        yield number, sheet_row


def _sheet_cell(cell: ReadOnlyCell, formula: object, attached: dict[str, str]) -> SheetCell:
    value = cell.value
    if value is None:  # A formula either gave "", or was never calculated and is kept as its text.
        value = "" if cell.data_type == "str" or formula is None else formula
    if isinstance(value, str):
        value = unescape(value).replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(formula, str) and (link := re.match(r'=HYPERLINK\("([^"]+)"\s*[,;)]', formula)):
        attached = {"link": link.group(1), **attached}
    return SheetCell(value, cell.number_format or "General", **attached)


def _read_layout(sheet: ReadOnlyWorksheet) -> _Layout:
    """Read a sheet's width, merged ranges, links and notes from its XML."""
    layout, archive = _Layout(), sheet.parent._archive
    listing = get_rels_path(sheet._worksheet_path)
    related = list(get_dependents(archive, listing)) if listing in archive.namelist() else []
    targets = {relation.Id: relation.Target for relation in related}
    row = column = 0
    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            tag, attributes = element.tag.rpartition("}")[2], element.attrib
            if tag == "c":
                column = coordinate_to_tuple(attributes["r"])[1] if "r" in attributes else column + 1
                layout.width = max(layout.width, column if len(element) else 0)
            elif tag == "row":
                row, column = int(float(attributes.get("r", row + 1))), 0
            elif tag == "mergeCell":
                left, top, _, bottom = range_boundaries(attributes["ref"])
                layout.merges[top][left - 1] = bottom
            elif tag == "hyperlink":
                left, top, right, bottom = range_boundaries(attributes["ref"])
                link = targets.get(attributes.get(f"{{{REL_NS}}}id"), "")
                link += f"#{attributes['location']}" if attributes.get("location") else ""
                for place in product(range(top, min(bottom, row) + 1), range(left - 1, min(right, layout.width))):
                    layout.attached[place]["link"] = link
            element.clear()
    for relation in related:
        if relation.Type == COMMENTS_NS:
            notes = CommentSheet.from_tree(ElementTree.fromstring(archive.read(relation.Target)))
            for reference, note in notes.comments:
                row, column = coordinate_to_tuple(reference)
                layout.attached[row, column - 1].update(note=note.text, note_author=note.author or "")
    return layout
