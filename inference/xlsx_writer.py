"""Write rows of cells as a workbook, with their formats, links and notes, and within Excel's limits."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from datetime import date, time, timedelta
from pathlib import Path

from openpyxl import Workbook
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.comments import Comment
from openpyxl.worksheet._write_only import WriteOnlyWorksheet
from openpyxl.worksheet._writer import WorksheetWriter
from openpyxl.worksheet.hyperlink import Hyperlink

from vlgbert.corpora.cells import SheetCell
from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import replacing
from vlgbert.logs import log

_MAX_ROWS, _MAX_COLUMNS, _MAX_LINKS = 1_048_576, 16_384, 65_530
_CELL_UNITS = 32_767  # Counted in UTF-16 code units, of which an emoji takes two.
_EXACT_DIGITS = 15
_FIRST_YEAR = 1900
_NOT_UNICODE = re.compile(r"[\ud800-\udfff\ufffe\uffff]")
# XML cannot hold control characters, so a workbook spells them _x0007_, and escapes what only looks like that.
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|_(?=x[0-9A-Fa-f]{4}[_\x00-\x08\x0b\x0c\x0e-\x1f])")


class _ScratchSheetWriter(WorksheetWriter):
    """Writes a sheet into a scratch folder. openpyxl's own temporary file would outlive a killed run."""

    def cleanup(self) -> None:
        Path(self.out).unlink()


def write_workbook(rows: Iterable[list[object]], path: Path) -> None:
    """Stream rows of values or `SheetCell`s into a workbook with one sheet."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("predictions")
    counts: Counter[str] = Counter()
    with replacing(path) as scratch:
        sheet._writer = _ScratchSheetWriter(sheet, str(scratch.with_suffix(".xml")))
        sheet._writer.write_top()
        with closing(sheet):
            for line, cells in enumerate(rows, start=1):
                if line > _MAX_ROWS or len(cells) > _MAX_COLUMNS:
                    raise VLGBertError(
                        f"{path}, line {line}: a sheet holds {_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns. Write CSV."
                    )
                sheet.append([_cell(sheet, cell, f"{path}, line {line}", counts) for cell in cells])
        workbook.save(scratch)
    if counts["replaced"]:
        log.warning(f"{path}: replaced {counts['replaced']:,} character(s) that a workbook cannot hold.")
    if counts["links"] > _MAX_LINKS:
        log.warning(f"{path}: a sheet holds {_MAX_LINKS:,} links, so the last of {counts['links']:,} are plain text.")


def _is_native(value: object) -> bool:
    """Return whether a cell can hold a value exactly. All else is written as text."""
    if isinstance(value, int | float):
        return abs(value) < 10**_EXACT_DIGITS if isinstance(value, int) else not math.isinf(value)
    if isinstance(value, date | time):
        return not getattr(value, "tzinfo", None) and getattr(value, "year", _FIRST_YEAR) >= _FIRST_YEAR
    return value is None or isinstance(value, timedelta)


def _cell(sheet: WriteOnlyWorksheet, content: object, location: str, counts: Counter[str]) -> Cell:
    """Return a cell in which text is never a formula. `counts` tallies links and replaced characters."""
    original = content if isinstance(content, SheetCell) else SheetCell(content)
    value = original.value
    if _is_native(value):
        cell = WriteOnlyCell(sheet, value if value == value else None)
    else:
        text, replaced = _NOT_UNICODE.subn("\ufffd", str(value))
        counts["replaced"] += replaced
        text = _TO_ESCAPE.sub(lambda match: f"_x{ord(match.group()):04X}_", text)
        if len(text.encode("utf-16-le")) > 2 * _CELL_UNITS:
            raise VLGBertError(f"{location}: a cell holds {_CELL_UNITS:,} characters, and a text has more. Write CSV.")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"
    if original.number_format != "General":
        cell.number_format = original.number_format
    if original.note:
        cell.comment = Comment(original.note, original.note_author)
    if original.link:
        counts["links"] += 1
        if counts["links"] <= _MAX_LINKS:
            is_inside = original.link.startswith("#")
            cell.hyperlink = Hyperlink("", location=original.link[1:]) if is_inside else original.link
    return cell
