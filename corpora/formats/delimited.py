"""Split delimited text into cells."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from importlib import util
from itertools import chain, pairwise
from statistics import median_low

from vlgbert.corpora.cells import Cells, name_key, trimmed, unguarded
from vlgbert.corpora.files import MAX_RECORD_CHARS, windows
from vlgbert.corpora.headers import is_familiar
from vlgbert.errors import VLGBertError

_SAMPLE_LINES = 500
_NO_DELIMITER = "\x1f"
# The limit on a cell belongs to the module, so we raise it in a copy and leave the user's own readers alone.
_spec = util.find_spec("_csv")
assert _spec and _spec.loader
_csv = util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(MAX_RECORD_CHARS)


def read_delimited(
    source: str, lines: Iterator[str], known_names: Collection[str], prefers_tabs: bool
) -> Iterator[Cells]:
    sample = next(windows(lines, len, _SAMPLE_LINES), [])
    if sample and sample[0].lower().startswith("sep=") and len(sample[0].rstrip("\n")) == 5:  # Excel's hint.
        delimiter, sample[0] = sample[0][4], "\n"
    else:
        delimiter = _delimiter(sample, "\t,;|" if prefers_tabs else ",;\t|", known_names)
    is_padded = _is_padded(sample, delimiter)
    dialect = {"delimiter": delimiter, "skipinitialspace": is_padded, "strict": True, "quoting": csv.QUOTE_MINIMAL}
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
            yield number, list(map(unguarded, cells))
            number = reader.line_num + 1
    except _csv.Error as error:
        if "field limit" in str(error):
            raise VLGBertError(
                f"{source}, line {number}: a cell is over the limit of {MAX_RECORD_CHARS:,} characters. "
                "Is a quote open?"
            ) from error
        raise VLGBertError(f'{source}, line {number}: a quote is not closed, or not doubled (""). Fix it.') from error


def split_sample(sample: Sequence[str], delimiter: str, is_padded: bool = True) -> list[list[str]]:
    """Return the rows that are not empty, read leniently."""
    with suppress(_csv.Error):
        return [row for row in _csv.reader(sample, delimiter=delimiter, skipinitialspace=is_padded) if trimmed(row)]
    return []


def evenness(rows: Sequence[Sequence[str]]) -> float:
    """Return the share of rows that have the usual number of cells, or 0 if the rows make no table."""
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
    # Punctuation inside texts splits a few rows; a delimiter splits nearly all.
    return count / len(rows) if width > 1 and count > 0.6 * len(rows) else 0.0


def _delimiter(sample: list[str], choices: str, known_names: Collection[str]) -> str:
    """Choose by the names in the first row, then by even rows, then by a header further down."""
    split = {choice: split_sample(sample, choice) or [[]] for choice in choices}

    def is_header(row: Sequence[str]) -> bool:
        return len(row) > 1 and is_familiar(list(map(name_key, row)), known_names)

    def fit(choice: str) -> tuple[bool, float, bool]:
        first, even = split[choice][0], evenness(split[choice])
        return (
            len(first) > 1 and any(name_key(cell) in known_names for cell in first),
            even and even + 0.01 * (choice == "\t"),  # Texts seldom hold a tab.
            any(map(is_header, split[choice])),
        )

    best = max(choices, key=fit)
    first, *others = split[best]
    # In a single column, commas belong to the texts. There they split few rows, or a space follows them.
    splits = [cell for row in split_sample(sample, best, is_padded=False) for cell in row[1:]]
    if len(first) == 1 and name_key(first[0]) in known_names:
        is_one_column = not evenness(split[best]) or 2 * sum(cell[:1] == " " for cell in splits) > len(splits)
    else:
        is_one_column = median_low(map(len, split[best])) == 1 and all(cell[:1] in " 0123456789" for cell in splits)
    return _NO_DELIMITER if is_one_column and not any(map(is_header, [first, *others[:2]])) else best


def _is_padded(sample: list[str], delimiter: str) -> bool:
    """Return whether spaces after the delimiter are layout, as in `a, "b"`, and no part of the cells."""
    rows = split_sample(sample, delimiter, is_padded=False)
    first = next((row for row in rows if len(row) > 1), [])
    return any(cell.startswith(" ") for cell in first[1:]) or any(
        cell.startswith(" ") and cell.lstrip().startswith('"') for row in rows for cell in row
    )


def _has_bare_quotes(sample: list[str], dialect: dict[str, object]) -> bool:
    """Tab-separated files often leave quotation marks as they are."""
    try:
        list(_csv.reader(sample, **dialect))
    except _csv.Error as error:
        return "unexpected end" not in str(error) or len(sample) < _SAMPLE_LINES
    return False
