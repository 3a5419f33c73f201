"""Turn a grid of cells, as in CSV or a workbook, into a table with named columns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from vlgbert.corpora.cells import Cells, SheetRecord, SheetRow
from vlgbert.corpora.formats.table_format import TableFile
from vlgbert.corpora.headers import split_header
from vlgbert.corpora.records import Record, Table


def grid_table(file: TableFile, grid: Iterable[Cells]) -> Table:
    """Find the grid's header, and return the rows under it as a table."""
    header, width, rows = split_header(grid, file.source, file.known_names, file.named_columns, file.header)
    columns, repeats = _unique_names([str(cell).strip() for cell in header[1]] if header else [""] * width)

    def record(cells: list[object]) -> Record:
        values = dict(zip(columns, chain(cells, [""] * width), strict=False))
        if isinstance(cells, SheetRow):
            values = SheetRecord(values)
            values.originals = {columns[index]: cell for index, cell in cells.originals.items() if index < width}
        return values

    records = ((line, record(cells)) for line, cells in rows)
    return Table(file.source, columns, records, headings=record(header[1]) if header else {}, repeats=repeats)


def _unique_names(headings: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Return a unique name for each column, and the columns that share each repeated heading."""
    names = [heading or str(number) for number, heading in enumerate(headings, start=1)]
    counts = Counter(names)
    columns: list[str] = []
    repeats: dict[str, list[str]] = {}
    for number, name in enumerate(names, start=1):
        column = name
        if counts[name] > 1:
            while column in counts:
                column = f"{column} ({number})"
            repeats.setdefault(name, []).append(column)
        columns.append(column)
    return columns, repeats
