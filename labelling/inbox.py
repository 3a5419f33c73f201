"""Read the file whose texts are to be labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vlgbert.corpora import tables
from vlgbert.corpora.columns import KNOWN_NAMES, find_label_columns, find_text_columns, has_label_column, join_text
from vlgbert.corpora.examples import Reading, read_examples
from vlgbert.corpora.files import warn_about_lines
from vlgbert.corpora.records import Row, Table
from vlgbert.corpora.tasks import SINGLE_LABEL
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

MAX_ROWS = 100_000


@dataclass(frozen=True)
class Inbox:
    """A table's rows, with each row's text. `given` has the labels that the table holds already, by text."""

    table: Table
    rows: list[Row]
    text_columns: list[str]
    texts: list[str]
    given: dict[str, str]

    @classmethod
    def read(
        cls, file: str | Path, text_column: Sequence[str], label_column: Sequence[str], options: tables.ReaderOptions
    ) -> Self:
        tables.check_options([file], options)
        table = tables.open_table(file, KNOWN_NAMES, named=[*text_column, *label_column], **options)
        if not table.sample:
            raise VLGBertError(f"{table.source} holds no rows.")
        rows = [row for _, row in zip(range(MAX_ROWS + 1), table.rows, strict=False)]
        if len(rows) > MAX_ROWS:
            raise VLGBertError(
                f"{table.source} has over {MAX_ROWS:,} rows. Label a random sample of them, "
                "and give the rest to `vlgbert predict`."
            )
        if label_column or has_label_column(table):
            label_column = find_label_columns(table, label_column, list(map(table.column, text_column)))
        columns = find_text_columns(table, text_column, label_column)
        texts = [join_text(table, line, row, columns) for line, row in rows]
        if not any(texts):
            raise VLGBertError(f"{table.source} has no text in {columns}. See --text_column.")
        if not label_column:
            log.info(f"{table.source}: text from {columns}.")
            empty = [line for (line, _), text in zip(rows, texts, strict=True) if not text]
            warn_about_lines(table.source, "have no text, and get no label", empty)
            return cls(table, rows, columns, texts, {})
        # In a file that an earlier finish wrote, the model's labels are not a person's.
        blank = dict.fromkeys(table.expand(label_column))
        table.rows = ((line, row | blank if row.get("labelled_by") == "model" else row) for line, row in rows)
        # With a class named, a label column may be empty.
        examples = read_examples(table, Reading(columns, label_column, problem_type=SINGLE_LABEL), ["other"])
        given = {str(text): str(label) for text, label in zip(examples.texts, examples.labels, strict=True)}
        return cls(table, rows, columns, texts, given)
