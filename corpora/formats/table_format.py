"""What a table format declares, and what its reader is given."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from vlgbert.corpora.files import STANDARD_INPUT
from vlgbert.corpora.records import Table


@dataclass(frozen=True)
class TableFile:
    """A file to read as a table, with what the user and the command say about it.

    Attributes:
        extension: The extension that selects the format, such as ".csv".
        is_format_stated: Whether `--format` gave that extension.
        known_names: Names that suggest a header row, as `name_key` spells them. They include `named_columns`.
        named_columns: The column names that the user gave, as `name_key` spells them.
        sheet: The value of `--sheet`.
        header: The value of `--header`, or None to detect the header.
        needs_labels: Whether the command needs a label column.
    """

    path: str | Path
    extension: str
    is_format_stated: bool
    known_names: Collection[str]
    named_columns: Collection[str]
    sheet: str | None
    header: bool | None
    needs_labels: bool

    @property
    def source(self) -> str:
        """The file's name in messages."""
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)


@dataclass(frozen=True)
class TableFormat:
    """A file format that holds a table. Every command reads the formats in `corpora.tables.FORMATS`.

    Attributes:
        extensions: The lower-case extensions of its files, each with its dot.
        read: Opens a file of this format.
        options: Which of "sheet" and "header" the reader uses. Commands refuse the others.
    """

    extensions: tuple[str, ...]
    read: Callable[[TableFile], Table]
    options: tuple[str, ...] = ()
