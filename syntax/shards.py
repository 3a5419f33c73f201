"""Write and read a prepared corpus: numbered Arrow shards of trees, each with a JSON record of its counts."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
from datasets.arrow_writer import ArrowWriter

from vlgbert.corpora.formats.treebanks import Sentence, one_scheme
from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.tags_vlgbert import FIELDS

KIND = "corpus"
COUNTS = ("sentences", "words", "overlong_sentences")
_FEATURES = datasets.Features(
    words=datasets.List(datasets.Value("string")),
    heads=datasets.List(datasets.Value("int32")),
    **dict.fromkeys(("relations", *FIELDS), datasets.List(datasets.Value("string"))),
    multiwords=datasets.List(datasets.List(datasets.Value("string"))),
)


def shard_path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:06d}.arrow"


def shard_record(folder: Path, index: int) -> dict[str, Any] | None:
    """Return a shard's record, or None if the shard is missing or incomplete. The record is written after the shard."""
    path = shard_path(folder, index)
    record = folders.read_json(path.with_suffix(".json")) if path.with_suffix(".json").exists() else {}
    return record if path.exists() and record.get("bytes") == path.stat().st_size else None


def write_shard(folder: Path, index: int, sentences: Iterable[Sentence], max_words: int, digest: str) -> int:
    """Write one shard, and return its number of words."""
    counts = dict.fromkeys(COUNTS, 0)
    relations: set[str] = set()
    with (
        folders.replacing(shard_path(folder, index)) as scratch,
        ArrowWriter(features=_FEATURES, path=str(scratch), writer_batch_size=1000) as writer,
    ):
        for sentence in sentences:
            if len(sentence["words"]) > max_words:
                counts["overlong_sentences"] += 1
                continue
            writer.write({**dict.fromkeys(_FEATURES), **sentence})
            counts["sentences"] += 1
            counts["words"] += len(sentence["words"])
            relations.update(sentence["relations"])
        writer.finalize()
    record = {
        **counts,
        "relations": sorted(relations),
        "digest": digest,
        "bytes": shard_path(folder, index).stat().st_size,
    }
    folders.write_json(shard_path(folder, index).with_suffix(".json"), record)
    return counts["words"]


@dataclass
class Corpus:
    """A prepared corpus.

    Attributes:
        sentences: A memory-mapped dataset with `words`, `heads`, `relations` and the other fields of a `Sentence`.
        scheme: The annotation scheme of the trees, such as `"ud"`.
        relations: The dependency relations that occur.
        sources: The names of the files and datasets that it was made from.
        parsers: The spaCy pipelines that parsed its raw text.
        digests: A digest of each prepared folder's text.
    """

    sentences: datasets.Dataset
    scheme: str
    relations: list[str]
    sources: list[str]
    parsers: list[str]
    digests: list[str]

    def sample(self, most: int) -> list[Sentence]:
        """Return evenly spaced sentences, about `most` of them if the corpus has more."""
        step = len(self.sentences) // (most + 1) + 1
        return self.sentences.select(range(0, len(self.sentences), step)).to_list()

    @classmethod
    def load(cls, *prepared: str | Path) -> "Corpus":
        """Open one or more folders that `vlgbert prepare` finished, as one corpus."""
        manifests = {Path(folder): folders.read_manifest(folder, KIND) for folder in prepared}
        scheme = one_scheme({str(manifest["sources"]): manifest["scheme"] for manifest in manifests.values()})
        shards = []
        paths = [
            shard_path(folder, index) for folder, manifest in manifests.items() for index in range(manifest["shards"])
        ]
        for path in paths:
            try:
                shards.append(datasets.Dataset.from_file(str(path)))
            except (OSError, ValueError) as error:
                raise VLGBertError(f"{path} is missing or damaged. Run `vlgbert prepare --overwrite` again.") from error
        return cls(
            datasets.concatenate_datasets(shards),
            scheme,
            sorted({relation for manifest in manifests.values() for relation in manifest["relations"]}),
            [source for manifest in manifests.values() for source in manifest["sources"]],
            sorted({manifest["parser"] for manifest in manifests.values() if manifest["parser"]}),
            [manifest["digest"] for manifest in manifests.values()],
        )
