import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

import vlgbert
from vlgbert.inference.packing import plan_packing
from vlgbert.parsing_vlgbert import count_tokens, encode_words
from vlgbert.pretraining.inputs import InputPlan, PretrainingExample
from vlgbert.pretraining.objective import TermContext
from vlgbert.pretraining.terms.masked_words import MaskedWordTerm
from vlgbert.training.terms import IGNORED


def masking(tokenizer, domain_words=()):
    return MaskedWordTerm(
        TermContext(None, tokenizer, None, vlgbert.Objective(masked_word_weight=1), domain_words)
    ).prepare


@pytest.fixture(scope="module")
def tokenizer(bert):
    return vlgbert.VLGBertTokenizer.from_pretrained(bert)


@given(st.integers(1, 300), st.sampled_from([1, 1.5, 8]), st.integers(0, 2))
def test_an_epoch_holds_every_sentence_once(tokenizer, count, per_input, epoch):
    plan = InputPlan(range(count), tokenizer, None, 256, per_input, seed=0)
    ranges = [plan.sentence_range(epoch * len(plan) + index) for index in range(len(plan))]
    assert all(ranges) and sorted(number for numbers in ranges for number in numbers) == list(range(count))


@given(st.lists(st.integers(2, 40), min_size=1, max_size=20))
def test_packing_holds_every_token_once(lengths):
    slots = plan_packing(lengths, 40).ravel()
    assert sorted(slots[slots >= 0]) == [
        row * 40 + token for row, length in enumerate(lengths) for token in range(length)
    ]


@given(st.lists(st.integers(30, 40), min_size=1, max_size=80), st.booleans())
def test_packing_never_takes_more_slots_than_padding(lengths, long_rows):
    assert plan_packing(lengths, 40, long_rows).size <= len(lengths) * max(lengths)


def test_several_sentences_make_one_example(tokenizer):
    tree = {"words": ["dog", "sleeps"], "heads": [2, 0], "relations": ["nsubj", "root"]}
    examples = InputPlan([tree] * 3, tokenizer, ["nsubj", "root"], 6, 3, seed=0)[0]
    assert [(example.heads, example.relations) for example in examples] == [
        ([2, 0, 4, 0], [0, 1, 0, 1]),
        ([2, 0], [0, 1]),
    ]


def test_a_long_sentence_is_truncated_and_its_lost_heads_are_ignored(tokenizer):
    tree = {"words": ["the", "dog", "sleeps"], "heads": [2, 3, 0], "relations": ["det", "nsubj", "root"]}
    (example,) = InputPlan([tree], tokenizer, None, 4, 1.5, seed=0)[0]
    assert (example.heads, count_tokens(example.words), example.is_truncated) == ([2, IGNORED], 2, True)


def test_masking_is_80_10_10_and_favours_domain_words(tokenizer):
    (words,) = encode_words(tokenizer, [["dog", *["the"] * 9] * 4])
    tokens, generator = np.ravel(words), np.random.default_rng(0)
    rates = []
    for domain in ((), ["Dog"]):
        mask, examples = masking(tokenizer, domain), [PretrainingExample(words) for _ in range(1500)]
        for example in examples:
            mask(example, generator)
        draws = [(example.words, example.term_targets["masked_word"]) for example in examples]
        shown, targets = np.array([np.ravel(masked) for masked, _ in draws]), np.array([target for _, target in draws])
        chosen = targets != IGNORED
        assert (
            chosen.mean() == pytest.approx(0.15)
            and (targets == tokens)[chosen].all()
            and (shown == tokens)[~chosen].all()
        )
        assert (shown == tokenizer.mask_token_id)[chosen].mean() == pytest.approx(0.8, abs=0.015)
        assert (shown == tokens)[chosen].mean() == pytest.approx(0.1, abs=0.015)
        rates.append(chosen[:, ::10].mean() / chosen[:, 1::10].mean())
    assert rates[0] == pytest.approx(1, abs=0.15) and 3.5 < rates[1] < 0.8 / 0.15


def test_an_input_depends_on_its_place_alone(tokenizer):
    def plan(seed):
        return InputPlan(toys.sentences(50), tokenizer, None, 256, 1.5, seed, preparers=[masking(tokenizer)])

    used = plan(1)
    in_turn = [used[index] for index in range(2 * len(used))]
    assert plan(1)[40] == in_turn[40] != plan(2)[40]
    assert in_turn[: len(used)] != in_turn[len(used) :]
