"""What people say of things: THINGS's dimensions and categories, CSLB's properties, colours, shapes and materials."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vlgbert.corpora.columns import as_text
from vlgbert.corpora.files import Paths, as_list, expand
from vlgbert.corpora.tables import SUFFIXES, Table, open_table
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_FEWEST_WORDS = 10  # For a category or a property to count, and for ten folds.
_NOT_VALUES = ("object", "display_name", "split", "group", "unique_id")


class Profiles(NamedTuple):
    """`values` is [words, dimensions]."""

    words: list[str]
    values: np.ndarray


class Things(NamedTuple):
    profiles: Profiles
    categories: dict[str, str]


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


def _numbers(table: Table, key: str) -> dict[str, list[float]]:
    name = table.column(key)
    columns = [column for column in table.columns if column.strip().lower() not in _NOT_VALUES]
    if len(columns) < 2:
        raise VLGBertError(f"{table.source} needs a column of numbers for each of two or more values.")
    found: dict[str, list[float]] = {}
    for number, row in table.rows:
        if not (word := as_text(row.get(name)).strip()) or word in found:
            raise VLGBertError(f"{table.source}, row {number}: its {key} is empty, or stands in an earlier row too.")
        found[word] = [_number(row.get(column), table, number) for column in columns]
    return found


def _profiles(values: dict[str, list[float]], source: object) -> Profiles:
    words = [word for word in values if sum(values[word]) > 0]
    if len(words) < _FEWEST_WORDS:
        raise VLGBertError(f"{source} describes {len(words)} thing(s), and a probe needs at least {_FEWEST_WORDS}.")
    if len(words) < len(values):
        log.warning(f"{source}: left out {len(values) - len(words):,} thing(s) with no value above 0.")
    return Profiles(words, np.array([values[word] for word in words]))


def _tables(paths: Paths, *columns: str) -> dict[Path, Table]:
    """Those of the files that have these columns."""
    tables = {
        file: table
        for file in expand(paths, SUFFIXES)
        if (table := open_table(file, columns, header=True)).has(columns)
    }
    if not tables:
        raise VLGBertError(f"{', '.join(map(str, as_list(paths)))}: no table has the columns {', '.join(columns)}.")
    return tables


def _unambiguous(names: Sequence[str], source: str) -> set[str]:
    """A word on its own cannot say which "bat" it is."""
    single = {name for name, count in Counter(names).items() if count == 1}
    if len(single) < len(names):
        log.info(f"{source}: left out {len(names) - len(single):,} things that share their name with another.")
    return single


def read_things(paths: Paths) -> Things:
    """A table of `word`, `unique_id` and `category`, and one of each `unique_id`'s dimensions."""
    file, listing = next(iter(_tables(paths, "word", "unique_id", "category").items()))
    others = [table for other, table in _tables(paths, "unique_id").items() if other != file]
    if len(others) != 1:
        raise VLGBertError(f"{file} needs exactly one table of dimensions by unique_id beside it, such as spose.csv.")
    concepts, dimensions = list(_cells(listing, "word", "unique_id", "category")), _numbers(others[0], "unique_id")
    if missing := [key for _, key, _ in concepts if key not in dimensions]:
        raise VLGBertError(f"{others[0].source} has no row for {missing[0]!r}.")
    single = _unambiguous([word for word, _, _ in concepts], listing.source)
    sorted_once = {word: name for word, _, name in concepts if word in single and name and "," not in name}
    sizes = Counter(sorted_once.values())
    return Things(
        _profiles({word: dimensions[key] for word, key, _ in concepts if word in single}, listing.source),
        {word: name for word, name in sorted_once.items() if sizes[name] >= _FEWEST_WORDS},
    )


def read_properties(paths: Paths) -> dict[str, Profiles]:
    """CSLB's `concept`, `feature` and `feature_type`. Taxonomic features are WordNet's own, and are in neither set."""
    columns = ("concept", "feature", "feature_type")
    holders: dict[str, dict[str, set[str]]] = {"visual": defaultdict(set), "non-visual": defaultdict(set)}
    names = {}
    for table in _tables(paths, *columns).values():
        for concept, feature, kind in _cells(table, *columns):
            if not (concept and feature and kind):
                raise VLGBertError(f"{table.source}: the row {concept!r}, {feature!r}, {kind!r} has an empty cell.")
            names[concept] = re.sub(r"\(.*\)", "", concept.replace("_", " ")).strip()
            if kind.lower() != "taxonomic":
                holders["visual" if kind.lower().startswith("visual") else "non-visual"][feature].add(concept)
    single, sets = _unambiguous(list(names.values()), table.source), {}
    for kind, by_feature in holders.items():
        common = [concepts for concepts in by_feature.values() if len(concepts) >= _FEWEST_WORDS]
        values = {word: [float(key in own) for own in common] for key, word in names.items() if word in single}
        sets[f"{kind} properties"] = _profiles(values, f"{table.source} ({kind} properties of ten things or more)")
    return sets


def read_attributes(paths: Paths) -> dict[str, Profiles]:
    """CoDa's and ViComTe's tables, by their files' names: an `object`, and a share or count for each value."""
    sets = {}
    for file, table in _tables(paths, "object").items():
        words, counts = _profiles(_numbers(table, "object"), file)
        if (name := file.name.split(".")[0]) in sets:
            raise VLGBertError(f"Two files are named {name}, and their results would be too. Rename one.")
        sets[name] = Profiles([word.replace("_", " ") for word in words], counts / counts.sum(axis=1, keepdims=True))
    return sets
