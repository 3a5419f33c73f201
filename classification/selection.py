"""Choose between the linear probe and the fine-tuned model, on rows that neither has learnt."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import compress

import numpy as np

from vlgbert.classification.classifier import Classifier, EncodedSplits
from vlgbert.classification.fine_tuning import FineTuning
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.label_terms import LabelledRow
from vlgbert.classification.planning import is_probe_alone
from vlgbert.classification.probe_fitting import FittedProbe
from vlgbert.evaluation import metrics


@dataclass(frozen=True)
class Candidate:
    """A model's `logits` on the evaluation `rows`. `out_of_fold` has calibrated logits for every training row."""

    is_tuned: bool
    rows: list[LabelledRow]
    logits: np.ndarray
    out_of_fold: np.ndarray | None


def scorable_rows(classifier: Classifier, data: EncodedSplits, is_new: np.ndarray) -> np.ndarray:
    """Return which training rows cross-validation can score. `is_new` are those that no ancestor has learnt.

    Without its fold, a row whose class has no other row and no name cannot be right, however good the model is.
    """
    scorable = np.full(len(data.train), data.can_cross_validate)
    if is_new.sum() >= HYPERPARAMETERS.fewest_new_rows:
        scorable &= is_new
    if classifier.task.is_exclusive:
        targets = classifier.label.target_array(data.train)
        folds_of_class = Counter(target for target, _ in set(zip(targets, data.folds, strict=True)))
        scorable &= np.array([target in data.names or folds_of_class[target] > 1 for target in targets], bool)
    return scorable


def gain_from_rows(classifier: Classifier, data: EncodedSplits, fitted: FittedProbe, is_sampled: np.ndarray) -> float:
    """Return how much accuracy the probe gains on the sampled rows, in going from half the rows to all but one fold.

    Out-of-fold copies learn from fewer rows than the final model does, and this bounds what that costs them.
    """
    if data.validation or not (data.can_cross_validate and classifier.task.has_classes and is_sampled.any()):
        return 0.0
    targets = classifier.label.target_array(data.train)
    from_half, from_most = (
        classifier.task.are_right(fitted.probe.out_of_fold(fitted.embeddings, folds), targets)[is_sampled].mean()
        for folds in (data.folds % 2, data.folds)
    )
    return max(0.0, float(from_most - from_half))


def evaluate_probe(classifier: Classifier, data: EncodedSplits, fitted: FittedProbe, scorable: np.ndarray) -> Candidate:
    """Score the classifier while it has the probe's head and the frozen encoder."""
    if not data.can_cross_validate:
        return Candidate(False, data.validation, classifier.logits(data.validation), None)
    out_of_fold = classifier.label.unscale(fitted.probe.out_of_fold(fitted.embeddings, data.folds))
    calibrated = _calibrated(classifier, data, out_of_fold)
    if data.validation:
        return Candidate(False, data.validation, classifier.logits(data.validation), calibrated)
    return Candidate(False, list(compress(data.train, scorable)), out_of_fold[scorable], calibrated)


def evaluate_tuned(
    classifier: Classifier, data: EncodedSplits, tuning: FineTuning, scorable: np.ndarray, frozen: Candidate | None
) -> Candidate:
    """Score the fine-tuned classifier. With validation rows, the probe's out-of-fold logits still find label errors."""
    if tuning.out_of_fold is None:
        return Candidate(
            True, data.validation, classifier.logits(data.validation), frozen.out_of_fold if frozen else None
        )
    calibrated = _calibrated(classifier, data, tuning.out_of_fold)
    return Candidate(True, list(compress(data.train, scorable)), tuning.out_of_fold[scorable], calibrated)


def reason_not_to_tune(classifier: Classifier, data: EncodedSplits, frozen: Candidate) -> str | None:
    """Return why fine-tuning should not even be tried, or None."""
    if is_probe_alone(classifier.args):
        return "--num_train_epochs is 0"
    if not (data.train and frozen.rows):
        return "No rows could show whether fine-tuning helps"
    if classifier.task.is_exclusive and not data.validation:
        absent = set(range(len(classifier.label.schema.classes))) - {row["target"] for row in data.train}
        if absent - {data.rest_class}:
            return "Fine-tuning would forget the classes that have no rows"
    return None


def tuning_helps(classifier: Classifier, data: EncodedSplits, frozen: Candidate, tuned: Candidate) -> bool:
    """Return whether to keep the fine-tuned model.

    Where few rows leave the choice open, fine-tuning wins, since it helps on most tasks.
    """
    targets = classifier.label.target_array(tuned.rows)
    frozen_loss, tuned_loss = (
        metrics.calibrated_loss(each.logits, targets, classifier.task) for each in (frozen, tuned)
    )
    uncertainty = 1 / math.sqrt(len(targets))
    return tuned_loss < frozen_loss + uncertainty + (0 if data.validation else HYPERPARAMETERS.selection_margin)


def _calibrated(classifier: Classifier, data: EncodedSplits, logits: np.ndarray) -> np.ndarray:
    return metrics.calibrated(logits, classifier.label.target_array(data.train), classifier.task)
