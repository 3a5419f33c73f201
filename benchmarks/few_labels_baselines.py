"""What a user would try in place of us, on the same backbone and rows: logistic regression, and SetFit."""

import tempfile
import time
from functools import cache

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.few_labels_data import draw, rows

BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"


def _scored(task: str, predicted: list[str], seconds: float) -> dict[str, float]:
    return {
        "accuracy": float(np.mean(np.array(predicted) == [label for _, label in rows(task, "test")])),
        "seconds": seconds,
    }


@cache
def _test_vectors(task: str, backbone: str) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(backbone).encode([text for text, _ in rows(task, "test")])


def frozen(task: str, seed: int, backbone: str = BACKBONE) -> dict[str, float]:
    from sentence_transformers import SentenceTransformer

    texts, labels = zip(*draw(task, seed)[0], strict=True)
    started = time.perf_counter()
    encoder = SentenceTransformer(backbone)
    head = LogisticRegression(C=100, max_iter=1000).fit(encoder.encode(list(texts)), labels)
    seconds = time.perf_counter() - started
    return _scored(task, head.predict(_test_vectors(task, backbone)), seconds)


def setfit(task: str, seed: int) -> dict[str, float]:
    """With its defaults. Over many classes those would train on half a million pairs, so it gets 5 iterations there."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    texts, labels = zip(*draw(task, seed)[0], strict=True)
    started = time.perf_counter()
    model = SetFitModel.from_pretrained(BACKBONE)
    with tempfile.TemporaryDirectory() as folder:
        iterations = 5 if len(set(labels)) > 20 else None
        args = TrainingArguments(folder, num_iterations=iterations, seed=seed, save_strategy="no", report_to="none")
        Trainer(model, args, train_dataset=Dataset.from_dict({"text": texts, "label": labels})).train()
    seconds = time.perf_counter() - started
    return _scored(task, list(model.predict([text for text, _ in rows(task, "test")])), seconds)
