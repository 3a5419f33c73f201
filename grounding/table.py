"""The lookup table as it is stored and read: `table.parquet`, `lookup.json` and the words' concepts."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import snapshot_download

from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import MANIFEST, read_json, read_manifest
from vlgbert.hub.stored import loading
from vlgbert.tokenization_vlgbert import CONCEPTS_FILE, Concept

KIND = "lookup table"
TABLE_FILE = "table.parquet"
LOOKUP_FILE = "lookup.json"
_ENTRY_SCHEMA = pa.schema(
    [
        ("word", pa.string()),
        ("token_id", pa.int32()),
        ("synset", pa.string()),
        ("relation", pa.string()),
        ("hops", pa.int32()),
        ("imagenet_ids", pa.list_(pa.string())),
    ]
)
_ROWS_PER_GROUP = 2000
_WORDS_PER_PRODUCT = 500


class Entry(TypedDict):
    word: str
    token_id: int | None
    synset: str
    relation: str
    hops: int
    imagenet_ids: list[str]


@dataclass
class LookupTable:
    """Grounded words, nearest to a class first. Row `i` of `raw` and `vectors` belongs to `entries[i]`.

    `raw` is the weighted mean of classes and `vectors` is that after Eq. 1. An entry's `token_id` holds
    for the tokenizer saved beside the table, and is None for a multi-word name.
    """

    entries: list[Entry]
    raw: np.ndarray
    vectors: np.ndarray
    settings: dict[str, object]
    concepts: dict[str, Concept]

    @classmethod
    def load(cls, name: str | Path) -> "LookupTable":
        """Open a folder that `vlgbert ground` wrote, or the Hub dataset that it was pushed to."""
        folder = Path(name)
        with loading(name):
            if not folder.exists():
                wanted = [MANIFEST, TABLE_FILE, CONCEPTS_FILE]
                folder = Path(snapshot_download(str(name), repo_type="dataset", allow_patterns=wanted))
            settings = read_manifest(folder, KIND)["settings"]
            stored = pq.read_table(folder / TABLE_FILE)
            concepts = read_json(folder / CONCEPTS_FILE)
        raw, vectors = (
            stored[column].combine_chunks().flatten().to_numpy().reshape(len(stored), -1)
            for column in ("raw", "vector")
        )
        return cls(stored.select(_ENTRY_SCHEMA.names).to_pylist(), raw, vectors, settings, concepts)

    def write(self, folder: Path) -> None:
        stored = pa.Table.from_pylist(self.entries, _ENTRY_SCHEMA)
        for column, matrix in (("raw", self.raw), ("vector", self.vectors)):
            offsets = pa.array(np.arange(len(matrix) + 1) * matrix.shape[1], pa.int32())
            stored = stored.append_column(column, pa.ListArray.from_arrays(offsets, pa.array(matrix.ravel())))
        pq.write_table(stored, folder / TABLE_FILE, row_group_size=_ROWS_PER_GROUP, use_dictionary=False)

        # Entry by entry: as Python floats, the whole lookup would take a gigabyte.
        with (folder / LOOKUP_FILE).open("w", encoding="utf-8") as lookup:
            opening = "{"
            for entry, raw, vector in zip(self.entries, self.raw, self.vectors, strict=True):
                if entry["token_id"] is not None:
                    value = {"word": entry["word"], "raw": _rounded(raw), "vector": _rounded(vector)}
                    lookup.write(f'{opening}\n"{entry["token_id"]}":{json.dumps(value, separators=(",", ":"))}')
                    opening = ","
            lookup.write("\n}\n")

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {entry["word"].lower(): row for row, entry in enumerate(self.entries)}

    @cached_property
    def _directions(self) -> np.ndarray:
        return self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True).clip(min=1e-12)

    def __contains__(self, word: str) -> bool:
        return word.lower() in self._row_of

    def row(self, word: str) -> int:
        if word not in self:
            raise VLGBertError(f"{word!r} is not grounded: its usual sense is not a physical thing near ImageNet.")
        return self._row_of[word.lower()]

    def similarity(self, first: str, second: str) -> float:
        """The cosine between two words' vectors."""
        return float(self._directions[self.row(first)] @ self._directions[self.row(second)])

    def neighbours(self, word: str, count: int = 10) -> list[tuple[str, float]]:
        """The nearest words of other synsets, with their cosines; one word for each synset."""
        return next(self.all_neighbours([word], count))

    def all_neighbours(self, words: Sequence[str], count: int) -> Iterator[list[tuple[str, float]]]:
        candidates = [self.entries[row] for row in self.synset_rows]
        directions = self._on_grid(self.synset_rows)
        for start in range(0, len(words), _WORDS_PER_PRODUCT):
            rows = [self.row(word) for word in words[start : start + _WORDS_PER_PRODUCT]]
            for row, cosines in zip(rows, self._on_grid(rows) @ directions.T, strict=True):
                near = np.flatnonzero(cosines >= np.sort(cosines)[-(count + 1) :][0])
                ranked = near[np.argsort(-cosines[near], kind="stable")][: count + 1]
                others = [index for index in ranked if candidates[index]["synset"] != self.entries[row]["synset"]]
                yield [(candidates[index]["word"], float(cosines[index])) for index in others[:count]]

    def _on_grid(self, rows: list[int]) -> np.ndarray:
        """Directions so coarse that their products are exact, so ties fall alike under any number of threads."""
        return np.round(self._directions[rows] * 2**20).astype(np.float64) / 2**20

    @cached_property
    def synset_rows(self) -> list[int]:
        """The row that stands for each synset: that of its own name where the table has it, else its first."""
        rows: dict[str, int] = {}
        for row, entry in enumerate(self.entries):
            if entry["synset"] not in rows or entry["synset"].startswith(entry["word"].lower().replace(" ", "_") + "."):
                rows[entry["synset"]] = row
        return list(rows.values())


def _rounded(vector: np.ndarray) -> list[float]:
    return vector.astype(np.float64).round(6).tolist()
