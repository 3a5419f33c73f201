"""What a user would try in place of us, on the same rows: a frozen sentence encoder, TF-IDF, and SetFit."""

import tempfile
import time
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from benchmarks.few_labels_data import draw, rows, scored
from vlgbert.corpora.labels.class_names import as_words
from vlgbert.grounding.table import unit
from vlgbert.hub.loading import has_bfloat16

_NAME_WEIGHT, _RIDGE = 3, 0.5


@cache
def _e5() -> SentenceTransformer:
    return SentenceTransformer("intfloat/e5-small-v2")


def e5_embeddings(texts: Sequence[str]) -> np.ndarray:
    with torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16(torch.device("cpu"))):
        return _e5().encode(list(texts), prompt="query: ", batch_size=16).astype(float)


@cache
def e5_test_embeddings(task: str) -> np.ndarray:
    return e5_embeddings([text for text, _ in rows(task, "test")])


def frozen(task: str, seed: int) -> dict[str, float]:
    """Kernel ridge regression on centred e5-small-v2 embeddings, with each class's name as a further row."""
    texts, labels = zip(*draw(task, seed)[0], strict=True)
    classes, targets = np.unique(labels, return_inverse=True)
    embeddings, names = e5_embeddings(texts), e5_embeddings([as_words(name) or name for name in classes])
    centre = embeddings.mean(axis=0)
    # On unit vectors, this kernel is exp(cos - 1).
    head = KernelRidge(alpha=_RIDGE, kernel="rbf", gamma=0.5).fit(
        unit(np.vstack([embeddings - centre, names - names.mean(axis=0)])),
        np.eye(len(classes))[[*targets, *range(len(classes))]] - 1 / len(classes),
        sample_weight=[1] * len(texts) + [_NAME_WEIGHT] * len(classes),
    )
    return scored(task, classes[head.predict(unit(e5_test_embeddings(task) - centre)).argmax(axis=1)])


def tf_idf(task: str, seed: int) -> dict[str, float]:
    """A linear SVM on words, pairs of words and runs of characters."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(make_union(words, characters), LinearSVC(random_state=seed))
    model.fit(*zip(*draw(task, seed)[0], strict=True))
    return scored(task, model.predict([text for text, _ in rows(task, "test")]))


def setfit(task: str, seed: int) -> dict[str, float]:
    """With its defaults, on the backbone that its own examples use."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    texts, labels = zip(*draw(task, seed)[0], strict=True)
    started = time.process_time()
    model = SetFitModel.from_pretrained("sentence-transformers/paraphrase-mpnet-base-v2")
    with tempfile.TemporaryDirectory() as folder:
        args = TrainingArguments(folder, seed=seed, save_strategy="no", report_to="none")
        Trainer(model, args, train_dataset=Dataset.from_dict({"text": texts, "label": labels})).train()
    seconds = time.process_time() - started
    predicted = list(map(str, model.predict([text for text, _ in rows(task, "test")])))
    return {**scored(task, predicted), "seconds": seconds}
