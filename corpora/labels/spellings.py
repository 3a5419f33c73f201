"""Normalise the spelling of labels, and read numbers as people type them."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from vlgbert.corpora.cells import is_error
from vlgbert.corpora.columns import as_text

TRUTH = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}


def spelling(cell: object) -> str:
    """Return a label without stray spaces, and `1.0` as `1`. A missing label or a spreadsheet's error gives ""."""
    if is_error(cell):
        return ""
    text = " ".join(unicodedata.normalize("NFC", as_text(cell)).replace("\u200b", "").replace("−", "-").split())
    whole = re.fullmatch(r"\+?(-?\d+)(?:[.,]0{1,2}|\.0+)?", text)
    return whole.group(1) if whole else text


def key(name: str) -> str:
    """Return a label in a form that ignores case and a final full stop, so that its spellings compare equal."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".") or name


def as_number(text: str, decimal_comma: bool = False) -> float | None:
    """Return the number that a text spells, or None.

    Decimal commas and grouped thousands are read. A text such as 1,234 could be either, and gives None.
    """
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}(?!\d))", "", text)
    if decimal_comma and re.fullmatch(r"-?[1-9]\d{0,2}(\.\d{3})+", text):
        text = text.replace(".", "")
    if grouped := re.fullmatch(r"(-?\d{1,3}([,.])\d{3}(?:\2\d{3})*)(?!\2)([.,]\d+)", text):
        text = grouped.group(1).replace(grouped.group(2), "") + grouped.group(3).replace(",", ".")
    try:
        number = float(text if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) else text.replace(",", ".", 1))
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in text else None


def merge_spellings(names: Iterable[str], order: Sequence[str] = ()) -> dict[str, list[str]]:
    """Return all the spellings of each class, under its commonest one.

    Classes are sorted by `order`, then by number, then by name.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name in names:
        spellings[key(name)][name] += 1
    positions = {key(name): position for position, name in enumerate(order)}

    def rank(name: str) -> tuple[float, float, str]:
        number = as_number(name)
        return positions.get(name, math.inf), math.inf if number is None else number, name

    by_use = (
        sorted(spellings[name], key=lambda form: (-spellings[key(form)][form], form))
        for name in sorted(spellings, key=rank)
    )
    return {forms[0]: forms for forms in by_use}
