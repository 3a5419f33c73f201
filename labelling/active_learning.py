"""Learn from each label at once, choose the next text, and estimate accuracy on a random sample alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from vlgbert.classification.discriminant import LinearHead
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.linear_probe import Embeddings, LinearProbe
from vlgbert.corpora.examples import plain_form
from vlgbert.corpora.labels.class_names import as_sentences, described_words, rest_class
from vlgbert.corpora.schema import Schema
from vlgbert.evaluation.metrics import accuracy_interval, fit_temperature
from vlgbert.hub.folders import digest
from vlgbert.inference.certification import certify, rows_needed
from vlgbert.inference.confidence import Calibration
from vlgbert.labelling.frozen_encoder import FrozenEncoder
from vlgbert.labelling.label_store import LabelStore
from vlgbert.labelling.suggest import TYPICAL, UNCERTAIN, least_sure, margins, spread_out
from vlgbert.logs import log
from vlgbert.pooling_vlgbert import BACKGROUND_TEXTS

# The share of the labels that go to the random sample. A guarantee needs more of them than learning does.
SAMPLE_SHARE = 2 / 3
RANDOM = "it was drawn at random, to measure the model"
_TYPICAL_TEXTS, _TEXTS_TO_CLUSTER = 30, 2000
_CLUSTERS_OF_UNCERTAIN = 3


class Estimate(TypedDict):
    """What the random sample says of the probe. docs/labelling.md describes the page's figures.

    Attributes:
        coverage: The share of the inbox that can be answered at the wanted precision.
        labels_needed: About how many more labels would guarantee it. None where the errors are too many to say.
    """

    rows: int
    accuracy: float | None
    accuracy_interval: list[float] | None
    coverage: float
    labels_needed: int | None


def in_random_order(texts: Sequence[str]) -> list[str]:
    """Return the different texts in an order that looks random, and that no sorting of the file changes."""
    distinct = {plain_form(text): text for text in reversed(texts) if text}
    return [distinct[form] for form in sorted(distinct, key=digest)]


@dataclass(frozen=True)
class Fit:
    """The linear probe of one moment. It never changes, so other threads may use it while labelling goes on.

    Args:
        labelled: The indices of the labelled texts, in the order of the probe's rows.
        sample_size: So many of the first texts have an answer. Since their order is random, they are the sample.
        pool: The embeddings of the inbox's texts.
    """

    probe: LinearProbe
    embeddings: Embeddings
    labelled: np.ndarray
    sample_size: int
    pool: Tensor

    @property
    def classes(self) -> Sequence[str]:
        return self.probe.schema.classes

    @cached_property
    def head(self) -> LinearHead:
        return self.probe.fit(self.embeddings)

    @cached_property
    def logits(self) -> np.ndarray:
        return self.head(self.pool).numpy()

    @cached_property
    def _sample(self) -> tuple[Calibration, float]:
        """The random sample's out-of-fold scores, and the temperature that calibrates them."""
        is_sampled, task = self.labelled < self.sample_size, self.probe.schema.task
        if not is_sampled.any() or len(self.labelled) < 2:
            return Calibration(np.zeros(0), np.zeros(0, bool)), 1.0
        # The chosen rows are in no fold that is scored, so they train every fold's probe.
        folds = np.where(is_sampled, np.arange(len(is_sampled)) % HYPERPARAMETERS.folds, -1)
        logits = self.probe.out_of_fold(self.embeddings, folds, range(HYPERPARAMETERS.folds))
        targets = self.probe.targets.numpy()[is_sampled]
        temperature = fit_temperature(logits, targets, task)
        return Calibration.of(logits / temperature, targets, task, is_cosine=False), temperature

    def estimate(self, precision: float) -> Estimate:
        sample, temperature = self._sample
        rows, right = len(sample.scores), int(sample.right.sum())
        coverage, labels_needed = 0.0, None
        if threshold := certify(sample.scores, sample.right, precision):
            scores = self.probe.schema.task.confidence(self.logits / temperature)
            coverage, labels_needed = float((scores >= threshold.min_score).mean()), 0
        elif needed := rows_needed(sample.scores, sample.right, precision):
            labels_needed = round((needed - rows) / SAMPLE_SHARE)
        return Estimate(
            rows=rows,
            accuracy=right / rows if rows else None,
            accuracy_interval=accuracy_interval(right, rows) if rows else None,
            coverage=coverage,
            labels_needed=labels_needed,
        )


class ActiveLearner:
    """The state of a labelling loop. Call `learn` after each change to the store.

    Args:
        texts: The inbox's different texts `in_random_order`, and then any labelled ones that it no longer has.
        inbox_size: How many of them are the inbox's.

    Attributes:
        answers: By a text's index, its class, or None if it was skipped.
        fit: The probe, once there are two classes that have a row or a name in words.
    """

    def __init__(self, texts: list[str], inbox_size: int, vectors: Tensor, store: LabelStore, encoder: FrozenEncoder):
        self.texts, self.inbox_size, self.store, self.vectors = texts, inbox_size, store, vectors
        self.indices = {plain_form(text): index for index, text in enumerate(texts)}
        self._embed_name = cache(lambda sentence: encoder.embed([sentence])[0])
        self._background = encoder.embed(BACKGROUND_TEXTS)
        self._typical = spread_out(vectors[: min(inbox_size, _TEXTS_TO_CLUSTER)].numpy(), _TYPICAL_TEXTS, seed=0)
        self.fit: Fit | None = None
        self.learn()

    @property
    def labels(self) -> dict[int, str]:
        """The answers that are not skips, in the order of the texts."""
        return {index: label for index, label in sorted(self.answers.items()) if label is not None}

    def learn(self) -> None:
        self.answers = {self.indices[form]: label for form, label in self.store.answers().items()}
        self.sample_size = sum(1 for _ in takewhile(self.answers.__contains__, range(self.inbox_size)))
        labels, words = self.labels, {name: described_words(name, text) for name, text in self.store.classes.items()}
        used, every_class = set(labels.values()), Schema(classes=tuple(words))
        if (rest := rest_class(every_class)) is not None and len(words) > 2:
            used.add(every_class.classes[rest])
        schema = Schema(classes=tuple(name for name in words if words[name] or name in used))
        if len(schema.classes) < 2:
            self.fit = None
            return
        names = self.vectors.new_zeros(len(schema.classes), self.vectors.shape[1])
        for class_id, sentence in as_sentences(
            {schema.id_of(name): words[name] for name in words if words[name]}
        ).items():
            names[class_id] = self._embed_name(sentence)
        labelled, pool = np.array(list(labels), int), self.vectors[: self.inbox_size]
        unlabelled = np.setdiff1d(np.arange(self.inbox_size), labelled)[: HYPERPARAMETERS.most_unlabelled(len(names))]
        embeddings = Embeddings(
            self.vectors[labelled], names, self._background, pool[unlabelled] if len(unlabelled) else None
        )
        targets = torch.tensor([schema.id_of(label) for label in labels.values()], dtype=torch.long)
        probe = LinearProbe(schema, targets, rest_class=rest_class(schema))
        self.fit = Fit(probe, embeddings, labelled, self.sample_size, pool)

    def next_text(self) -> tuple[int, str] | None:
        """Return the index of the text to label next, and the reason for it. None means that none is left."""
        if self.sample_size == self.inbox_size:
            return None
        if self.sample_size < int(SAMPLE_SHARE * (len(self.store.answered) + 1)):
            return self.sample_size, RANDOM
        if not self.fit or len(self.fit.labelled) < len(self.fit.classes):
            typical = (index for index in self._typical if index not in self.answers)
            return next(((index, TYPICAL) for index in typical), (self.sample_size, RANDOM))
        open_texts = np.setdiff1d(np.arange(self.inbox_size), list(self.answers))
        candidates = open_texts[least_sure(margins(self.fit.logits[open_texts], True), _CLUSTERS_OF_UNCERTAIN)]
        central = spread_out(self.vectors[candidates].numpy(), _CLUSTERS_OF_UNCERTAIN, seed=0)[0]
        return int(candidates[central]), UNCERTAIN


def start_learning(inbox_texts: Sequence[str], store: LabelStore, encoder: FrozenEncoder, kept: Path) -> ActiveLearner:
    """Embed the texts, or read their embeddings from the file `kept`, and learn from the store's labels."""
    texts = in_random_order(inbox_texts)
    forms = set(map(plain_form, texts))
    earlier = [text for text in in_random_order(store.answered) if plain_form(text) not in forms]
    if earlier:
        log.warning(f"{len(earlier):,} labelled text(s) are no longer in the file. The model still learns from them.")
    return ActiveLearner([*texts, *earlier], len(texts), encoder.embed_once([*texts, *earlier], kept), store, encoder)
