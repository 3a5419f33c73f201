"""Parse raw text with a spaCy pipeline, and convert our own parses to spaCy documents."""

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
_DOC_ARGUMENTS = {"relations": "deps", "upos": "pos", "xpos": "tags", "feats": "morphs", "lemmas": "lemmas"}
# The parser's memory grows with the text that it holds at once, so both are bounded in characters.
_CHARS_PER_TEXT = 10_000
_CHARS_PER_BATCH = 20_000


@cache
def load_pipeline(name: str) -> "Language":
    """Load a spaCy pipeline that has a parser, or raise an error that says how to install one."""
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
    """Return the annotation scheme of a spaCy pipeline's trees."""
    return infer_scheme(load_pipeline(name).get_pipe("parser").labels, name)


def _short_texts(paragraph: str) -> Iterator[str]:
    """Yield a paragraph in parts of about `_CHARS_PER_TEXT` characters at most."""
    start = 0
    if len(paragraph) > _CHARS_PER_TEXT:
        for sentence in split_sentences(paragraph):
            for index, (word_start, _) in enumerate(sentence):
                # Past half the limit, cut at the start of a sentence. Past the limit, cut before any word.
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
    """Return a sentence's tags and lemmas, leaving out the fields that the pipeline does not predict."""
    fields = {
        name: [str(getattr(token, attribute)) or "_" for token in span] for name, attribute in _ATTRIBUTES.items()
    }
    return {name: values for name, values in fields.items() if set(values) != {"_"} or name == "feats"}


def parse_paragraphs(name: str, paragraphs: Iterable[str], tagged: bool = False) -> Iterator[Sentence]:
    """Yield the sentences of the paragraphs with their trees, and with `tagged` also their tags and lemmas.

    Words must be separated by single spaces, because spaCy makes a token of any other white space.
    """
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
    """Return one text's parse, from `Predictor.parse` or the pipeline, as a spaCy `Doc`.

    Any white space between words becomes one space.

    Args:
        vocab: A spaCy pipeline's `nlp.vocab`, to use the document with that pipeline.
    """
    from spacy.tokens import Doc
    from spacy.vocab import Vocab

    words: list[str] = []
    heads: list[int] = []
    for sentence in sentences:
        # In spaCy a root is its own head.
        heads += [len(words) + (head - 1 if head else index) for index, head in enumerate(sentence["heads"])]
        words += sentence["words"]
    spans = [span for sentence in sentences for span in sentence["offsets"] or (None for _ in sentence["words"])]
    spaces = [not (span and after and span[1] == after[0]) for span, after in zip(spans, spans[1:], strict=False)]
    fields = {
        argument: [value for sentence in sentences for value in column(sentence, name)]
        for name, argument in _DOC_ARGUMENTS.items()
    }
    fields["deps"] = ["ROOT" if name == "root" else name for name in fields["deps"]]
    annotations = {argument: values for argument, values in fields.items() if values}
    return Doc(Vocab() if vocab is None else vocab, words, [*spaces, False][: len(words)], heads=heads, **annotations)
