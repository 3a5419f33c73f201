"""Sentences and trees for raw text, from a spaCy pipeline."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING

from vlgbert.corpora.treebanks import Sentence, infer_scheme
from vlgbert.errors import VLGBertError
from vlgbert.segmentation_vlgbert import split_sentences

if TYPE_CHECKING:
    from spacy.language import Language

DEFAULT_PIPELINE = "en_core_web_sm"
_UNUSED_COMPONENTS = ["ner", "lemmatizer", "attribute_ruler", "tagger", "morphologizer", "textcat"]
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


def parse_paragraphs(name: str, paragraphs: Iterable[str]) -> Iterator[Sentence]:
    """Paragraphs must have single spaces: spaCy makes a token of any other white space."""
    pipeline = load_pipeline(name)
    for batch in _batches(paragraphs):
        with pipeline.memory_zone():  # Otherwise the vocabulary keeps every word that it has seen.
            sentences = [
                Sentence(
                    words=[token.text for token in span],
                    heads=[0 if token.head.i == token.i else token.head.i - span.start + 1 for token in span],
                    relations=["root" if token.head.i == token.i else token.dep_ for token in span],
                )
                for document in pipeline.pipe(batch)
                for span in document.sents
            ]
        yield from sentences
