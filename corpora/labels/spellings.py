"""Turn label cells, as people type them, into classes, sets of classes or numbers."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from vlgbert.corpora.cells import is_error
from vlgbert.corpora.columns import as_text

TRUTH = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False, "": False}


def spelling(cell: object) -> str:
    """A label without stray spaces, and `1.0` as `1`. Empty where it is missing, or a spreadsheet's error."""
    if is_error(cell):
        return ""
    text = " ".join(unicodedata.normalize("NFC", as_text(cell)).replace("\u200b", "").replace("−", "-").split())
    whole = re.fullmatch(r"\+?(-?\d+)(?:[.,]0{1,2}|\.0+)?", text)
    return whole.group(1) if whole else text


def key(name: str) -> str:
    """What two spellings of one label share."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".") or name


def as_number(text: str, decimal_comma: bool = False) -> float | None:
    """Decimal commas and grouped thousands are read, except where it could be either (1,234)."""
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
    """Each class under its commonest spelling, with all its spellings. Classes follow `order`, then number or name."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name in names:
        spellings[key(name)][name] += 1
    places = {key(name): place for place, name in enumerate(order)}

    def rank(name: str) -> tuple[float, float, str]:
        number = as_number(name)
        return places.get(name, math.inf), math.inf if number is None else number, name

    by_use = (
        sorted(spellings[name], key=lambda form: (-spellings[key(form)][form], form))
        for name in sorted(spellings, key=rank)
    )
    return {forms[0]: forms for forms in by_use}
