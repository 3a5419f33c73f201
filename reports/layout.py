"""Prepare an explanation's data for display: the strength of each word, and the geometry of the arcs."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from vlgbert.corpora.tasks import Label
from vlgbert.phrases_vlgbert import Arc, Word
from vlgbert.reports.relation_names import plain_name

MAX_TREES = 12
# A larger confusion matrix has small cells, and a still larger one is not shown.
MAX_ROOMY_CONFUSION_CLASSES, MAX_CONFUSION_CLASSES = 10, 200
_MAX_DECIDING_WORDS = 3
METHOD_NAMES = {"relevance": "relevance propagation", "integrated_gradients": "integrated gradients"}


class PlacedWord(Word):
    """A word with its number, the text before it, its strength from 0 to 1, and the side "for" or "against"."""

    number: int
    gap: str
    strength: float
    side: str


class PlacedArc(Arc):
    """An arc with the positions of its two ends in the sentence, and its height above the words."""

    left: int
    right: int
    level: int


def shortened(text: str, most: int) -> str:
    """Return the text, cut to `most` characters with an ellipsis if it is longer."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def ranked_labels(explanation: Mapping[str, Any], most: int = 6) -> list[tuple[str, float]]:
    """Return the likeliest labels with their probabilities, including the explained label wherever it ranks."""
    ranked = sorted((explanation["probabilities"] or {}).items(), key=lambda pair: -pair[1])
    return [pair for place, pair in enumerate(ranked) if place < most or pair[0] == explanation["label"]]


def placed_words(explanation: Mapping[str, Any]) -> list[PlacedWord]:
    """Return the explanation's words with what the views need to draw them."""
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


def deciding_words(explanation: Mapping[str, Any]) -> tuple[list[PlacedWord], list[PlacedWord]]:
    """Return the words that most favour the label over its nearest rival, and those that most favour the rival."""
    pairs = zip(explanation["words"], explanation["contrast"]["contributions"], strict=True)
    contrasted = placed_words({**explanation, "words": [{**word, "contribution": value} for word, value in pairs]})
    strongest = sorted((word for word in contrasted if word["strength"] > 0.1), key=lambda word: -word["strength"])
    towards, away = ([word for word in strongest if word["side"] == side] for side in ("for", "against"))
    return towards[:_MAX_DECIDING_WORDS], away[:_MAX_DECIDING_WORDS]


def meaning_of_numbers(explanation: Mapping[str, Any]) -> str:
    """Return a sentence that says what a word's contribution is."""
    if explanation["probabilities"] is None:
        return "A word's number is what it adds to the predicted value."
    return "A word at +0.7 doubles the label's odds, and one at -0.7 halves them."


def role(explanation: Mapping[str, Any], number: int) -> str:
    """Describe the place in the tree of the word with this number, as in "subject of “sleeps”"."""
    arc = explanation["arcs"][number - 1]
    head = f" of “{explanation['words'][arc['head'] - 1]['text']}”" if arc["head"] else ""
    return f"{plain_name(arc['relation'])}{head}"


def label_text(label: Label) -> str:
    """Return a class's name, a list of them or a number as one text."""
    if isinstance(label, list):
        return ", ".join(label) or "none"
    return label if isinstance(label, str) else f"{label:.4g}"


def confusion_order(confusion: Sequence[Sequence[int]]) -> list[int]:
    """Return an order of the classes in which those that are confused with each other stand together."""
    from scipy.cluster import hierarchy  # The light install has no SciPy, and draws no confusion matrix.

    shares = np.array(confusion) / np.sum(confusion, axis=1, keepdims=True).clip(min=1)
    distances = 2 - (shares + shares.T)[np.triu_indices(len(shares), 1)]
    return hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=True)).tolist()


def mistaken_for(scores: Mapping[str, Any], label: str, most: int = 3) -> list[tuple[str, int]]:
    """Return the classes that this class's texts were most often taken for, with the counts."""
    counts = scores["confusion"][scores["labels"].index(label)] if "confusion" in scores else ()
    others = [(name, count) for name, count in zip(scores["labels"], counts, strict=False) if count and name != label]
    return sorted(others, key=lambda pair: -pair[1])[:most]


def grounded_words(explanation: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the words that have a concept, each word and sense once."""
    words = (word for word in explanation["words"] if word["concept"])
    return list({(word["text"].lower(), word["concept"]["synset"]): word for word in words}.values())


def sentence_trees(words: Sequence[PlacedWord], arcs: Sequence[Arc]) -> Iterator[dict[str, object]]:
    """Yield each sentence's words and arcs, laid out on a grid.

    A word covers two columns, so that its arcs can start from the grid line at its middle. Of a long text, only the
    sentences with the strongest words are drawn.
    """
    sentences = [list(group) for _, group in groupby(words, key=lambda word: word["sentence"])]
    strongest = sorted(sentences, key=lambda members: -max(word.get("strength", 0) for word in members))[:MAX_TREES]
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
    """Yield the row, column and value of each visible cell. Omitting the many near-zero cells keeps a page small."""
    return (
        (row, column, value)
        for row, values in enumerate(matrix)
        for column, value in enumerate(values)
        if value >= 0.01
    )
