"""Infer from a training file's label cells which kind of task it holds, and how its labels are written."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vlgbert.corpora.files import read_lines
from vlgbert.corpora.labels.numeric import classes_or_numbers, has_decimal_commas, meaning_of_minus_one
from vlgbert.corpora.labels.separators import find_separator
from vlgbert.corpora.labels.spellings import key, spelling
from vlgbert.corpora.labels.structures import is_structure
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.task_list import TASKS
from vlgbert.corpora.tasks import MULTI_LABEL
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

# Above this share of the labelled rows, the meaning of `[]` decides what the model learns.
_MAX_SHARE_OF_EMPTY_LISTS = 1 / 3


def infer_label_schema(
    source: str, cells: Sequence[object], schema: Schema, problem_type: str | None, classes: Sequence[str] = ()
) -> Schema:
    """Return `schema` with the settings for labels that the user left open, inferred from the label `cells`.

    Args:
        problem_type: The problem type that the user gave, if any.
        classes: The class names that the user gave.
    """
    may_be_multi_label = problem_type in (None, MULTI_LABEL)
    if may_be_multi_label and schema.label_separator is None:
        texts = {cell for cell in cells if isinstance(cell, str)} - set(classes)
        plain = {text for text in texts if spelling(text) and not is_structure(schema.split(text))}
        schema = replace(schema, label_separator=find_separator(source, plain, classes, bool(problem_type)))
    parsed = [schema.split(cell) for cell in cells]
    if problem_type is None or TASKS[problem_type].has_classes:
        schema = _with_multi_hot(source, parsed, schema, classes)
    if may_be_multi_label:
        _check_empty_lists(source, parsed, schema)
    if any(map(is_structure, parsed)):
        single_labels = _single_labels(parsed, schema)
        cells = single_labels or cells
        is_declared = schema.label_separator or len(schema.label_columns) > 1 or schema.empty_labels == "no_class"
        if problem_type is None and (single_labels is None or is_declared):
            problem_type = MULTI_LABEL
        elif problem_type is None:
            log.info(f"{source}: no row has several labels, so each gets one (--problem_type {MULTI_LABEL} overrules).")

    schema = replace(schema, problem_type=problem_type or classes_or_numbers(source, cells))
    if schema.empty_labels == "no_class" and not schema.is_multi_label:
        raise VLGBertError(f"--empty_labels no_class needs several labels a row. Pass --problem_type {MULTI_LABEL}.")
    if not schema.task.has_classes:
        return replace(schema, decimal_comma=has_decimal_commas(source, cells))
    if schema.is_multi_label or schema.multi_hot:
        return schema
    labels = [label for label in map(spelling, cells) if label]
    schema = replace(schema, minus_one=schema.minus_one or meaning_of_minus_one(source, labels, schema.numbered))
    visible_labels = [label for label in labels if label != "-1" or schema.minus_one == "class"]
    return with_listed_names(source, visible_labels, schema, classes)


def _with_multi_hot(source: str, parsed: Sequence[object], schema: Schema, classes: Sequence[str]) -> Schema:
    """Return the schema with a class for each position, if all lists are rows of zeros and ones of one length."""
    rows = [list(map(spelling, cell)) for cell in parsed if isinstance(cell, list) and cell]
    widths = set(map(len, rows))
    are_flags = {key(flag) for row in rows for flag in row} <= {"0", "1", "0.", "1.", "true", "false"}
    if not are_flags or len(widths) != 1 or widths == {1}:
        return schema
    (width,) = widths
    names = schema.numbered or tuple(classes) or _classes_beside(source)
    names = names if len(names) == width else tuple(map(str, range(width)))
    log.info(f"{source}: each label is a row of {width} zeros and ones, one for each of {list(names[:10])}.")
    return replace(schema, multi_hot=True, classes=names, numbered=names)


def _check_empty_lists(source: str, parsed: Sequence[object], schema: Schema) -> None:
    """Refuse many empty lists, which labelling tools write both for "no class" and for rows that nobody has seen."""
    empty = sum(is_structure(cell) and not cell for cell in parsed)
    labelled = sum(bool(spelling(cell)) for cell in parsed)
    if not schema.empty_labels and empty > max(1, _MAX_SHARE_OF_EMPTY_LISTS * labelled):
        raise VLGBertError(
            f"{source}: {empty:,} of {labelled:,} rows have an empty list of labels. Pass --empty_labels unlabelled if "
            "nobody has labelled them yet, or --empty_labels no_class if none of the classes applies to them."
        )


def _single_labels(parsed: Sequence[object], schema: Schema) -> list[object] | None:
    """Return each row's one label, or None if a row has several or marks every class as absent."""
    with suppress(ValueError):  # A malformed cell is reported later, with its line.
        names = [schema.names(cell) if is_structure(cell) and cell else [cell or ""] for cell in parsed]
        if all(len(row) == 1 for row in names):
            return [row[0] if is_structure(cell) else cell for row, cell in zip(names, parsed, strict=True)]
    return None


def _classes_beside(source: str) -> tuple[str, ...]:
    """Return the lines of the `classes.txt` beside a file, if there is one."""
    path = Path(source).parent / "classes.txt"
    if not (Path(source).is_file() and path.is_file()):
        return ()
    return tuple(spelling(line) for line in read_lines(path) if line.strip())


def with_listed_names(source: str, labels: Sequence[str], schema: Schema, classes: Sequence[str] = ()) -> Schema:
    """Return the schema with names for numeric class ids, from the user's `classes` or a `classes.txt` beside the file.

    The ids count from 0 if a 0 occurs, and otherwise from 1.
    """
    are_ids = labels and all(map(str.isdecimal, labels)) and set(labels).isdisjoint(classes)
    if schema.numbered or not are_ids or not (names := tuple(classes) or _classes_beside(source)):
        return schema
    listing = "your list of classes" if classes else "classes.txt"
    first, last = int("0" not in labels), max(map(int, labels))
    if last >= first + len(names):
        raise VLGBertError(
            f"{source} has the label {last}, but {listing} names only {len(names)} classes, from {first}."
        )
    could_start_at_either = first == 1 and last < len(names)
    if could_start_at_either and schema.classes:
        raise VLGBertError(
            f"{source} has neither the label 0 nor {len(names)}, so is the first line of {listing} 0 or 1? "
            "Put the names in the file."
        )
    report = log.warning if could_start_at_either else log.info
    report(f"{source}: label {first} is {names[0]!r}, and so on down {listing}.")
    return replace(schema, numbered=names, first_number=first)
