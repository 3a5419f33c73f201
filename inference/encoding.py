"""Encode texts, cut them into windows, and run any sequence classifier on them in padded batches."""

import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NotRequired, TypedDict

import numpy as np

from vlgbert.corpora.examples import Text, text_length
from vlgbert.corpora.files import chunks
from vlgbert.logs import progress
from vlgbert.parsing_vlgbert import Tokenizer, batches_by_length, pad
from vlgbert.segmentation_vlgbert import LocatedWords, Span, locate_words
from vlgbert.windows_vlgbert import Windows

GPU_TOKENS = 8192  # The tokens in one batch, which are enough to keep a GPU busy.
_MAX_CHARS_PER_TOKEN = 32  # No input is expected to average more.
# With `split_special_tokens`, "[SEP]" in a user's text is read as ordinary text.
_OPTIONS = {"split_special_tokens": True, "return_attention_mask": False, "verbose": False}


class Encoded(TypedDict):
    """One text's model inputs, without padding."""

    input_ids: list[int]
    token_type_ids: NotRequired[list[int]]
    offset_mapping: NotRequired[list[Span]]


class SharedTokenizer:
    """A tokenizer that several threads can share. They take turns, because each call changes its truncation setting."""

    _lock = threading.Lock()  # A class attribute, so that a `Predictor` can be pickled.

    def __init__(self, tokenizer: Tokenizer):
        self.tokenizer = tokenizer

    def __call__(self, *texts: Any, **options: bool) -> Any:
        with self._lock:
            return self.tokenizer(*texts, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("tokenizer"), name)


def _rows(batch: Mapping[str, list]) -> list[Any]:
    """Turn a tokenizer's dictionary of lists into one dictionary for each text."""
    return [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]


def encode_texts(tokenizer: Tokenizer, texts: Sequence[Text], with_offsets: bool = False) -> tuple[list[Encoded], int]:
    """Return each text's inputs, truncated to `tokenizer.model_max_length`, and the number of truncated texts."""
    encoded: list[Encoded] = []
    truncated, max_length = 0, tokenizer.model_max_length
    # Truncating a pair builds every combination of the two texts' overflowing parts, so long texts are clipped first.
    max_chars = max_length * _MAX_CHARS_PER_TOKEN
    clipped = (text if isinstance(text, str) else (text[0][:max_chars], text[1][:max_chars]) for text in texts)
    for chunk in chunks(clipped, text_length):
        batch = tokenizer(chunk, truncation=True, return_offsets_mapping=with_offsets, **_OPTIONS)
        encoded += _rows(batch)
        if at_limit := [text for text, ids in zip(chunk, batch["input_ids"], strict=True) if len(ids) == max_length]:
            truncated += sum(len(ids) > max_length for ids in tokenizer(at_limit, **_OPTIONS)["input_ids"])
    return encoded, truncated


def encode_whole(tokenizer: Tokenizer, texts: Sequence[Text]) -> list[Encoded]:
    """Return each text's inputs without truncation, for `run_in_windows`."""
    return [row for chunk in chunks(texts, text_length) for row in _rows(tokenizer(chunk, **_OPTIONS))]


def cut_row(row: Encoded, windows: Windows) -> list[Encoded]:
    """Return the inputs of each of the row's windows."""
    if len(row["input_ids"]) <= windows.longest:
        return [row]
    inputs: dict[str, Any] = {name: values for name, values in row.items() if name in Encoded.__annotations__}
    window_rows: list[Any] = [
        {name: [values[position] for position in cut] for name, values in inputs.items()}
        for cut in windows.cut(row["input_ids"])
    ]
    return window_rows


def first_text(text: Text) -> str:
    """Return a text, or the first text of a pair, which is the only one that gets a tree."""
    return text if isinstance(text, str) else text[0]


def first_offsets(row: Encoded) -> list[Span]:
    """Return the offsets of the first text's tokens, up to and including the first separator."""
    ids = row["input_ids"]
    separator = ids[-1]  # Token types would tell the texts apart too, but not every tokenizer gives them.
    return row["offset_mapping"][: ids.index(separator, 1) + 1]


def words_of(text: Text, row: Encoded) -> LocatedWords:
    """Locate the words of a text, or of a pair's first text, among the row's tokens."""
    return locate_words(first_text(text), first_offsets(row))


def padded_inputs(tokenizer: Tokenizer, rows: Sequence[Encoded]) -> dict[str, np.ndarray]:
    """Return the rows as one padded batch, with its attention mask."""
    inputs = {
        "input_ids": pad([row["input_ids"] for row in rows], tokenizer.pad_token_id),
        "attention_mask": pad([[1] * len(row["input_ids"]) for row in rows], 0),
    }
    if "token_type_ids" in rows[0]:
        inputs["token_type_ids"] = pad([row["token_type_ids"] for row in rows], 0)
    return inputs


def in_batches(
    run: Callable[[dict[str, np.ndarray]], np.ndarray],
    tokenizer: Tokenizer,
    rows: Sequence[Encoded],
    budget: int,
    title: str | None = None,
) -> np.ndarray:
    """Call `run` on batches of rows of similar length, and return its results in the order of `rows`.

    With a `title`, a progress bar is shown.
    """
    results: dict[int, np.ndarray] = {}
    batches = list(batches_by_length([len(row["input_ids"]) for row in rows], budget))
    for batch in progress(batches, title, "batches") if title else batches:
        results.update(zip(batch, run(padded_inputs(tokenizer, [rows[index] for index in batch])), strict=True))
    return np.array([results[index] for index in range(len(rows))])


def run_in_windows(
    run: Callable[[Sequence[Encoded]], np.ndarray], rows: Sequence[Encoded], windows: Windows
) -> list[np.ndarray]:
    """Call `run` on the windows of all rows, and return for each row the array of its windows' results."""
    windows_by_row = [cut_row(row, windows) for row in rows]
    results = run([window for row_windows in windows_by_row for window in row_windows])
    return [results[first:last] for first, last in pairwise(accumulate(map(len, windows_by_row), initial=0))]
