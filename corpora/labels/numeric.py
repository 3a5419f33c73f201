"""Decide what numeric labels mean: classes or regression targets, their decimal mark, and -1."""

import re
from collections import defaultdict
from collections.abc import Sequence

from vlgbert.corpora.cells import NO_VALUE
from vlgbert.corpora.labels.spellings import as_number, key, spelling
from vlgbert.corpora.tasks import REGRESSION, SINGLE_LABEL
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

# A number, perhaps with a sign, a currency or a percent sign around it.
_NUMBER = re.compile(r"\W*\d[\d ,.'’]*(?:[eE][+-]?\d+)?\W*")
_FRACTION = re.compile(r"\d[.,]\d|\d[eE]-\d|^-?\.\d")
_IDS_WITH_COMMAS = re.compile(r"(0|[1-9]\d{0,3})(, ?(0|[1-9]\d?))*")
# 1.200 is a fraction in English, and twelve hundred in German.
_AMBIGUOUS_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_WITH_DECIMAL_POINT = re.compile(r"-?[\d, ']*\.\d+([eE].*)?")
_WITH_DECIMAL_COMMA = re.compile(r"-?[\d. ]+,(\d{1,2}|\d{4,})|-?0,\d+|-?\d+(\.\d{3}){2,}")


def classes_or_numbers(source: str, cells: Sequence[object]) -> str:
    """Return the problem type: regression if most labels are numbers and some have a fraction, else single-label.

    Most labels suffice, so that a stray word among numbers is reported later, and does not turn them into classes.
    """
    labels = {text for text in map(spelling, cells) if text and key(text) not in NO_VALUE}
    numbers = sorted(filter(_NUMBER.fullmatch, labels))
    if not any(map(_FRACTION.search, numbers)) or len(numbers) <= len(labels) / 2:
        return SINGLE_LABEL
    if example := _possible_id_list(numbers):
        raise VLGBertError(
            f"{source}: is the label {example!r} several classes or one number? "
            f"Pass --label_separator , or --problem_type {REGRESSION}."
        )
    spellings = defaultdict(list)
    for text in numbers:
        if re.fullmatch(r"\d+\.\d+", text):
            spellings[float(text)].append(text)
    if same_value := next((texts for texts in spellings.values() if len(texts) > 1), None):  # Such as 1.1 and 1.10.
        raise VLGBertError(
            f"{source}: are {same_value[0]} and {same_value[1]} two classes or one number? "
            f"Pass --problem_type {SINGLE_LABEL} or --problem_type {REGRESSION}."
        )
    return REGRESSION


def _possible_id_list(numbers: Sequence[str]) -> str | None:
    """Return an example such as `1,4`, if all the labels could be class ids joined by commas."""
    if not all(map(_IDS_WITH_COMMAS.fullmatch, numbers)):
        return None
    id_lists = {text: list(map(int, text.split(","))) for text in numbers if "," in text}
    first_ids = {int(text.split(",")[0]) for text in numbers}

    def is_set_of_classes(ids: list[int]) -> bool:
        return len(set(ids)) == len(ids) and (ids == sorted(ids) or set(ids) <= first_ids)

    are_half_steps = all(ids[1:] == [5] for ids in id_lists.values())  # As in ratings of 3,5 and 4,5.
    could_be_ids = all(map(is_set_of_classes, id_lists.values())) and not are_half_steps
    cannot_be_numbers = any(as_number(text) is None for text in id_lists)
    return next(iter(id_lists), None) if could_be_ids or cannot_be_numbers else None


def has_decimal_commas(source: str, cells: Sequence[object]) -> bool:
    """Return whether the targets use a decimal comma, so that 1.200 means twelve hundred."""
    texts = [" ".join(cell.split()) for cell in cells if isinstance(cell, str)]
    ambiguous = list(filter(_AMBIGUOUS_POINT.fullmatch, texts))
    others = set(texts) - set(ambiguous)
    if any(map(_WITH_DECIMAL_POINT.fullmatch, others)):
        return False
    if any(map(_WITH_DECIMAL_COMMA.fullmatch, others)):
        return True
    # A program that pads 1.2 to 1.200 would also have padded 950 to 950.000.
    padded = [text for text in ambiguous if text.endswith("0")]
    if padded and any(re.fullmatch(r"-?[1-9]\d+", text) for text in others):
        raise VLGBertError(f"{source}: does the target {padded[0]} have a fraction, or thousands? Save it ungrouped.")
    return False


def meaning_of_minus_one(source: str, labels: list[str], class_names: Sequence[str]) -> str:
    """Return "hidden" if -1 marks a withheld label, as in Hub datasets, or "class" on a scale around zero."""
    count = labels.count("-1")
    if not count or class_names:
        return "hidden"
    numbers = [number for label in set(labels) if (number := as_number(label)) is not None]
    is_scale = min(numbers) == -max(numbers) and count >= len(labels) / 10
    meaning, other = ("class", "hidden") if is_scale else ("hidden", "class")
    log.warning(f"{source}: {count:,} label(s) of -1 are read as '{meaning}'; --minus_one {other} overrules that.")
    return meaning
