"""`vlgbert suggest`: choose the unlabelled rows whose labels would teach a classifier most."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TypedDict

import numpy as np

from vlgbert.corpora.cells import is_missing
from vlgbert.corpora.columns import find_label_columns, has_label_column
from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list, warn_about_lines
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.corpora.records import Table
from vlgbert.corpora.splits import first_copies
from vlgbert.corpora.tasks import Label
from vlgbert.errors import VLGBertError
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.streaming import Model, RowText, as_predictor, named_only, open_for, overwrite_rule, row_texts
from vlgbert.inference.writers import check_destination, write_rows
from vlgbert.labelling.clusters import clusters, directions
from vlgbert.logs import log, progress
from vlgbert.unused_flags import check_flags

_CANDIDATES_PER_CHOICE = 10
_MOST_ROWS, _MOST_CHOICES = 10_000, 1000
TYPICAL, UNCERTAIN = "it is typical of a group of texts", "the model is unsure of it, and of others like it"


class Suggestion(TypedDict):
    """A row to label. `row` counts the table's rows from 1, and `line` is the number that its file shows."""

    row: int
    line: int
    text: Text
    predicted_label: Label
    reason: str


def margins(logits: np.ndarray, is_exclusive: bool) -> np.ndarray:
    """Return how far each row's logits are from giving another answer."""
    return np.diff(np.sort(logits, axis=1)[:, -2:])[:, 0] if is_exclusive else np.abs(logits).min(axis=1)


def least_sure(row_margins: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the rows among which to choose `count`: several times as many, with the least margins."""
    return np.argsort(row_margins, kind="stable")[: _CANDIDATES_PER_CHOICE * count]


def spread_out(embeddings: np.ndarray, count: int, seed: int) -> list[int]:
    """Return the indices of `count` texts that each stand for a cluster of the others, the largest cluster's first."""
    return [int(members[0]) for members in clusters(directions(embeddings), count, seed)]


@takes_rows("file")
def suggest(
    model: Model,
    file: str | Path,
    *,
    count: int = 20,
    output_file: str | Path | None = None,
    text_column: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    seed: int = 42,
) -> list[Suggestion]:
    """Return the `count` unlabelled rows most worth labelling, and write them to `output_file` if it is given.

    For a model that has learnt fewer rows than it has classes, they are spread over the whole file. After that they
    are spread over the rows that the model is least sure of.
    """
    if not 1 <= count <= _MOST_CHOICES:
        raise VLGBertError(f"--count must be from 1 to {_MOST_CHOICES:,}.")
    check_flags({"overwrite": overwrite}, [overwrite_rule(output_file)])
    predictor = as_predictor(model, device)
    labels, task = predictor.labels, predictor.stored.schema.task
    if not task.has_classes:
        raise VLGBertError(f"{predictor.stored.name} is a regressor, which does not say how sure it is.")
    predictor.width()  # Refuses an export, which cannot embed.
    check_destination(output_file, overwrite, file, predictor.stored, (".jsonl", ".csv", ".tsv", ".xlsx"))
    named = [*as_list(text_column), *as_list(label_column)]
    table = open_for(predictor, file, named, sheet=sheet, header=header, file_format=file_format)
    learnt = TrainingRows.load(predictor.stored)
    rows = _unlabelled_rows(predictor, table, text_column, as_list(label_column), learnt, seed)

    outputs = list(progress(predictor.read([row.text for _, row in rows]), "Predicting", "rows", len(rows)))
    is_read = [not output.reason for output in outputs]
    unread_lines = [row.line for (_, row), output in zip(rows, outputs, strict=True) if output.reason]
    warn_about_lines(table.source, "cannot be read by the model, and are left out", unread_lines)
    rows, logits = list(compress(rows, is_read)), np.array([output.logits for output in outputs])[is_read]
    if not rows:
        raise VLGBertError(f"{table.source} has no unlabelled row that is new to the model and that it can read.")

    is_starting = learnt.is_complete and len(learnt.digests) < len(labels)
    candidates = np.arange(len(rows)) if is_starting else least_sure(margins(logits, task.is_exclusive), count)
    chosen = candidates[spread_out(predictor.embed([rows[index][1].text for index in candidates]), count, seed)]
    suggestions = [
        Suggestion(
            row=rows[index][0],
            line=rows[index][1].line,
            text=rows[index][1].text,
            predicted_label=task.label(logits[index], labels),
            reason=TYPICAL if is_starting else UNCERTAIN,
        )
        for index in chosen
    ]
    if output_file:
        write_rows(map(dict, suggestions), output_file, list(Suggestion.__annotations__))
    return suggestions


def _unlabelled_rows(
    predictor: Predictor,
    table: Table,
    text_column: str | Sequence[str] | None,
    label_column: list[str],
    learnt: TrainingRows,
    seed: int,
) -> list[tuple[int, RowText]]:
    """Return each row, with its number, whose text has no label in this file or in the model's training."""
    trained = named_only(predictor.stored.schema.label_columns)
    label_column = label_column or (trained if table.has(trained) else [])
    columns = table.expand(find_label_columns(table, label_column)) if label_column or has_label_column(table) else []
    rows = list(enumerate(row_texts(predictor, table, text_column), start=1))
    is_labelled = [not all(is_missing(row.cells.get(column)) for column in columns) for _, row in rows]
    texts = [row.text for _, row in rows]
    known = learnt.inherited(list(compress(texts, is_labelled)))
    new = list(compress(rows, ~known.contains(texts) & np.array(first_copies(texts), bool)))
    if len(new) > _MOST_ROWS:
        log.info(f"Choosing among {_MOST_ROWS:,} of the {len(new):,} unlabelled rows, drawn at random.")
        new = [new[index] for index in sorted(np.random.default_rng(seed).permutation(len(new))[:_MOST_ROWS])]
    return new
