"""Inspect a lookup table: where a word's vector came from, and how much of a corpus the table covers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vlgbert.corpora import documents, tables
from vlgbert.corpora.files import Paths, as_list, expand, suffix
from vlgbert.corpora.formats import treebanks
from vlgbert.errors import VLGBertError
from vlgbert.grounding.imagenet_classes import class_name
from vlgbert.grounding.table import LookupTable
from vlgbert.hub.spooling import takes_rows_or_files
from vlgbert.segmentation_vlgbert import split_words
from vlgbert.unused_flags import check_flags


def _as_table(table: LookupTable | str | Path) -> LookupTable:
    return table if isinstance(table, LookupTable) else LookupTable.load(table)


def lookup(table: LookupTable | str | Path, word: str, neighbours: int = 10) -> dict[str, Any]:
    """Return what the table says about a word, without its vectors.

    The result has the fields of the word's entry, and `definition`, `imagenet_classes`, `neighbours` and
    `other_senses`, which lists its other physical senses.
    """
    if neighbours < 0:
        raise VLGBertError("--neighbours cannot be negative.")
    table = _as_table(table)
    entry = table.entries[table.row(word)]
    other_senses = (rival["sense"] for rival in table.rivals.get(word.lower(), ()))
    return {
        **entry,
        "definition": concept["definition"] if (concept := table.concepts.get(word.lower())) else None,
        "imagenet_classes": list(map(class_name, entry["imagenet_ids"])),
        "neighbours": table.neighbours(word, neighbours),
        "other_senses": [sense for sense in other_senses if not isinstance(sense, str)],
    }


@takes_rows_or_files("files")
def coverage(
    table: LookupTable | str | Path,
    files: Paths,
    text_column: str | Sequence[str] | None = None,
    *,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
) -> dict[str, Any]:
    """Return how many of the words in these files the table grounds. Punctuation is not counted.

    Returns:
        The numbers of `words` and of `grounded` words, their ratio as `share`, and the `commonest` grounded words.
    """
    table = _as_table(table)
    paths = expand(files, [*documents.SUFFIXES, *treebanks.SUFFIXES])
    has_columns = any(tables.file_extension(path, file_format) in tables.SUFFIXES for path in paths)
    options = tables.ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    tables.check_options(paths, options)
    check_flags({"text_column": text_column}, [(not has_columns, "when no file is a table", "text_column")])
    counts = Counter(
        word.lower()
        for path in paths
        for word in _file_words(path, as_list(text_column), options)
        if any(map(str.isalnum, word))
    )
    if not counts:
        raise VLGBertError(f"{', '.join(map(str, paths))}: no words.")
    grounded = Counter({word: count for word, count in counts.items() if word.isalpha() and word in table})
    return {
        "words": counts.total(),
        "grounded": grounded.total(),
        "share": grounded.total() / counts.total(),
        "commonest": grounded.most_common(15),
    }


def _file_words(path: Path, text_column: Sequence[str], options: tables.ReaderOptions) -> Iterator[str]:
    if suffix(path) in treebanks.SUFFIXES:
        return (word for block in treebanks.read_blocks(path) for word in block.words)
    return (
        text[start:end]
        for text in documents.file_paragraphs(path, text_column, **options)
        for start, end in split_words(text)
    )
