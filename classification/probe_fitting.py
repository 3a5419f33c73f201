"""Fit the linear probe: choose how to read long texts, embed the rows, and select the probe's hyperparameters."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch

from vlgbert.classification.classifier import Classifier, EncodedSplits
from vlgbert.classification.discriminant import LinearHead
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.linear_probe import Embeddings, LinearProbe
from vlgbert.classification.long_texts import candidate_windows, find_key_windows, with_rows
from vlgbert.classification.starting_classifier import StartingClassifier
from vlgbert.evaluation.metrics import calibrated_loss
from vlgbert.inference.encoding import encode_texts
from vlgbert.logs import log
from vlgbert.windows_vlgbert import Windows


@dataclass(frozen=True)
class FittedProbe:
    """The probe, with the frozen encoder's embeddings. `key_windows` has each long row's most telling window."""

    probe: LinearProbe
    embeddings: Embeddings
    key_windows: dict[int, int]


def fit_linear_probe(classifier: Classifier, data: EncodedSplits, start: StartingClassifier) -> FittedProbe:
    """Fit a head on the frozen encoder, and give the classifier that head and its way of reading long texts."""
    log.info(f"Fitting a linear probe on the embeddings of {len(data.train) + len(data.unlabelled):,} texts.")
    label = classifier.label
    probe = LinearProbe(
        label.schema,
        label.scaled_targets(data.train),
        earlier=_earlier_head(classifier, data, start) if start.kept_classes.any() else None,
        kept_classes=start.kept_classes,
        rest_class=data.rest_class,
    )
    windows = _choose_windows(classifier, data, probe)
    classifier.model.config.text_windows = asdict(windows)
    others, by_window = embed_all_but_rows(classifier, data, windows), classifier.embed_windows(data.train, windows)
    key_windows = find_key_windows(probe, by_window, others, data.folds, windows)
    embeddings = with_rows(others, by_window, key_windows)
    probe = probe.weighed(embeddings, data.folds)
    if data.unlabelled:
        weight = min(len(data.unlabelled), probe.unlabelled_weight * len(label.schema.classes))
        log.info(f"The {len(data.unlabelled):,} unlabelled rows together weigh as much as {weight:,.0f} labelled ones.")
    classifier.set_head(probe.fit(embeddings), embeddings)
    return FittedProbe(probe, embeddings, key_windows)


def embed_all_but_rows(classifier: Classifier, data: EncodedSplits, windows: Windows) -> Embeddings:
    """Return the embeddings of the names, the background texts and the unlabelled rows."""
    names = classifier.embed_names(data.names)
    unlabelled = [vectors.mean(dim=0) for vectors in classifier.embed_windows(data.unlabelled, windows)]
    stacked = torch.stack(unlabelled) if unlabelled else None
    return Embeddings(names[:0], names, classifier.embed_background(), stacked, pool=windows.pool)


def _earlier_head(classifier: Classifier, data: EncodedSplits, start: StartingClassifier) -> LinearHead:
    """Return the starting classifier's head, scaled for unit embeddings."""
    if start.normalizes or not data.train:
        return classifier.get_head()
    sample = [row["text"] for row in data.train[: HYPERPARAMETERS.rows_to_choose_windows]]
    return classifier.get_head(
        float(classifier.embed(encode_texts(classifier.tokenizer, sample)[0]).norm(dim=1).mean())
    )


def _choose_windows(classifier: Classifier, data: EncodedSplits, probe: LinearProbe) -> Windows:
    """Return the way of reading under which the probe's out-of-fold loss is lowest, on a sample of the rows."""
    candidates = candidate_windows(classifier.tokenizer, [*data.train, *data.unlabelled], classifier.task)
    sample = np.sort(np.random.default_rng(0).permutation(len(data.train))[: HYPERPARAMETERS.rows_to_choose_windows])
    folds, probe = data.folds[sample], replace(probe, targets=probe.targets[sample])
    if len(candidates) == 1 or len(np.unique(folds)) < 2:
        return candidates[0]
    losses = []
    for windows in candidates:
        by_window = classifier.embed_windows([data.train[row] for row in sample], windows)
        others = embed_all_but_rows(classifier, replace(data, unlabelled=[]), windows)
        key_windows = find_key_windows(probe, by_window, others, folds, windows)
        logits = probe.out_of_fold(with_rows(others, by_window, key_windows), folds)
        losses.append(calibrated_loss(logits, probe.targets.numpy(), classifier.task))
    losses[0] -= 0.5 / math.sqrt(len(sample))  # About one standard error, since few rows favour a candidate by luck.
    chosen = candidates[int(np.argmin(losses))]
    verdict = "the mean of its windows" if chosen.pooling == "mean" else "its most telling sentences"
    log.info(f"The texts are long. On these rows, a text is best judged by {verdict}.")
    return chosen
