"""Generate a folder's model card or dataset card from its manifest."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from vlgbert.hub.folders import CARD, read_manifest, replacing
from vlgbert.logs import visible

PLACEHOLDER = "path/to/this/folder"
_HUB_ID = re.compile(r"(?P<id>(?:\w[\w.-]*/)?\w[\w.-]*)(?::\w[\w.-]*)?(?:@[\w./-]+)?")
_TEMPLATES = {
    "lookup table": "table.md",
    "pretrained model": "pretrained.md",
    "classifier": "classifier.md",
    "export": "export.md",
}


def public_name(name: str | Path) -> str:
    """Return a name that is safe to publish: a Hub id unchanged, or only the last part of a path or URL."""
    if os.path.exists(name):
        name = Path(name).resolve().name
    elif isinstance(name, str) and _HUB_ID.fullmatch(name):
        return name
    return PureWindowsPath(str(name).partition("?")[0] if "://" in str(name) else name).name


def hub_id(name: str | None) -> str | None:
    """Return `owner/name` without its config or revision, or None if `name` is not a Hub id."""
    match = _HUB_ID.fullmatch(name or "")
    return match["id"] if match and "/" in match["id"] else None


def _as_text(value: object) -> str:
    """Return Markdown that shows `value` literally, even inside a table cell."""
    text = visible(" ".join(str(value).split()))
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", lambda match: f"&#{ord(match.group())};", text)


def write_card(folder: Path) -> None:
    """Write the `README.md` of a finished folder."""
    with replacing(folder / CARD) as scratch:
        scratch.write_text(_render(folder), encoding="utf-8")


def _render(folder: Path) -> str:
    manifest = read_manifest(folder)
    environment = Environment(
        loader=PackageLoader("vlgbert.hub"), undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["text"] = _as_text
    environment.filters["percent"] = lambda share: f"{100 * share:.2f}"
    body = environment.get_template(_TEMPLATES[manifest["kind"]]).render(
        {"language": "en", **manifest}, repo_id=PLACEHOLDER
    )
    return f"---\n{yaml.safe_dump(_metadata(manifest), sort_keys=False, allow_unicode=True)}---\n\n{body}"


def _metadata(manifest: dict[str, Any]) -> dict[str, object]:
    """Return the card's YAML metadata, which the Hub reads."""
    if manifest["kind"] == "lookup table":
        return {
            "pretty_name": "VLG-BERT lookup table",
            "language": "en",
            "license": "other",
            "tags": ["vlgbert", "wordnet", "imagenet", "word-embeddings"],
            "configs": [{"config_name": "default", "data_files": "table.parquet"}],
        }
    if manifest["kind"] == "export":
        return {"language": manifest.get("language", "en"), "license": manifest["license"], "tags": ["vlgbert", "onnx"]}
    task = "text-classification" if manifest["kind"] == "classifier" else "feature-extraction"
    metadata: dict[str, object] = {
        "library_name": "transformers",
        "pipeline_tag": task,
        "language": manifest.get("language", "en"),
        "license": manifest["license"],
        "tags": ["vlgbert"],
    }
    if base_model := hub_id(manifest["base_model"]):
        metadata["base_model"] = base_model
    if evaluation := manifest["evaluation"]:
        result = {
            "task": {"type": "dependency-parsing" if "uas" in evaluation["metrics"] else task},
            # The type must have the form of a dataset's id, which a user's own file lacks.
            "dataset": {
                "name": visible(evaluation["data"]),
                "type": hub_id(evaluation["data"]) or "custom",
                "split": evaluation["split"],
            },
            "metrics": [{"type": name, "value": value} for name, value in evaluation["metrics"].items()],
        }
        metadata["model-index"] = [{"name": visible(manifest["name"]), "results": [result]}]
    return metadata
