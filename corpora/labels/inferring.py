"""Work out from a training file's label cells what kind of task it holds, and how its labels are spelt."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from vlgbert.corpora.cells import NO_VALUE
from vlgbert.corpora.files import read_lines
from vlgbert.corpora.labels.spellings import as_number, key, spelling
from vlgbert.corpora.labels.structures import is_structure
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.tasks import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

# The first marks are taken for separators. The others are as likely to be a part of a class's name.
_SEPARATORS, _DOUBTFUL_SEPARATORS = ";|#\n", ",/+&"
# Above this share of the labelled rows, what `[]` means decides what the model learns.
_MOST_EMPTY_LISTS = 0.2


def settle_labels(
    source: str, cells: Sequence[object], given: Schema, problem_type: str | None, classes: Sequence[str] = ()
) -> Schema:
    """Return `given`, with all that the user and the table's own description left open.

    `classes` are the user's names for the classes.
    """
    schema = given
    if given.label_separator is None and problem_type in (None, MULTI_LABEL):
        schema = replace(given, label_separator=_find_separator(source, cells, given, problem_type, classes))
    split = [schema.split(cell) for cell in cells]
    if problem_type != REGRESSION and (width := _multi_hot_width(split)):
        names = schema.numbered or tuple(classes) or _listing(source)
        names = names if len(names) == width else tuple(map(str, range(width)))
        log.info(f"{source}: each label is a row of {width} zeros and ones, one for each of {list(names[:10])}.")
        schema = replace(schema, multi_hot=True, classes=names, numbered=names)
    if problem_type in (None, MULTI_LABEL):
        _check_empty_lists(source, split, schema)
    if any(map(is_structure, split)):
        only = _only_labels(split, schema)
        is_declared = schema.label_separator or len(schema.label_columns) > 1 or schema.empty_labels == "no_class"
        if problem_type is None and (only is None or is_declared):
            problem_type = MULTI_LABEL
        elif problem_type is None:
            log.info(f"{source}: no row has several labels, so each gets one (--problem_type {MULTI_LABEL} overrules).")
        cells = only or cells
    schema = replace(schema, problem_type=problem_type or _classes_or_numbers(source, cells))
    if given.empty_labels == "no_class" and not schema.is_multi_label:
        raise VLGBertError(f"--empty_labels no_class needs several labels a row. Pass --problem_type {MULTI_LABEL}.")
    if not schema.task.has_classes:
        return replace(schema, decimal_comma=_has_decimal_commas(source, cells))
    if schema.is_multi_label or schema.multi_hot:
        return schema
    labels = [label for label in map(spelling, cells) if label]
    schema = replace(schema, minus_one=schema.minus_one or _meaning_of_minus_one(source, labels, schema.numbered))
    return with_listed_names(
        source, [label for label in labels if label != "-1" or schema.minus_one == "class"], schema, classes
    )


def _find_separator(
    source: str, cells: Sequence[object], schema: Schema, problem_type: str | None, classes: Sequence[str]
) -> str | None:
    """Return the mark that joins several labels in a cell, where the parts are labels of other rows too."""
    texts = {cell for cell in cells if isinstance(cell, str)} - set(classes)
    texts = {text for text in texts if spelling(text) and not is_structure(schema.split(text))}
    for mark in _SEPARATORS + _DOUBTFUL_SEPARATORS:
        parts = {text: [key(spelling(part)) for part in text.split(mark) if part.strip()] for text in sorted(texts)}
        alone = {*map(key, classes), *(names[0] for names in parts.values() if len(names) == 1)}
        joined = {text: names for text, names in parts.items() if len(names) > 1}
        if mark in _DOUBTFUL_SEPARATORS and not problem_type:  # Such as 1,5 or 1/2.
            joined = {text: names for text, names in joined.items() if any(map(str.isalpha, text))}
        # A part that follows different labels is one itself. A subclass follows only its own class.
        firsts = {names[0] for names in joined.values()}
        pairs = {(names[0], name) for names in joined.values() for name in names[1:]}
        later = firsts | {name for name, count in Counter(name for _, name in pairs).items() if count > 1}
        for text, names in joined.items():
            known = [name in alone or (place > 0 and name in later) for place, name in enumerate(names)]
            if not (any(known) if mark in f"{_SEPARATORS}," else all(known)):
                continue
            if mark in _DOUBTFUL_SEPARATORS and not problem_type:
                raise VLGBertError(
                    f"{source}: is the label {text!r} several classes or one? "
                    f"Pass --label_separator '{mark}' or --problem_type {SINGLE_LABEL}."
                )
            log.warning(
                f"{source}: {text!r} is read as several labels, as with --label_separator {mark!r}. "
                f"If it is one class, pass --problem_type {SINGLE_LABEL}."
            )
            return mark
    return None


def _check_empty_lists(source: str, split: Sequence[object], schema: Schema) -> None:
    """Refuse many empty lists, which labelling tools write both for "no class" and for rows that nobody has seen."""
    empty = sum(is_structure(cell) and not cell for cell in split)
    labelled = sum(bool(spelling(cell)) for cell in split)
    if not schema.empty_labels and empty > max(1, _MOST_EMPTY_LISTS * labelled):
        raise VLGBertError(
            f"{source}: {empty:,} of {labelled:,} rows have an empty list of labels. Pass --empty_labels unlabelled if "
            "nobody has labelled them yet, or --empty_labels no_class if none of the classes applies to them."
        )


def _only_labels(split: Sequence[object], schema: Schema) -> list[object] | None:
    """Return each row's one label, or None if a row has several or marks every class as absent."""
    with suppress(ValueError):  # Reading the labels will name the line.
        names = [schema.names(cell) if is_structure(cell) and cell else [cell or ""] for cell in split]
        if all(len(row) == 1 for row in names):
            return [row[0] if is_structure(cell) else cell for row, cell in zip(names, split, strict=True)]
    return None


def _multi_hot_width(split: Sequence[object]) -> int:
    rows = [list(map(spelling, cell)) for cell in split if isinstance(cell, list) and cell]
    widths = set(map(len, rows))
    is_flags = {key(flag) for row in rows for flag in row} <= {"0", "1", "0.", "1.", "true", "false"}
    return widths.pop() if is_flags and len(widths) == 1 and widths != {1} else 0


def _classes_or_numbers(source: str, cells: Sequence[object]) -> str:
    values = {text for text in map(spelling, cells) if text and key(text) not in NO_VALUE}
    numeric = [text for text in values if re.fullmatch(r"\W*\d[\d ,.'’]*(?:[eE][+-]?\d+)?\W*", text)]
    has_fraction = any(re.search(r"\d[.,]\d|\d[eE]-\d|^-?\.\d", text) for text in numeric)
    # Mostly, not wholly: a stray word or currency sign should be named, not turn all the numbers into classes.
    if not has_fraction or len(numeric) <= len(values) / 2:
        return SINGLE_LABEL
    if listed := _list_of_ids(numeric):
        raise VLGBertError(
            f"{source}: is the label {listed!r} several classes or one number? "
            f"Pass --label_separator , or --problem_type {REGRESSION}."
        )
    spellings = defaultdict(list)
    for text in sorted(text for text in numeric if re.fullmatch(r"\d+\.\d+", text)):
        spellings[float(text)].append(text)
    if twins := next((texts for texts in spellings.values() if len(texts) > 1), None):
        raise VLGBertError(
            f"{source}: are {twins[0]} and {twins[1]} two classes or one number? "
            f"Pass --problem_type {SINGLE_LABEL} or --problem_type {REGRESSION}."
        )
    return REGRESSION


def _list_of_ids(numeric: Sequence[str]) -> str | None:
    """A label that may be ids with commas between them, if all may be."""
    if not all(re.fullmatch(r"(0|[1-9]\d{0,3})(, ?(0|[1-9]\d?))*", text) for text in numeric):
        return None
    lists = {text: list(map(int, text.split(","))) for text in sorted(numeric) if "," in text}
    firsts = {int(text.split(",")[0]) for text in numeric}
    is_halves = all(ids[1:] == [5] for ids in lists.values())
    are_sets = all(len(set(ids)) == len(ids) and (ids == sorted(ids) or set(ids) <= firsts) for ids in lists.values())
    is_unreadable = any(as_number(text) is None for text in lists)
    return next(iter(lists), None) if is_unreadable or (are_sets and not is_halves) else None


def _has_decimal_commas(source: str, cells: Sequence[object]) -> bool:
    """Whether 1.200 is twelve hundred, by the numbers around it."""
    texts = [" ".join(cell.split()) for cell in cells if isinstance(cell, str)]
    doubtful = [text for text in texts if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text)]
    others = set(texts) - set(doubtful)
    if any(re.fullmatch(r"-?[\d, ']*\.\d+([eE].*)?", text) for text in others):
        return False
    if any(re.fullmatch(r"-?[\d. ]+,(\d{1,2}|\d{4,})|-?0,\d+|-?\d+(\.\d{3}){2,}", text) for text in others):
        return True
    # A program that pads 1.2 to 1.200 would have padded 950 too.
    if (padded := [text for text in doubtful if text.endswith("0")]) and any(
        re.fullmatch(r"-?[1-9]\d+", t) for t in others
    ):
        raise VLGBertError(f"{source}: does the target {padded[0]} have a fraction, or thousands? Save it ungrouped.")
    return False


def _meaning_of_minus_one(source: str, labels: list[str], names: Sequence[str]) -> str:
    """Hub datasets hide labels as -1, but on a scale around zero it is a class."""
    if "-1" not in labels or names:
        return "hidden"
    numbers = [number for label in set(labels) if (number := as_number(label)) is not None]
    is_scale = min(numbers) == -max(numbers) and labels.count("-1") >= len(labels) / 10
    meaning, other = ("class", "hidden") if is_scale else ("hidden", "class")
    log.warning(
        f"{source}: {labels.count('-1'):,} label(s) of -1 are read as '{meaning}'; --minus_one {other} overrules that."
    )
    return meaning


def _listing(source: str) -> tuple[str, ...]:
    path = Path(source).parent / "classes.txt"
    return (
        tuple(spelling(line) for line in read_lines(path) if line.strip())
        if Path(source).is_file() and path.is_file()
        else ()
    )


def with_listed_names(source: str, labels: Sequence[str], schema: Schema, classes: Sequence[str] = ()) -> Schema:
    """With the user's `classes`, or those in a `classes.txt` beside the file, where the labels are places in it."""
    is_numbered = labels and all(map(str.isdecimal, labels)) and set(labels).isdisjoint(classes)
    if schema.numbered or not is_numbered or not (names := tuple(classes) or _listing(source)):
        return schema
    listing = "your list of classes" if classes else "classes.txt"
    first, last = int("0" not in labels), max(map(int, labels))
    if last >= first + len(names):
        raise VLGBertError(
            f"{source} has the label {last}, but {listing} names only {len(names)} classes, from {first}."
        )
    is_doubtful = first and last < len(names)
    if is_doubtful and schema.classes:
        raise VLGBertError(
            f"{source} has neither the label 0 nor {len(names)}, so is the first line of {listing} 0 or 1? "
            "Put the names in the file."
        )
    (log.warning if is_doubtful else log.info)(f"{source}: label {first} is {names[0]!r}, and so on down {listing}.")
    return replace(schema, numbered=names, first_number=first)
