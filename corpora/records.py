"""`Table`: named columns and a stream of rows, which is what every format's reader returns."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from vlgbert.corpora.cells import is_blank, name_key
from vlgbert.corpora.files import MAX_RECORD_CHARS, chunks
from vlgbert.errors import VLGBertError

_SAMPLE_ROWS = 1000

# A row's cells, by column.
Record = dict[str, Any]
# The line that a row starts on, and its cells. Where a source has no lines, its rows are counted from 1.
Row = tuple[int, Record]


def _size(row: Row) -> int:
    return sum(len(cell) for cell in row[1].values() if isinstance(cell, str))


@dataclass
class Table:
    """Named columns and a stream of rows, from a file or a Hub dataset.

    Attributes:
        source: The table's name in messages.
        columns: The columns' names, to which those of the first rows are added. A column without a name is called by
            its number, and one with a repeated name as in `Labels (4)`.
        rows: All the rows. They can be read only once.
        class_names: For a column of class ids, the names that the source gives them.
        headings: Each column's cell in the header row.
        repeats: For each repeated name, the columns that share it.
        sample: The first rows, which can be inspected without using up `rows`.
    """

    source: str
    columns: list[str]
    rows: Iterator[Row]
    class_names: dict[str, list[str]] = field(default_factory=dict)
    headings: Record = field(default_factory=dict)
    repeats: dict[str, list[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        first = next(chunks(self.rows, _size, _SAMPLE_ROWS), [])
        self.sample = [row for _, row in first]
        self.columns = list(dict.fromkeys([*self.columns, *(name for row in self.sample for name in row)]))
        self.rows = self._within_limit(chain(first, self.rows))

    def _within_limit(self, rows: Iterable[Row]) -> Iterator[Row]:
        for number, row in rows:
            if _size((number, row)) > MAX_RECORD_CHARS:
                raise VLGBertError(f"{self.source}, line {number}: over the limit of {MAX_RECORD_CHARS:,} characters.")
            yield number, row

    def has(self, names: Collection[str]) -> bool:
        """Return whether `names` is not empty, and the table has all those columns under any spelling."""
        return bool(names) and set(map(name_key, names)) <= set(map(name_key, [*self.columns, *self.repeats]))

    def column(self, name: str) -> str:
        """Return the column that a user means by `name`, which is a column's name or its position from 1."""
        choices = [*self.columns, *self.repeats]
        matches = [name] if name in choices else [choice for choice in choices if name_key(choice) == name_key(name)]
        if not matches and name.isdecimal() and 0 < int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        if len(matches) != 1:
            raise VLGBertError(f"{self.source} has no single column {name!r}. Its columns are {self.columns}.")
        return matches[0]

    def expand(self, columns: Iterable[str]) -> list[str]:
        """Replace each repeated name with all the columns that have it."""
        return [each for column in columns for each in self.repeats.get(column, [column])]

    def is_unnamed(self, column: str) -> bool:
        """Return whether the table has a header in which this column's cell is blank."""
        return column in self.headings and is_blank(self.headings[column])
