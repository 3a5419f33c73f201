"""Read CSV and TSV, with any of the usual delimiters."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from importlib import util
from itertools import chain, pairwise
from statistics import median_low

from vlgbert.corpora.cells import Cells, name_key, trimmed, unguarded
from vlgbert.corpora.files import MAX_RECORD_CHARS, chunks, read_lines
from vlgbert.corpora.formats.grids import grid_table
from vlgbert.corpora.formats.table_format import TableFile, TableFormat
from vlgbert.corpora.header_votes import is_familiar
from vlgbert.corpora.records import Table
from vlgbert.errors import VLGBertError

_SAMPLE_LINES = 500
_NO_DELIMITER = "\x1f"
# The csv module's limit on a cell's size is global. Raising it in a private copy leaves other readers unaffected.
_spec = util.find_spec("_csv")
assert _spec and _spec.loader
_csv = util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_RECORD_CHARS)


def read_delimited(file: TableFile) -> Table:
    """Return the table in a CSV or TSV file."""
    return delimited_table(file, read_lines(file.path))


def delimited_table(file: TableFile, lines: Iterator[str]) -> Table:
    """Return the table in the `lines` of a file that is open already."""
    return grid_table(file, _split_lines(file.source, lines, file.known_names, prefers_tabs=file.extension != ".csv"))


def _split_lines(
    source: str, lines: Iterator[str], known_names: Collection[str], prefers_tabs: bool
) -> Iterator[Cells]:
    """Yield each row's line and cells. The delimiter and the quoting are detected from the first lines."""
    sample = next(chunks(lines, len, _SAMPLE_LINES), [])
    if sample and sample[0].lower().startswith("sep=") and len(sample[0].rstrip("\n")) == 5:  # Excel's hint.
        delimiter, sample[0] = sample[0][4], "\n"
    else:
        delimiter = _delimiter(sample, "\t,;|" if prefers_tabs else ",;\t|", known_names)
    is_padded = _is_padded(sample, delimiter)
    dialect = {"delimiter": delimiter, "skipinitialspace": is_padded, "strict": True, "quoting": csv.QUOTE_MINIMAL}
    if delimiter == "\t" and _has_bare_quotes(sample, dialect):
        dialect["quoting"] = csv.QUOTE_NONE
    tabs = Counter(line.count("\t") for line in sample).most_common(1)[0][0] if sample else 0
    number = 1

    def requoted() -> Iterator[str]:
        """Yield the lines, quoting the cells of a TSV row in which a bare quote would swallow the next row."""
        for line_number, (line, following) in enumerate(pairwise(chain(sample, lines, ["\t" * tabs])), start=1):
            is_row = line_number == number and '"' in line and line.count("\t") == tabs and line.split("\t")[-1].strip()
            if is_row and following.count("\t") == tabs and _has_bare_quotes([line], dialect):
                line = "\t".join('"' + cell.replace('"', '""') + '"' for cell in line.rstrip("\n").split("\t")) + "\n"
            yield line

    may_have_bare_quotes = delimiter == "\t" and tabs and dialect["quoting"] != csv.QUOTE_NONE
    reader = _csv.reader(requoted() if may_have_bare_quotes else chain(sample, lines), **dialect)
    try:
        for cells in reader:
            yield number, list(map(unguarded, cells))
            number = reader.line_num + 1
    except _csv.Error as error:
        if "field limit" in str(error):
            raise VLGBertError(
                f"{source}, line {number}: a cell is over the limit of {MAX_RECORD_CHARS:,} characters. "
                "Is a quote open?"
            ) from error
        raise VLGBertError(f'{source}, line {number}: a quote is not closed, or not doubled (""). Fix it.') from error


def split_sample(sample: Sequence[str], delimiter: str, is_padded: bool = True) -> list[list[str]]:
    """Split sample lines at `delimiter`, and return the rows that are not empty. Malformed lines give no rows."""
    with suppress(_csv.Error):
        return [row for row in _csv.reader(sample, delimiter=delimiter, skipinitialspace=is_padded) if trimmed(row)]
    return []


def evenness(rows: Sequence[Sequence[str]]) -> float:
    """Return the share of rows that have the usual number of cells, or 0 if the rows make no table."""
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
    # Punctuation inside texts splits a few rows; a delimiter splits nearly all.
    return count / len(rows) if width > 1 and count > 0.6 * len(rows) else 0.0


def _delimiter(sample: list[str], choices: str, known_names: Collection[str]) -> str:
    """Return the likeliest delimiter, judged by known names in the first row, then even rows, then a later header."""
    split = {choice: split_sample(sample, choice) or [[]] for choice in choices}

    def is_header(row: Sequence[str]) -> bool:
        return len(row) > 1 and is_familiar(list(map(name_key, row)), known_names)

    def fit(choice: str) -> tuple[bool, float, bool]:
        first, even = split[choice][0], evenness(split[choice])
        return (
            len(first) > 1 and any(name_key(cell) in known_names for cell in first),
            even and even + 0.01 * (choice == "\t"),  # Texts seldom hold a tab.
            any(map(is_header, split[choice])),
        )

    best = max(choices, key=fit)
    first, *others = split[best]
    # A single column's commas belong to its texts. Such commas split few rows, or have a space after them.
    later_cells = [cell for row in split_sample(sample, best, is_padded=False) for cell in row[1:]]
    if len(first) == 1 and name_key(first[0]) in known_names:
        is_one_column = not evenness(split[best]) or 2 * sum(cell[:1] == " " for cell in later_cells) > len(later_cells)
    else:
        is_one_column = median_low(map(len, split[best])) == 1 and all(
            cell[:1] in " 0123456789" for cell in later_cells
        )
    return _NO_DELIMITER if is_one_column and not any(map(is_header, [first, *others[:2]])) else best


def _is_padded(sample: list[str], delimiter: str) -> bool:
    """Return whether spaces after the delimiter are padding, as in `a, "b"`, and not a part of the cells."""
    rows = split_sample(sample, delimiter, is_padded=False)
    first = next((row for row in rows if len(row) > 1), [])
    return any(cell.startswith(" ") for cell in first[1:]) or any(
        cell.startswith(" ") and cell.lstrip().startswith('"') for row in rows for cell in row
    )


def _has_bare_quotes(sample: list[str], dialect: dict[str, object]) -> bool:
    """Return whether the lines have quotation marks that CSV's rules cannot parse, as is common in TSV."""
    try:
        list(_csv.reader(sample, **dialect))
    except _csv.Error as error:
        return "unexpected end" not in str(error) or len(sample) < _SAMPLE_LINES
    return False


DELIMITED = TableFormat((".csv", ".tsv"), read_delimited, options=("header",))
