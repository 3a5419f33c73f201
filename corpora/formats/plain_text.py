"""Read a text file whose extension does not say how it is laid out."""

from collections.abc import Sequence
from itertools import chain

from vlgbert.corpora.cells import name_key
from vlgbert.corpora.files import chunks, read_lines
from vlgbert.corpora.formats.delimited import delimited_table, evenness, split_sample
from vlgbert.corpora.formats.fasttext import fasttext_rows, is_fasttext
from vlgbert.corpora.formats.table_format import TableFile, TableFormat
from vlgbert.corpora.records import Table
from vlgbert.logs import log

_SAMPLE_LINES = 100


def read_plain_text(file: TableFile) -> Table:
    """Return one row for each line, unless the first lines show fastText's format or delimited columns."""
    lines = read_lines(file.path)
    if not file.is_format_stated:
        sample = next(chunks(lines, len, _SAMPLE_LINES), [])
        lines = chain(sample, lines)
        if not file.header and is_fasttext(sample):
            return Table(file.source, [], fasttext_rows(lines))
        if _is_delimited(file, sample):
            return delimited_table(file, lines)
    column = (next(lines, "").strip() if file.header else "") or "text"
    numbered = enumerate(lines, start=2 if file.header else 1)
    return Table(file.source, [column], ((number, {column: line.rstrip("\n")}) for number, line in numbered))


def _is_delimited(file: TableFile, sample: Sequence[str]) -> bool:
    """Return whether the lines are the rows of a table.

    Prose has commas too, so lines without a header or tabs count as a table only if the command needs labels.
    """
    for delimiter in "\t,;|":
        rows = split_sample(sample, delimiter)
        if not evenness(rows):
            continue
        has_header = len(rows[0]) == len(rows[-1]) and any(name_key(cell) in file.known_names for cell in rows[0])
        filled_rows = sum(sum(bool(cell.strip()) for cell in row) > 1 for row in rows)
        if len(rows) > 1 and filled_rows > len(rows) / 2 and (has_header or file.needs_labels or delimiter == "\t"):
            log.warning(f"{file.source} is read as a table, split at {delimiter!r}. --format txt reads whole lines.")
            return True
        if len(rows) > 1 or delimiter == "\t":
            log.warning(
                f"{file.source} is read as one text a line. If it is a table, pass --format csv or name it .csv."
            )
            break
    return False


PLAIN_TEXT = TableFormat((".txt", ".text"), read_plain_text, options=("header",))
