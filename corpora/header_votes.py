"""Judge whether a row is a header, by comparing each of its cells with the cells below it.

All cells here are spelt as `name_key` spells them: in lower case, with underscores between the words.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from statistics import median_low

from vlgbert.corpora.cells import TEXT_NAMES, TITLE_NAMES, is_missing, trimmed

# A cell's vote on its row. One sure vote outweighs any number of likely ones.
DATA, LIKELY_DATA, LIKELY_HEADER, HEADER = -2, -1, 1, 2
# A column's name usually has fewer words than this, and a sentence more.
_SENTENCE_WORDS = 3


def is_familiar(row: Sequence[str], known_names: Collection[str]) -> bool:
    """Return whether a row holds only known column names, or the numbers that programs give to unnamed columns."""
    others = [name for name in row if name and name not in known_names]
    is_numbering = any(others == [str(first + count) for count in range(len(others))] for first in (0, 1))
    return any(row) and is_numbering and len(others) != 1


def verdict(row: list[str], votes: list[int], known_names: Collection[str]) -> bool | None:
    """Return whether a row is a header, or None if its cells' votes leave that in doubt."""
    if is_familiar(row, known_names):
        return True
    sure_lead = votes.count(HEADER) - votes.count(DATA)
    lead = sure_lead or votes.count(LIKELY_HEADER) - votes.count(LIKELY_DATA)
    if len(trimmed(row)) == 1:  # With no cell beside it, a short text cannot be told from a column's name.
        return None if lead > 0 else False
    if lead < 0:
        return False
    is_tied = not sure_lead and (DATA in votes or (bool(votes) and not lead))
    return None if is_tied else True


def cell_votes(row: list[str], below: Sequence[list[str]], known_names: Collection[str]) -> list[int]:
    """Return the votes of all of a row's cells. A cell may cast none, one or two."""
    below = [other for other in below if other != row]
    votes = []
    for column, cell in enumerate(row):
        values = [other[column] for other in below if column < len(other) and not is_missing(other[column])]
        # A survey's tick-box column holds its own name or nothing, apart from one stray value.
        is_tick_box = max(1, len(values) - 1) <= values.count(cell) and len(values) < len(below)
        if is_missing(cell) or is_tick_box:
            continue
        if values:
            votes += _compare(cell, values, cell in known_names)
        elif below:  # The rest of its column is empty.
            votes.append(LIKELY_HEADER)
        elif _word_count(cell) > _SENTENCE_WORDS and not is_question(cell):
            votes.append(LIKELY_DATA)
    return votes


def _compare(cell: str, values: Sequence[str], is_known_name: bool) -> list[int]:
    """Return a cell's votes: for data where it resembles the `values` below it, and for a header where it does not."""
    counts = Counter(values)
    usual_count = median_low(counts[value] for value in values)
    is_prose = median_low(map(_word_count, values)) >= _SENTENCE_WORDS
    if counts[cell] > 1 or (counts[cell] and usual_count <= 2 and not is_prose):
        return [DATA]  # It recurs, as a class does.
    is_lone_year = _is_year(cell) and not mostly(map(_is_year, values))
    if _has_digit(cell) and not is_lone_year and mostly(_shape(value) == _shape(cell) for value in values):
        return [DATA]  # It is an amount, a date or an id like the others.
    if is_prose:
        return _compare_with_prose(cell, values, is_known_name)
    if not _has_digit(cell) and mostly(map(_has_digit, values)):
        return [HEADER]

    votes = []
    if usual_count > 1 and not counts[cell]:  # The column holds classes, and this is none of them.
        votes.append(LIKELY_HEADER)
    is_label_name = is_known_name and cell not in TEXT_NAMES + TITLE_NAMES  # Among classes, "tweet" is another class.
    is_longer = _word_count(cell) > max(_SENTENCE_WORDS, *map(_word_count, values))
    if is_label_name or is_lone_year or is_longer or is_question(cell):
        votes.append(LIKELY_HEADER)
    return votes


def _compare_with_prose(cell: str, texts: Sequence[str], is_known_name: bool) -> list[int]:
    if is_question(cell) and not mostly(map(is_question, texts)):  # A survey's question is as long as its answers.
        return [] if any(map(is_question, texts)) else [LIKELY_HEADER]
    if is_known_name or _word_count(cell) < _SENTENCE_WORDS:
        return [LIKELY_HEADER]
    return [LIKELY_DATA] if _word_count(cell) > _SENTENCE_WORDS else []


def mostly(conditions: Iterable[bool]) -> bool:
    """Return whether more than half of the conditions hold."""
    return median_low(conditions)


def is_question(cell: str) -> bool:
    """Return whether a cell ends as a form's prompt does. An asterisk marks a required answer."""
    return cell.rstrip("_*").endswith(("?", ":"))


def _word_count(cell: str) -> int:
    return cell.count("_") + 1


def _has_digit(cell: str) -> bool:
    return bool(re.search(r"\d", cell))


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))


def _shape(cell: str) -> str:
    """Return a cell with each number replaced by 9, so that a column's amounts, dates or ids look alike."""
    return re.sub(r"(?:^[+-])?\d(?:[\d.,']|e[+-]\d)*", "9", cell)
