"""Senses are chosen with a real encoder, since a toy one cannot read a definition."""

import pytest

import vlgbert
from vlgbert.concepts_vlgbert import concepts_in
from vlgbert.grounding.ground import DEFAULT_TEXT_MODEL
from vlgbert.hub.loading import load_complete, load_vlgbert_tokenizer
from vlgbert.segmentation_vlgbert import split_sentences


@pytest.fixture(scope="module")
def shown(table):
    model, tokenizer = (
        load_complete(vlgbert.VLGBertModel, DEFAULT_TEXT_MODEL),
        load_vlgbert_tokenizer(DEFAULT_TEXT_MODEL),
    )
    tokenizer.concepts, tokenizer.rivals = table.concepts, table.rivals

    def of_each_word(text):
        sentences = split_sentences(text)
        words = [text[start:end] for sentence in sentences for start, end in sentence]
        return [
            (word, concept and concept["synset"])
            for word, concept in zip(words, concepts_in(model, tokenizer, text, sentences), strict=True)
        ]

    return of_each_word


@pytest.mark.parametrize(
    ("text", "word", "synset"),
    [
        ("A bug crawled across the leaf", "bug", "bug.n.01"),
        ("the bug in the login code", "bug", None),
        ("A bat flew out of the cave at dusk", "bat", "bat.n.01"),
        ("He swung the bat and hit the ball", "bat", None),
        ("The crane lifted steel beams at the building site", "crane", "crane.n.04"),
        ("A crane waded through the marsh on long legs", "crane", "crane.n.05"),
        ("Apple shares fell after the company's earnings call", "Apple", None),
        ("She sold her Jaguar", "Jaguar", None),
        ('"Axolotl eggs hatch in cold lakes"', "Axolotl", "axolotl.n.01"),
        ("the axolotl " + "and so on " * 400, "axolotl", "axolotl.n.01"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_context_picks_the_sense(shown, text, word, synset):
    assert dict(shown(text))[word] == synset


def test_each_use_in_a_text_has_its_own_sense(shown):
    synsets = shown("A crane waded through the marsh on long legs. A crane lifted steel beams at the building site.")
    assert [synset for word, synset in synsets if word == "crane"] == ["crane.n.05", "crane.n.04"]


def test_a_classifier_of_the_first_release_still_shows_its_concepts(public_data):
    (explanation,) = vlgbert.explain_texts(public_data.parent / "released/c659b94/classifier", "the banjo")
    assert explanation["words"][1]["concept"]["synset"] == "banjo.n.01"
