"""Tables that do not look like one: a `.txt` file, fastText's lines, and a folder for each class."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from vlgbert.corpora.cells import name_key
from vlgbert.corpora.files import read_lines, suffix, visible_files
from vlgbert.corpora.formats.delimited import evenness, split_sample
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_FASTTEXT_MARK = "__label__"


def is_fasttext(sample: Sequence[str]) -> bool:
    return sum(_FASTTEXT_MARK in line for line in sample) > sum(bool(line.strip()) for line in sample) / 2


def fasttext_rows(lines: Iterable[str]) -> Iterator[tuple[int, dict[str, object]]]:
    for number, line in enumerate(lines, start=1):
        words = re.sub(f"(?<=[,;|])(?={_FASTTEXT_MARK})", " ", line).split()
        labels = [word.removeprefix(_FASTTEXT_MARK).rstrip(",;|") for word in words if word.startswith(_FASTTEXT_MARK)]
        text = " ".join(word for word in words if not word.startswith(_FASTTEXT_MARK))
        yield number, {"text": text, "label": labels if len(labels) > 1 else "".join(labels)}


def is_delimited(source: str, sample: Sequence[str], known_names: Collection[str], needs_labels: bool) -> bool:
    """Prose has commas too, so without a header or tabs only a need for labels makes a table of it."""
    for delimiter in "\t,;|":
        rows = split_sample(sample, delimiter)
        if not evenness(rows):
            continue
        has_header = len(rows[0]) == len(rows[-1]) and any(name_key(cell) in known_names for cell in rows[0])
        is_filled = sum(sum(bool(cell.strip()) for cell in row) > 1 for row in rows) > len(rows) / 2
        if len(rows) > 1 and is_filled and (has_header or needs_labels or delimiter == "\t"):
            log.warning(f"{source} is read as a table, split at {delimiter!r}. --format txt reads whole lines.")
            return True
        if len(rows) > 1 or delimiter == "\t":
            log.warning(f"{source} is read as one text a line. If it is a table, pass --format csv or name it .csv.")
            break
    return False


def folder_rows(folder: Path) -> Iterator[tuple[int, dict[str, object]]]:
    """Each `CLASS/NAME.txt` is one text."""
    every = [file.relative_to(folder) for file in visible_files(folder)]
    texts = [file for file in every if suffix(file) in (".txt", ".text", ".md", "") and len(file.parts) > 1]
    if not texts or any(len(file.parts) > 2 for file in texts):
        raise VLGBertError(f"{folder} is a folder, but not one of CLASS/NAME.txt. Name a file, or one split's folder.")
    if others := sorted(set(every) - set(texts)):
        log.warning(f"{folder}: passed over {len(others):,} other file(s), such as {others[0]}.")
    for number, file in enumerate(texts, start=1):
        yield (
            number,
            {"file": file.as_posix(), "text": "".join(read_lines(folder / file)).strip(), "label": file.parts[0]},
        )
