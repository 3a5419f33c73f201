"""A labelled file at a glance: the confusion matrix, the most confident errors, and each class's typical phrases."""

import random
from collections import defaultdict
from collections.abc import Callable

from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.schema import UNSEEN
from vlgbert.errors import VLGBertError
from vlgbert.explain.report import Explanation, Overview
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log, progress

_ERRORS = 10
_PHRASES = 8


def overview(
    predictor: Predictor, examples: Examples, explain: Callable[[Text], Explanation], sampled: int
) -> Overview:
    """Every row is predicted. Phrases come from `sampled` of those that the model got right."""
    names = predictor.labels
    true = [examples.schema.id_of(str(label)) for label in examples.labels]
    if set(true) == {UNSEEN}:
        raise VLGBertError(f"{examples.source} has none of the model's labels, {names[:10]}. Try --overview false.")
    if UNSEEN in true:
        log.warning(
            f"{examples.source}: {true.count(UNSEEN):,} row(s) have a label that the model lacks, and count as errors."
        )
    predictions = list(progress(predictor.stream(examples.texts), "Predicting", "rows", len(examples)))
    predicted = [names.index(prediction["label"]) for prediction in predictions]
    confusion = [[0] * len(names) for _ in names]
    for actual, guess in zip(true, predicted, strict=True):
        if actual != UNSEEN:
            confusion[actual][guess] += 1

    right = [row for row, guess in enumerate(predicted) if guess == true[row]]
    wrong = sorted(set(range(len(true))) - set(right), key=lambda row: (-predictions[row]["score"], row))
    found: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    chosen = random.Random(0).sample(right, min(sampled, len(right)))
    for row in progress(chosen, "Explaining", "rows"):
        explanation = explain(examples.texts[row])
        for text, contribution in _evidence(explanation).items():
            found[explanation["label"]][text].append(contribution)
    return Overview(
        rows=len(examples),
        accuracy=len(right) / len(examples),
        labels=names,
        confusion=confusion,
        phrase_rows=len(chosen),
        typical_phrases={name: _strongest(phrases) for name, phrases in found.items()},
        errors=[Explanation(explain(examples.texts[row]), true_label=examples.labels[row]) for row in wrong[:_ERRORS]],
    )


def _evidence(explanation: Explanation) -> dict[str, float]:
    """Without a tree there are no phrases, and the strongest words stand in."""
    parts = explanation["phrases"] or sorted(explanation["words"], key=lambda word: -word["contribution"])[:3]
    return {" ".join(part["text"].lower().split()): part["contribution"] for part in parts if part["contribution"] > 0}


def _strongest(phrases: dict[str, list[float]]) -> list[dict[str, object]]:
    # Typical means recurring, so one long phrase with a large sum must not outrank a word seen in five texts.
    ranked = sorted(phrases.items(), key=lambda item: (-len(item[1]) * sum(item[1]), item[0]))[:_PHRASES]
    return [
        {"text": text, "rows": len(values), "mean_contribution": sum(values) / len(values)} for text, values in ranked
    ]
