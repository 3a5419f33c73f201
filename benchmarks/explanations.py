"""How faithful each explanation is: remove, or keep, the fifth of a text's words that it ranks first.

Comprehensiveness is the fall in the predicted label's probability without those words (higher is better).
Sufficiency is the fall with only those words (lower is better).
"""

import argparse
import math
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from benchmarks.common import DATA, once
from vlgbert.corpora.columns import KNOWN_NAMES
from vlgbert.corpora.tables import open_table
from vlgbert.explain.attention_maps import attention_maps
from vlgbert.explain.methods import explain_texts
from vlgbert.explanation_vlgbert import read_text, sum_by_word
from vlgbert.inference.encoding import Encoded
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.torch_backend import compute_logits

SHARE = 0.2


class Case:
    """One text, and how its label's probability falls when some words are deleted."""

    def __init__(self, predictor: Predictor, text: str):
        self.predictor, self.text = predictor, text
        _, inputs, self.words = read_text(predictor.tokenizer, text, truncation=True)
        self.ids, self.count = inputs["input_ids"].tolist(), len(self.words.spans)
        whole = self._probabilities([()])[0]
        self.label, self.probability = int(whole.argmax()), whole.max()

    def _probabilities(self, deletions: Sequence[Any]) -> np.ndarray:
        gone = [{piece for word in words for piece in self.words.token_indices[word]} for words in deletions]
        rows: list[Encoded] = [
            {"input_ids": [id_ for index, id_ in enumerate(self.ids) if index not in pieces]} for pieces in gone
        ]
        model = self.predictor.model
        return self.predictor.stored.schema.task.scores(compute_logits(model, self.predictor.tokenizer, rows))

    def falls(self, deletions: Sequence[Any]) -> np.ndarray:
        return self.probability - self._probabilities(deletions)[:, self.label]


def by_method(method: str, case: Case) -> Sequence[float]:
    return [word["contribution"] for word in explain_texts(case.predictor, case.text, method=method)[0]["words"]]


def by_phrase(case: Case) -> Sequence[float]:
    """Whole phrases, strongest first. Within one, and after the last, the stronger word goes first."""
    (explanation,) = explain_texts(case.predictor, case.text)
    contributions = [word["contribution"] for word in explanation["words"]]
    phrases = explanation["phrases"]
    rank = {word - 1: place for place, phrase in enumerate(phrases) for word in phrase["words"]}
    return [value - 1e3 * rank.get(word, len(phrases)) for word, value in enumerate(contributions)]


def by_attention(case: Case) -> Sequence[float]:
    """What each word receives in the last layer, over heads and over the positions that are pooled."""
    return sum_by_word(attention_maps(case.predictor, case.text)[0][-1][0].mean(dim=(0, 1)).tolist(), case.words)


METHODS: dict[str, Callable[[Case], Any]] = {
    "relevance": partial(by_method, "relevance"),
    "integrated_gradients": partial(by_method, "integrated_gradients"),
    "phrases": by_phrase,
    "attention": by_attention,
    "leave_one_out": lambda case: case.falls([[word] for word in range(case.count)]),
    "random": lambda case: random.Random(case.text).sample(range(case.count), case.count),
}


def faithfulness(case: Case, scores: Sequence[float]) -> np.ndarray:
    ranked = np.argsort(-np.array(scores), kind="stable")
    top = math.ceil(SHARE * case.count)
    return case.falls([ranked[:top], ranked[top:]])


def measure(model: str, count: int) -> dict[str, Any]:
    predictor = Predictor(model)
    texts = [row["text"] for _, row in open_table(DATA / "ag_news/test.csv", KNOWN_NAMES).rows]
    measured: dict[str, list[Any]] = {name: [] for name in METHODS}
    for text in tqdm(random.Random(0).sample(texts, count)):
        case = Case(predictor, text)
        for name, method in METHODS.items():
            started = time.process_time()
            scores = method(case)
            seconds = time.process_time() - started
            measured[name].append([*faithfulness(case, scores), seconds])
    columns = ("comprehensiveness", "sufficiency", "seconds_per_text")
    methods = {
        name: {
            column: {"mean": values.mean().round(4), "standard_error": (values.std(ddof=1) / count**0.5).round(4)}
            for column, values in zip(columns, np.array(rows).T, strict=True)
        }
        for name, rows in measured.items()
    }
    return {"model": model, "texts": count, "share_of_words": SHARE, "methods": methods}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="An AG News classifier.")
    once("explanations", partial(measure, parser.parse_args().model, 100))
