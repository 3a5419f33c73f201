"""Find the phrases that contribute most to a label, from the words' contributions and the dependency tree."""

import re
from collections.abc import Iterator, Sequence
from typing import TypedDict

from .tokenization_vlgbert import Concept
from .trees_vlgbert import subtrees

_MAX_PHRASES = 5
_MAX_PHRASE_WORDS = 6
_MAX_WORDS_OF_WHOLE_TEXT = 4  # Only a text this short may be one phrase as a whole.
# Relations, as Universal Dependencies and spaCy name them.
_MODIFIERS = ("det", "amod", "advmod", "compound", "nummod", "quantmod", "nmod", "poss", "nmod:poss", "case", "neg")
_COMPLEMENTS = ("flat", "fixed", "prt", "compound:prt", "pobj", "obj", "dobj", "acomp", "xcomp", "ccomp")
_FUNCTION_WORDS = ("det", "case", "prep", "aux", "aux:pass", "auxpass", "cop", "poss", "nmod:poss")
_CONJUNCTIONS = ("cc", "mark")
_PHRASE_BREAK = re.compile(r'[,;:] |[()"`“”]| -+ ')


class Word(TypedDict):
    text: str
    start: int
    end: int
    sentence: int
    contribution: float
    concept: Concept | None


class Phrase(TypedDict):
    """`words` and `head` count the text's words from 1."""

    text: str
    words: list[int]
    head: int
    contribution: float


class Arc(TypedDict):
    """`dependent` and `head` count the text's words from 1, and 0 is the root."""

    dependent: int
    head: int
    relation: str
    confidence: float


def top_phrases(text: str, words: Sequence[Word], arcs: Sequence[Arc]) -> list[Phrase]:
    """Return short constituents that do not overlap and contribute more than their best word, the strongest first."""
    # Dividing by the square root of the length lets a longer phrase win only if its other words contribute too.
    candidates = sorted(
        _candidate_phrases(text, words, arcs), key=lambda phrase: -phrase["contribution"] / len(phrase["words"]) ** 0.5
    )
    chosen: dict[str, Phrase] = {}
    for phrase in candidates:
        overlaps = any(set(phrase["words"]).intersection(other["words"]) for other in chosen.values())
        if len(chosen) < _MAX_PHRASES and not overlaps:
            chosen.setdefault(phrase["text"].casefold(), phrase)
    return sorted(chosen.values(), key=lambda phrase: -phrase["contribution"])


def _candidate_phrases(text: str, words: Sequence[Word], arcs: Sequence[Arc]) -> Iterator[Phrase]:
    """Yield the constituents that read as a phrase and contribute more than any of their words."""
    alphanumeric = {index for index, word in enumerate(words) if any(map(str.isalnum, word["text"]))}
    for head, first, last in _constituents(arcs):
        counted = [
            word
            for word in range(first, last + 1)
            if word in alphanumeric and arcs[word]["relation"] not in _CONJUNCTIONS
        ]
        content_words = [word for word in counted if arcs[word]["relation"] not in _FUNCTION_WORDS]
        if len(content_words) < 2 or content_words[-1] != counted[-1]:
            continue
        if len(counted) > _MAX_PHRASE_WORDS or len(counted) == len(alphanumeric) > _MAX_WORDS_OF_WHOLE_TEXT:
            continue
        members = range(counted[0], counted[-1] + 1)
        start, end = words[counted[0]]["start"], words[counted[-1]]["end"]
        starts_mid_word = start > 0 and text[start - 1].isalnum()
        if head not in members or starts_mid_word or _PHRASE_BREAK.search(text[start:end]):
            continue
        contributions = [words[word]["contribution"] for word in members]
        if (total := sum(contributions)) > max(*contributions, 0):
            yield Phrase(text=text[start:end], words=[word + 1 for word in members], head=head + 1, contribution=total)


def _constituents(arcs: Sequence[Arc]) -> Iterator[tuple[int, int, int]]:
    """Yield the head, the first word and the last word of each constituent, counted from 0.

    Every contiguous subtree is one. So is each word with its preceding modifiers, its complements, and any number of
    the dependents that follow them.
    """
    subtree_of = subtrees([arc["head"] for arc in arcs])
    relations = [arc["relation"] for arc in arcs]
    is_contiguous = [len(members) == members[-1] - members[0] + 1 for members in subtree_of]
    for head, members in enumerate(subtree_of):
        if is_contiguous[head]:
            yield head, members[0], members[-1]
        dependents = [word for word in members if arcs[word]["head"] == head + 1]
        if any(relations[word] == "attr" for word in dependents):
            continue
        first = last = head
        for word in reversed(dependents):
            is_modifier = relations[word] in _MODIFIERS or (relations[word] == "punct" and word != dependents[0])
            if is_modifier and is_contiguous[word] and subtree_of[word][-1] == first - 1:
                first = subtree_of[word][0]
        complement_ends = [subtree_of[word][-1] for word in dependents if relations[word] in _COMPLEMENTS]
        for word in [head, *(word for word in dependents if word > head)]:
            if word > head and is_contiguous[word] and subtree_of[word][0] == last + 1:
                last = subtree_of[word][-1]
            if last >= max(complement_ends, default=head):
                yield head, first, last
