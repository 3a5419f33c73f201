"""Read human judgements: PIQA's questions, and similarity ratings of word pairs."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from vlgbert.corpora.columns import as_text
from vlgbert.corpora.files import Paths, as_list, read_lines, split_named_in, suffix, visible_files
from vlgbert.corpora.labels.spellings import spelling
from vlgbert.corpora.tables import open_table
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_PIQA_FIELDS = ("goal", "sol1", "sol2")
# The published SimLex-999 and VisSim files have several columns of numbers. These are the ratings.
_RATING_COLUMNS = ("simlex999", "visual")


class Choice(NamedTuple):
    """A PIQA question. `answer` is the index of the right solution."""

    goal: str
    solutions: tuple[str, str]
    answer: int


class RatedPair(NamedTuple):
    first: str
    second: str
    rating: float


def read_piqa(paths: Paths) -> tuple[list[Choice], list[Choice]]:
    """Return the training and validation questions. Their answers are in `NAME-labels.lst`, or in a `label` field."""
    files = {split_named_in(file.name): file for file in visible_files(paths) if suffix(file) in (".jsonl", ".parquet")}
    if not {"train", "dev"} <= set(files):
        raise VLGBertError(f"{', '.join(map(str, as_list(paths)))}: PIQA needs train.jsonl and valid.jsonl.")
    return _choices(files["train"]), _choices(files["dev"])


def _choices(path: Path) -> list[Choice]:
    rows = list(open_table(path).rows)
    labels = path.with_name(f"{path.name.split('.')[0]}-labels.lst")
    answers = [spelling(row.get("label")) for _, row in rows]
    if labels.exists():
        answers = [spelling(line) for line in read_lines(labels) if line.strip()]
    if not rows or len(answers) != len(rows):
        raise VLGBertError(f"{path} has {len(rows):,} items, and {labels.name} {len(answers):,} answers.")
    choices = []
    for (number, row), answer in zip(rows, answers, strict=True):
        if any(row.get(name) is None for name in _PIQA_FIELDS) or answer not in ("0", "1"):
            raise VLGBertError(
                f"{path}, row {number}: expected goal, sol1 and sol2, and the answer 0 or 1 in {labels.name}."
            )
        goal, first, second = (as_text(row[name]) for name in _PIQA_FIELDS)
        choices.append(Choice(goal, (first, second), int(answer)))
    return choices


def read_rated_pairs(path: Path) -> list[RatedPair]:
    """Read a file with two words and a rating on each line.

    The published variants are read too: tagged words (`sun-n`), joined pairs (`cup#mug`), headers and extra columns.
    """
    pairs: list[RatedPair] = []
    column = None
    for number, line in enumerate(read_lines(path), start=1):
        cells = _split_cells(line.strip())
        if not any(cells) or cells[0].startswith("#"):
            continue
        cells[:1] = cells[0].split("#", 1)
        if column is None and len(cells) > 2 and not any(map(_is_number, cells)):
            names = [cell.lower() for cell in cells]
            # A known column is counted from the end, since splitting `cup#mug` shifts the others.
            column = next((names.index(name) - len(names) for name in _RATING_COLUMNS if name in names), 2)
            log.warning(f"{path}, line {number}: read as a header, with the ratings under {cells[column]!r}.")
            continue
        column = column or 2
        rating = cells[column] if len(cells) >= max(3, 2 - column) else ""
        if not _is_number(rating) or not all(cells[:2]):
            raise VLGBertError(f"{path}, line {number}: expected two words and a rating.")
        first, second = (re.sub(r"-[nvj]$", "", word).replace("_", " ") for word in cells[:2])
        pairs.append(RatedPair(first, second, float(rating.replace(",", "."))))
    if sum(_is_number(pair.first) or _is_number(pair.second) for pair in pairs) > len(pairs) / 2:
        raise VLGBertError(f"{path} has numbers where word pairs should be. Name only files of rated pairs.")
    if len({pair.rating for pair in pairs}) < 2:
        raise VLGBertError(f"{path} needs word pairs with at least two different ratings.")
    return pairs


def _split_cells(line: str) -> list[str]:
    """Split at tabs, semicolons or commas, or else at spaces. A single comma is taken for a decimal comma."""
    separator = next((mark for mark in "\t;," if mark in line and (mark != "," or line.count(",") > 1)), None)
    return [cell.strip().strip('"') for cell in line.split(separator)]


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text.replace(",", ".")))
    except ValueError:
        return False
