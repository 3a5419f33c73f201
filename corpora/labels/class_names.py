"""Classes as the user names and describes them, and the words that a name stands for."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from vlgbert.corpora.cells import name_key
from vlgbert.corpora.columns import KNOWN_NAMES, join_text
from vlgbert.corpora.examples import Examples
from vlgbert.corpora.files import read_lines, suffix
from vlgbert.corpora.labels.spellings import key, spelling
from vlgbert.corpora.splits import class_names
from vlgbert.corpora.tables import SUFFIXES, open_table
from vlgbert.errors import VLGBertError

_NAME_COLUMNS = ("name", "class", "label", "category", "intent", "topic")
# What a program calls a class when nobody has named it.
_FILLERS = {"label", "class", "category", "cat", "type", "group", "cluster", "topic", "intent", "code", "id", "level"}
_NOT_WORDS = {"true", "false", "yes", "no", "other", "others", "misc", "none", "unknown", "pos", "neg"}


def as_words(name: str) -> str:
    """`card_arrival`, `cardArrival` and `Sci/Tech` as words. Codes such as `0`, `A3` and `LABEL_1` give nothing."""
    words = re.sub(r"[_/.:|\\-]+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).split()
    telling = [word for word in words if not any(map(str.isdigit, word)) and (len(word) > 1 or not word.isascii())]
    telling = [word for word in telling if any(map(str.isalpha, word))]
    is_code = len(telling) < len(words) and all(word.lower() in _FILLERS or word.isupper() for word in telling)
    return "" if not telling or is_code or name.lower() in _NOT_WORDS else " ".join(words).lower()


def class_words(train: Examples, described: Mapping[str, str]) -> dict[int, str]:
    """By class id, its name as words and its description. Names say nothing of a number, or of how two texts relate."""
    schema = train.schema
    if not schema.task.has_classes or schema.text_pair:
        return {}
    descriptions = {schema.id_of(name): text for name, text in described.items()}
    words = [
        ": ".join(filter(None, (as_words(name), descriptions.get(index)))) for index, name in enumerate(schema.classes)
    ]
    with_rows = {schema.id_of(name) for name in class_names(train)}
    if unknown := [name for name in described if not words[schema.id_of(name)] and schema.id_of(name) not in with_rows]:
        raise VLGBertError(
            f"The class {unknown[0]!r} has no labelled row, and its name does not say what it holds. "
            "Describe it in a --classes_file."
        )
    return {index: text for index, text in enumerate(words) if text}


def read_classes(names: Sequence[str], file: str | Path | None) -> dict[str, str]:
    """Each class's description, which may be empty, in the order given."""
    pairs = [*((name, "") for name in names), *(_described(file) if file else ())]
    first_spellings = {key(spelling(name)): spelling(name) for name, _ in reversed(pairs)}
    classes: dict[str, str] = {}
    for name, description in pairs:
        if not spelling(name):
            raise VLGBertError(f"{file or '--classes'} has a class without a name.")
        name = first_spellings[key(spelling(name))]
        classes[name] = " ".join(f"{classes.get(name, '')} {description}".split())
    if file and not classes:
        raise VLGBertError(f"{file} names no class.")
    return classes


def _described(file: str | Path) -> list[tuple[str, str]]:
    if not Path(file).is_file():
        raise VLGBertError(f"{file}: no such file.")
    if suffix(file) not in SUFFIXES:
        lines = (line.strip().removeprefix("- ") for line in read_lines(file) if line.strip())
        return [
            (parts[0], "".join(parts[1:]))
            for parts in (re.split(r"\t|:\s|:$|\s[-–—=]\s|,\s*", line, maxsplit=1) for line in lines)
        ]
    if suffix(file) == ".json" and (pairs := _json_pairs(file)):
        return pairs
    table = open_table(file, [*_NAME_COLUMNS, *KNOWN_NAMES], header=_has_header(file))
    named = [column for name in _NAME_COLUMNS for column in table.columns if name_key(column) == name]
    name = (named or table.columns or [""])[0]
    others = [column for column in table.columns if column != name and name_key(column) != "id"]
    others = [column for column in others if name_key(column) == "description"] or others
    return [(spelling(row.get(name)), join_text(table, number, row, others)) for number, row in table.rows]


def _has_header(file: str | Path) -> bool:
    """Every row of such a file reads like a header, so only familiar names make one."""
    first = [{name_key(cell) for cell in row.values()} - {""} for row in open_table(file, header=False).sample[:3]]
    return any(name in (*_NAME_COLUMNS, "description") for name in max([set[str](), *first], key=len))


def _json_pairs(file: str | Path) -> list[tuple[str, str]]:
    try:
        found = json.loads("".join(read_lines(file)))
    except ValueError:
        return []  # JSON Lines, or a fault that the table's reader will name.
    is_mapping = isinstance(found, dict) and all(isinstance(value, str | None) for value in found.values())
    return [(name, description or "") for name, description in found.items()] if is_mapping else []
