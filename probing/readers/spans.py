"""Define the sentences with labelled spans that all edge-probing tasks use, and read them from JSON Lines."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vlgbert.corpora.labels.spellings import spelling
from vlgbert.corpora.tables import open_table
from vlgbert.errors import VLGBertError
from vlgbert.segmentation_vlgbert import Span


class Target(NamedTuple):
    """One or two spans of words, each [start, end) counted from 0, and their labels."""

    spans: tuple[Span, ...]
    labels: tuple[str, ...]


class Annotated(NamedTuple):
    """A sentence with its targets."""

    words: list[str]
    targets: list[Target]


def checked_span(span: Sequence[int], word_count: int, where: str) -> Span:
    """Return the span as a tuple, or raise an error that names `where` unless it lies within the sentence."""
    is_pair = isinstance(span, list | tuple) and len(span) == 2 and all(type(edge) is int for edge in span)
    if not is_pair or not 0 <= span[0] < span[1] <= word_count:
        raise VLGBertError(f"{where}: {span!r} is not a span [start, end) within the sentence's {word_count} words.")
    return span[0], span[1]


def read_span_lines(path: Path) -> Iterator[Annotated]:
    """Read the usual edge-probing format: `text`, split at white space, and `targets` of `span1`, `span2`, `label`."""
    for number, row in open_table(path, file_format="jsonl").rows:
        where = f"{path}, line {number}"
        if not isinstance(row.get("text"), str) or not isinstance(row.get("targets"), list):
            raise VLGBertError(f'{where}: expected {{"text": "...", "targets": [...]}}.')
        words = row["text"].split()
        targets = []
        for target in row["targets"]:
            if not isinstance(target, dict) or target.get("span1") is None or target.get("label") is None:
                raise VLGBertError(f"{where}: each target needs a span1 and a label.")
            raw_spans = [target[name] for name in ("span1", "span2") if target.get(name) is not None]
            labels = target["label"] if isinstance(target["label"], list) else [target["label"]]
            spans = tuple(checked_span(span, len(words), where) for span in raw_spans)
            targets.append(Target(spans, tuple(sorted({spelling(label) for label in labels}))))
        yield Annotated(words, targets)
