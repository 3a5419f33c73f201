"""A text is read whole, in windows, with one answer however it is run."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
import toys
from hypothesis import given
from hypothesis import strategies as st

import vlgbert
from vlgbert.windows_vlgbert import Windows

CLS, SEP, STOP = 0, 1, 2
WINDOWS = Windows(16, "softmax", [CLS, SEP], [STOP])
CHATTER = "do not do . mice cannot do . "
tokens = st.builds(lambda ids, times: ids * times, st.lists(st.integers(STOP, 9), max_size=40), st.integers(1, 9))


@given(st.lists(tokens, min_size=1, max_size=2), st.integers(5, 200), st.sampled_from(["softmax", "mean"]))
def test_windows_fit_and_leave_no_token_out(texts, longest, pooling):
    ids = [CLS, *(token for text in texts for token in (*text, SEP))]
    cuts = replace(WINDOWS, longest=longest, pooling=pooling).cut(ids)
    assert {position for cut in cuts for position in cut} == set(range(len(ids)))
    for cut in cuts:
        assert len(cut) <= longest and [ids[at] for at in cut if ids[at] < STOP] == [CLS, *[SEP] * len(texts)]
    # Each token is read at most three times, beside the shorter text of a pair.
    assert len(texts) > 1 or sum(len(cut) - 2 for cut in cuts) <= 3 * len(ids)


def test_each_sentence_is_a_window_and_an_abbreviation_is_none():
    sentences = [[5, STOP, 6, 6, 6, 6, STOP, STOP], [7, 7, 7, 7, 7, STOP], [8, 8]]
    ids = [CLS, *sum(sentences, []), SEP]
    assert [[ids[at] for at in cut] for cut in WINDOWS.cut(ids)] == [[CLS, *sentence, SEP] for sentence in sentences]


def test_pooling_by_hand():
    logits = np.array([[4.0, 1], [0, 2]])
    assert replace(WINDOWS, pooling="mean").pool(logits).tolist() == [2, 1.5]
    assert replace(WINDOWS, pooling="max").pool(logits).tolist() == [4, 2]
    first = np.e / (np.e + 1 / np.e)  # The highest logits, 4 and 2, have standard scores of 1 and -1.
    assert WINDOWS.pool(logits) == pytest.approx(first * logits[0] + (1 - first) * logits[1])


@pytest.mark.parametrize("count", [20, 20_000])
def test_one_window_that_stands_out_decides_among_any_number(count):
    logits = np.random.default_rng(0).normal([3, 0], 0.5, size=(count, 2))
    logits[7] = [0, 9]
    assert WINDOWS.pool(logits).argmax() == 1


def test_the_end_of_a_long_text_counts_and_every_way_of_running_agrees(predictor, exported):
    texts = [f"{CHATTER * 12}the old {noun} falls ." for noun in ("dog", "lemon", "hammer")] + ["the cat waits ."]
    logits = np.array(list(predictor.logits(texts)))
    assert logits[:3].argmax(axis=0).tolist() == [0, 1, 2]  # Each class scores highest where its noun stands.
    assert np.array(list(vlgbert.Predictor(exported).logits(texts))) == pytest.approx(logits, abs=1e-3)
    with torch.no_grad():
        direct = predictor.model(**predictor.tokenizer(texts, padding=True, return_tensors="pt")).logits
    assert direct.numpy() == pytest.approx(logits, abs=1e-4)
    for method in ("relevance", "integrated_gradients"):
        (explanation,) = vlgbert.explain_texts(predictor, texts[1], label="food", method=method)
        assert explanation["score"] == pytest.approx(float(torch.tensor(logits[1]).softmax(0)[1]), abs=1e-4)
        assert max(explanation["words"], key=lambda word: word["contribution"])["text"] == "lemon"
        assert [arc["relation"] for arc in explanation["arcs"][-5:]] == ["det", "amod", "nsubj", "root", "punct"]
    assert "Only 12 of the sentences are drawn" in explanation.to_html()


@pytest.mark.parametrize("as_pair", [False, True])
def test_fine_tuning_learns_from_what_follows_the_first_window(finetuning, tmp_path, as_pair):
    generator = random.Random(0)

    def rows(count, seed):
        texts = [(CHATTER * generator.randint(8, 10) + text, label) for text, label in toys.unseen_rows(count, seed)]
        return [("do", *row) for row in texts] if as_pair else texts

    columns = ["subject", "text"] if as_pair else ["text"]
    train, test = (
        toys.write_csv(tmp_path / f"{seed}.csv", rows(count, seed), [*columns, "label"])
        for seed, count in enumerate((90, 30))
    )
    settings = {"train_file": str(train), "test_file": str(test), "text_column": columns, "text_pair": as_pair}
    scores = vlgbert.finetune(tmp_path / "out", **{**finetuning, **settings, "num_train_epochs": 10})
    assert scores["accuracy"] > 0.85
    assert vlgbert.evaluate(tmp_path / "out", test)["loss"] == pytest.approx(scores["loss"], rel=0.01)
    assert json.loads((tmp_path / "out/config.json").read_text())["text_windows"]["longest"] == 64
