"""Open a stored model, from a folder or the Hub, and say what it is. This needs neither torch nor transformers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from vlgbert.corpora.labels import REGRESSION, SINGLE_LABEL
from vlgbert.corpora.schema import Schema
from vlgbert.errors import VLGBertError, first_line
from vlgbert.hub import cache, folders

_UNLIMITED = int(1e30)  # As transformers writes it.
# These count positions from after their padding id.
_LIKE_ROBERTA = ("roberta", "camembert", "data2vec-text", "esm", "ibert", "longformer", "luke", "mpnet", "xmod")


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Turn a library's failure to load `name` into a line for the user."""
    try:
        yield
    except VLGBertError:
        raise
    except Exception as error:  # Files, safetensors and the Hub's client share no narrower base.
        if "trust_remote_code" in str(error):
            raise VLGBertError(
                f"{name} needs to run code of its own. If you trust it, pass --trust_remote_code."
            ) from error
        where = "" if Path(name).exists() else " It is no folder here, and the Hub did not serve it."
        raise VLGBertError(f"Cannot load {name}.{where} ({first_line(error)})") from error


def hub_license(name: str) -> str | None:
    """The Hub's own spelling of a licence, or None if it is not on the Hub's list."""
    listed = (resources.files("vlgbert.hub") / "templates" / "licenses.txt").read_text(encoding="utf-8").split()
    spelling = "-".join(name.lower().split())
    return spelling if spelling in listed else None


def stored_file(name: str | Path, file: str) -> Path | None:
    """A file of a folder or of a Hub repository, or None if it has none of that name."""
    if Path(name).exists():
        return Path(name, file) if Path(name, file).is_file() else None
    from huggingface_hub import errors, hf_hub_download

    with loading(name):
        try:
            return Path(hf_hub_download(str(name), file))
        except errors.EntryNotFoundError:
            return None


class StoredModel:
    """Any transformers checkpoint, or an export. None of its code runs, and no weight is read."""

    def __init__(self, name: str | Path):
        self.name = str(name)
        self.config = self.read("config.json")
        if not self.config:
            kind = self.manifest.get("kind")
            raise VLGBertError(
                f"{name} holds a {kind}, not a model."
                if kind
                else f"{name} is not a model: no config.json is to be found there, in a folder or on the Hub."
            )
        if self.is_ours and self.config.get("format_version", 1) > folders.FORMAT_VERSION:
            raise VLGBertError(f"{name} has format {self.config['format_version']}; upgrade vlgbert to read it.")
        self.syntax_relations: list[str] | None = self.config.get("syntax_relations")
        self.word_tags: dict[str, list[str]] | None = self.config.get("word_tags")
        self.word_splits: dict[str, list[str]] | None = self.config.get("word_splits")

    def read(self, file: str) -> dict[str, Any]:
        """One of its JSON files; empty if it has none."""
        with loading(self.name):
            return folders.read_json(path) if (path := stored_file(self.name, file)) else {}

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return self.read(folders.MANIFEST)

    @property
    def revision(self) -> object:
        """What changes when its files do. The Hub's cache keeps them in a folder named for their commit."""
        if Path(self.name).exists():
            return cache.stamps(self.name)
        return [self.name, Path(stored_file(self.name, "config.json") or "").parent.name]

    @property
    def license(self) -> str | None:
        """As its card states it, if that is one that the Hub lists."""
        from huggingface_hub.repocard import metadata_load

        stated = None
        with suppress(Exception):  # Anyone's card, which may be missing or malformed.
            stated = metadata_load(stored_file(self.name, "README.md"))["license"]
        return hub_license(stated) if isinstance(stated, str) else None

    @property
    def architecture(self) -> str:
        return self.config.get("model_type", "")

    @property
    def is_ours(self) -> bool:
        return self.architecture == "vlgbert"

    @property
    def backbone(self) -> str:
        return self.config.get("backbone", "bert") if self.is_ours else self.architecture

    @property
    def width(self) -> int:
        return self.config.get("hidden_size") or self.config.get("dim") or self.config.get("n_embd") or 768

    @property
    def positions(self) -> int:
        """The most tokens that its weights allow in one input; 0 if it does not say."""
        is_shifted = any(family in self.backbone.split("-") or family == self.backbone for family in _LIKE_ROBERTA)
        count = self.config.get("max_position_embeddings") or self.config.get("n_positions", 0)
        return count - (self.config.get("pad_token_id", 1) + 1 if is_shifted else 0)

    @property
    def kind(self) -> Literal["export", "classifier", "encoder"]:
        return "export" if self.config.get("exported") else "classifier" if "label" in self.heads else "encoder"

    @property
    def heads(self) -> set[str]:
        """`label`, and those of `HEADS`, by name."""
        config = self.config
        classifies = any(name.endswith("SequenceClassification") for name in config.get("architectures") or ())
        has = {"label": classifies, "syntax": config.get("syntax_head"), "cls": config.get("masked_word_head")}
        return {*filter(has.get, has), *(config.get("extra_heads") or ())}

    @property
    def vision_model(self) -> str | None:
        """The one in whose space the visual head's vectors lie."""
        return (self.config.get("grounding") or {}).get("vision_model") or self.config.get("vision_model")

    @cached_property
    def longest_input(self) -> int:
        """The tokens that it reads of a text."""
        return self.cap(self._tokenizer_limit)

    def cap(self, length: int) -> int:
        """`length`, or as much of it as the model has positions for."""
        return min(length, self.positions if self.positions > 0 else self._tokenizer_limit)

    @property
    def _tokenizer_limit(self) -> int:
        return int(self.read("tokenizer_config.json").get("model_max_length") or _UNLIMITED)

    @cached_property
    def schema(self) -> Schema:
        """What a classifier's training file settled."""
        names = self.config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(self.config.get("num_labels", 2))}
        return Schema(
            text_columns=tuple(self.config.get("text_columns") or ()),
            text_pair=self.config.get("text_pair", False),
            problem_type=self.config.get("problem_type") or (REGRESSION if len(names) == 1 else SINGLE_LABEL),
            classes=tuple(names[index] for index in sorted(names, key=int)),
            **self.config.get("label_reading") or {},
        )
