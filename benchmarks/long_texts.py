"""Whether a request is found after small talk, and whether time grows linearly with a text's length."""

import random
import time
from functools import partial

import numpy as np

import vlgbert
from benchmarks.common import once
from benchmarks.few_labels import Result, train
from benchmarks.few_labels_data import DRAWS, draw, rows
from vlgbert.corpora.files import MAX_RECORD_CHARS

_INTENTS, _TEST_ROWS, _TOKENS_OF_TALK = 12, 120, 300
# Written for this benchmark, and not used in designing the windows.
_SMALL_TALK = (
    "Good morning to everyone in your team.",
    "It has been a strange few months in our house.",
    "My brother finally moved to the coast, and we drove down to see him.",
    "The weather there was far better than the forecast had promised.",
    "We ate fish by the harbour and watched the boats come in.",
    "On the way home the car made a noise that none of us liked.",
    "My daughter has taken up the violin, which the cat does not enjoy.",
    "I am also halfway through a very long novel about whaling.",
    "At work we have moved to a new office with no windows.",
    "I hope that your own winter has been quieter than mine.",
    "A friend told me that it is better to write than to ring.",
    "Please forgive my spelling, as I am typing this on the train.",
)


def _accuracy(predictor: vlgbert.Predictor, texts: list[str], labels: tuple[str, ...]) -> float:
    return float(np.mean([row["label"] == label for row, label in zip(predictor.predict(texts), labels, strict=True)]))


def requests(seed: int) -> Result:
    generator = random.Random(seed)
    intents = generator.sample(sorted({label for _, label in rows("banking77", "train")}), _INTENTS)
    folder, _ = train(f"long-texts-{seed}", [row for row in draw("banking77", seed)[0] if row[1] in intents])
    test = generator.sample([row for row in rows("banking77", "test") if row[1] in intents], _TEST_ROWS)
    predictor, (texts, labels) = vlgbert.Predictor(folder), zip(*test, strict=True)

    def talk() -> str:
        sentences: list[str] = []
        while len(predictor.tokenizer.tokenize(" ".join(sentences))) < _TOKENS_OF_TALK:
            sentences.append(generator.choice(_SMALL_TALK))
        return " ".join(sentences)

    after_talk = [f"{talk()} {text}" for text in texts]
    result = {
        "alone": _accuracy(predictor, list(texts), labels),
        "after_small_talk": _accuracy(predictor, after_talk, labels),
        "without_punctuation": _accuracy(
            predictor, [text.translate(str.maketrans("", "", ".,?!")) for text in after_talk], labels
        ),
    }
    for chars in () if seed != DRAWS[0] else (MAX_RECORD_CHARS // 100, MAX_RECORD_CHARS // 10, MAX_RECORD_CHARS):
        started = time.process_time()
        predictor.predict((" ".join(_SMALL_TALK) * (chars // 500))[:chars])
        result[f"seconds_for_{chars}_characters"] = time.process_time() - started
    return result


if __name__ == "__main__":
    for draw_seed in DRAWS:
        once(f"long-texts/requests-{draw_seed}", partial(requests, draw_seed))
