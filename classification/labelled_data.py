"""The training, validation and test examples of a fine-tuning run, read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from datasets import Dataset

from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.corpora import splits
from vlgbert.corpora.columns import KNOWN_NAMES
from vlgbert.corpora.examples import Examples, Reading, Text, read_examples, read_like
from vlgbert.corpora.files import as_list
from vlgbert.corpora.formats.hub_datasets import hub_table, load_hub_dataset
from vlgbert.corpora.labels.class_names import class_words, read_classes
from vlgbert.corpora.labels.spellings import TRUTH, key, spelling
from vlgbert.corpora.records import Table
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.tables import ReaderOptions, check_options, open_table
from vlgbert.corpora.task_list import TASKS
from vlgbert.errors import VLGBertError
from vlgbert.hub.cards import public_name
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.logs import log
from vlgbert.training.flags import flag


@dataclass
class Splits:
    """The examples of a run. Without `validation`, every row trains. `names` has the classes' names in words."""

    train: Examples
    validation: Examples | None
    test: Examples | None
    names: dict[int, str]
    # What the card says of the data.
    summary: dict[str, str | int]
    # By split, the public name of the data behind it.
    sources: dict[str, str]
    is_validation_given: bool
    # Which training rows may score the model: all, or those of the random sample if the file marks one.
    is_sampled: np.ndarray

    @property
    def texts(self) -> list[Text]:
        """The training texts, labelled or not. Without any, the classes' names."""
        return [*self.train.texts, *self.train.unlabelled] or list(self.names.values())

    @property
    def contents(self) -> list[object]:
        """All that training learns from, by which a run tells whether it may resume."""
        parts = (self.train, self.validation)
        return [*((part.texts, part.labels) for part in parts if part), self.names, self.train.unlabelled]


@dataclass
class LabelledData:
    """Where a run's labelled data are, and how to read them."""

    train_file: str | None = flag(
        None, "The labelled texts: CSV, TSV, JSON, JSON Lines, Parquet, xlsx, fastText, or a folder for each class."
    )
    validation_file: str | None = flag(
        None, "The validation rows. By default a small file is cross-validated, and a large one is split."
    )
    test_file: str | None = flag(None, "The test rows, which are scored once, at the end.")
    classes: list[str] | None = flag(
        None, "The classes' names. Without --train_file, they give a zero-shot classifier."
    )
    classes_file: str | None = flag(None, "A file with a class on each line or row, and optionally its description.")
    dataset_name: str | None = flag(None, "A Hub dataset, in place of files.")
    dataset_config_name: str | None = flag(None, "The dataset's config.")
    train_split: str = flag("train", "The dataset's training split.")
    validation_split: str | None = flag(None, "The dataset's validation split. By default 'validation', if it has one.")
    test_split: str | None = flag(None, "The dataset's test split. By default 'test', if it has one.")
    sheet: str | None = flag(None, "The sheet of a workbook that has several.")
    validation_sheet: str | None = flag(None, "The sheet of --validation_file, if it is another.")
    test_sheet: str | None = flag(None, "The sheet of --test_file, if it is another.")
    file_format: Literal["csv", "tsv", "json", "jsonl", "txt"] | None = flag(
        None, "The files' format, where their names do not show it.", "--format"
    )
    header: bool | None = flag(None, "Whether files start with column names, where that is not obvious.")
    text_column: list[str] | None = flag(None, "The text column, by name or by number from 1. Several are joined.")
    text_pair: bool = flag(False, "Encode two text columns as a pair.")
    label_column: list[str] | None = flag(None, "The label column, or several columns of 0 and 1.")
    sample_column: str | None = flag(
        None, "A column of true and false that marks a random sample. Only those rows score and calibrate the model."
    )
    label_separator: str | None = flag(None, "The mark between several labels in one cell.")
    problem_type: str | None = flag(
        None, f"One of {', '.join(TASKS)}. By default lists are multi-label, and numbers with fractions are regression."
    )
    minus_one: Literal["hidden", "class"] | None = flag(None, "Whether the label -1 hides a label or is a class.")
    empty_labels: Literal["unlabelled", "no_class"] | None = flag(
        None, "What a row without a label means, where rows may have several: not yet labelled, or none of the classes."
    )
    validation_share: float = flag(
        0.1, "The share of rows to hold out, up to 2,000. If you give it, a small file is split too."
    )

    def __post_init__(self) -> None:
        if bool(self.train_file) == bool(self.dataset_name) and (
            self.train_file or not (self.classes or self.classes_file)
        ):
            raise VLGBertError("Name the training data with either --train_file or --dataset_name, or give --classes.")
        if not 0 < self.validation_share < 1:
            raise VLGBertError("--validation_share must lie between 0 and 1.")
        if self.problem_type not in (None, *TASKS):
            raise VLGBertError(f"--problem_type must be one of {', '.join(TASKS)}, not {self.problem_type!r}.")
        if self.label_separator == "":
            raise VLGBertError("--label_separator cannot be empty.")
        self.text_column, self.label_column = as_list(self.text_column), as_list(self.label_column)

    def load(
        self, max_train_samples: int | None, seed: int, may_fold: bool, learnt: TrainingRows | None = None
    ) -> Splits:
        """Read the splits. With `may_fold`, no row of a small file is held out.

        `learnt` has the starting model's training rows.
        """
        files = [file for file in (self.train_file, self.validation_file, self.test_file) if file]
        check_options(files, ReaderOptions(sheet=self.sheet, header=self.header, file_format=self.file_format))
        for file, sheet in ((self.validation_file, self.validation_sheet), (self.test_file, self.test_sheet)):
            check_options(as_list(file), ReaderOptions(sheet=sheet))
        described = read_classes(as_list(self.classes), self.classes_file)
        hub = load_hub_dataset(self.dataset_name, self.dataset_config_name) if self.dataset_name else {}
        reading = Reading(**{name: getattr(self, name) for name in Reading.__dataclass_fields__})
        first = self._table(self.train_file, self.sheet, hub, self.train_split)
        unsampled_lines = _take_out_sample_column(first, self.sample_column) if first and self.sample_column else set()
        whole = read_examples(first, reading, list(described)) if first else Examples("--classes", Schema())
        if not whole and (self.text_pair or self.problem_type and not TASKS[self.problem_type].is_exclusive):
            raise VLGBertError("Without labelled rows, only a single-label classifier of single texts can be made.")
        train = splits.with_classes(splits.sample(whole, max_train_samples, seed), list(described))
        names = class_words(train, described)

        held_out: dict[str, Examples] = {}
        for part in ("validation", "test"):
            split = getattr(self, f"{part}_split") or (part if part in hub else None)
            table = self._table(getattr(self, f"{part}_file"), getattr(self, f"{part}_sheet") or self.sheet, hub, split)
            if table is None:
                continue
            examples = read_like(table, train.schema, self.text_column)
            if examples:
                held_out[part] = examples
                splits.check_held_out(examples, train)
            else:
                log.warning(f"{table.source} has no labelled row, so it is not scored.")
        validation = held_out.get("validation")
        if validation is None and train and not (may_fold and len(train) < HYPERPARAMETERS.few_rows):
            known = set(learnt.contains(train.texts).nonzero()[0].tolist()) if learnt else set()
            has_new_rows = len(train) - len(known) >= 2 * HYPERPARAMETERS.fewest_new_rows
            kept = {index for index, line in enumerate(train.lines) if line in unsampled_lines}
            if len(kept) == len(train):
                raise VLGBertError(f"{train.source}: {self.sample_column!r} marks no labelled row to validate on.")
            train, validation = splits.cut_validation(
                train, self.validation_share, seed, kept | known if has_new_rows else kept
            )
        test = held_out.get("test")
        summary: dict[str, str | int] = {
            "source": public_name(self.dataset_name or str(self.train_file or "the classes' names")),
            "available_rows": len(whole),
            "train_rows": len(train),
            "validation_rows": len(validation or ()),
            "unlabelled_rows": len(train.unlabelled),
            "test_rows": len(test or ()),
        }
        given = {"validation": self.validation_file, "test": self.test_file}
        sources = {part: public_name(file) if file else str(summary["source"]) for part, file in given.items()}
        is_sampled = np.array([line not in unsampled_lines for line in train.lines], bool)
        return Splits(train, validation, test, names, summary, sources, "validation" in held_out, is_sampled)

    def _table(
        self, file: str | Path | None, sheet: str | None, hub: Mapping[str, Dataset], split: str | None
    ) -> Table | None:
        if file:
            named = [*(self.text_column or ()), *(self.label_column or ()), *as_list(self.sample_column)]
            options = ReaderOptions(sheet=sheet, header=self.header, file_format=self.file_format)
            return open_table(file, KNOWN_NAMES, named=named, needs_labels=True, **options)
        return hub_table(str(self.dataset_name), hub, split) if hub and split else None


def _take_out_sample_column(table: Table, name: str) -> set[int]:
    """Remove the column that marks a random sample from the table, and return the lines that it does not mark."""
    column, rows = table.column(name), list(table.rows)
    marks = {line: key(spelling(row.pop(column, None))) for line, row in rows}
    if unclear := [line for line, mark in marks.items() if mark not in TRUTH]:
        raise VLGBertError(f"{table.source}, line {unclear[0]}: {column!r} must be true, false or empty.")
    table.columns.remove(column)
    table.rows = iter(rows)
    return {line for line, mark in marks.items() if not TRUTH[mark]}
