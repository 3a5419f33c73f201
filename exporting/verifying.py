"""Compare an export with its source model, and refuse one that does not match."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from vlgbert.corpora.examples import Text
from vlgbert.errors import VLGBertError
from vlgbert.inference.encoding import first_text
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log
from vlgbert.tags_vlgbert import FIELDS

BUILT_IN_TEXTS = (
    "Thanks!",
    "The old dog doesn't like bananas.",
    "Shares in the airline fell 4.5% on Tuesday, after it warned that fuel would cost more than it had planned.",
    "My parcel never arrived. Could someone please call me back, or refund the order?",
    "A late goal gave the visitors their first away win since March, and the coach was carried off by his players.",
    "Researchers who study the moons of Saturn say that water may lie under the ice.",
    "The café's crème brûlée was wonderful, although we waited an hour for a table.",
    "Ministers met in Geneva to end the dispute, but the talks broke down. " * 8,
)
_SAMPLE = 200  # A text has one label but many arcs and dimensions, so those and the speed need fewer texts.
_FP32_TOLERANCE = 1e-3
_MIN_AGREEMENT = 0.95
_MIN_DISTILLED_AGREEMENT = 0.9


def compare(source: Predictor, exported: Predictor, texts: list[Text]) -> dict[str, float]:
    """Return for each exported head the share of answers that agree (`same_...`) and the `largest_...` difference."""
    comparison: dict[str, float] = {"texts": len(texts)}
    if source.classifies:
        comparison.update(_compare_labels(source, exported, texts))
    texts = texts[:_SAMPLE]
    if "visual" in exported.stored.heads:
        differences = source.embed(texts, "visual") - exported.embed(texts, "visual")
        comparison["largest_visual_difference"] = float(np.abs(differences).max())
    if exported.parses:
        comparison.update(_compare_trees(source, exported, texts))
    return comparison


def _compare_labels(source: Predictor, exported: Predictor, texts: list[Text]) -> dict[str, float]:
    task = source.stored.schema.task
    source_logits, export_logits = (np.array(list(model.logits(texts))) for model in (source, exported))
    source_scores = task.scores(source_logits)
    largest_difference = np.abs(source_scores - task.scores(export_logits)).max()
    if not task.has_classes:
        return {"largest_relative_difference": float(largest_difference / max(1, np.abs(source_scores).max()))}
    is_same = task.are_right(export_logits, task.decide(source_logits))
    return {"largest_score_difference": float(largest_difference), "same_labels": float(is_same.mean())}


def _compare_trees(source: Predictor, exported: Predictor, texts: list[Text]) -> dict[str, float]:
    """Compare the two parses of each sentence. Both models get the words and sentences that the source found."""
    words = [sentence["words"] for sentences in source.parse(map(first_text, texts)) for sentence in sentences]
    if not words:
        return {}
    source_trees, export_trees = ([tree for (tree,) in model.parse(words)] for model in (source, exported))

    def agreement(field: str) -> np.ndarray:
        return _values(source_trees, field) == _values(export_trees, field)

    has_same_head = agreement("heads")
    comparison = {"same_heads": float(has_same_head.mean()), "same_relations": float(agreement("relations").mean())}
    if tag_agreements := [agreement(field) for field in FIELDS if field in source_trees[0]]:
        comparison["same_tags"] = float(np.mean(tag_agreements))
    differences = np.abs(_values(source_trees, "confidences") - _values(export_trees, "confidences"))
    return {**comparison, "largest_arc_difference": float(differences[has_same_head].max(initial=0))}


def _values(trees: Sequence[Any], field: str) -> np.ndarray:
    """Return one field's value for every word of the trees."""
    return np.array([value for tree in trees for value in tree[field]])


def check_agreement(comparison: dict[str, float], int8: bool, is_distilled: bool) -> None:
    """Refuse a full-precision export that differs from its source, and warn of any other that agrees too seldom."""
    differences = [value for name, value in comparison.items() if name.startswith("largest")]
    agreement = min((value for name, value in comparison.items() if name.startswith("same")), default=1)
    must_match = not (int8 or is_distilled)
    differs = max(differences, default=0) > _FP32_TOLERANCE or agreement < _MIN_AGREEMENT
    if not np.isfinite(differences).all() or (must_match and differs):
        raise VLGBertError(f"The export does not match its source, so nothing was written: {comparison}")
    if is_distilled:
        main_agreement = comparison.get("same_labels", comparison.get("same_heads", 1))
        if main_agreement < _MIN_DISTILLED_AGREEMENT:
            log.warning(
                f"The distilled model agrees with its source on only {main_agreement:.0%} of answers. "
                "Give it more texts, more --layers or more --max_steps."
            )
    elif agreement < _MIN_AGREEMENT - 1 / comparison["texts"]:  # Among few texts, one may be a near tie.
        log.warning(
            f"The int8 export agrees with its source on only {agreement:.0%} of answers. "
            "Compare them on your own texts with --check_file."
        )


def speedup(source: Predictor, exported: Predictor, texts: list[Text]) -> float:
    """Return how many times as fast as its source the export runs on the first of these texts."""
    return round(_seconds(source, texts[:_SAMPLE]) / _seconds(exported, texts[:_SAMPLE]), 2)


def _seconds(predictor: Predictor, texts: list[Text]) -> float:
    started = time.perf_counter()
    if predictor.classifies:
        predictor.predict(texts)
    elif predictor.parses:
        predictor.parse(map(first_text, texts))
    else:
        predictor.embed(texts, "visual")
    return time.perf_counter() - started
