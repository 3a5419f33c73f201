"""Summarise a labelled file: its scores, the most confident errors, and each class's typical phrases."""

import random
from collections import defaultdict
from collections.abc import Callable

from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.tasks import UNSEEN
from vlgbert.errors import VLGBertError
from vlgbert.evaluation.error_analysis import predict_file
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import progress
from vlgbert.reports.headline import headline_scores
from vlgbert.reports.rendering import Explanation, Overview

_MAX_ERRORS = 10
_MAX_PHRASES = 8


def build_overview(
    predictor: Predictor, examples: Examples, explain: Callable[[Text], Explanation], sampled: int
) -> Overview:
    """Score the rows as `evaluate` does, and find typical phrases in up to `sampled` of the correct rows."""
    names = predictor.labels
    if all(examples.schema.id_of(str(label)) == UNSEEN for label in examples.labels):
        raise VLGBertError(f"{examples.source} has none of the model's labels, {names[:10]}. Try --overview false.")
    predictions = predict_file(predictor, examples)
    logits = predictions.logits
    readable = [row for row, reason in enumerate(predictions.reasons) if not reason]
    right = [row for row in readable if logits[row].argmax() == predictions.targets[row]]
    wrong = sorted(set(readable) - set(right), key=lambda row: (-examples.schema.task.confidence(logits[row]), row))
    contributions: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    chosen = random.Random(0).sample(right, min(sampled, len(right)))
    for row in progress(chosen, "Explaining", "rows"):
        explanation = explain(examples.texts[row])
        for text, contribution in _evidence(explanation).items():
            contributions[explanation["label"]][text].append(contribution)
    return Overview(
        headline_scores(predictions.scores()),
        phrase_rows=len(chosen),
        typical_phrases={name: _typical(phrases) for name, phrases in contributions.items()},
        errors=[
            Explanation(explain(examples.texts[row]), true_label=examples.labels[row], line=examples.lines[row])
            for row in wrong[:_MAX_ERRORS]
        ],
    )


def _evidence(explanation: Explanation) -> dict[str, float]:
    """Return the positive contributions of the explanation's phrases, or of its strongest words if it has none."""
    parts = explanation["phrases"] or sorted(explanation["words"], key=lambda word: -word["contribution"])[:3]
    return {" ".join(part["text"].lower().split()): part["contribution"] for part in parts if part["contribution"] > 0}


def _typical(phrases: dict[str, list[float]]) -> list[dict[str, object]]:
    """Return the phrases with the highest total contribution, weighted by the number of rows that have them."""
    # Typical means recurring, so one long phrase with a large sum must not outrank a word seen in five texts.
    ranked = sorted(phrases.items(), key=lambda item: (-len(item[1]) * sum(item[1]), item[0]))[:_MAX_PHRASES]
    return [
        {"text": text, "rows": len(values), "mean_contribution": sum(values) / len(values)} for text, values in ranked
    ]
