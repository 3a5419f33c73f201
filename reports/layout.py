"""What the views need beyond an explanation's data: the geometry of arcs, and text made safe to show."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from vlgbert.explanation_vlgbert import Arc, Word

MOST_TREES = 12
METHOD_NAMES = {"relevance": "relevance propagation (fast)", "integrated_gradients": "integrated gradients"}


class PlacedWord(Word):
    """With its number, the text before it, and its strength from 0 to 1."""

    number: int
    gap: str
    strength: float
    side: str


class PlacedArc(Arc):
    left: int
    right: int
    level: int


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def ranked_labels(explanation: Mapping[str, Any], most: int = 6) -> list[tuple[str, float]]:
    """The likeliest labels, and the explained one wherever it ranks."""
    ranked = sorted((explanation["probabilities"] or {}).items(), key=lambda pair: -pair[1])
    return [pair for place, pair in enumerate(ranked) if place < most or pair[0] == explanation["label"]]


def placed_words(explanation: Mapping[str, Any]) -> list[PlacedWord]:
    words: list[Word] = explanation["words"]
    strongest = max((abs(word["contribution"]) for word in words), default=0) or 1
    ends = [0, *(word["end"] for word in words)]
    return [
        {
            **word,
            "number": index + 1,
            "gap": explanation["text"][ends[index] : word["start"]],
            "strength": abs(word["contribution"]) / strongest,
            "side": "for" if word["contribution"] >= 0 else "against",
        }
        for index, word in enumerate(words)
    ]


def grounded(explanation: Mapping[str, Any]) -> list[dict[str, Any]]:
    return list(
        {
            (word["text"].lower(), word["concept"]["synset"]): word for word in explanation["words"] if word["concept"]
        }.values()
    )


def sentence_trees(words: Sequence[PlacedWord], arcs: Sequence[Arc]) -> Iterator[dict[str, object]]:
    """Each sentence on a grid. A word covers two columns, so its middle is the line that arcs start from.

    Of a long text, only the sentences with the strongest words are drawn.
    """
    sentences = [list(group) for _, group in groupby(words, key=lambda word: word["sentence"])]
    strongest = sorted(sentences, key=lambda members: -max(word.get("strength", 0) for word in members))[:MOST_TREES]
    for members in sorted(strongest, key=lambda members: members[0]["number"]):
        before = members[0]["number"] - 1
        placed: list[PlacedArc] = []
        for arc in sorted(arcs[before : before + len(members)], key=lambda arc: abs(arc["head"] - arc["dependent"])):
            left, right = sorted((arc["dependent"] - before, (arc["head"] or arc["dependent"]) - before))
            under = [other["level"] for other in placed if other["left"] < right and left < other["right"]]
            placed.append({**arc, "left": left, "right": right, "level": 1 + max(under, default=0)})
        height = 1 + max((arc["level"] for arc in placed if arc["head"]), default=0)
        yield {"words": members, "arcs": sorted(placed, key=lambda arc: arc["dependent"]), "height": height}


def heat_cells(matrix: Sequence[Sequence[float]]) -> Iterator[tuple[int, int, float]]:
    """Rows sum to 1, so nearly all cells are blank, and leaving those out keeps a long text's page small."""
    return (
        (row, column, value)
        for row, values in enumerate(matrix)
        for column, value in enumerate(values)
        if value >= 0.01
    )
