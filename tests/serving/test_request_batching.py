"""Requests that arrive together share a batch, and each gets its own answer."""

import asyncio

import pytest
import toys

import vlgbert
from vlgbert.serving.batching import Batcher

TEXTS = [text for text, _ in toys.labelled_rows(40, seed=3)]


def together(batcher, requests):
    async def send():
        asked = (batcher.predict(texts, **options) for texts, options in requests)
        return await asyncio.gather(*asked, return_exceptions=True)

    return asyncio.run(send())


def test_waiting_requests_share_one_pass_and_a_large_one_goes_alone(classifier, predictor):
    served, sizes = vlgbert.Predictor(classifier), []
    read = served.read
    served.read = lambda texts: sizes.append(len(texts)) or read(texts)
    requests = [(TEXTS[:1], {}), (TEXTS[1:3], {"top_k": 1}), ([], {}), (["", TEXTS[3]], {"min_score": 1}), (TEXTS, {})]
    answers = together(Batcher(served), requests)
    assert sorted(sizes) == [1, 4, 40]
    for (texts, options), rows in zip(requests, answers, strict=True):
        for row, expected in zip(rows, predictor.predict(texts, **options), strict=True):
            assert row.keys() == expected.keys() and row["label"] == expected["label"]
            assert row["score"] == pytest.approx(expected["score"], abs=1e-5)


def test_a_failed_pass_fails_its_own_requests_and_no_later_one(classifier):
    served = vlgbert.Predictor(classifier)
    read, batcher = served.read, Batcher(served)
    served.read = lambda texts: 1 / 0 if len(texts) > 1 else read(texts)
    first, *others = together(batcher, [([text], {}) for text in TEXTS[:3]])
    assert first[0]["label"] and [type(error) for error in others] == [ZeroDivisionError] * 2
    assert together(batcher, [(TEXTS[:1], {})]) == [first]
