"""Infer the facts that folders of format 1 did not record."""

from pathlib import Path

from vlgbert.hub.stored import StoredModel
from vlgbert.windows_vlgbert import Pooling


def pooling(stored: StoredModel) -> Pooling:
    """Return how to pool a long text's windows. Only VLG-BERT's logits are comparable between sentences."""
    return (stored.schema.task.sentence_pooling if stored.is_ours else None) or "mean"


def parent_classifier(stored: StoredModel) -> StoredModel | None:
    """Return the classifier that this one was trained from, if it is still in a sibling folder.

    Format 1 stored only that folder's name.
    """
    manifest, folder = stored.manifest, Path(stored.name).resolve()
    if stored.kind != "classifier" or manifest.get("format_version") != 1 or not manifest.get("base_model"):
        return None
    beside = folder.parent / manifest["base_model"]
    parent = StoredModel(beside) if beside != folder and (beside / "config.json").is_file() else None
    return parent if parent and parent.kind == "classifier" else None


def has_unsound_calibration(stored: StoredModel) -> bool:
    """Return whether the stored scores are another model's, or may come from rows that an ancestor learnt."""
    manifest = stored.manifest
    is_inexact_export = manifest.get("int8") or manifest.get("layers")
    return bool(is_inexact_export or manifest.get("data", {}).get("may_flatter") or parent_classifier(stored))
