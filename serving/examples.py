"""Choose example texts for the live page. They come from the classes' names and a fixed list, not from training."""

import numpy as np

from vlgbert.corpora.examples import Text
from vlgbert.corpora.labels.class_names import as_words
from vlgbert.inference.predictor import Predictor
from vlgbert.pooling_vlgbert import BACKGROUND_TEXTS

_MOST_EXAMPLES, _MOST_NAMES = 4, 20
_ABOUT_A_CLASS = ("I have a question about {}.", "Here is the latest on {}.")
_EVERYDAY_TEXTS = (
    *BACKGROUND_TEXTS,
    "The service was slow, and nobody said sorry.",
    "It works even better than I had hoped.",
    "I was charged twice for the same order.",
    "Shares fell after the company cut its forecast.",
)
_PAIRS = [
    ("A dog runs across the park.", "An animal is outside."),
    ("A dog runs across the park.", "The cat is asleep."),
]


def example_texts(predictor: Predictor) -> list[Text]:
    """Return a few texts that the model is sure of, each for another class. A regressor gets its two extremes."""
    schema = predictor.stored.schema
    if schema.text_pair:
        return list(_PAIRS)
    names = filter(None, map(as_words, predictor.labels[:_MOST_NAMES] if schema.task.has_classes else ()))
    texts = [*_EVERYDAY_TEXTS, *(template.format(name) for name in names for template in _ABOUT_A_CLASS)]
    scores = schema.task.scores(np.array(list(predictor.logits(texts))))
    if not schema.task.has_classes:
        return [texts[scores.argmin()], texts[scores.argmax()]]
    surest_first = np.argsort(-scores.max(axis=1), kind="stable")
    by_class = {int(scores[index].argmax()): int(index) for index in reversed(surest_first)}
    return [texts[index] for index in surest_first if index in by_class.values()][:_MOST_EXAMPLES]
