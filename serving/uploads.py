"""Read and label a visitor's table, and keep its name and its content out of the server's log."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vlgbert.corpora.columns import as_text, find_text_columns
from vlgbert.corpora.examples import label_names
from vlgbert.corpora.files import as_list, suffix
from vlgbert.corpora.formats.xlsx import XLSX
from vlgbert.corpora.records import Table
from vlgbert.errors import VLGBertError
from vlgbert.inference.predictor import Prediction, Predictor
from vlgbert.inference.streaming import columns_for, open_for, row_texts
from vlgbert.inference.writers import labelled_suffix, write_beside_input
from vlgbert.logs import log

_PREVIEW_ROWS = 5
# A sentence, a clause or a bracket that tells a command's user what to type.
_ADVICE_FOR_COMMANDS = re.compile(
    r" \([^()]*--[a-z][^()]*\)" r"|(?:(?<=[.?]) |; )[^.;?]*(?:(?<![\w'])--[a-z]|`vlgbert)(?:[^.]|\.\w)*\.?"
)
_FLAG = re.compile(r"(?<![\w'])--([a-z_]+)")
# While a thread reads an upload, its log records are collected here and not logged.
_upload_records: ContextVar[list[logging.LogRecord] | None] = ContextVar("upload_records", default=None)


def _divert_upload_records(record: logging.LogRecord) -> bool:
    records = _upload_records.get()
    if records is not None:
        records.append(record)
    return records is None


log.addFilter(_divert_upload_records)


def for_visitors(message: str) -> str:
    """Return a message without its advice on flags and commands, which a visitor cannot use."""
    shortened = _FLAG.sub(
        lambda flag: f"the setting “{flag[1].replace('_', ' ')}”", _ADVICE_FOR_COMMANDS.sub("", message)
    )
    return shortened if shortened.endswith((".", "?")) else f"{shortened}."


@dataclass
class TableView:
    """What the page shows of an upload. The first row of `preview` is its header, and `counts` has rows by label."""

    sheets: list[str] = field(default_factory=list)
    sheet: str | None = None
    columns: list[str] = field(default_factory=list)
    text_columns: list[str] = field(default_factory=list)
    preview: list[list[str]] = field(default_factory=list)
    summary: str | None = None
    counts: list[tuple[str, int]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    output: Path | None = None


@dataclass(frozen=True)
class Upload:
    """A visitor's file, and their choices of how to read it."""

    predictor: Predictor
    path: Path
    sheet: str | None = None
    header: bool | None = None
    text_columns: Sequence[str] = ()

    def inspect(self) -> TableView:
        """Return the file's sheets, its columns, the likely text columns and its first rows."""
        with self._viewing() as view:
            table = self._open(view)
            rows = table.sample[:_PREVIEW_ROWS]
            view.preview = [table.columns, *([as_text(row.get(column)) for column in table.columns] for row in rows)]
            view.text_columns = find_text_columns(table, columns_for(self.predictor, table, self.text_columns))
        return view

    def label(self, folder: Path, min_score: float | None, precision: float | None) -> TableView:
        """Write a labelled copy of the file into `folder`, and return it with the counts and the first rows."""
        with self._viewing() as view:
            table = self._open(view)
            rows = list(row_texts(self.predictor, table, self.text_columns))
            predictions = self.predictor.predict([row.text for row in rows], min_score=min_score, precision=precision)
            output = folder / f"{self.path.stem}-labelled{labelled_suffix(self.path)}"
            pairs = list(zip(rows, predictions, strict=True))
            write_beside_input(
                ((row.cells, found) for row, found in pairs), table, output, ["label", "score", "reason"]
            )
            answered = sum(prediction["label"] is not None for prediction in predictions)
            view.output, view.summary = output, f"{answered:,} of {len(rows):,} rows got a label."
            if self.predictor.stored.schema.task.has_classes:
                view.counts = Counter(name for found in predictions for name in _outcomes(found)).most_common()
            view.preview = [["Line", "Text", "Label", "Score"]] + [
                [str(row.line), " | ".join(as_list(row.text)), ", ".join(_outcomes(found)), _scores(found)]
                for row, found in pairs[:_PREVIEW_ROWS]
            ]
        return view

    def _open(self, view: TableView) -> Table:
        if suffix(self.path) in XLSX.extensions:
            from vlgbert.corpora.formats.xlsx_cells import filled_sheets

            view.sheets = filled_sheets(self.path)
            view.sheet = self.sheet or next(iter(view.sheets), None)
        table = open_for(self.predictor, self.path, self.text_columns, sheet=view.sheet, header=self.header)
        view.columns = table.columns
        return table

    @contextmanager
    def _viewing(self) -> Iterator[TableView]:
        """Yield a view that gets the block's error and warnings. They may quote cells, so they are not logged."""

        def shown(message: str) -> str:
            return for_visitors(message.replace(str(self.path), self.path.name))

        view, records = TableView(), list[logging.LogRecord]()
        token = _upload_records.set(records)
        try:
            yield view
        except VLGBertError as error:
            view.error = shown(str(error))
        finally:
            _upload_records.reset(token)
        view.warnings = [shown(record.getMessage()) for record in records if record.levelno >= logging.WARNING]


def _outcomes(prediction: Prediction) -> list[str]:
    """Return a row's labels, or the words that the page shows for having none."""
    if prediction["label"] is None:
        return ["(cannot be read)" if prediction["score"] is None else "(unsure)"]
    return label_names(prediction["label"]) or ["(none of the classes)"]


def _scores(prediction: Prediction) -> str:
    return ", ".join(f"{score:.3g}" for score in np.ravel([] if prediction["score"] is None else prediction["score"]))
