"""Read Excel workbooks."""

from vlgbert.corpora.formats.grids import grid_table
from vlgbert.corpora.formats.table_format import TableFile, TableFormat
from vlgbert.corpora.records import Table


def read_workbook(file: TableFile) -> Table:
    """Return the table on the sheet that the user named, or on the only sheet that has content."""
    from vlgbert.corpora.formats.xlsx_cells import sheet_cells  # openpyxl is slow to import.

    return grid_table(file, sheet_cells(file.path, file.sheet))


XLSX = TableFormat((".xlsx", ".xlsm"), read_workbook, options=("sheet", "header"))
