"""The lookup table: its stored files, its vectors, and the nearest neighbours of its words."""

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
from vlgbert.tokenization_vlgbert import CONCEPTS_FILE, RIVALS_FILE, Concept, WordSense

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
_SENSES_PER_BATCH = 500


def unit(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors scaled to length 1 along the last axis. A zero vector stays zero."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


class Entry(TypedDict):
    """A word of the table, with its usual sense and the ImageNet classes that its vector came from.

    `hops` is the number of WordNet links to the nearest class, and `relation` is what the word is to that class.
    """

    word: str
    token_id: int | None
    synset: str
    relation: str
    hops: int
    imagenet_ids: list[str]


class Example(TypedDict):
    """A sentence that uses a word in a known sense."""

    word: str
    synset: str
    text: str


@dataclass
class LookupTable:
    """Words and their visual vectors, starting with the words nearest to an ImageNet class.

    Attributes:
        entries: One for each word. `token_id` is for the tokenizer saved with the table, or None for a multi-word name.
        raw: [entries, width], the vectors before Eq. 1.
        vectors: [entries, width], the vectors after Eq. 1.
        settings: What the table was built with.
        concepts: Each single word's usual sense, as explanations show it.
        rivals: Each single word's other senses, with their odds against the usual one.
        other_senses: By synset, the vectors of the physical senses that are not the usual sense of any word.
        examples: Sentences that use the words in known senses.
    """

    entries: list[Entry]
    raw: np.ndarray
    vectors: np.ndarray
    settings: dict[str, object]
    concepts: dict[str, Concept]
    rivals: dict[str, list[WordSense]] = field(default_factory=dict)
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
            table = cls(entries, _read_matrix(stored, "raw"), _read_matrix(stored, "vector"), settings, concepts)
            if (folder / SENSES_FILE).exists():  # The first release stored only each word's usual sense.
                senses = pq.read_table(folder / SENSES_FILE)
                table.other_senses = dict(
                    zip(senses["synset"].to_pylist(), _read_matrix(senses, "vector"), strict=True)
                )
                table.rivals = read_json(folder / RIVALS_FILE)
                table.examples = read_json(folder / EXAMPLES_FILE)["examples"]
        return table

    def content_digest(self) -> str:
        """Return a digest of everything that a model learns from the table."""
        vectors = hashlib.sha256(np.ascontiguousarray(self.vectors).data).hexdigest()
        return digest([self.entries, vectors, self.concepts, self.rivals, self.examples])

    def write(self, folder: Path) -> None:
        """Write the table's files to `folder`, without the JSON lookup. The tokenizer saves `concepts` and `rivals`."""
        stored = pa.Table.from_pylist(self.entries, _ENTRY_SCHEMA)
        stored = stored.append_column("raw", _list_column(self.raw)).append_column("vector", _list_column(self.vectors))
        pq.write_table(stored, folder / TABLE_FILE, row_group_size=_ROWS_PER_GROUP, compression="zstd")
        others = _list_column(np.array(list(self.other_senses.values()), np.float32))
        senses = pa.table({"synset": pa.array(self.other_senses, pa.string()), "vector": others})
        pq.write_table(senses, folder / SENSES_FILE, compression="zstd")
        write_json(folder / EXAMPLES_FILE, {"examples": self.examples})

    def write_lookup(self, folder: Path) -> None:
        """Write the paper's JSON lookup, from each token id to its word and vectors, to `folder`."""
        # Write one entry at a time, because all the vectors as Python floats would take a gigabyte.
        with (folder / LOOKUP_FILE).open("w", encoding="utf-8") as lookup:
            opening = "{"
            for entry, raw, vector in zip(self.entries, self.raw, self.vectors, strict=True):
                if entry["token_id"] is not None:
                    value = {"word": entry["word"], "raw": _rounded(raw), "vector": _rounded(vector)}
                    lookup.write(f'{opening}\n"{entry["token_id"]}":{json.dumps(value, separators=(",", ":"))}')
                    opening = ","
            lookup.write("\n}\n")

    @cached_property
    def _row_by_word(self) -> dict[str, int]:
        return {entry["word"].lower(): row for row, entry in enumerate(self.entries)}

    @cached_property
    def _directions(self) -> np.ndarray:
        return unit(self.vectors)

    def __contains__(self, word: object) -> bool:
        return str(word).lower() in self._row_by_word

    def row(self, word: str) -> int:
        """Return the word's index in `entries`, `raw` and `vectors`, ignoring case."""
        if word not in self:
            raise VLGBertError(f"{word!r} is not grounded: its usual sense is not a physical thing near ImageNet.")
        return self._row_by_word[word.lower()]

    def similarity(self, first: str, second: str) -> float:
        """Return the cosine similarity of two words' vectors."""
        return float(self._directions[self.row(first)] @ self._directions[self.row(second)])

    def neighbours(self, word: str, count: int = 10) -> list[tuple[str, float]]:
        """Return the nearest words of other synsets, one for each synset, with their cosine similarities."""
        return next(self.all_neighbours([word], count))

    def all_neighbours(self, words: Sequence[str], count: int) -> Iterator[list[tuple[str, float]]]:
        """Yield `neighbours` for each of these words, faster than one at a time."""
        rows = list(map(self.row, words))
        return self.nearest([self.entries[row]["synset"] for row in rows], list(self.vectors[rows]), count)

    def sense_vector(self, synset: str) -> np.ndarray:
        """Return the vector of any physical sense of any of the table's words, such as `"bat.n.05"`."""
        if synset in self._row_by_synset:
            return self.vectors[self._row_by_synset[synset]]
        if synset not in self.other_senses:
            raise VLGBertError(f"{synset!r} is not a physical sense of a word in the table.")
        return self.other_senses[synset]

    def nearest(
        self, synsets: Sequence[str], vectors: Sequence[np.ndarray], count: int
    ) -> Iterator[list[tuple[str, float]]]:
        """Yield the nearest words for each of these synsets and its vector, as `neighbours` does for a word."""
        candidates = [self.entries[row] for row in self.synset_rows]
        directions = _quantised_directions(self.vectors[self.synset_rows])
        for start in range(0, len(synsets), _SENSES_PER_BATCH):
            batch = slice(start, start + _SENSES_PER_BATCH)
            similarities = _quantised_directions(np.array(vectors[batch])) @ directions.T
            for synset, cosines in zip(synsets[batch], similarities, strict=True):
                # Take one more than `count`, since the synset itself may be among them.
                threshold = np.sort(cosines)[-(count + 1) :][0]
                near = np.flatnonzero(cosines >= threshold)
                ranked = near[np.argsort(-cosines[near], kind="stable")][: count + 1]
                others = [index for index in ranked if candidates[index]["synset"] != synset]
                yield [(candidates[index]["word"], float(cosines[index])) for index in others[:count]]

    @cached_property
    def synset_rows(self) -> list[int]:
        """Return one row for each synset: that of the word that it is named after, or else that of its first word."""
        return list(self._row_by_synset.values())

    @cached_property
    def _row_by_synset(self) -> dict[str, int]:
        rows: dict[str, int] = {}
        for row, entry in enumerate(self.entries):
            names_the_synset = entry["synset"].startswith(entry["word"].lower().replace(" ", "_") + ".")
            if entry["synset"] not in rows or names_the_synset:
                rows[entry["synset"]] = row
        return rows


def _quantised_directions(vectors: np.ndarray) -> np.ndarray:
    """Return unit vectors rounded so that their dot products are exact, and ties do not depend on the thread count."""
    return np.round(unit(vectors) * 2**20).astype(np.float64) / 2**20


def _read_matrix(stored: pa.Table, column: str) -> np.ndarray:
    return stored[column].combine_chunks().flatten().to_numpy().reshape(len(stored), -1 if len(stored) else 0)


def _list_column(matrix: np.ndarray) -> pa.ListArray:
    offsets = pa.array(np.arange(len(matrix) + 1) * matrix.shape[-1], pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.array(matrix.ravel()))


def _rounded(vector: np.ndarray) -> list[float]:
    return vector.astype(np.float64).round(6).tolist()
