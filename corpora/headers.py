"""Find a table's header, and give the rows under it.

The first full-width row is the header, unless its cells look like the cells below them. Where they speak both ways,
the file is refused, so that a row that could be data is not dropped.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, dropwhile
from statistics import median_high, median_low

from vlgbert.corpora.cells import TEXT_NAMES, TITLE_NAMES, Cells, is_missing, name_key, trimmed
from vlgbert.corpora.files import tell_lines, windows
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_SAMPLE_ROWS, _MOST_TITLE_ROWS = 500, 20
# A column's name is usually shorter than this many words, and a sentence longer.
_WORDS = 3
# What a cell says of its row. One sure vote outweighs any number of likely ones.
_DATA, _LIKELY_DATA, _LIKELY_NAME, _NAME = -2, -1, 1, 2


def split_header(
    rows: Iterable[Cells], source: str, familiar: Collection[str], named: Collection[str], header: bool | None
) -> tuple[Cells | None, int, Iterator[Cells]]:
    """Return the header if there is one, the number of columns, and the data rows.

    `familiar` are usual names of columns, and `named` those that the user gave; both as `name_key` spells them.
    """
    remaining = dropwhile(lambda row: not trimmed(row[1]), rows)
    leading = next(windows(remaining, lambda row: sum(len(str(cell)) for cell in row[1]), _SAMPLE_ROWS), [])
    if not (sample := [row for row in leading if trimmed(row[1])]):
        raise VLGBertError(f"{source} is empty.")
    keys, familiar = [list(map(name_key, cells)) for _, cells in sample], {*familiar, *named}
    after_comments = next((place for place, row in enumerate(keys) if not row[0].startswith("#")), 0)
    after_gap = next((place for place, (_, cells) in enumerate(leading) if not trimmed(cells)), after_comments)
    place, is_header = (0, False) if header is False else _find_header(keys, after_gap, familiar, set(named))
    line, names = sample[place]
    if is_header is None and not header:
        raise VLGBertError(
            f"{source}, line {line}: is {[str(cell)[:60] for cell in trimmed(names)[:6]]} the header or a row of data? "
            "Pass --header true or --header false, or name a column with --text_column."
        )
    if not is_header and not header:
        if header is None:
            log.warning(f"{source}: no header row, so the columns are named 1, 2, ... (--header true overrules that).")
        width = Counter(map(len, reversed(keys))).most_common(1)[0][0]
        return None, width, _data_rows(chain(leading, remaining), source, width, [])
    headers = sample[place : place + 1 + _count_extra_headers(keys[place:])]
    tell_lines(source, "stand above the header, and are left out", [number for number, _ in sample[:place]])
    tell_lines(source, "continue the header, and are left out", [number for number, _ in headers[1:]])
    if not header and len(headers) == 1 and familiar.isdisjoint(keys[place]):
        log.warning(f"{source}: line {line}, {names[:6]}, is taken for the header (--header false overrules that).")
    body = dropwhile(lambda row: row[0] <= headers[-1][0], chain(leading, remaining))
    repeats = [trimmed(cells) for _, cells in headers if len(trimmed(cells)) > 1]
    return sample[place], len(names), _data_rows(body, source, len(names), repeats)


def is_familiar(names: Sequence[str], familiar: Collection[str]) -> bool:
    """Return whether a row holds only usual names, or the numbers that programs give to columns without one."""
    others = [name for name in names if name and name not in familiar]
    is_numbering = any(others == [str(first + count) for count in range(len(others))] for first in (0, 1))
    return any(names) and is_numbering and len(others) != 1


def _find_header(
    rows: Sequence[list[str]], after_gap: int, familiar: Collection[str], named: set[str]
) -> tuple[int, bool | None]:
    """Return the place of the row that is likeliest to be the header, and whether it is; None if that is in doubt."""
    sizes = [sum(map(bool, row)) for row in rows]
    usual, narrowest = median_high(sizes), min(2, median_low(map(len, rows)))
    full = next(place for place, row in enumerate(rows) if sizes[place] >= usual and len(row) >= narrowest)

    def votes(place: int) -> list[int]:
        return _votes(rows[place], rows[place + 1 :], familiar)

    for place in (*range(full, -1, -1), *range(full + 1, len(rows))):
        if named and named <= set(rows[place]):
            if place <= full or not any(_DATA in votes(above) for above in range(full, place + 1)):
                return place, True
            break
    # A header with unnamed columns is narrower than the data, and a title may be as wide. Data end the search.
    sentences = 0
    for place, row in enumerate(rows[: full + _MOST_TITLE_ROWS]):
        is_usual = is_familiar(row, familiar) and (
            place <= full or sizes[place] == 1 or not {*row} <= {*TEXT_NAMES, ""}
        )
        is_survey = place <= full and sizes[place] > 1 and _count_extra_headers(rows[place:])
        if (is_usual and (sizes[place] > 1 or place == full)) or is_survey:
            return place, True
        cast = votes(place) if place >= full else []
        if full < place == after_gap:
            is_wider = sizes[place] > max(sizes[:place])
            if (is_wider and _verdict(row, cast, familiar)) or (row == ["text"] and not sentences):
                return place, True
            if is_usual or (len(cast) >= sizes[place] > 1 and min(cast) > 0):
                return place, None
        sentences += sum(cast) < 0
        if _DATA in cast or sentences > 1:
            break
    for place in (full, *reversed(range(min(full, _MOST_TITLE_ROWS)))):
        if (verdict := _verdict(rows[place], votes(place), familiar)) is not False:
            # A short text among the sentences at the top is no header, or those above it would be lost.
            is_below_data = place < full and any(sum(votes(above)) < 0 for above in range(place))
            return (full, False) if is_below_data else (place, verdict)
    return full, False


def _verdict(row: list[str], votes: list[int], familiar: Collection[str]) -> bool | None:
    if is_familiar(row, familiar):
        return True
    sure = votes.count(_NAME) - votes.count(_DATA)
    lead = sure or votes.count(_LIKELY_NAME) - votes.count(_LIKELY_DATA)
    if len(trimmed(row)) == 1:  # Nothing beside it tells a short text from a name.
        return None if lead > 0 else False
    is_tied = not sure and (_DATA in votes or (bool(votes) and not lead))
    return False if lead < 0 else None if is_tied else True


def _votes(row: list[str], below: Sequence[list[str]], familiar: Collection[str]) -> list[int]:
    votes, below = [], [other for other in below if other != row]
    for column, cell in enumerate(row):
        values = [other[column] for other in below if column < len(other) and not is_missing(other[column])]
        # A tick box's column holds its own name or nothing, but for a stray value.
        is_tick_box = max(1, len(values) - 1) <= values.count(cell) and len(values) < len(below)
        if not is_missing(cell) and not is_tick_box:
            votes += _compare(cell, values, cell in familiar) if values or not below else [_LIKELY_NAME]
    return votes


def _compare(cell: str, values: Sequence[str], is_usual: bool) -> list[int]:
    """Return the ways in which a cell fits in with the `values` below it, or stands out from them as a name does."""
    if not values:
        return [_LIKELY_DATA] * (_words(cell) > _WORDS and not _is_question(cell))
    counts, shapes = Counter(values), list(map(_shape, values))
    copies = median_low(counts[value] for value in values)
    is_prose = median_low(map(_words, values)) >= _WORDS
    if counts[cell] > 1 or (counts[cell] and copies <= 2 and not is_prose):
        return [_DATA]
    is_lone_year = _is_year(cell) and not _mostly(map(_is_year, values))
    if "9" in _shape(cell) and not is_lone_year and _mostly(shape == _shape(cell) for shape in shapes):
        return [_DATA]
    if not is_prose:
        if "9" not in _shape(cell) and _mostly("9" in shape for shape in shapes):
            return [_NAME]
        is_new = copies > 1 and not counts[cell]
        is_like_a_name = is_usual and cell not in TEXT_NAMES + TITLE_NAMES  # Among classes, "tweet" is one more class.
        is_longer = _words(cell) > max(_WORDS, *map(_words, values))
        return [_LIKELY_NAME] * (is_new + (is_like_a_name or is_lone_year or is_longer or _is_question(cell)))
    if _is_question(cell) and not _mostly(map(_is_question, values)):  # A survey's is as long as its answers.
        return [_LIKELY_NAME] * (not any(map(_is_question, values)))
    return [_LIKELY_NAME] if is_usual or _words(cell) < _WORDS else [_LIKELY_DATA] * (_words(cell) > _WORDS)


def _mostly(facts: Iterable[bool]) -> bool:
    return median_low(facts)


def _words(value: str) -> int:
    return value.count("_") + 1


def _is_question(value: str) -> bool:
    return value.rstrip("_*").endswith(("?", ":"))


def _is_year(value: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", value))


def _shape(value: str) -> str:
    """Return a value with each number as 9, so that a column's amounts, dates or ids look alike."""
    return re.sub(r"(?:^[+-])?\d(?:[\d.,']|e[+-]\d)*", "9", value)


def _count_extra_headers(rows: Sequence[list[str]]) -> int:
    """Count the rows under the first that Qualtrics or SurveyMonkey wrote as a part of the header."""
    names, *below = rows[:3]
    for count, row in enumerate(below, start=1):
        if _mostly(bool(re.match(r"""\{_?["']importid""", cell)) for cell in row if cell):
            return count
    if not below:
        return 0
    row = below[0]
    pairs = [(name, cell) for name, cell in zip(names, row, strict=False) if cell and cell != name]
    # Qualtrics spells out StartDate, Q1 and V1. SurveyMonkey has kinds of answers, and choices under no name.
    spelt_out = sum(name == cell.replace("_", "") or (name[:1] == "q" and _is_question(cell)) for name, cell in pairs)
    has_kinds = "open-ended_response" in row and (not row[0] or {*row} <= {"open-ended_response", "response"})
    has_choices = (names[0].startswith("respondent") or not any(row[:2])) and not row[0] and len(pairs) > 1
    has_choices &= any(cell == "response" or not name for name, cell in pairs)
    is_header = spelt_out > 1 or ("v1", "responseid") in pairs or has_kinds or has_choices
    return int(is_header and _DATA not in _votes(row, rows[2:], ()))


def _data_rows(rows: Iterable[Cells], source: str, width: int, headers: Sequence[list[object]]) -> Iterator[Cells]:
    empty: list[int] = []
    skipped: list[int] = []
    for line, cells in rows:
        filled = trimmed(cells)
        if len(filled) > width:
            raise VLGBertError(
                f"{source}, line {line}: {len(filled)} cells under {width} column(s). "
                "Put quotes around a text that holds the delimiter, or name the extra column."
            )
        if not filled and width == 1:
            empty.append(line)  # In a single column this is an empty text, unless only such rows follow.
        elif not filled or filled in headers:
            skipped += [line] * bool(cells)
        else:
            yield from ((blank, []) for blank in empty)
            empty.clear()
            yield line, cells
    tell_lines(source, "are empty or repeat the header, and are left out", skipped + empty)
