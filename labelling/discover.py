"""`vlgbert discover`: propose classes for unlabelled texts, as a classes file to edit."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from vlgbert.corpora import tables
from vlgbert.corpora.columns import KNOWN_NAMES, find_text_columns, join_text
from vlgbert.corpora.examples import plain_form
from vlgbert.corpora.files import as_list
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.errors import VLGBertError
from vlgbert.inference.streaming import overwrite_rule
from vlgbert.inference.writers import check_destination, write_rows
from vlgbert.labelling.clusters import cluster_count, clusters, directions
from vlgbert.labelling.frozen_encoder import FrozenEncoder, stored_encoder
from vlgbert.logs import log
from vlgbert.unused_flags import check_flags

_FEWEST_TEXTS, _MOST_TEXTS = 10, 5000
_NAME_WORDS, _TYPICAL_WORDS, _EXAMPLES = 2, 6, 3
_LONGEST_EXAMPLE = 200


class ProposedClass(TypedDict):
    """A cluster of texts. `description` has its typical words, and `size` counts its different texts."""

    name: str
    description: str
    size: int
    examples: list[str]


@takes_rows("file")
def discover(
    file: str | Path,
    *,
    count: int | None = None,
    output_file: str | Path | None = None,
    model_name_or_path: str | Path | None = None,
    text_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    seed: int = 42,
) -> list[ProposedClass]:
    """Return the clusters of a file's texts, the largest first, and write them to `output_file` if it is given.

    Args:
        count: The number of classes. By default it is the one, up to 30, whose clusters are most distinct.
        model_name_or_path: The encoder. By default it is the backbone that `finetune` starts from.
    """
    check_flags({"overwrite": overwrite}, [overwrite_rule(output_file)])
    stored = stored_encoder(model_name_or_path)
    check_destination(output_file, overwrite, file, stored, (".jsonl", ".csv", ".tsv", ".xlsx"))
    options = tables.ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    texts = _read_texts(file, as_list(text_column), options)
    # Copies of one text, such as an automatic reply, would otherwise make a cluster of their own.
    distinct = list({plain_form(text): text for text in texts}.values())
    if len(distinct) < _FEWEST_TEXTS:
        raise VLGBertError(f"{file} has {len(distinct)} different texts, and finding classes takes {_FEWEST_TEXTS}.")
    sample = random.Random(seed).sample(distinct, min(len(distinct), _MOST_TEXTS))
    if count is not None and not 2 <= count <= len(sample) // 2:
        raise VLGBertError(f"--count must be from 2 to {len(sample) // 2:,} for these texts.")
    if len(sample) < len(distinct):
        log.info(f"Clustering {len(sample):,} of the {len(distinct):,} different texts, drawn at random.")

    vectors = directions(FrozenEncoder(stored, device).embed(sample).numpy())
    members = clusters(vectors, count or cluster_count(vectors, seed), seed, starts=10)
    words = _typical_words(sample, members)
    classes = [
        ProposedClass(
            name=name,
            description=", ".join(typical),
            size=round(len(indices) * len(distinct) / len(sample)),
            examples=[" ".join(sample[index].split())[:_LONGEST_EXAMPLE] for index in indices[:_EXAMPLES]],
        )
        for name, typical, indices in zip(_names(words), words, members, strict=True)
    ]
    if output_file:
        write_rows(map(dict, classes), output_file, list(ProposedClass.__annotations__))
    return classes


def _read_texts(file: str | Path, text_column: list[str], options: tables.ReaderOptions) -> list[str]:
    tables.check_options([file], options)
    table = tables.open_table(file, KNOWN_NAMES, named=text_column, **options)
    if not table.sample:
        raise VLGBertError(f"{table.source} holds no rows.")
    columns = find_text_columns(table, text_column)
    log.info(f"{table.source}: text from {columns}.")
    return [text for line, row in table.rows if (text := join_text(table, line, row, columns))]


def _typical_words(texts: Sequence[str], members: Sequence[np.ndarray]) -> list[list[str]]:
    """Return for each cluster the words that many of its texts have, and far fewer of the others."""
    counter = CountVectorizer(binary=True, stop_words="english", token_pattern=r"(?u)\b[^\W\d_]{2,}\b")
    try:
        has_word = counter.fit_transform(texts)
    except ValueError:  # No text has a word.
        return [[] for _ in members]
    vocabulary, overall = counter.get_feature_names_out(), np.asarray(has_word.mean(axis=0))[0]
    typical = []
    for indices in members:
        shares = np.asarray(has_word[indices].mean(axis=0))[0]
        divergence = shares * np.log(shares.clip(min=1e-9) / overall)
        best = np.argsort(-divergence, kind="stable")[:_TYPICAL_WORDS]
        typical.append([str(vocabulary[index]) for index in best if divergence[index] > 0])
    return typical


def _names(words: Sequence[Sequence[str]]) -> list[str]:
    """Return a different name for each cluster, from as few of its typical words as that takes."""
    names: list[str] = []
    for number, typical in enumerate(words, start=1):
        candidates = [" ".join(typical[:length]) for length in range(_NAME_WORDS, _TYPICAL_WORDS + 1)]
        names.append(next((name for name in candidates if name and name not in names), f"class {number}"))
    return names
