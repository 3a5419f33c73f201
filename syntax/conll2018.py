"""The measures of the CoNLL 2018 shared task: F1 over words that need not be the treebank's own."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from vlgbert.corpora.formats.treebanks import UD_RELATIONS, column, read_blocks, read_tree
from vlgbert.parsing_vlgbert import ParsedSentence
from vlgbert.segmentation_vlgbert import Span
from vlgbert.syntax.scoring import universal
from vlgbert.tags_vlgbert import FIELDS

MEASURES = (
    "tokens",
    "sentences",
    "words",
    "upos",
    "xpos",
    "ufeats",
    "alltags",
    "lemmas",
    "uas",
    "las",
    "clas",
    "mlas",
    "blex",
)
_FUNCTIONAL = ("aux", "case", "cc", "clf", "cop", "det", "mark")
_CONTENT = UD_RELATIONS - {*_FUNCTIONAL, "punct"}
_LEXICAL = "Abbr Foreign NumType Poss PronType Reflex"
_INFLECTIONAL = "Animacy Aspect Case Definite Degree Evident Gender Mood Number Person Polarity Polite Tense VerbForm"
_FEATURES = {*_LEXICAL.split(), *_INFLECTIONAL.split(), "Voice"}
_LONGEST_PASSAGE = 50_000  # Characters; some treebanks mark no paragraph.


def read_passages(path: str | Path) -> Iterator[tuple[str, list[ParsedSentence]]]:
    """Each paragraph of a treebank as raw text, with its sentences."""
    text, sentences = "", list[ParsedSentence]()
    for block in read_blocks(path):
        opens = any(comment.lstrip("# ").startswith(("newpar", "newdoc")) for comment in block.comments)
        if sentences and (opens or len(text) > _LONGEST_PASSAGE):
            yield text, sentences
            text, sentences = "", []
        tree, (spelt, spans) = read_tree(block, path), block.spelt(len(text))
        sentences.append(cast(ParsedSentence, {**tree, "offsets": spans, "multiword_tokens": block.multiword_tokens}))
        text += spelt
    if sentences:
        yield text, sentences


class _Word(NamedTuple):
    form: str
    token: Span
    in_multiword: bool
    head: int | None  # Its index in the passage.
    relation: str
    upos: str
    xpos: str
    feats: frozenset[str]
    lemma: str


def _words(sentences: Sequence[ParsedSentence]) -> list[_Word]:
    words: list[_Word] = []
    for sentence in sentences:
        before, spans = len(words), sentence["offsets"] or []
        shared = {
            at: (spans[token["first"] - 1][0], spans[token["last"] - 1][1])
            for token in sentence.get("multiword_tokens", ())
            for at in range(token["first"] - 1, token["last"])
        }
        fields = zip(*(column(sentence, name) or "_" * len(spans) for name in FIELDS), strict=True)
        for at, (upos, xpos, feats, lemma) in enumerate(fields):
            head, relation = sentence["heads"][at], universal(sentence["relations"][at])
            kept = frozenset(feature for feature in feats.split("|") if feature.partition("=")[0] in _FEATURES)
            place = shared.get(at, spans[at]), at in shared, before + head - 1 if head else None
            words.append(_Word(sentence["words"][at].lower(), *place, relation, upos, xpos, kept, lemma))
    return words


def _aligned(gold: Sequence[_Word], ours: Sequence[_Word]) -> list[int]:
    """Each of our words' index in `gold`, else a number below 0. Within multi-word tokens, spellings decide."""
    regions: list[Span] = []
    for start, end in sorted({word.token for word in (*gold, *ours) if word.in_multiword}):
        overlaps = regions and start < regions[-1][1]
        regions[len(regions) - bool(overlaps) :] = [
            (regions[-1][0], max(end, regions[-1][1])) if overlaps else (start, end)
        ]
    plain = {word.token: index for index, word in enumerate(gold) if not word.in_multiword}
    aligned = [-1 - at if word.in_multiword else plain.get(word.token, -1 - at) for at, word in enumerate(ours)]
    spans = [np.array([word.token for word in words]).reshape(-1, 2) for words in (gold, ours)]
    for start, end in regions:
        theirs, own = (np.flatnonzero((each[:, 0] >= start) & (each[:, 1] <= end)).tolist() for each in spans)
        matcher = SequenceMatcher(None, [gold[at].form for at in theirs], [ours[at].form for at in own], autojunk=False)
        for first, second, size in matcher.get_matching_blocks():
            for step in range(size):
                aligned[own[second + step]] = theirs[first + step]
    return aligned


def _claims(
    sentences: Sequence[ParsedSentence], words: Sequence[_Word], ids: Sequence[int]
) -> set[tuple[str, Hashable]]:
    """All that a parse asserts, by measure. Two parses agree where they make the same claim."""
    claims: set[tuple[str, Hashable]] = {("tokens", word.token) for word in words}
    claims |= {("sentences", (spans[0][0], spans[-1][1])) for own in sentences if (spans := own["offsets"])}
    helpers: dict[int | None, tuple] = {}
    for word, own in zip(words, ids, strict=True):
        if word.relation in _FUNCTIONAL:
            helpers[word.head] = (*helpers.get(word.head, ()), (own, word.relation, word.upos, word.feats))
    for at, (word, own) in enumerate(zip(words, ids, strict=True)):
        head = None if word.head is None else ids[word.head]
        arc = head, word.relation
        tags: dict[str, Hashable] = {"upos": word.upos, "xpos": word.xpos, "ufeats": word.feats}
        values: dict[str, Hashable] = {"words": None, **tags, "alltags": (*tags.values(),), "lemmas": word.lemma}
        values.update(uas=head, las=arc)
        if word.relation in _CONTENT:
            values.update(clas=arc, mlas=(arc, word.upos, word.feats, helpers.get(at)), blex=(arc, word.lemma))
        claims |= {(name, (own, value)) for name, value in values.items()}
    return claims


class Tally:
    """Add each passage's two parses, whose offsets are into the same text, and then read `scores`."""

    def __init__(self) -> None:
        self._agreed: Counter[str] = Counter()
        self._claimed: Counter[str] = Counter()

    def add(self, gold: Sequence[ParsedSentence], parsed: Sequence[ParsedSentence]) -> None:
        theirs, ours = _words(gold), _words(parsed)
        ids = _aligned(theirs, ours)
        # Where the treebank gives no lemma, any will do.
        ours = [
            word._replace(lemma="_") if at >= 0 and theirs[at].lemma == "_" else word
            for word, at in zip(ours, ids, strict=True)
        ]
        true, claimed = _claims(gold, theirs, range(len(theirs))), _claims(parsed, ours, ids)
        self._agreed.update(name for name, _ in true & claimed)
        self._claimed.update(name for name, _ in (*true, *claimed))

    @property
    def scores(self) -> dict[str, float]:
        return {name: 2 * self._agreed[name] / max(1, self._claimed[name]) for name in MEASURES}
