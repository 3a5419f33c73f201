"""Recognise the rows at the foot of a spreadsheet that hold a total or an average."""

import math
import re
from collections.abc import Sequence

from vlgbert.corpora.labels.spellings import as_number
from vlgbert.corpora.task_list import TASKS

_TOTAL = re.compile(
    r"(?i)\W*(grand |sub-?)?(total|totale|totaal|sum|summe|gesamt|итого|合计|合計|count|average|avg|mean|median)s?\W*"
)
_NUMBER_OR_FORMULA = re.compile(r"[\W\d]*|=.*")
# In fewer rows, a label can equal the sum of those above it by chance, as in 0, 1, 2, 3.
_MIN_SUMMED_ROWS = 8


def count_totals(texts: Sequence[str], labels: Sequence[str], problem_type: str | None) -> int:
    """Return how many of the last rows are totals.

    Such a row is called "Total" or the like, or its label is the sum of those above it. A row whose label is one of
    the classes is kept, since a review may read "Average".
    """
    start = len(texts)
    while start and _TOTAL.fullmatch(texts[start - 1]):
        start -= 1
    numbers = [as_number(label) or 0.0 for label in labels[:start]]
    if start > _MIN_SUMMED_ROWS and numbers[-1] and math.isclose(numbers[-1], sum(numbers[:-1])):
        start -= 1
    has_classes = TASKS[problem_type].has_classes if problem_type else not any(number % 1 for number in numbers)
    for count, label in enumerate(reversed(labels[start:])):
        if has_classes and label and (label in labels[:start] or not _NUMBER_OR_FORMULA.fullmatch(label)):
            return count
    return len(texts) - start
