"""The lookup table as it is stored and read: `table.parquet`, `lookup.json`, and the words' senses."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import snapshot_download

from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import MANIFEST, digest, read_json, read_manifest, write_json
from vlgbert.hub.stored import loading, split_revision
from vlgbert.tokenization_vlgbert import CONCEPTS_FILE, RIVALS_FILE, Concept, Rival

KIND = "lookup table"
TABLE_FILE = "table.parquet"
LOOKUP_FILE = "lookup.json"
SENSES_FILE = "senses.parquet"
EXAMPLES_FILE = "examples.json"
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


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


class Entry(TypedDict):
    word: str
    token_id: int | None
    synset: str
    relation: str
    hops: int
    imagenet_ids: list[str]


class Example(TypedDict):
    word: str
    synset: str
    text: str


@dataclass
class LookupTable:
    """Grounded words, nearest to a class first. Row `i` of `raw` and `vectors` belongs to `entries[i]`.

    `vectors` is `raw` after Eq. 1. An entry's `token_id` holds for the tokenizer saved beside the table, and is None
    for a multi-word name. `other_senses` has the vectors of the words' physical senses that are no word's usual one.
    """

    entries: list[Entry]
    raw: np.ndarray
    vectors: np.ndarray
    settings: dict[str, object]
    concepts: dict[str, Concept]
    rivals: dict[str, list[Rival]] = field(default_factory=dict)
    other_senses: dict[str, np.ndarray] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)

    @classmethod
    def load(cls, name: str | Path) -> "LookupTable":
        """Open a folder that `vlgbert ground` wrote, or the Hub dataset that it was pushed to."""
        folder = Path(name)
        with loading(name):
            if not folder.exists():
                wanted = [MANIFEST, TABLE_FILE, CONCEPTS_FILE, RIVALS_FILE, SENSES_FILE, EXAMPLES_FILE]
                repo_id, revision = split_revision(name)
                folder = Path(snapshot_download(repo_id, repo_type="dataset", revision=revision, allow_patterns=wanted))
            settings = read_manifest(folder, KIND)["settings"]
            stored = pq.read_table(folder / TABLE_FILE)
            entries, concepts = stored.select(_ENTRY_SCHEMA.names).to_pylist(), read_json(folder / CONCEPTS_FILE)
            table = cls(entries, _matrix(stored, "raw"), _matrix(stored, "vector"), settings, concepts)
            if (folder / SENSES_FILE).exists():  # The first release's tables have one sense a word.
                senses = pq.read_table(folder / SENSES_FILE)
                table.other_senses = dict(zip(senses["synset"].to_pylist(), _matrix(senses, "vector"), strict=True))
                table.rivals = read_json(folder / RIVALS_FILE)
                table.examples = read_json(folder / EXAMPLES_FILE)["examples"]
        return table

    def content_digest(self) -> str:
        """A digest of all that a model learns from the table."""
        vectors = hashlib.sha256(np.ascontiguousarray(self.vectors).data).hexdigest()
        return digest([self.entries, vectors, self.concepts, self.rivals, self.examples])

    def write(self, folder: Path) -> None:
        """All but the concepts and rivals, which the tokenizer saves."""
        stored = pa.Table.from_pylist(self.entries, _ENTRY_SCHEMA)
        stored = stored.append_column("raw", _column(self.raw)).append_column("vector", _column(self.vectors))
        pq.write_table(stored, folder / TABLE_FILE, row_group_size=_ROWS_PER_GROUP, use_dictionary=False)
        others = _column(np.array(list(self.other_senses.values()), np.float32))
        senses = pa.table({"synset": pa.array(self.other_senses, pa.string()), "vector": others})
        pq.write_table(senses, folder / SENSES_FILE, use_dictionary=False)
        write_json(folder / EXAMPLES_FILE, {"examples": self.examples})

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
        return unit(self.vectors)

    def __contains__(self, word: object) -> bool:
        return str(word).lower() in self._row_of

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

    def sense_vector(self, synset: str) -> np.ndarray:
        """Of any physical sense of any of its words, such as `"bat.n.05"`."""
        if synset not in self._synset_row and synset not in self.other_senses:
            raise VLGBertError(f"{synset!r} is not a physical sense of a word in the table.")
        return self.vectors[self._synset_row[synset]] if synset in self._synset_row else self.other_senses[synset]

    def all_neighbours(self, words: Sequence[str], count: int) -> Iterator[list[tuple[str, float]]]:
        rows = list(map(self.row, words))
        return self.nearest([self.entries[row]["synset"] for row in rows], list(self.vectors[rows]), count)

    def nearest(
        self, synsets: Sequence[str], vectors: Sequence[np.ndarray], count: int
    ) -> Iterator[list[tuple[str, float]]]:
        """`neighbours` for each of these senses."""
        candidates = [self.entries[row] for row in self.synset_rows]
        directions = _on_grid(self.vectors[self.synset_rows])
        for start in range(0, len(synsets), _WORDS_PER_PRODUCT):
            part = slice(start, start + _WORDS_PER_PRODUCT)
            for synset, cosines in zip(synsets[part], _on_grid(np.array(vectors[part])) @ directions.T, strict=True):
                near = np.flatnonzero(cosines >= np.sort(cosines)[-(count + 1) :][0])
                ranked = near[np.argsort(-cosines[near], kind="stable")][: count + 1]
                others = [index for index in ranked if candidates[index]["synset"] != synset]
                yield [(candidates[index]["word"], float(cosines[index])) for index in others[:count]]

    @cached_property
    def synset_rows(self) -> list[int]:
        """The row that stands for each synset: that of its own name where the table has it, else its first."""
        return list(self._synset_row.values())

    @cached_property
    def _synset_row(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for row, entry in enumerate(self.entries):
            if entry["synset"] not in rows or entry["synset"].startswith(entry["word"].lower().replace(" ", "_") + "."):
                rows[entry["synset"]] = row
        return rows


def _on_grid(vectors: np.ndarray) -> np.ndarray:
    """Directions so coarse that their products are exact, so ties fall alike under any number of threads."""
    return np.round(unit(vectors) * 2**20).astype(np.float64) / 2**20


def _matrix(stored: pa.Table, column: str) -> np.ndarray:
    return stored[column].combine_chunks().flatten().to_numpy().reshape(len(stored), -1 if len(stored) else 0)


def _column(matrix: np.ndarray) -> pa.ListArray:
    offsets = pa.array(np.arange(len(matrix) + 1) * matrix.shape[-1], pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.array(matrix.ravel()))


def _rounded(vector: np.ndarray) -> list[float]:
    return vector.astype(np.float64).round(6).tolist()
