"""Texts to windows, padded inputs and logits, for any sequence classifier."""

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NotRequired, TypedDict

import numpy as np

from vlgbert.corpora.examples import Text, text_length
from vlgbert.corpora.files import windows as chunks
from vlgbert.parsing_vlgbert import Tokenizer, batches_by_length, pad
from vlgbert.segmentation_vlgbert import LocatedWords, Span, locate_words
from vlgbert.windows_vlgbert import Windows

GPU_TOKENS = 8192  # In one batch: enough to keep a GPU busy.
_MOST_CHARS_PER_TOKEN = 32  # As a mean over a whole input.
# In a user's text, "[SEP]" is five characters.
_OPTIONS = {"split_special_tokens": True, "return_attention_mask": False, "verbose": False}


class Encoded(TypedDict):
    input_ids: list[int]
    token_type_ids: NotRequired[list[int]]
    offset_mapping: NotRequired[list[Span]]


class SharedTokenizer:
    """A tokenizer for several threads. They take turns, because each call sets its truncation anew."""

    _lock = threading.Lock()  # The class's own, so that a `Predictor` can be pickled.

    def __init__(self, tokenizer: Tokenizer):
        self.tokenizer = tokenizer

    def __call__(self, *texts: Any, **options: bool) -> Any:
        with self._lock:
            return self.tokenizer(*texts, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("tokenizer"), name)


def encode_texts(tokenizer: Tokenizer, texts: Sequence[Text], with_offsets: bool = False) -> tuple[list[Encoded], int]:
    """Each text's inputs, and how many texts were cut to `tokenizer.model_max_length`."""
    encoded: list[Any] = []
    cut, longest = 0, tokenizer.model_max_length
    # Truncating a pair forms every combination of its two overflows, so what cannot be read is cut off first.
    most = longest * _MOST_CHARS_PER_TOKEN
    clipped = (text if isinstance(text, str) else (text[0][:most], text[1][:most]) for text in texts)
    for part in chunks(clipped, text_length):
        batch = tokenizer(part, truncation=True, return_offsets_mapping=with_offsets, **_OPTIONS)
        encoded += [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
        if full := [text for text, ids in zip(part, batch["input_ids"], strict=True) if len(ids) == longest]:
            cut += sum(len(ids) > longest for ids in tokenizer(full, **_OPTIONS)["input_ids"])
    return encoded, cut


def encode_whole(tokenizer: Tokenizer, texts: Sequence[Text]) -> list[Encoded]:
    """Return each text's inputs, however long. `run_in_windows` takes them."""
    encoded: list[Any] = []
    for part in chunks(texts, text_length):
        batch = tokenizer(part, **_OPTIONS)
        encoded += [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
    return encoded


def cut_row(row: Encoded, windows: Windows) -> list[Encoded]:
    """Return the inputs of each of the row's windows."""
    if len(row["input_ids"]) <= windows.longest:
        return [row]
    given: dict[str, Any] = {name: values for name, values in row.items() if name in Encoded.__annotations__}
    parts: list[Any] = [
        {name: [values[position] for position in cut] for name, values in given.items()}
        for cut in windows.cut(row["input_ids"])
    ]
    return parts


def first_text(text: Text) -> str:
    """Of a pair, only the first text gets a tree."""
    return text if isinstance(text, str) else text[0]


def first_offsets(row: Encoded) -> list[Span]:
    """Up to the first separator. Not every tokenizer gives token types."""
    ids = row["input_ids"]
    return row["offset_mapping"][: ids.index(ids[-1], 1) + 1]


def words_of(text: Text, row: Encoded) -> LocatedWords:
    return locate_words(first_text(text), first_offsets(row))


def padded_inputs(tokenizer: Tokenizer, rows: Sequence[Encoded]) -> dict[str, np.ndarray]:
    inputs = {
        "input_ids": pad([row["input_ids"] for row in rows], tokenizer.pad_token_id),
        "attention_mask": pad([[1] * len(row["input_ids"]) for row in rows], 0),
    }
    if "token_type_ids" in rows[0]:
        inputs["token_type_ids"] = pad([row["token_type_ids"] for row in rows], 0)
    return inputs


def in_batches(
    run: Callable[[dict[str, np.ndarray]], np.ndarray], tokenizer: Tokenizer, rows: Sequence[Encoded], budget: int
) -> np.ndarray:
    """What `run` gives for each row, in the order given, from batches of like length."""
    found: dict[int, np.ndarray] = {}
    for batch in batches_by_length([len(row["input_ids"]) for row in rows], budget):
        found.update(zip(batch, run(padded_inputs(tokenizer, [rows[index] for index in batch])), strict=True))
    return np.array([found[index] for index in range(len(rows))])


def run_in_windows(
    run: Callable[[Sequence[Encoded]], np.ndarray], rows: Sequence[Encoded], windows: Windows
) -> list[np.ndarray]:
    """Return for each row an array with what `run` gives for each of its windows."""
    parts = [cut_row(row, windows) for row in rows]
    found = run([window for row_windows in parts for window in row_windows])
    return [found[first:last] for first, last in pairwise(accumulate(map(len, parts), initial=0))]
