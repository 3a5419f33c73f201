"""What a classifier keeps of its predictions for rows that it had not learnt."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from vlgbert.classification.metrics import are_right
from vlgbert.corpora.examples import Text
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.splits import plain_form
from vlgbert.hub import folders
from vlgbert.hub.stored import StoredModel, loading
from vlgbert.inference.confidence import CALIBRATION_FILE, confidence

# Hidden files are not published, and this one could confirm that a text was trained on.
OUT_OF_FOLD_FILE = ".out_of_fold.safetensors"
_UNFAMILIAR_SHARE = 0.01


def write_calibration(folder: Path, logits: np.ndarray, targets: np.ndarray, schema: Schema, is_cosine: bool) -> None:
    """Only where logits are cosines does a low one say that a text is like no class."""
    right = are_right(logits, targets, schema)
    least = np.quantile(logits[right].max(axis=1), _UNFAMILIAR_SHARE) if is_cosine and right.any() else None
    scores = confidence(logits, schema.problem_type)
    order = np.argsort(-scores)  # The file's own order would tell of its rows.
    content = {"scores": scores[order].round(6).tolist(), "right": right[order].tolist(), "min_logit": least}
    folders.write_json(folder / CALIBRATION_FILE, content)


def _keys(texts: Sequence[Text]) -> np.ndarray:
    digests = (hashlib.blake2b(plain_form(text).encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<i8")


def write_out_of_fold(folder: Path, texts: Sequence[Text], logits: np.ndarray | None) -> None:
    """Even without logits, so that it replaces an earlier model's."""
    kept = {} if logits is None else {"keys": _keys(texts), "logits": np.ascontiguousarray(logits, np.float32)}
    save_file(kept, folder / OUT_OF_FOLD_FILE)


def _known(stored: StoredModel) -> dict[int, np.ndarray]:
    with loading(path := Path(stored.name, OUT_OF_FOLD_FILE)):
        kept = load_file(path) if path.is_file() else {}
    return dict(zip(kept["keys"].tolist(), kept["logits"], strict=True)) if kept else {}


def knows_its_rows(stored: StoredModel) -> bool:
    return bool(_known(stored))


def recall_logits(stored: StoredModel, texts: Sequence[Text]) -> dict[int, np.ndarray]:
    """The out-of-fold logits of those `texts` that trained the model, by their index."""
    known = _known(stored)
    return {index: known[key] for index, key in enumerate(_keys(texts).tolist()) if key in known}
