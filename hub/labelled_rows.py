"""Keep a sample of a classifier's training rows in its folder, so that explanations can show similar ones."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypedDict, cast

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from vlgbert.corpora.tasks import Label
from vlgbert.hub.stored import StoredModel, loading

# Hidden files are not published, and no export copies this one.
LABELLED_ROWS_FILE = ".labelled_rows.safetensors"
MOST_ROWS, MOST_CHARACTERS = 2000, 400
_IGNORE_FILE = ".gitignore"


class StoredRow(TypedDict):
    """A training row. `text` is its start, and `line` is its place in the training file."""

    text: str
    label: Label
    line: int


class SimilarRow(StoredRow):
    similarity: float


@dataclass(frozen=True)
class LabelledRows:
    """Training rows, with the finished classifier's embeddings of them."""

    rows: list[StoredRow]
    embeddings: np.ndarray

    @classmethod
    def load(cls, stored: StoredModel) -> Self | None:
        """Read a local model's rows, if it has any."""
        if not (path := Path(stored.name, LABELLED_ROWS_FILE)).is_file():
            return None
        with loading(stored.name), safe_open(path, "numpy") as file:
            return cls(json.loads(file.get_tensor("rows").tobytes()), file.get_tensor("embeddings").astype(np.float32))

    def save(self, folder: Path, replaced: Path) -> None:
        """Write the rows into `folder`, whose files will replace those of the folder `replaced`."""
        rows = np.frombuffer(json.dumps(self.rows).encode(), np.uint8)
        save_file({"rows": rows, "embeddings": self.embeddings.astype(np.float16)}, folder / LABELLED_ROWS_FILE)
        ignore_hidden_rows(folder, replaced)

    def most_similar(self, embedding: np.ndarray, count: int) -> list[SimilarRow]:
        """Return the rows nearest to a text's embedding, by their cosine as seen from the rows' mean."""
        vectors = _unit(np.vstack([embedding, self.embeddings]))
        directions = _unit(vectors - vectors[1:].mean(axis=0))
        cosines = directions[1:] @ directions[0]
        nearest = np.argsort(-cosines, kind="stable")[:count]
        return [cast(SimilarRow, {**self.rows[index], "similarity": float(cosines[index])}) for index in nearest]


def ignore_hidden_rows(folder: Path, replaced: Path) -> None:
    """Write a `.gitignore` that keeps the rows from git and `hf upload`, with the lines of the one in `replaced`."""
    ignored = (replaced / _IGNORE_FILE).read_bytes().splitlines() if (replaced / _IGNORE_FILE).exists() else []
    (folder / _IGNORE_FILE).write_bytes(b"\n".join(dict.fromkeys([*ignored, b".*.safetensors"])) + b"\n")


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
