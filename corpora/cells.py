"""A table's cells: which count as empty, a workbook's formatting, and the escaping of formulas in CSV."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# The line that a row starts on, and its cells.
Cells = tuple[int, list[object]]

TEXT_NAMES = ("text", "sentence", "content", "body", "review", "message", "comment", "tweet", "description", "document")
TITLE_NAMES = ("title", "subject", "headline", "summary")
NO_VALUE = {"na", "n/a", "nan", "null"}
# Error values, as written by Excel in its various languages, LibreOffice and Google Sheets.
_ERROR = re.compile(
    r"#[¡¿]?(NULL|NUM|NAME|REF|VALUE|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|ERROR|PYTHON|[A-ZА-Я]+/0"
    r"|BEZUG|WERT|ZAHL|VALEUR|NOMB?R?E?|VALORE?|NÚM|RIF|VERW|WAARDE|NAAM|GETAL|ССЫЛКА|ЗНАЧ|ИМЯ|ЧИСЛО)[!?]"
    r"|#(N/[ADB]|n/a|NV|Н/Д|GETTING_DATA)|Err:\d{3}"
)
_FORMULA_START = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
# Signs alone, amounts and phone numbers. None of them can call a function or name a cell.
_HARMLESS = re.compile(
    r"'*\s*[+-]+([\d\s.,'()/%$€£¥-]{0,40}(\d([eE][+-]?\d+|\s*(x|ext\.?)\s*\d+|\s[A-Za-z]{1,3}))?)\s*"
)


@dataclass(frozen=True)
class SheetCell:
    """A workbook cell's value with its number format, link and note. A link within the workbook starts with `#`."""

    value: Any
    number_format: str = "General"
    link: str | None = None
    note: str | None = None
    note_author: str = ""


class SheetRow(list[object]):
    """A row's values by position. `originals` has the cells that also have a number format, a link or a note."""

    originals: Mapping[int, SheetCell]


class SheetRecord(dict[str, Any]):
    """A row's values by column. `originals` has the cells that also have a number format, a link or a note."""

    originals: Mapping[str, SheetCell]


def original_cells(row: Mapping[str, object]) -> dict[str, object]:
    """Return a row as the user's file has it, for writing out again."""
    return {**row, **(row.originals if isinstance(row, SheetRecord) else {})}


def name_key(name: object) -> str:
    """Return a column's name in a form that ignores case, spacing and underscores."""
    return "_".join(str(name).casefold().replace("_", " ").split())


def is_blank(cell: object) -> bool:
    """Return whether a cell is None or holds only white space."""
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_error(cell: object) -> bool:
    """Return whether a cell shows a spreadsheet's error, such as `#REF!`."""
    return isinstance(cell, str) and bool(_ERROR.fullmatch(cell.strip()))


def is_missing(cell: object) -> bool:
    """Return whether a cell is blank, shows an error, or says "NA" or the like."""
    return is_blank(cell) or is_error(cell) or name_key(cell) in NO_VALUE


def trimmed(cells: Sequence[object]) -> list[object]:
    """Return the cells up to the last one that is filled."""
    end = len(cells)
    while end and is_blank(cells[end - 1]):
        end -= 1
    return list(cells[:end])


def guarded(text: str) -> str:
    """Return a text for a CSV file, with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA_START.match(text) and not _HARMLESS.fullmatch(text) else text


def unguarded(text: str) -> str:
    """Remove the apostrophe that `guarded` added, if it added one."""
    return text[1:] if text.startswith("'") and guarded(text[1:]) == text else text
