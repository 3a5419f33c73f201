"""Separate a table's header from its data rows.

The first full-width row is the header, unless its cells resemble the cells below them. Where the evidence is mixed,
the file is refused, so that a row that could be data is not dropped.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, dropwhile
from statistics import median_high, median_low
from typing import NamedTuple

from vlgbert.corpora.cells import TEXT_NAMES, Cells, name_key, trimmed
from vlgbert.corpora.files import chunks, warn_about_lines
from vlgbert.corpora.header_votes import DATA, cell_votes, is_familiar, verdict
from vlgbert.corpora.survey_headers import count_extra_headers
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_SAMPLE_ROWS = 500
_MAX_TITLE_ROWS = 20


class _Candidate(NamedTuple):
    """The row that is likeliest to be the header, and whether it is one. None means that this is in doubt."""

    position: int
    is_header: bool | None


def split_header(
    rows: Iterable[Cells], source: str, known_names: Collection[str], named: Collection[str], header: bool | None
) -> tuple[Cells | None, int, Iterator[Cells]]:
    """Return the header if there is one, the number of columns, and the data rows.

    Args:
        known_names: Usual column names, as `name_key` spells them.
        named: Those of them that the user gave.
        header: Whether there is a header, or None to detect that.
    """
    remaining = dropwhile(lambda row: not trimmed(row[1]), rows)
    leading = next(chunks(remaining, lambda row: sum(len(str(cell)) for cell in row[1]), _SAMPLE_ROWS), [])
    sample = [row for row in leading if trimmed(row[1])]
    if not sample:
        raise VLGBertError(f"{source} is empty.")
    search = _HeaderSearch(leading, known_names)
    position, is_header = (0, False) if header is False else search.best_candidate(set(named))
    line, names = sample[position]
    if is_header is None and not header:
        raise VLGBertError(
            f"{source}, line {line}: is {[str(cell)[:60] for cell in trimmed(names)[:6]]} the header or a row of data? "
            "Pass --header true or --header false, or name a column with --text_column."
        )
    if not is_header and not header:
        if header is None:
            log.warning(f"{source}: no header row, so the columns are named 1, 2, ... (--header true overrules that).")
        width = Counter(map(len, reversed(search.rows))).most_common(1)[0][0]
        return None, width, _data_rows(chain(leading, remaining), source, width, [])

    header_rows = sample[position : position + 1 + count_extra_headers(search.rows[position:])]
    warn_about_lines(source, "stand above the header, and are left out", [number for number, _ in sample[:position]])
    warn_about_lines(source, "continue the header, and are left out", [number for number, _ in header_rows[1:]])
    if not header and len(header_rows) == 1 and set(known_names).isdisjoint(search.rows[position]):
        log.warning(f"{source}: line {line}, {names[:6]}, is taken for the header (--header false overrules that).")
        if position + 1 < len(sample) and search.all_cells_vote_header(position + 1):
            next_line, next_cells = sample[position + 1]
            log.warning(
                f"{source}: line {next_line}, {next_cells[:6]}, is read as data, but looks like a header too. "
                "If it is the header, name one of its columns with --text_column."
            )
    body = dropwhile(lambda row: row[0] <= header_rows[-1][0], chain(leading, remaining))
    repeatable = [trimmed(cells) for _, cells in header_rows if len(trimmed(cells)) > 1]
    return sample[position], len(names), _data_rows(body, source, len(names), repeatable)


class _HeaderSearch:
    """The search for the header among a table's first rows.

    Attributes:
        rows: The rows that are not empty, as `name_key` spells them. Positions count these rows.
        sizes: The number of filled cells in each row.
        first_full: The position of the first row that is as wide as a typical row.
        after_preamble: The position after the first empty row, or else after the opening `#` comments.
    """

    def __init__(self, leading: Sequence[Cells], known_names: Collection[str]):
        self.known_names = known_names
        self.rows = [list(map(name_key, cells)) for _, cells in leading if trimmed(cells)]
        self.sizes = [sum(map(bool, row)) for row in self.rows]
        usual_size, min_width = median_high(self.sizes), min(2, median_low(map(len, self.rows)))
        self.first_full = next(
            at for at, row in enumerate(self.rows) if self.sizes[at] >= usual_size and len(row) >= min_width
        )
        after_comments = next((at for at, row in enumerate(self.rows) if not row[0].startswith("#")), 0)
        self.after_preamble = next((at for at, (_, cells) in enumerate(leading) if not trimmed(cells)), after_comments)

    def best_candidate(self, named: set[str]) -> _Candidate:
        """Return the likeliest header, trying the strongest kind of evidence first."""
        return self._by_named_columns(named) or self._by_known_layout() or self._by_votes()

    def all_cells_vote_header(self, position: int) -> bool:
        """Return whether a row has several cells, and all of them differ from their columns as names do."""
        votes = self._votes(position)
        return len(votes) >= self.sizes[position] > 1 and min(votes) > 0

    def _votes(self, position: int) -> list[int]:
        return cell_votes(self.rows[position], self.rows[position + 1 :], self.known_names)

    def _by_named_columns(self, named: set[str]) -> _Candidate | None:
        """Return the row that holds the columns that the user named, unless it lies among the data."""
        order = (*range(self.first_full, -1, -1), *range(self.first_full + 1, len(self.rows)))
        position = next((at for at in order if named and named <= set(self.rows[at])), None)
        if position is None:
            return None
        if position > self.first_full and any(DATA in self._votes(at) for at in range(self.first_full, position + 1)):
            return None
        return _Candidate(position, True)

    def _by_known_layout(self) -> _Candidate | None:
        """Return a row of known names, a survey's header, or the header under a title, if one precedes the data.

        It need not be the first full-width row: a header with unnamed columns is narrower than the data, and a
        title may be as wide as the data.
        """
        prose_rows = 0
        for position, row in enumerate(self.rows[: self.first_full + _MAX_TITLE_ROWS]):
            size, is_late = self.sizes[position], position > self.first_full
            # Below the first full row, cells such as "message" and "tweet" may well be data.
            may_be_data = is_late and size > 1 and {*row} <= {*TEXT_NAMES, ""}
            has_known_names = is_familiar(row, self.known_names) and not may_be_data
            if has_known_names and (size > 1 or position == self.first_full):
                return _Candidate(position, True)
            if not is_late and size > 1 and count_extra_headers(self.rows[position:]):
                return _Candidate(position, True)
            votes = self._votes(position) if position >= self.first_full else []
            if is_late and position == self.after_preamble:
                is_wider = size > max(self.sizes[:position])
                if (is_wider and verdict(row, votes, self.known_names)) or (row == ["text"] and not prose_rows):
                    return _Candidate(position, True)
                if has_known_names or self.all_cells_vote_header(position):
                    return _Candidate(position, None)
            prose_rows += sum(votes) < 0
            if DATA in votes or prose_rows > 1:  # The data have begun.
                break
        return None

    def _by_votes(self) -> _Candidate:
        """Judge the first full-width row, and then the narrower rows above it, by their cells' votes."""
        for position in (self.first_full, *reversed(range(min(self.first_full, _MAX_TITLE_ROWS)))):
            is_header = verdict(self.rows[position], self._votes(position), self.known_names)
            if is_header is False:
                continue
            # A short text under sentences is data too. As a header, it would drop the rows above it.
            if position < self.first_full and any(sum(self._votes(above)) < 0 for above in range(position)):
                break
            return _Candidate(position, is_header)
        return _Candidate(self.first_full, False)


def _data_rows(rows: Iterable[Cells], source: str, width: int, headers: Sequence[list[object]]) -> Iterator[Cells]:
    """Yield the rows, without those that are empty or repeat one of the `headers`."""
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
            empty.append(line)  # In a single column this is an empty text, unless only empty rows follow.
        elif not filled or filled in headers:
            if cells:  # A blank line is not worth a warning.
                skipped.append(line)
        else:
            yield from ((empty_line, []) for empty_line in empty)
            empty.clear()
            yield line, cells
    warn_about_lines(source, "are empty or repeat the header, and are left out", skipped + empty)
