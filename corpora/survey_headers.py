"""Recognise the extra header rows that Qualtrics and SurveyMonkey write. Cells are spelt as `name_key` spells them."""

import re
from collections.abc import Sequence

from vlgbert.corpora.header_votes import DATA, cell_votes, is_question, mostly

_QUALTRICS_ID = re.compile(r"""\{_?["']importid""")


def count_extra_headers(rows: Sequence[list[str]]) -> int:
    """Return how many rows under the first one are also a part of the header."""
    for count, row in enumerate(rows[1:3], start=1):
        if mostly(bool(_QUALTRICS_ID.match(cell)) for cell in row if cell):
            return count
    if len(rows) < 2:
        return 0
    names, second = rows[:2]
    differing = [(name, cell) for name, cell in zip(names, second, strict=False) if cell and cell != name]
    is_survey = _is_qualtrics(differing) or _is_surveymonkey(names, second, differing)
    return int(is_survey and DATA not in cell_votes(second, rows[2:], ()))


def _is_qualtrics(differing: Sequence[tuple[str, str]]) -> bool:
    """Return whether the second row spells out the first: "Start Date" under StartDate, or a question under Q1."""
    spelt_out = sum(
        name == cell.replace("_", "") or (name[:1] == "q" and is_question(cell)) for name, cell in differing
    )
    return spelt_out > 1 or ("v1", "responseid") in differing


def _is_surveymonkey(names: list[str], second: list[str], differing: Sequence[tuple[str, str]]) -> bool:
    """Return whether the second row gives each question's type of answer, or the choices of a question."""
    if "open-ended_response" in second and (not second[0] or {*second} <= {"open-ended_response", "response"}):
        return True
    starts_with_ids = not second[0] and (names[0].startswith("respondent") or not any(second[:2]))
    return starts_with_ids and len(differing) > 1 and any(cell == "response" or not name for name, cell in differing)
