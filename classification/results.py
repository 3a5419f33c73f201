"""Calibrate the chosen classifier, score it on rows that no ancestor has learnt, and save it with its results."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from vlgbert.classification.classifier import Classifier, EncodedSplits
from vlgbert.classification.classifier_trainer import distributed_predict
from vlgbert.classification.labelled_data import Splits
from vlgbert.classification.selection import Candidate
from vlgbert.classification.starting_classifier import rescale_logits
from vlgbert.corpora.files import as_list
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.splits import first_copies, sample
from vlgbert.evaluation.metrics import Metrics, allowing_for_more_rows, fit_temperature, score
from vlgbert.heads_vlgbert import has_head
from vlgbert.hub import folders
from vlgbert.hub.labelled_rows import MOST_CHARACTERS, MOST_ROWS, LabelledRows, StoredRow
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.confidence import CALIBRATION_FILE, Calibration
from vlgbert.inference.encoding import encode_texts
from vlgbert.inference.torch_backend import TorchBackend, output_layer
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification
from vlgbert.reports import score_plots
from vlgbert.training.runs import Run

_MOST_PLOTTED_CLASSES = 100
_HUB_METRIC_NAMES = {
    "accuracy": "accuracy",
    "macro_f1": "f1",
    "micro_f1": "f1_micro",
    "mse": "mse",
    "mae": "mae",
    "pearson": "pearsonr",
}


@dataclass(frozen=True)
class Results:
    """`metrics` has those of the "validation" and "test" splits, where they have rows that can be scored."""

    temperature: float
    metrics: dict[str, Metrics]
    calibration: Calibration | None
    learnt: TrainingRows
    learnt_test_rows: int
    labelled_rows: LabelledRows | None

    @property
    def split(self) -> str | None:
        """The split whose metrics are reported."""
        return next(reversed(self.metrics), None)

    @property
    def estimate(self) -> str | None:
        """Whether the validation metrics are "held-out" or "out-of-fold"."""
        return self.metrics.get("validation", {}).get("estimate")


def calibrate_and_score(
    classifier: Classifier,
    chosen: Candidate,
    data: EncodedSplits,
    splits: Splits,
    by_ancestors: TrainingRows,
    gain: float,
) -> Results:
    """Fold the evaluation rows' threshold and temperature into the output layer, and score each split with them.

    `gain` is the accuracy that the saved model may have over its out-of-fold copies.
    """
    label, task = classifier.label, classifier.task
    learnt = by_ancestors.inherited(splits.train.texts, chosen.out_of_fold, is_estimate=not data.validation)
    is_unseen = _unseen_rows(chosen, splits, by_ancestors, learnt)
    if not data.validation:
        sampled = set(compress(splits.train.texts, splits.is_sampled))
        is_unseen &= np.array([row["text"] in sampled for row in chosen.rows], bool)
    rows = list(compress(chosen.rows, is_unseen))
    targets = label.target_array(rows)
    has_bias = output_layer(classifier.model).bias is not None
    threshold = task.threshold(chosen.logits[is_unseen], targets) if has_bias else 0.0
    temperature = fit_temperature(chosen.logits[is_unseen] - threshold, targets, task)
    logits, metrics, calibration = (chosen.logits[is_unseen] - threshold) / temperature, {}, None
    if rows:
        estimate = "held-out" if data.validation else "out-of-fold"
        metrics["validation"] = {
            **allowing_for_more_rows(score(logits, targets, label.schema), gain),
            "estimate": estimate,
        }
    if rows and task.has_classes:
        is_first = np.array(first_copies([row["text"] for row in rows]))
        is_cosine = getattr(classifier.model.config, "classifier_normalizes", False)
        calibration = Calibration.of(logits[is_first], targets[is_first], task, is_cosine)

    test_texts = [row["text"] for row in data.test]
    if count := by_ancestors.contains(test_texts).sum():
        log.warning(
            f"An earlier classifier has learnt {count:,} of the {len(test_texts):,} test rows, so they are not scored."
        )
    if test := list(compress(data.test, ~learnt.contains(test_texts))):
        test_logits = (classifier.logits(test) - threshold) / temperature
        metrics["test"] = score(test_logits, label.target_array(test), label.schema)
    rescale_logits(output_layer(classifier.model), label.scale / temperature, label.centre - threshold / temperature)
    return Results(
        temperature, metrics, calibration, learnt, len(data.test) - len(test), _rows_to_keep(classifier, splits)
    )


def _rows_to_keep(classifier: Classifier, splits: Splits) -> LabelledRows | None:
    """Return a sample of the different training rows, embedded by the finished encoder."""
    if not splits.train or not isinstance(classifier.model, VLGBertForSequenceClassification):
        return None
    kept = sample(splits.train.select(np.flatnonzero(first_copies(splits.train.texts)).tolist()), MOST_ROWS, seed=0)
    model, tokenizer = classifier.model, classifier.tokenizer
    embeddings = distributed_predict(
        model, tokenizer, encode_texts(tokenizer, kept.texts)[0], classifier.args, TorchBackend(model).vectors
    )
    rows = [
        StoredRow(text=" | ".join(as_list(text))[:MOST_CHARACTERS], label=label, line=line)
        for text, label, line in zip(kept.texts, kept.labels, kept.lines, strict=True)
    ]
    return LabelledRows(rows, embeddings)


def _unseen_rows(chosen: Candidate, splits: Splits, by_ancestors: TrainingRows, learnt: TrainingRows) -> np.ndarray:
    """Return which evaluation rows are known to be new to the model that gave their logits."""
    texts = [row["text"] for row in chosen.rows]
    if texts and not (by_ancestors.is_complete or splits.is_validation_given):
        log.warning(
            "The starting classifier does not list the rows that it learnt, so these rows cannot score or calibrate "
            "the new one. Give rows that neither has seen to --validation_file, or later to `vlgbert calibrate`."
        )
        return np.zeros(len(texts), bool)
    if count := by_ancestors.contains(texts).sum():
        log.warning(f"An earlier classifier has learnt {count:,} of the {len(texts):,} rows, so they are not scored.")
    return ~(learnt if splits.validation else by_ancestors).contains(texts)


def save(
    run: Run, classifier: Classifier, results: Results, splits: Splits, timing: dict[str, float], **facts: object
) -> None:
    """Write the classifier with its results and its card. `facts` go into the manifest."""
    config, schema, split = classifier.model.config, classifier.label.schema, results.split
    reported = results.metrics[split] if split else None
    headline = {hub: reported[name] for name, hub in _HUB_METRIC_NAMES.items() if reported and name in reported}
    manifest = {
        "temperature": results.temperature,
        "data": {**splits.summary, "test_rows_in_train": results.learnt_test_rows},
        "estimate": results.estimate,
        "scores": reported,
        "evaluation": split and {"data": splits.sources[split], "split": split, "metrics": headline},
        "architecture": config.model_type,
        "grounding": getattr(config, "grounding", None),
        "scheme": config.syntax_scheme if has_head(classifier.model, "syntax") else None,
        "problem_type": config.problem_type,
        "text_pair": schema.text_pair,
        "max_length": classifier.tokenizer.model_max_length,
        "windows": {name: config.text_windows[name] for name in ("longest", "pooling")},
    }
    with run.finishing("classifier", classifier.model, classifier.tokenizer, **manifest, **facts) as scratch:
        _write_metrics(scratch, results.metrics, schema, timing)
        if results.calibration:
            folders.write_json(scratch / CALIBRATION_FILE, results.calibration.as_json(str(results.estimate)))
        results.learnt.save(scratch)
        if results.labelled_rows:
            results.labelled_rows.save(scratch, run.folder)


def _write_metrics(folder: Path, by_split: dict[str, Metrics], schema: Schema, timing: dict[str, float]) -> None:
    for split, metrics in by_split.items():
        folders.write_json(folder / f"{'test' if split == 'test' else 'eval'}_results.json", metrics)
    folders.write_json(folder / "all_results.json", {**timing, **by_split})
    confusion = next(reversed(by_split.values()), {}).get("confusion")
    if confusion and len(schema.classes) <= _MOST_PLOTTED_CLASSES:
        score_plots.save(score_plots.confusion_figure(confusion, schema.classes), folder / "confusion.png")
