"""Read the user's class names and descriptions, and turn them into text for zero-shot classification."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from vlgbert.corpora.cells import name_key
from vlgbert.corpora.columns import KNOWN_NAMES, join_text
from vlgbert.corpora.examples import Examples
from vlgbert.corpora.files import read_lines, suffix
from vlgbert.corpora.formats.in_memory import InMemory
from vlgbert.corpora.labels.spellings import key, spelling
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.splits import class_names
from vlgbert.corpora.tables import SUFFIXES, file_extension, open_table
from vlgbert.errors import VLGBertError

_NAME_COLUMNS = ("name", "class", "label", "category", "intent", "topic")
# The words in placeholder names, such as LABEL_1.
_FILLERS = {"label", "class", "category", "cat", "type", "group", "cluster", "topic", "intent", "code", "id", "level"}
_NOT_WORDS = {"true", "false", "yes", "no", "pos", "neg"}
_REST_NAME = re.compile(
    r"(?i)others?|misc(ellaneous)?|none([ _-]of[ _-]the[ _-](above|rest))?|unknown|oos|out[ _-]of[ _-]scope"
    r"|(some|any|every)thing[ _-]else"
)


def as_words(name: str) -> str:
    """Return a class name such as `card_arrival` or `Sci/Tech` as words, or "" for a code such as `A3` or `LABEL_1`."""
    words = re.sub(r"[_/.:|\\-]+|(?<=[a-z])(?=[A-Z][a-z])", " ", name).split()
    meaningful = [word for word in words if not any(map(str.isdigit, word)) and (len(word) > 1 or not word.isascii())]
    meaningful = [word for word in meaningful if any(map(str.isalpha, word))]
    is_code = len(meaningful) < len(words) and all(word.lower() in _FILLERS or word.isupper() for word in meaningful)
    says_nothing = not meaningful or is_code or name.lower() in _NOT_WORDS or _REST_NAME.fullmatch(name)
    return "" if says_nothing else " ".join(words).lower()


def described_words(name: str, description: str | None) -> str:
    """Return a class's name in words, followed by its description. Either may be empty."""
    return ": ".join(filter(None, (as_words(name), description)))


def as_sentences(words: Mapping[int, str]) -> dict[int, str]:
    """Return the texts to embed for the classes' words. A word or two lie nearer to real texts inside a sentence."""
    are_short = median([len(text.split()) for text in words.values()] or [0]) <= 2
    return {index: f"This is about {text}." if are_short else text for index, text in words.items()}


def rest_class(schema: Schema) -> int | None:
    """Return the id of the class that means "none of the rest", such as `other`, if there is exactly one."""
    ids = [index for index, name in enumerate(schema.classes) if _REST_NAME.fullmatch(name)]
    return ids[0] if len(ids) == 1 and schema.task.is_exclusive and not schema.text_pair else None


def class_words(train: Examples, described: Mapping[str, str]) -> dict[int, str]:
    """Return each class's name in words, with its description, by class id.

    Regression and text pairs get none, since a name describes neither a number nor how two texts relate.
    """
    schema = train.schema
    if not schema.task.has_classes or schema.text_pair:
        return {}
    descriptions = {schema.id_of(name): text for name, text in described.items()}
    words = [described_words(name, descriptions.get(index)) for index, name in enumerate(schema.classes)]
    by_id = {index: text for index, text in enumerate(words) if text}
    known: set[int | None] = {*map(schema.id_of, class_names(train)), *by_id}
    if len(schema.classes) > 2:  # Beside a single class, nothing would show where that class ends.
        known.add(rest_class(schema))
    if unknown := [name for name in described if schema.id_of(name) not in known]:
        raise VLGBertError(
            f"The class {unknown[0]!r} has no labelled row, and its name does not say what it holds. "
            "Describe it in a --classes_file."
        )
    return by_id


def read_classes(names: Sequence[str], file: str | Path | None) -> dict[str, str]:
    """Return each class's description, which may be empty, from `--classes` and `--classes_file` in that order."""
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
    """Return the name and the description in each line, row or JSON entry of a classes file."""
    if not isinstance(file, InMemory) and not Path(file).is_file():
        raise VLGBertError(f"{file}: no such file.")
    if file_extension(file) not in SUFFIXES:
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
    """Return whether a classes file has a header. Only known column names count, since every row resembles one."""
    first = [{name_key(cell) for cell in row.values()} - {""} for row in open_table(file, header=False).sample[:3]]
    return any(name in (*_NAME_COLUMNS, "description") for name in max([set[str](), *first], key=len))


def _json_pairs(file: str | Path) -> list[tuple[str, str]]:
    """Return the entries of a JSON object from names to descriptions, or an empty list for any other content."""
    try:
        content = json.loads("".join(read_lines(file)))
    except ValueError:
        return []  # JSON Lines, or a fault that the table's reader will name.
    is_mapping = isinstance(content, dict) and all(isinstance(value, str | None) for value in content.values())
    return [(name, description or "") for name, description in content.items()] if is_mapping else []
