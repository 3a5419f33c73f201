"""Split delimited text into cells, and find the header among the rows of a sheet."""

import csv
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import util
from itertools import chain, dropwhile, pairwise

from vlgbert.corpora.files import MAX_RECORD_CHARS, windows
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

# A row's number in the file, and its cells.
Cells = tuple[int, list[object]]

_SAMPLE_LINES = 500
_PREAMBLE_ROWS = 20
_NO_DELIMITER = "\x1f"
# The limit on a cell belongs to the module, so we raise it in a copy and leave the user's own readers alone.
_spec = util.find_spec("_csv")
assert _spec and _spec.loader
_csv = util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_RECORD_CHARS)


def name_key(name: object) -> str:
    """Column names match whatever their case, spacing and underscores."""
    return "_".join(str(name).casefold().replace("_", " ").split())


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _trimmed(cells: Sequence[object]) -> list[object]:
    end = len(cells)
    while end and is_blank(cells[end - 1]):
        end -= 1
    return list(cells[:end])


def read_delimited(
    source: str, lines: Iterator[str], known_names: Collection[str], prefers_tabs: bool
) -> Iterator[Cells]:
    sample = next(windows(lines, len, _SAMPLE_LINES), [])
    if sample and sample[0].lower().startswith("sep=") and len(sample[0].rstrip("\n")) == 5:  # Excel's hint.
        delimiter, sample[0] = sample[0][4], "\n"
    else:
        delimiter = _delimiter(sample, "\t,;|" if prefers_tabs else ",;\t|", known_names)
    dialect = {"delimiter": delimiter, "skipinitialspace": True, "strict": True, "quoting": csv.QUOTE_MINIMAL}
    if delimiter == "\t" and _has_bare_quotes(sample, dialect):
        dialect["quoting"] = csv.QUOTE_NONE
    tabs = Counter(line.count("\t") for line in sample).most_common(1)[0][0] if sample else 0
    number = 1

    def requoted() -> Iterator[str]:
        """A quote that would swallow the next whole row is part of its text."""
        for place, (line, following) in enumerate(pairwise(chain(sample, lines, ["\t" * tabs])), start=1):
            is_row = place == number and '"' in line and line.count("\t") == tabs and line.split("\t")[-1].strip()
            if is_row and following.count("\t") == tabs and _has_bare_quotes([line], dialect):
                line = "\t".join('"' + cell.replace('"', '""') + '"' for cell in line.rstrip("\n").split("\t")) + "\n"
            yield line

    may_be_bare = delimiter == "\t" and tabs and dialect["quoting"] != csv.QUOTE_NONE
    reader = _csv.reader(requoted() if may_be_bare else chain(sample, lines), **dialect)
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except _csv.Error as error:
        if "field limit" in str(error):
            raise VLGBertError(
                f"{source}, line {number}: a cell is over the limit of {MAX_RECORD_CHARS:,} characters. "
                "Is a quote open?"
            ) from error
        raise VLGBertError(f'{source}, line {number}: a quote is not closed, or not doubled (""). Fix it.') from error


def split_sample(sample: Sequence[str], delimiter: str) -> list[list[str]]:
    """The rows that are not empty, read leniently."""
    with suppress(_csv.Error):
        return [row for row in _csv.reader(sample, delimiter=delimiter, skipinitialspace=True) if _trimmed(row)]
    return []


def _delimiter(sample: list[str], choices: str, known_names: Collection[str]) -> str:
    fits = {choice: _fit(split_sample(sample, choice), choice, known_names) for choice in choices}
    best = max(fits, key=fits.__getitem__)
    first, *others = split_sample(sample, best) or [[]]
    has_lone_name = len(first) == 1 and name_key(first[0]) in known_names
    if has_lone_name and not any(name_key(cell) in known_names for row in others[:2] if len(row) > 1 for cell in row):
        return _NO_DELIMITER  # Under the header of a single column, commas belong to the texts.
    return best


def _fit(rows: list[list[str]], delimiter: str, known_names: Collection[str]) -> tuple[int, float]:
    """How well `delimiter` explains the sample: by the column names that it reveals, then by even rows."""
    named = max((sum(name_key(cell) in known_names for cell in row) for row in rows[:_PREAMBLE_ROWS]), default=-1)
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
    # Punctuation inside texts splits a few rows; a delimiter splits nearly all. Texts seldom hold a tab.
    is_even = width > 1 and count > 0.6 * len(rows)
    return named, (count / len(rows) + 0.01 * (delimiter == "\t")) if is_even else 0.0


def _has_bare_quotes(sample: list[str], dialect: dict[str, object]) -> bool:
    """Tab-separated files often leave quotation marks as they are."""
    try:
        list(_csv.reader(sample, **dialect))
    except _csv.Error as error:
        return "unexpected end" not in str(error) or len(sample) < _SAMPLE_LINES
    return False


def _is_number(cell: object) -> bool:
    return str(cell).strip().lstrip("+-").replace(".", "", 1).isdigit()


def _reads_like_names(row: list[object], sample: list[list[object]]) -> bool:
    """No cell is a number, a sentence, or a value that its column holds elsewhere too."""
    return not any(
        _is_number(cell) or len(str(cell).split()) > 6 or name_key(cell) in map(name_key, _below(row, column, sample))
        for column, cell in enumerate(row)
        if not is_blank(cell)
    )


def _below(row: list[object], column: int, sample: list[list[object]]) -> list[object]:
    return [other[column] for other in sample if other != row and column < len(other) and not is_blank(other[column])]


def _blends_in(row: list[object], sample: list[list[object]]) -> bool:
    """Whether a row without a familiar name is as wordy as the texts below it, and stands over no numbers."""
    columns = [(str(cell), values) for column, cell in enumerate(row) if (values := _below(row, column, sample))]
    if not columns or any(all(map(_is_number, values)) for _, values in columns):
        return False
    cell, texts = max(columns, key=lambda pair: sum(len(str(value)) for value in pair[1]))
    is_survey_question = cell.endswith("?") and not any(str(text).endswith("?") for text in texts)
    usual = statistics.median(len(str(text).split()) for text in texts)
    return len(cell.split()) >= max(2, min(4, usual / 2)) and not is_survey_question


def _header_position(sample: list[list[object]], known_names: Collection[str]) -> int | None:
    width = Counter(sum(not is_blank(cell) for cell in row) for row in sample).most_common(1)[0][0]
    for position, row in enumerate(sample[:_PREAMBLE_ROWS]):
        is_known = [name_key(cell) in known_names for cell in row if not is_blank(cell)]
        # A lone familiar word far down a single column is a text.
        may_head = len(is_known) > 1 or (width == 1 and position < 3)
        if may_head and (all(is_known) or (any(is_known) and _reads_like_names(row, sample))):
            return position
    first = next((index for index, row in enumerate(sample) if len(row) > 1), 0)
    return (
        first
        if width > 1 and _reads_like_names(sample[first], sample) and not _blends_in(sample[first], sample)
        else None
    )


def split_header(
    rows: Iterable[Cells], source: str, known_names: Collection[str], header: bool | None
) -> tuple[list[str], Iterator[Cells]]:
    """Column names ("1", "2", ... without a header), and the data rows, each as long as the names."""
    remaining = dropwhile(lambda row: not _trimmed(row[1]), rows)
    leading = next(windows(remaining, lambda row: sum(len(str(cell)) for cell in row[1]), _SAMPLE_LINES), [])
    filled = [(index, trimmed) for index, (_, cells) in enumerate(leading) if (trimmed := _trimmed(cells))]
    if not filled:
        raise VLGBertError(f"{source} is empty.")
    sample = [cells for _, cells in filled]
    position = None if header is False else _header_position(sample, known_names)
    if position is None and header:
        position = 0
    if position is None:
        if header is None:
            log.warning(f"{source}: no header row, so the columns are named 1, 2, ... (--header true overrules that).")
        names = [str(column + 1) for column in range(Counter(map(len, sample)).most_common(1)[0][0])]
        return names, _data_rows(chain(leading, remaining), source, names, None)
    if position:
        log.warning(f"{source}: passed over {position} row(s) above the header.")
    index, cells = filled[position]
    if header is None and not any(name_key(cell) in known_names for cell in cells):
        log.warning(f"{source}: the row {cells[:6]} is taken for the header (--header false overrules that).")
    names = [str(column + 1) if is_blank(cell) else str(cell).strip() for column, cell in enumerate(cells)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise VLGBertError(f"{source}, line {leading[index][0]}: two columns are named {repeated[0]!r}. Rename one.")
    body: Iterator[Cells] = chain(leading[index + 1 :], remaining)
    last_words = [len(str(row[len(cells) - 1]).split()) for row in sample[position + 1 :] if len(row) >= len(cells)]
    if len(leading[index][1]) > len(cells) > 1 and last_words and statistics.median(last_words) > 2:
        body = _with_spills_joined(body, source, len(names))
    return names, _data_rows(body, source, names, cells)


def _with_spills_joined(rows: Iterable[Cells], source: str, width: int) -> Iterator[Cells]:
    """A spreadsheet that once split a text at its commas saves the parts under columns without a name."""
    spilled = []
    for number, cells in rows:
        if len(trimmed := _trimmed(cells)) > width:
            spilled.append(number)
            cells = [
                *trimmed[: width - 1],
                ", ".join(str(cell).strip() for cell in trimmed[width - 1 :] if not is_blank(cell)),
            ]
        yield number, cells
    if spilled:
        log.warning(
            f"{source}: {len(spilled):,} text(s) spill into unnamed columns, and are joined again (line {spilled[0]})."
        )


def _data_rows(rows: Iterable[Cells], source: str, names: list[str], header: list[object] | None) -> Iterator[Cells]:
    empty: list[int] = []
    skipped = 0
    for number, cells in rows:
        trimmed = _trimmed(cells)
        if len(trimmed) > len(names):
            raise VLGBertError(
                f"{source}, line {number}: {len(trimmed)} cells under {len(names)} column(s). "
                "Put quotes around a text that holds the delimiter, or name the extra column."
            )
        if not trimmed and len(names) == 1:
            empty.append(number)  # In a single column this is an empty text, unless only such rows follow.
        elif not trimmed or (trimmed == header and len(names) > 1):
            skipped += bool(cells)
        else:
            for blank in empty:
                yield blank, [""]
            empty.clear()
            yield number, [*trimmed, *[""] * (len(names) - len(trimmed))]
    if skipped or empty:
        log.warning(f"{source}: passed over {skipped + len(empty):,} row(s) that are empty or repeat the header.")
