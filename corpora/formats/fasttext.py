"""Read fastText's lines, such as `__label__billing I was charged twice`."""

import re
from collections.abc import Iterable, Iterator, Sequence

from vlgbert.corpora.records import Row

_PREFIX = "__label__"


def is_fasttext(sample: Sequence[str]) -> bool:
    """Return whether most of the lines that have text have a fastText label."""
    return sum(_PREFIX in line for line in sample) > sum(bool(line.strip()) for line in sample) / 2


def fasttext_rows(lines: Iterable[str]) -> Iterator[Row]:
    """Yield each line's `text` and `label`. The label is a list where a line has several."""
    for number, line in enumerate(lines, start=1):
        words = re.sub(f"(?<=[,;|])(?={_PREFIX})", " ", line).split()
        labels = [word.removeprefix(_PREFIX).rstrip(",;|") for word in words if word.startswith(_PREFIX)]
        text = " ".join(word for word in words if not word.startswith(_PREFIX))
        yield number, {"text": text, "label": labels if len(labels) > 1 else "".join(labels)}
