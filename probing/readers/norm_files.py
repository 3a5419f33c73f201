"""Read human norms: THINGS's dimensions and categories, CSLB's properties, and colours, shapes and materials."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vlgbert.corpora.columns import as_text
from vlgbert.corpora.files import Paths, as_list, expand
from vlgbert.corpora.records import Table
from vlgbert.corpora.tables import SUFFIXES, open_table
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_MIN_WORDS = 10  # A category or a property needs this many words, and so does ten-fold cross-validation.
_METADATA_COLUMNS = ("object", "display_name", "split", "group", "unique_id")


class Profiles(NamedTuple):
    """Words, and their norms as [words, dimensions]."""

    words: list[str]
    values: np.ndarray


class Things(NamedTuple):
    """THINGS's dimensions, and the category of each word that is in exactly one large enough category."""

    profiles: Profiles
    categories: dict[str, str]
    dimension_names: list[str]


def _cells(table: Table, *names: str) -> Iterator[list[str]]:
    columns = list(map(table.column, names))
    return ([as_text(row.get(column)).strip() for column in columns] for _, row in table.rows)


def _number(cell: object, table: Table, row: int) -> float:
    try:
        if math.isfinite(value := float(as_text(cell).replace(",", "."))):
            return value
    except ValueError:
        pass
    raise VLGBertError(f"{table.source}, row {row}: expected a number, not {as_text(cell)[:40]!r}.")


def _value_columns(table: Table) -> list[str]:
    return [column for column in table.columns if column.strip().lower() not in _METADATA_COLUMNS]


def _numbers_by_key(table: Table, key: str) -> dict[str, list[float]]:
    """Return each row's numbers, by its value in the column `key`."""
    name = table.column(key)
    columns = _value_columns(table)
    if len(columns) < 2:
        raise VLGBertError(f"{table.source} needs a column of numbers for each of two or more values.")
    values: dict[str, list[float]] = {}
    for number, row in table.rows:
        if not (word := as_text(row.get(name)).strip()) or word in values:
            raise VLGBertError(f"{table.source}, row {number}: its {key} is empty, or repeats an earlier row's.")
        values[word] = [_number(row.get(column), table, number) for column in columns]
    return values


def _profiles(values: dict[str, list[float]], source: object) -> Profiles:
    """Return the profiles of the words that have some value above 0."""
    words = [word for word in values if sum(values[word]) > 0]
    if len(words) < _MIN_WORDS:
        raise VLGBertError(f"{source} describes {len(words)} thing(s), and a probe needs at least {_MIN_WORDS}.")
    if len(words) < len(values):
        log.warning(f"{source}: left out {len(values) - len(words):,} thing(s) with no value above 0.")
    return Profiles(words, np.array([values[word] for word in words]))


def _tables_with(paths: Paths, *columns: str) -> dict[Path, Table]:
    """Open the files that have these columns, or raise an error if none has."""
    tables = {
        file: table
        for file in expand(paths, SUFFIXES)
        if (table := open_table(file, columns, header=True)).has(columns)
    }
    if not tables:
        raise VLGBertError(f"{', '.join(map(str, as_list(paths)))}: no table has the columns {', '.join(columns)}.")
    return tables


def _unambiguous(names: Sequence[str], source: str) -> set[str]:
    """Return the names that only one thing has. Out of context, a word such as "bat" cannot say which it means."""
    single = {name for name, count in Counter(names).items() if count == 1}
    if len(single) < len(names):
        log.info(f"{source}: left out {len(names) - len(single):,} things that share their name with another.")
    return single


def read_things(paths: Paths) -> Things:
    """Read a table of `word`, `unique_id` and `category`, and a table of each `unique_id`'s dimensions."""
    file, listing = next(iter(_tables_with(paths, "word", "unique_id", "category").items()))
    others = [table for other, table in _tables_with(paths, "unique_id").items() if other != file]
    if len(others) != 1:
        raise VLGBertError(f"{file} needs exactly one table of dimensions by unique_id beside it, such as spose.csv.")
    concepts = list(_cells(listing, "word", "unique_id", "category"))
    dimensions = _numbers_by_key(others[0], "unique_id")
    if missing := [key for _, key, _ in concepts if key not in dimensions]:
        raise VLGBertError(f"{others[0].source} has no row for {missing[0]!r}.")
    unambiguous = _unambiguous([word for word, _, _ in concepts], listing.source)
    categories = {word: name for word, _, name in concepts if word in unambiguous and name and "," not in name}
    sizes = Counter(categories.values())
    return Things(
        _profiles({word: dimensions[key] for word, key, _ in concepts if word in unambiguous}, listing.source),
        {word: name for word, name in categories.items() if sizes[name] >= _MIN_WORDS},
        _value_columns(others[0]),
    )


def read_properties(paths: Paths) -> dict[str, Profiles]:
    """Read CSLB's `concept`, `feature` and `feature_type` as two sets: visual and non-visual properties.

    Taxonomic features are in neither set, because they repeat WordNet.
    """
    columns = ("concept", "feature", "feature_type")
    concepts_with: dict[str, dict[str, set[str]]] = {"visual": defaultdict(set), "non-visual": defaultdict(set)}
    names = {}
    for table in _tables_with(paths, *columns).values():
        for concept, feature, kind in _cells(table, *columns):
            if not (concept and feature and kind):
                raise VLGBertError(f"{table.source}: the row {concept!r}, {feature!r}, {kind!r} has an empty cell.")
            names[concept] = re.sub(r"\(.*\)", "", concept.replace("_", " ")).strip()
            if kind.lower() != "taxonomic":
                concepts_with["visual" if kind.lower().startswith("visual") else "non-visual"][feature].add(concept)
    unambiguous = _unambiguous(list(names.values()), table.source)
    sets = {}
    for kind, by_feature in concepts_with.items():
        common = [concepts for concepts in by_feature.values() if len(concepts) >= _MIN_WORDS]
        values = {
            word: [float(key in concepts) for concepts in common] for key, word in names.items() if word in unambiguous
        }
        sets[f"{kind} properties"] = _profiles(values, f"{table.source} ({kind} properties of ten things or more)")
    return sets


def read_attributes(paths: Paths) -> dict[str, Profiles]:
    """Read CoDa's or ViComTe's tables, by file name. A row has an `object`, and a share or count for each value."""
    sets = {}
    for file, table in _tables_with(paths, "object").items():
        words, counts = _profiles(_numbers_by_key(table, "object"), file)
        if (name := file.name.split(".")[0]) in sets:
            raise VLGBertError(f"Two files are named {name}, which also names their results. Rename one.")
        sets[name] = Profiles([word.replace("_", " ") for word in words], counts / counts.sum(axis=1, keepdims=True))
    return sets
