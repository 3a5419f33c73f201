"""A labelled file at a glance: the confusion matrix, the most confident errors, and each class's typical phrases."""

import random
from collections import defaultdict
from collections.abc import Callable

from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.tasks import UNSEEN
from vlgbert.errors import VLGBertError
from vlgbert.evaluation.error_analysis import predict_file
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import progress
from vlgbert.reports.rendering import Explanation, Overview

_ERRORS = 10
_PHRASES = 8


def overview(
    predictor: Predictor, examples: Examples, explain: Callable[[Text], Explanation], sampled: int
) -> Overview:
    """Score the rows as `evaluate` does. Phrases come from `sampled` of those that the model got right."""
    names = predictor.labels
    if all(examples.schema.id_of(str(label)) == UNSEEN for label in examples.labels):
        raise VLGBertError(f"{examples.source} has none of the model's labels, {names[:10]}. Try --overview false.")
    predictions = predict_file(predictor, examples)
    scores, logits = predictions.scores(), predictions.logits
    shown = scores.get("out_of_fold") or scores
    read = [row for row, reason in enumerate(predictions.reasons) if not reason]
    right = [row for row in read if logits[row].argmax() == predictions.targets[row]]
    wrong = sorted(set(read) - set(right), key=lambda row: (-examples.schema.task.confidence(logits[row]), row))
    found: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in names}
    chosen = random.Random(0).sample(right, min(sampled, len(right)))
    for row in progress(chosen, "Explaining", "rows"):
        explanation = explain(examples.texts[row])
        for text, contribution in _evidence(explanation).items():
            found[explanation["label"]][text].append(contribution)
    return Overview(
        {name: shown[name] for name in ("rows", "accuracy", "accuracy_interval", "confusion")},
        training_rows=predictions.training_rows,
        is_in_sample=not predictions.is_scored.any(),
        labels=names,
        phrase_rows=len(chosen),
        typical_phrases={name: _strongest(phrases) for name, phrases in found.items()},
        errors=[
            Explanation(explain(examples.texts[row]), true_label=examples.labels[row], line=examples.lines[row])
            for row in wrong[:_ERRORS]
        ],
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
