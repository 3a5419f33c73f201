"""Splitting text into words and sentences, and aligning words with subword tokens."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vlgbert
from vlgbert.parsing_vlgbert import build_inputs, encode_words
from vlgbert.segmentation_vlgbert import locate_words, split_sentences, split_words

FRAGMENTS = [
    "don't",
    "CANNOT",
    "dog",
    "’s",
    "“",
    " ",
    " ",
    "\n\n",
    "\u200b",
    "😀",
    "👨‍👩‍👧",
    "5pm",
    ".",
    "é",
    "שלום",
    "[SEP]",
    "_",
    "猫",
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=12).map("".join)


@pytest.fixture(scope="module")
def tokenizer(bert):
    return vlgbert.VLGBertTokenizer.from_pretrained(bert)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I don't, can’t and cannot.", "I|do|n't|,|ca|n’t|and|can|not|."),
        ("O'Brien's dogs' e-mail shouldn't've", "O'Brien|'s|dogs|'|e-mail|should|n't|'ve"),
        ("Li et al. said no. See Fig. 3, p.4", "Li|et|al.|said|no|.|See|Fig.|3|,|p.|4"),
        ("Ask alt.animals.cat.Then go", "Ask|alt.animals.cat|.|Then|go"),
        ("Dr. Li paid $1,000.50 at 5pm in the U.S. today!!", "Dr.|Li|paid|$|1,000.50|at|5|pm|in|the|U.S.|today|!!"),
        ("See (http://a.org/x?y=1), or a@b.com.", "See|(|http://a.org/x?y=1|)|,|or|a@b.com|."),
        ("well-known hi👨‍👩‍👧 \u200b नमस्ते", "well|-|known|hi|👨‍👩‍👧|नमस्ते"),
    ],
)
def test_words(text, expected):
    assert "|".join(text[start:end] for start, end in split_words(text)) == expected


def test_sentences():
    text = 'Mr. Li left. "Why?" He waited... and slept! :) A title\n\nThe end'
    sentences = [text[spans[0][0] : spans[-1][1]] for spans in split_sentences(text)]
    assert sentences == ["Mr. Li left.", '"Why?"', "He waited... and slept! :)", "A title", "The end"]


@given(TEXTS)
def test_words_are_in_order_and_lose_no_letter(text):
    spans = split_words(text)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges) and all(end > start for start, end in spans)
    assert [c for start, end in spans for c in text[start:end] if c.isalnum()] == [c for c in text if c.isalnum()]
    assert [span for sentence in split_sentences(text) for span in sentence] == spans


def test_clitics_get_the_same_tokens_raw_and_split(tokenizer):
    (word_ids,) = encode_words(tokenizer, [["Do", "n't", "can", "not", "dog", "’s"]])
    assert sum(word_ids, []) == tokenizer.encode("Don't cannot dog’s", add_special_tokens=False)


@given(st.lists(TEXTS, min_size=1, max_size=5))
def test_every_given_word_has_a_first_token_to_itself(tokenizer, words):
    inputs = build_inputs(tokenizer, encode_words(tokenizer, [words]))
    positions, ids = inputs["word_positions"][0].tolist(), inputs["input_ids"][0].tolist()
    assert len(set(positions)) == len(words) and positions == sorted(positions)
    assert positions[0] == 1 and positions[-1] < len(ids) - 1 == ids.index(tokenizer.sep_token_id)


@given(TEXTS)
def test_located_words_overlap_their_tokens(tokenizer, text):
    offsets = tokenizer(text, return_offsets_mapping=True, split_special_tokens=True)["offset_mapping"]
    words = locate_words(text, offsets)
    expected = [[i for i, (a, b) in enumerate(offsets) if a < end and start < b] for start, end in split_words(text)]
    assert words.token_indices == [tokens for tokens in expected if tokens]
    assert sum(words.sentence_lengths) == len(words.spans)


def test_two_words_may_share_a_token(tokenizer):
    assert locate_words("dog😀", tokenizer("dog😀", return_offsets_mapping=True)["offset_mapping"]).token_indices == [
        [1],
        [1],
    ]
