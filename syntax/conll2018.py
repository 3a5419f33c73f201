"""Score a parse of raw text as the CoNLL 2018 shared task does: by F1, after aligning its words with the treebank's."""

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
_FUNCTIONAL_RELATIONS = ("aux", "case", "cc", "clf", "cop", "det", "mark")
_CONTENT_RELATIONS = UD_RELATIONS - {*_FUNCTIONAL_RELATIONS, "punct"}
_LEXICAL = "Abbr Foreign NumType Poss PronType Reflex"
_INFLECTIONAL = "Animacy Aspect Case Definite Degree Evident Gender Mood Number Person Polarity Polite Tense VerbForm"
_UNIVERSAL_FEATURES = {*_LEXICAL.split(), *_INFLECTIONAL.split(), "Voice"}
_MAX_PASSAGE_CHARS = 50_000  # Some treebanks mark no paragraphs.


def read_passages(path: str | Path) -> Iterator[tuple[str, list[ParsedSentence]]]:
    """Yield each paragraph of a treebank as raw text, with its gold sentences."""
    text, sentences = "", list[ParsedSentence]()
    for block in read_blocks(path):
        starts_paragraph = any(comment.lstrip("# ").startswith(("newpar", "newdoc")) for comment in block.comments)
        if sentences and (starts_paragraph or len(text) > _MAX_PASSAGE_CHARS):
            yield text, sentences
            text, sentences = "", []
        tree = read_tree(block, path)
        sentence_text, spans = block.spelt(len(text))
        sentences.append(cast(ParsedSentence, {**tree, "offsets": spans, "multiword_tokens": block.multiword_tokens}))
        text += sentence_text
    if sentences:
        yield text, sentences


class _Word(NamedTuple):
    form: str
    token: Span
    in_multiword: bool
    head: int | None  # The head's index in the passage, or None for a root.
    relation: str
    upos: str
    xpos: str
    feats: frozenset[str]
    lemma: str


def _words(sentences: Sequence[ParsedSentence]) -> list[_Word]:
    """Return a passage's words in one list. The words of a multi-word token all get that token's span."""
    words: list[_Word] = []
    for sentence in sentences:
        sentence_start, spans = len(words), sentence["offsets"] or []
        multiword_spans = {
            index: (spans[token["first"] - 1][0], spans[token["last"] - 1][1])
            for token in sentence.get("multiword_tokens", ())
            for index in range(token["first"] - 1, token["last"])
        }
        fields = zip(*(column(sentence, name) or "_" * len(spans) for name in FIELDS), strict=True)
        for index, (upos, xpos, feats, lemma) in enumerate(fields):
            head = sentence["heads"][index]
            word = _Word(
                form=sentence["words"][index].lower(),
                token=multiword_spans.get(index, spans[index]),
                in_multiword=index in multiword_spans,
                head=sentence_start + head - 1 if head else None,
                relation=universal(sentence["relations"][index]),
                upos=upos,
                xpos=xpos,
                feats=frozenset(feat for feat in feats.split("|") if feat.partition("=")[0] in _UNIVERSAL_FEATURES),
                lemma=lemma,
            )
            words.append(word)
    return words


def _multiword_regions(words: Sequence[_Word]) -> list[Span]:
    """Return the spans of the multi-word tokens, with overlapping spans merged."""
    regions: list[Span] = []
    for start, end in sorted({word.token for word in words if word.in_multiword}):
        if regions and start < regions[-1][1]:
            regions[-1] = regions[-1][0], max(end, regions[-1][1])
        else:
            regions.append((start, end))
    return regions


def _align(gold: Sequence[_Word], predicted: Sequence[_Word]) -> list[int]:
    """Return each predicted word's index in `gold`, or a negative number of its own if it has no counterpart.

    Words are aligned by their spans, and within multi-word tokens by their spellings.
    """
    gold_by_span = {word.token: index for index, word in enumerate(gold) if not word.in_multiword}
    alignment = [
        -1 - index if word.in_multiword else gold_by_span.get(word.token, -1 - index)
        for index, word in enumerate(predicted)
    ]
    both_spans = [np.array([word.token for word in words]).reshape(-1, 2) for words in (gold, predicted)]
    for start, end in _multiword_regions([*gold, *predicted]):
        gold_indices, predicted_indices = (
            np.flatnonzero((spans[:, 0] >= start) & (spans[:, 1] <= end)).tolist() for spans in both_spans
        )
        gold_forms = [gold[index].form for index in gold_indices]
        predicted_forms = [predicted[index].form for index in predicted_indices]
        matcher = SequenceMatcher(None, gold_forms, predicted_forms, autojunk=False)
        for gold_start, predicted_start, size in matcher.get_matching_blocks():
            for step in range(size):
                alignment[predicted_indices[predicted_start + step]] = gold_indices[gold_start + step]
    return alignment


def _annotations(
    sentences: Sequence[ParsedSentence], words: Sequence[_Word], ids: Sequence[int]
) -> set[tuple[str, Hashable]]:
    """Return everything that a parse annotates, as (measure, value) pairs. Two parses agree on the pairs they share.

    `ids` identifies each word by its index in the gold parse.
    """
    annotations: set[tuple[str, Hashable]] = {("tokens", word.token) for word in words}
    annotations |= {
        ("sentences", (spans[0][0], spans[-1][1])) for sentence in sentences if (spans := sentence["offsets"])
    }
    function_words: dict[int | None, tuple] = {}
    for word, word_id in zip(words, ids, strict=True):
        if word.relation in _FUNCTIONAL_RELATIONS:
            function_words[word.head] = (
                *function_words.get(word.head, ()),
                (word_id, word.relation, word.upos, word.feats),
            )
    for index, (word, word_id) in enumerate(zip(words, ids, strict=True)):
        head = None if word.head is None else ids[word.head]
        arc = head, word.relation
        tags: dict[str, Hashable] = {"upos": word.upos, "xpos": word.xpos, "ufeats": word.feats}
        values: dict[str, Hashable] = {"words": None, **tags, "alltags": (*tags.values(),), "lemmas": word.lemma}
        values.update(uas=head, las=arc)
        if word.relation in _CONTENT_RELATIONS:
            values.update(
                clas=arc, mlas=(arc, word.upos, word.feats, function_words.get(index)), blex=(arc, word.lemma)
            )
        annotations |= {(name, (word_id, value)) for name, value in values.items()}
    return annotations


class Conll2018Scorer:
    """Accumulates the shared task's measures over passages."""

    def __init__(self) -> None:
        self._matched: Counter[str] = Counter()
        self._total: Counter[str] = Counter()

    def add(self, gold: Sequence[ParsedSentence], parsed: Sequence[ParsedSentence]) -> None:
        """Count one passage. The offsets of both parses must refer to the same text."""
        gold_words, parsed_words = _words(gold), _words(parsed)
        alignment = _align(gold_words, parsed_words)
        # Where the treebank has no lemma, any lemma counts as right.
        parsed_words = [
            word._replace(lemma="_") if index >= 0 and gold_words[index].lemma == "_" else word
            for word, index in zip(parsed_words, alignment, strict=True)
        ]
        expected = _annotations(gold, gold_words, range(len(gold_words)))
        predicted = _annotations(parsed, parsed_words, alignment)
        self._matched.update(name for name, _ in expected & predicted)
        self._total.update(name for name, _ in (*expected, *predicted))

    @property
    def scores(self) -> dict[str, float]:
        """Return the F1 score of each of `MEASURES`."""
        return {name: 2 * self._matched[name] / max(1, self._total[name]) for name in MEASURES}
