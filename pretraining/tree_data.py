"""The text of a pretraining run. Prepared corpora are read as they are, and other text is prepared into the cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from accelerate import PartialState

from vlgbert.corpora import documents
from vlgbert.corpora.files import Paths, as_list, expand
from vlgbert.corpora.formats import treebanks
from vlgbert.errors import VLGBertError
from vlgbert.grounding.wordnet_text import varied_sentences
from vlgbert.hub import cache, folders
from vlgbert.syntax.prepare import is_corpus, prepare
from vlgbert.syntax.shards import Corpus
from vlgbert.syntax.sources import reading_rules
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, load_pipeline
from vlgbert.training.flags import flag
from vlgbert.unused_flags import Rule, check_flags

BUILT_IN_SENTENCES = 8000
_BUILT_IN_FILE = "built-in-texts.txt"


def built_in_text(sentences: int, part: slice = slice(None)) -> Path:
    """Return a cached file of this many WordNet sentences, or of a `part` of them, for a run without a user's text."""
    lines = varied_sentences(sentences, seed=0)[part]
    file = cache.cache_folder("text", lines) / _BUILT_IN_FILE
    with cache.building(file.parent):
        if not file.exists():
            with folders.replacing(file) as scratch:
                scratch.write_text("\n".join(lines), encoding="utf-8")
    return file


@dataclass
class TreeData:
    """The settings that name the text and say how to read it."""

    train_file: list[str] | None = flag(
        None, "The training text: CoNLL-U, raw text or corpora from `vlgbert prepare`, as files, folders or globs."
    )
    dataset_name: list[str] | None = flag(None, "Hub datasets of raw text, each as name[:config][@revision].")
    dataset_config_name: str | None = flag(None, "The config of --dataset_name, if that names one dataset.")
    built_in_text: bool = flag(False, "Train on WordNet's example sentences, which need no file of yours.")
    validation_file: list[str] | None = flag(None, "Held-out trees or text, in the training text's annotation scheme.")
    text_column: list[str] | None = flag(None, "The columns of tables and datasets that hold the text.")
    file_format: Literal["csv", "tsv", "json", "jsonl", "txt"] | None = flag(
        None, "The files' format, if their names do not show it.", "--format"
    )
    sheet: str | None = flag(None, "The sheet to read from a workbook that has several.")
    header: bool | None = flag(None, "Whether the files start with column names, if that is not obvious.")
    wrapped: bool = flag(False, "In raw text, blank lines separate paragraphs. By default each line is a paragraph.")
    streaming: bool = flag(False, "Parse Hub datasets while they download, without storing their text.")
    spacy_model: str = flag(DEFAULT_PIPELINE, "The spaCy pipeline that parses raw text.")
    num_proc: int = flag(1, "The number of processes that parse raw text, on each rank.")

    def __post_init__(self) -> None:
        self.dataset_name = as_list(self.dataset_name)
        if self.dataset_config_name:
            if len(self.dataset_name) != 1:
                raise VLGBertError("--dataset_config_name needs exactly one dataset. Write several as name:config.")
            self.dataset_name = [f"{self.dataset_name[0]}:{self.dataset_config_name}"]
        for paths in (self.train_file, self.validation_file):
            self._split(paths)  # This reports a missing file before any long work.

    @staticmethod
    def _split(paths: Paths | None) -> tuple[list[Path], list[Path]]:
        """Return the prepared corpora among the paths, and the files that still need preparing."""
        prepared = [Path(path) for path in as_list(paths) if is_corpus(path)]
        others = [path for path in as_list(paths) if Path(path) not in prepared]
        return prepared, expand(others, [*documents.SUFFIXES, *treebanks.SUFFIXES])

    @property
    def has_text(self) -> bool:
        """Whether any training file or dataset is named."""
        return bool(self.train_file or self.dataset_name)

    def rules(self, reads_built_in_text: bool) -> list[Rule]:
        """Return the rules that say when each of these flags has no effect."""
        files = [*self._split(self.train_file)[1], *self._split(self.validation_file)[1]]
        if reads_built_in_text:
            files.append(Path(_BUILT_IN_FILE))
        names = self.dataset_name or []
        return [
            *reading_rules(files, names, self.file_format),
            (not files and not names, "when all text is prepared", "num_proc"),
        ]

    def training_corpus(self, state: PartialState, max_shards: int | None = None) -> Corpus | None:
        """Return the parsed training text. Every rank must call this."""
        return self._open(self.train_file, self.dataset_name or [], state, max_shards) if self.has_text else None

    def validation_corpus(self, state: PartialState) -> Corpus | None:
        """Return the parsed validation text. Every rank must call this."""
        return self._open(self.validation_file, [], state, None) if self.validation_file else None

    def _open(
        self, paths: Paths | None, dataset_names: list[str], state: PartialState, max_shards: int | None
    ) -> Corpus:
        prepared, files = self._split(paths)
        if not files and not dataset_names:
            return Corpus.load(*prepared)
        # A flag may apply to only the training or only the validation text, so each gets just the flags that it uses.
        unused = check_flags({}, reading_rules(files, dataset_names, self.file_format))
        names = ("text_column", "file_format", "sheet", "header", "wrapped", "streaming", "spacy_model")
        options = {name: getattr(self, name) for name in names if name not in unused}
        options.update(dataset_name=dataset_names, max_shards=max_shards)
        stamps = cache.stamps(*files, *dataset_names, self.spacy_model)
        parser_version = load_pipeline(self.spacy_model).meta["version"] if "spacy_model" in options else None
        folder = cache.cache_folder("corpus", stamps, options, parser_version)

        # Each rank parses its share of the shards. The first rank then finishes the corpus, if no other rank has.
        share = {"num_machines": state.num_processes, "machine_index": state.process_index, "num_proc": self.num_proc}
        with cache.building(folder, state.process_index):
            is_ready = folders.is_finished(folder)
            state.wait_for_everyone()
            if not is_ready:
                prepare(folder, train_file=files, overwrite=True, **share, **options)
            state.wait_for_everyone()
            if state.is_main_process and not folders.is_finished(folder):
                prepare(folder, train_file=files, overwrite=True, **options)
            state.wait_for_everyone()
        return Corpus.load(*prepared, folder)
