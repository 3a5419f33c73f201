"""Read the files and datasets of a corpus, and cut them into the same shards on every machine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from datasets import Dataset

from vlgbert.corpora import documents, tables
from vlgbert.corpora.files import Paths, as_list, expand, suffix
from vlgbert.corpora.formats import treebanks
from vlgbert.corpora.formats.hub_datasets import hub_table, load_hub_dataset
from vlgbert.corpora.formats.treebanks import Sentence
from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name
from vlgbert.syntax.spacy_trees import pipeline_scheme
from vlgbert.unused_flags import Rule


def reading_rules(files: Sequence[Path], dataset_names: Sequence[str], file_format: str | None) -> list[Rule]:
    """Return the rules that say when a flag for reading these sources has no effect."""
    has_raw_text = dataset_names or any(suffix(file) not in treebanks.SUFFIXES for file in files)
    has_columns = dataset_names or any(tables.file_extension(file, file_format) in tables.SUFFIXES for file in files)
    return [
        (not dataset_names, "without --dataset_name", "split streaming"),
        (not has_raw_text, "when there is no raw text to parse", "spacy_model wrapped"),
        (not has_columns, "when no source is a table or a dataset", "text_column"),
        *tables.reader_rules(files, file_format),
    ]


@dataclass
class Shard:
    """A part of a corpus: paragraphs that are still to be parsed, and treebank sentences, in their original order."""

    index: int
    items: list[str | Sentence]

    @property
    def digest(self) -> str:
        return folders.digest(self.items)


class Sources:
    """The files and Hub datasets that a corpus is made from."""

    def __init__(
        self,
        files: Paths | None,
        dataset_names: str | Sequence[str] | None,
        *,
        split: str,
        text_column: str | Sequence[str] | None,
        wrapped: bool,
        streaming: bool,
        **options: Unpack[tables.ReaderOptions],
    ):
        self.files = expand(files or [], [*documents.SUFFIXES, *treebanks.SUFFIXES])
        self.dataset_names = as_list(dataset_names)
        if not self.files and not self.dataset_names:
            raise VLGBertError("No text to read. Name it with --train_file or --dataset_name.")
        self.names = [*map(public_name, self.files), *map(public_name, self.dataset_names)]
        self._treebanks = [file for file in self.files if suffix(file) in treebanks.SUFFIXES]
        self.needs_parser = len(self._treebanks) < len(self.names)
        self._split, self._text_column, self._wrapped = split, as_list(text_column), wrapped
        self._streaming, self._options = streaming, options
        self._datasets: dict[str, Mapping[str, Dataset]] = {}

    def check(self, spacy_model: str) -> str:
        """Open every source, validate every treebank, and return the annotation scheme that they all share."""
        schemes = {str(file): treebanks.treebank_scheme(file) for file in self._treebanks}
        if self.needs_parser:
            schemes[f"raw text parsed by {spacy_model}"] = pipeline_scheme(spacy_model)
        scheme = treebanks.one_scheme(schemes)
        for _ in self._readers():  # Opening a source raises an error if it is unusable.
            pass
        return scheme

    def _readers(self) -> Iterator[Iterator[str | Sentence]]:
        for file in self.files:
            yield self._read_file(file)
        for name in self.dataset_names:
            if name not in self._datasets:
                self._datasets[name] = load_hub_dataset(name, streaming=self._streaming)
            table = hub_table(name, self._datasets[name], self._split)
            yield documents.table_paragraphs(table, self._text_column, self._wrapped)

    def _read_file(self, file: Path) -> Iterator[str | Sentence]:
        if suffix(file) in treebanks.SUFFIXES:
            return treebanks.read_treebank(file)
        return documents.file_paragraphs(file, self._text_column, self._wrapped, **self._options)

    def shards(self, shard_size: int) -> Iterator[Shard]:
        """Yield the text in shards of about `shard_size` characters."""
        shard, size = Shard(0, []), 0
        for item in (item for reader in self._readers() for item in reader):
            shard.items.append(item)
            size += len(item) if isinstance(item, str) else len(" ".join(item["words"]))
            if size >= shard_size:
                yield shard
                shard, size = Shard(shard.index + 1, []), 0
        if shard.items:
            yield shard
