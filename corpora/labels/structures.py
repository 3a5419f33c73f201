"""Read lists and mappings in a cell, including those that a program has printed as a string."""

import ast
import json
import re
from collections.abc import Collection
from contextlib import suppress

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# As Python, JSON, numpy, R and PostgreSQL print a collection.
_PRINTED = re.compile(r"(?:(?:array|tensor)\()?(\[.*\])(?:,\s*dtype=[^)]*)?\)?|c?(\(.*\))|(\{.*\})", re.DOTALL)
_FLAG = r"(?:[01](?:\.0*)?|True|False|TRUE|FALSE|true|false)"


def is_structure(cell: object) -> bool:
    """Return whether a cell is a list, a mapping or another collection."""
    return isinstance(cell, Collection) and not isinstance(cell, str)


def _literal(text: str) -> object:
    """Parse a JSON or Python literal, and return None if the text is neither."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return None


def parse_structure(cell: object) -> object:
    """Return the list or mapping that a string was printed from. Any other cell, such as `[URGENT]`, is unchanged."""
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, tuple) else cell
    text = cell.strip()
    if re.fullmatch(rf"{_FLAG}(?:[\s,;|]+{_FLAG}){{2,}}", text):
        text = f"[{text}]"
    if not (printed := _PRINTED.fullmatch(text)):
        return cell
    whole = next(filter(None, printed.groups()))
    inner = whole[1:-1].strip()
    if re.fullmatch(rf"(?:(?:{_QUOTED})(?:[\s,]+|$))+", inner):  # Without commas, Python would join numpy's strings.
        return list(map(_literal, re.findall(_QUOTED, inner)))
    if re.fullmatch(rf"{_FLAG}(?:[\s,;|]+{_FLAG})+", inner) and (whole[0] != "(" or len(inner.split()) > 2):
        return [int(flag[0] in "1Tt") for flag in re.split(r"[\s,;|]+", inner)]
    if whole[0] == "(":  # Such as (none), or a range of ages.
        return cell
    if isinstance(parsed := _literal(whole), list | dict | set):
        return sorted(parsed, key=str) if isinstance(parsed, set) else parsed
    if re.fullmatch(r"-?\d[\d\s.e+-]*", inner):
        return inner.split()
    return inner.split(",") if "," in inner and not re.search(r"""[\[\]{}()'":]""", inner) else cell


def is_broken(cell: object) -> bool:
    """Return whether a string that `parse_structure` could not parse starts as a printed list or mapping does."""
    return isinstance(cell, str) and bool(re.match(r"""\s*[\[{(]\s*(?:['"\[{(]|\w+\()""", cell))
