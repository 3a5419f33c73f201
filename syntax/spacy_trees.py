"""Sentences and trees for raw text, from a spaCy pipeline; and our own parses as spaCy's documents."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, cast

from vlgbert.corpora.formats.treebanks import Sentence, column, infer_scheme
from vlgbert.errors import VLGBertError
from vlgbert.parsing_vlgbert import ParsedSentence
from vlgbert.segmentation_vlgbert import split_sentences

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc, Span
    from spacy.vocab import Vocab

DEFAULT_PIPELINE = "en_core_web_sm"
_UNUSED_COMPONENTS = ["ner", "textcat"]
_TAGGERS = ["lemmatizer", "attribute_ruler", "tagger", "morphologizer"]
_ATTRIBUTES = {"upos": "pos_", "xpos": "tag_", "feats": "morph", "lemmas": "lemma_"}
# The parser's memory grows with the text that it holds at once, so both are bounded in characters.
_CHARS_PER_TEXT = 10_000
_CHARS_PER_BATCH = 20_000


@cache
def load_pipeline(name: str) -> "Language":
    import spacy

    try:
        pipeline = spacy.load(name, exclude=_UNUSED_COMPONENTS)
    except OSError as error:
        raise VLGBertError(
            f"The spaCy pipeline {name} is not installed. Run `vlgbert setup --spacy_model {name}` or `python -m spacy "
            f"download {name}`. Where that is blocked, `vlgbert setup` copies it from conda-forge (spacy-model-{name})."
        ) from error
    if not pipeline.has_pipe("parser"):
        raise VLGBertError(f"The spaCy pipeline {name} has no parser. Choose one that has, such as {DEFAULT_PIPELINE}.")
    return pipeline


def pipeline_scheme(name: str) -> str:
    return infer_scheme(load_pipeline(name).get_pipe("parser").labels, name)


def _short_texts(paragraph: str) -> Iterator[str]:
    start = 0
    if len(paragraph) > _CHARS_PER_TEXT:
        for sentence in split_sentences(paragraph):
            for index, (word_start, _) in enumerate(sentence):
                # At a sentence's start if one comes in time, else between any two words.
                if word_start - start > (_CHARS_PER_TEXT if index else _CHARS_PER_TEXT / 2):
                    yield paragraph[start:word_start].strip()
                    start = word_start
    yield paragraph[start:]


def _batches(paragraphs: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for text in (text for paragraph in paragraphs for text in _short_texts(paragraph)):
        batch.append(text)
        size += len(text)
        if size > _CHARS_PER_BATCH:
            yield batch
            batch, size = [], 0
    yield batch


def _tree(span: "Span") -> dict[str, list[str] | list[int]]:
    return {
        "words": [token.text for token in span],
        "heads": [0 if token.head.i == token.i else token.head.i - span.start + 1 for token in span],
        "relations": ["root" if token.head.i == token.i else token.dep_ for token in span],
    }


def _tags(span: "Span") -> dict[str, list[str]]:
    """Those that the pipeline gives."""
    found = {name: [str(getattr(token, own)) or "_" for token in span] for name, own in _ATTRIBUTES.items()}
    return {name: values for name, values in found.items() if set(values) != {"_"} or name == "feats"}


def parse_paragraphs(name: str, paragraphs: Iterable[str], tagged: bool = False) -> Iterator[Sentence]:
    """Paragraphs must have single spaces: spaCy makes a token of any other white space."""
    pipeline = load_pipeline(name)
    for batch in _batches(paragraphs):
        with pipeline.memory_zone():  # Otherwise the vocabulary keeps every word that it has seen.
            sentences = [
                cast(Sentence, _tree(span) | (_tags(span) if tagged else {}))
                for document in pipeline.pipe(batch, disable=() if tagged else _TAGGERS)
                for span in document.sents
            ]
        yield from sentences


def to_doc(sentences: Sequence[ParsedSentence], vocab: "Vocab | None" = None) -> "Doc":
    """One text's parse, from `Predictor.parse` or the pipeline, as a spaCy `Doc`. Any white space becomes one space.

    Args:
        vocab: Such as `nlp.vocab`, to use the document with that pipeline.
    """
    from spacy.tokens import Doc
    from spacy.vocab import Vocab

    words: list[str] = []
    heads: list[int] = []
    for sentence in sentences:
        heads += [len(words) + (head - 1 if head else at) for at, head in enumerate(sentence["heads"])]
        words += sentence["words"]
    spans = [span for own in sentences for span in own["offsets"] or (None for _ in own["words"])]
    spaces = [not (span and after and span[1] == after[0]) for span, after in zip(spans, spans[1:], strict=False)]
    names = {"relations": "deps", "upos": "pos", "xpos": "tags", "feats": "morphs", "lemmas": "lemmas"}
    fields = {theirs: [value for own in sentences for value in column(own, ours)] for ours, theirs in names.items()}
    fields["deps"] = ["ROOT" if name == "root" else name for name in fields["deps"]]
    given = {name: values for name, values in fields.items() if values}
    return Doc(Vocab() if vocab is None else vocab, words, [*spaces, False][: len(words)], heads=heads, **given)
