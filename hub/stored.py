"""Open a stored model, from a folder or the Hub, and say what it is. This needs neither torch nor transformers."""

import fnmatch
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import resources
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from vlgbert.architectures_vlgbert import first_position_id
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.tasks import REGRESSION, SINGLE_LABEL
from vlgbert.errors import VLGBertError, first_line, hub_failure
from vlgbert.hub import cache, folders

_UNLIMITED = int(1e30)  # The `model_max_length` that transformers gives a tokenizer without a limit.
# E5 was trained with this before every text, which only its card says.
_E5_NAME, _E5_PREFIX = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?"), "query: "
# The files from which a model and its tokenizer are built. Of each group, transformers reads the first that exists.
_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")
_CONFIG_AND_TOKENIZER_FILES = (
    ("config.json",),
    ("tokenizer_config.json",),
    ("tokenizer.json", "vocab.*"),
    ("concepts.json",),
)


@contextmanager
def loading(name: str | Path) -> Iterator[None]:
    """Turn a library's failure to load `name` into a one-line message for the user."""
    try:
        yield
    except VLGBertError:
        raise
    except Exception as error:  # Files, safetensors and the Hub's client share no narrower base class.
        if "trust_remote_code" in str(error):
            raise VLGBertError(
                f"{name} needs to run code of its own. If you trust it, pass --trust_remote_code."
            ) from error
        if Path(name).exists():
            raise VLGBertError(f"Cannot load {name}. ({first_line(error)})") from error
        cause = hub_failure(error) or f"({first_line(error)})"
        raise VLGBertError(f"Cannot load {name}, which is not a local folder. {cause}") from error


def split_revision(name: str | Path) -> tuple[str, str | None]:
    """Split `user/name@revision` into the repository and the revision. The name of a local folder is not split."""
    repo_id, _, revision = (str(name), "", "") if Path(name).exists() else str(name).partition("@")
    return repo_id, revision or None


def hub_license(name: str) -> str | None:
    """Return the Hub's spelling of a licence, or None if it is not on the Hub's list."""
    listed = (resources.files("vlgbert.hub") / "templates" / "licenses.txt").read_text(encoding="utf-8").split()
    spelling = "-".join(name.lower().split())
    return spelling if spelling in listed else None


def stored_file(name: str | Path, file: str) -> Path | None:
    """Return the path of a file in a folder or a Hub repository, or None if there is no such file."""
    if Path(name).exists():
        return Path(name, file) if Path(name, file).is_file() else None
    with loading(name):
        return _download(*split_revision(name), file)


def _download(repo_id: str, revision: str | None, file: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repo_id, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None


def _other_branches(repo_id: str, revision: str | None) -> str:
    """Return a sentence that names a repository's other branches, since a push may have gone to one of them."""
    from huggingface_hub import list_repo_refs

    with suppress(Exception):  # The hint must not hide the error that it belongs to.
        branches = sorted({branch.name for branch in list_repo_refs(repo_id).branches} - {revision or "main"})
        if branches:
            return f" To load another branch, name it: {', '.join(f'{repo_id}@{branch}' for branch in branches)}."
    return ""


def _stamp(path: Path) -> tuple[int, int] | None:
    """Return a file's size and modification time, or None if it does not exist."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


class StoredModel:
    """A description of any transformers checkpoint or ONNX export. None of its code is run, and no weight is loaded.

    It is pinned to the version that it opened. On the Hub, it reads all files from one commit. In a folder, it refuses
    a file that has changed since. Pass the loaders this object rather than its name, so that they do the same.
    """

    def __init__(self, name: str | Path):
        self.name = str(name)
        self._repo_id = split_revision(name)[0]
        self._commit: str | None = None
        self._json: dict[str, dict[str, Any]] = {}
        self.config: dict[str, Any] = {}
        self.manifest: dict[str, Any] = {}
        self._folder = Path(name)
        if not self._folder.exists() and (config_file := stored_file(name, "config.json")):
            self._folder = config_file.parent  # The Hub's cache keeps files in a folder named for their commit.
            self._commit = self._folder.name
        self._stamps = {} if self._commit else {path.name: _stamp(path) for path in self._folder.glob("*")}
        self.config = self.read("config.json")
        self.manifest = self.read(folders.MANIFEST)
        if not self.config:
            if kind := self.manifest.get("kind"):
                raise VLGBertError(f"{name} holds a {kind}, not a model.")
            hint = "" if self._folder.exists() else _other_branches(*split_revision(name))
            raise VLGBertError(f"{name} is not a model: it has no config.json.{hint}")
        if self.is_ours and self.config.get("format_version", 1) > folders.FORMAT_VERSION:
            raise VLGBertError(f"{name} has format {self.config['format_version']}; upgrade vlgbert to read it.")
        self.syntax_relations: list[str] | None = self.config.get("syntax_relations")
        self.word_tags: dict[str, list[str]] | None = self.config.get("word_tags")
        self.word_splits: dict[str, list[str]] | None = self.config.get("word_splits")

    @property
    def location(self) -> tuple[str, str | None]:
        """The name and the revision under which `from_pretrained` finds exactly this version."""
        return self._repo_id, self._commit

    def file(self, name: str) -> Path | None:
        """Return the path of one of the model's files, or None if there is no such file."""
        if self._commit:
            with loading(self.name):
                return self._hub_file(name)
        if "/" in name:  # Subfolders may be large, so their files are stamped only when asked for.
            self._stamps.setdefault(name, _stamp(self._folder / name))
        if not self._stamps.get(name):
            return None
        self.check_unchanged(name)
        return self._folder / name

    def _hub_file(self, name: str) -> Path | None:
        from huggingface_hub import constants, errors, try_to_load_from_cache

        # A commit never changes, so the cache can be trusted, even when it says that a file is absent.
        if (cached := try_to_load_from_cache(self._repo_id, name, revision=self._commit)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return _download(self._repo_id, self._commit, name)
        except errors.LocalEntryNotFoundError:
            # When the Hub cannot be reached, a cached model still loads, unless a file that it must have is not cached.
            required = ["config.json", *self.manifest.get("files", ())]
            if self.is_ours and not constants.HF_HUB_OFFLINE:
                required.append(folders.MANIFEST)
            if name in required:
                raise
            return None

    def check_unchanged(self, *names: str) -> None:
        """Raise an error if the model's files, or those in `names`, have changed since the folder was opened."""
        patterns = chain(_WEIGHT_FILES, *_CONFIG_AND_TOKENIZER_FILES)
        model_files = [name for pattern in patterns for name in fnmatch.filter(self._stamps, pattern)]
        if any(_stamp(self._folder / name) != self._stamps[name] for name in (*model_files, *names)):
            raise VLGBertError(f"{self.name} has changed since it was opened. Load it again.")

    def read(self, file: str) -> dict[str, Any]:
        """Return the contents of one of the model's JSON files, or {} if there is none. Each file is read only once."""
        if file not in self._json:
            with loading(self.name):
                self._json[file] = folders.read_json(path) if (path := self.file(file)) else {}
        return self._json[file]

    @property
    def revision(self) -> object:
        """A value that changes whenever the model's files do."""
        return [self._repo_id, self._commit] if self._commit else cache.stamps(self.name)

    def loaded_files(self, weights: bool = True) -> list[Path]:
        """Return the files of the configuration, the tokenizer and the weights.

        Call this after loading the model, because only files that have been downloaded are found.
        """
        groups = [*_CONFIG_AND_TOKENIZER_FILES, _WEIGHT_FILES] if weights else _CONFIG_AND_TOKENIZER_FILES
        files: list[Path] = []
        for patterns in groups:
            matches = (sorted(self._folder.glob(pattern)) for pattern in patterns)
            files += next(filter(None, matches), [])
        return [path for path in files if path.is_file()]

    def content_digest(self, weights: bool = True) -> str:
        """Return a digest of `loaded_files`, which does not depend on their dates or on the model card."""
        digests = {}
        for path in self.loaded_files(weights):
            with path.open("rb") as file:
                digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        self.check_unchanged()
        return folders.digest(digests)

    @cached_property
    def license(self) -> str | None:
        """The licence that the model card states, if the Hub lists it."""
        from huggingface_hub.repocard import metadata_load

        stated = None
        with suppress(Exception):  # The card may be anyone's, so it may be missing or malformed.
            stated = metadata_load(self.file(folders.CARD))["license"]
        return hub_license(stated) if isinstance(stated, str) else None

    @property
    def architecture(self) -> str:
        """The checkpoint's `model_type`."""
        return self.config.get("model_type", "")

    @property
    def is_ours(self) -> bool:
        """Whether the model is a VLG-BERT."""
        return self.architecture == "vlgbert"

    @property
    def backbone(self) -> str:
        """The `model_type` of the encoder, which for a VLG-BERT is the one that it was built on."""
        return self.config.get("backbone", "bert") if self.is_ours else self.architecture

    @property
    def pooling(self) -> Literal["mean", "cls"]:
        """How the model embeds a text. A sentence-transformers model states that, and any other takes the mean."""
        if self.is_ours:
            return self.config.get("embedding_pooling", "mean")
        stated = self.read("1_Pooling/config.json")
        return "cls" if stated.get("pooling_mode_cls_token") or stated.get("pooling_mode") == "cls" else "mean"

    @property
    def prefix(self) -> str:
        """The words that a sentence encoder expects before each text. A VLG-BERT's tokenizer already holds its own."""
        if self.is_ours or self.kind != "encoder":
            return ""
        stated = self.read("config_sentence_transformers.json")
        prompt = (stated.get("prompts") or {}).get(stated.get("default_prompt_name") or "classification")
        return prompt or (_E5_PREFIX if _E5_NAME.fullmatch(Path(self._repo_id).name) else "")

    @property
    def width(self) -> int:
        """The size of the hidden states."""
        return self.config.get("hidden_size") or self.config.get("dim") or self.config.get("n_embd") or 768

    @property
    def positions(self) -> int:
        """The maximum number of tokens that the weights allow in one input, or 0 or less if it is not stated."""
        count = self.config.get("max_position_embeddings") or self.config.get("n_positions", 0)
        return count - first_position_id(self.backbone, self.config.get("pad_token_id", 1))

    @property
    def kind(self) -> Literal["export", "classifier", "encoder"]:
        if self.config.get("exported"):
            return "export"
        return "classifier" if "label" in self.heads else "encoder"

    @property
    def heads(self) -> set[str]:
        """The names of the model's heads from `HEADS`, and `label` if it is a sequence classifier."""
        config = self.config
        classifies = any(name.endswith("SequenceClassification") for name in config.get("architectures") or ())
        is_present = {"label": classifies, "syntax": config.get("syntax_head"), "cls": config.get("masked_word_head")}
        return {*filter(is_present.get, is_present), *(config.get("extra_heads") or ())}

    @property
    def vision_model(self) -> str | None:
        """The name of the vision model in whose space the visual head's vectors lie."""
        return (self.config.get("grounding") or {}).get("vision_model") or self.config.get("vision_model")

    @cached_property
    def longest_input(self) -> int:
        """The maximum number of tokens in one input, which the tokenizer may set lower than the weights do."""
        return self.cap(self._tokenizer_limit)

    def cap(self, length: int) -> int:
        """Return `length`, or the number of positions that the model has if that is smaller."""
        return min(length, self.positions if self.positions > 0 else self._tokenizer_limit)

    @property
    def _tokenizer_limit(self) -> int:
        return int(self.read("tokenizer_config.json").get("model_max_length") or _UNLIMITED)

    @cached_property
    def schema(self) -> Schema:
        """The task, the classes and the columns of a classifier's training file."""
        names = self.config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(self.config.get("num_labels", 2))}
        return Schema(
            text_columns=tuple(self.config.get("text_columns") or ()),
            text_pair=self.config.get("text_pair", False),
            problem_type=self.config.get("problem_type") or (REGRESSION if len(names) == 1 else SINGLE_LABEL),
            classes=tuple(names[index] for index in sorted(names, key=int)),
            **self.config.get("label_reading") or {},
        )
