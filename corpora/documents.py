"""Read raw text paragraph by paragraph, from files and Hub datasets."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Unpack

from vlgbert.corpora import tables
from vlgbert.corpora.columns import KNOWN_NAMES, find_text_columns, join_text
from vlgbert.corpora.files import MAX_RECORD_CHARS, read_lines, warn_about_lines
from vlgbert.corpora.records import Table
from vlgbert.errors import VLGBertError

SUFFIXES = (".txt", ".text", *tables.SUFFIXES)


def paragraphs(lines: Iterable[str], source: str, wrapped: bool = False) -> Iterator[str]:
    """Yield each line that has text, or in `wrapped` text each run of lines between blank lines."""
    for has_text, run in groupby((" ".join(line.split()) for line in lines), key=bool):
        if has_text and not wrapped:
            yield from run
        elif has_text:
            paragraph = ""
            for line in run:
                paragraph += f" {line}"
                if len(paragraph) > MAX_RECORD_CHARS:
                    raise VLGBertError(f"{source}: a paragraph is over the limit of {MAX_RECORD_CHARS:,} characters.")
            yield paragraph[1:]


def table_paragraphs(table: Table, text_column: Sequence[str] | None, wrapped: bool) -> Iterator[str]:
    """Return an iterator over the paragraphs in a table's text columns. The columns are checked at once."""
    columns = find_text_columns(table, text_column)

    def read() -> Iterator[str]:
        empty: list[int] = []
        for number, row in table.rows:
            texts = [join_text(table, number, row, [column]) for column in columns]
            if not any(texts):
                empty.append(number)
            yield from paragraphs("\n\n".join(texts).splitlines(), table.source, wrapped)
        warn_about_lines(table.source, "have no text", empty)

    return read()


def file_paragraphs(
    path: str | Path,
    text_column: Sequence[str] | None = None,
    wrapped: bool = False,
    **options: Unpack[tables.ReaderOptions],
) -> Iterator[str]:
    """Return an iterator over the paragraphs of a text file or a table."""
    if tables.file_extension(path, options.get("file_format")) in tables.SUFFIXES:
        table = tables.open_table(path, KNOWN_NAMES, named=text_column or (), **options)
        return table_paragraphs(table, text_column, wrapped)
    return paragraphs(islice(read_lines(path), int(bool(options.get("header"))), None), str(path), wrapped)
