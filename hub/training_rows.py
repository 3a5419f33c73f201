"""Record which texts a model and its ancestors were trained on, so that no score comes from one of them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save_file

from vlgbert.corpora.examples import Text, plain_form
from vlgbert.hub import format_1
from vlgbert.hub.stored import StoredModel, loading

# Hidden files are not published, and this one could confirm that a text was trained on.
TRAINING_ROWS_FILE = ".out_of_fold.safetensors"


def _digests(texts: Iterable[Text]) -> list[int]:
    """Return a 64-bit hash of each text, which ignores case and spacing."""
    hashes = (hashlib.blake2b(plain_form(text).encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(hashes), "<i8").tolist()


@dataclass(frozen=True)
class TrainingRows:
    """The digests of the labelled texts that a model or one of its ancestors was trained on.

    Args:
        out_of_fold: For each digest, the logits from a cross-validation model that was not trained on that text.
        is_estimate: Whether those models were trained as this one was, so that their scores estimate its own.
        is_complete: False where the model may have learnt other texts too, as a classifier from the Hub has.
    """

    digests: frozenset[int] = frozenset()
    out_of_fold: dict[int, np.ndarray] = field(default_factory=dict)
    is_estimate: bool = False
    is_complete: bool = True

    @classmethod
    def load(cls, stored: StoredModel, descendants: Sequence[Path] = ()) -> Self:
        """Read a model's record. `descendants` are the folders already visited, in case their names form a cycle."""
        with loading(stored.name):
            path = stored.file(TRAINING_ROWS_FILE) if Path(stored.name).exists() else None
            content = load_file(path) if path else {}
        logits = dict(zip(content["keys"].tolist(), content["logits"], strict=True)) if "keys" in content else {}
        if "learnt" in content:
            return cls(
                frozenset(content["learnt"].tolist()),
                logits,
                bool(content["is_estimate"]),
                bool(content["is_complete"]),
            )
        # Format 1 lists only a classifier's own rows, and only if they have logits.
        data = stored.manifest.get("data", {})
        is_complete = stored.kind == "encoder" or bool(logits) or bool(path and not data.get("train_rows"))
        is_estimate = stored.manifest.get("estimate") == "out-of-fold"
        parent = format_1.parent_classifier(stored)
        if parent is None or Path(parent.name).resolve() in descendants:
            may_have_leaked = bool(data.get("may_flatter"))
            return cls(
                frozenset(logits), {} if may_have_leaked else logits, is_estimate, is_complete and not may_have_leaked
            )
        inherited = cls.load(parent, [*descendants, Path(stored.name).resolve()])
        unlearnt = {key: row for key, row in logits.items() if inherited.is_complete and key not in inherited.digests}
        return cls(inherited.digests | set(logits), unlearnt, is_estimate, is_complete and inherited.is_complete)

    def save(self, folder: Path) -> None:
        """Write the record into a model's folder."""
        content = {"learnt": np.array(sorted(self.digests), "<i8")}
        content.update(is_estimate=np.array(self.is_estimate), is_complete=np.array(self.is_complete))
        if self.out_of_fold:
            content["keys"] = np.array(list(self.out_of_fold), "<i8")
            content["logits"] = np.array(list(self.out_of_fold.values()), np.float32)
        save_file(content, folder / TRAINING_ROWS_FILE)

    def contains(self, texts: Iterable[Text]) -> np.ndarray:
        """Return whether each text is known to have been learnt."""
        return np.array([digest in self.digests for digest in _digests(texts)], bool)

    def recall(self, texts: Iterable[Text]) -> dict[int, np.ndarray]:
        """Return the out-of-fold logits of those texts that have any, by their index."""
        return {index: self.out_of_fold[key] for index, key in enumerate(_digests(texts)) if key in self.out_of_fold}

    def inherited(
        self, texts: Sequence[Text] = (), out_of_fold: np.ndarray | None = None, is_estimate: bool = False
    ) -> Self:
        """Return the record of a model that starts from this one and is trained on `texts`.

        Its cross-validation models also start from this one, so only new texts keep their `out_of_fold` logits.
        """
        digests = _digests(texts)
        pairs = zip(digests, out_of_fold, strict=True) if out_of_fold is not None and self.is_complete else ()
        unlearnt = {digest: logits for digest, logits in pairs if digest not in self.digests}
        return replace(self, digests=self.digests | set(digests), out_of_fold=unlearnt, is_estimate=is_estimate)
