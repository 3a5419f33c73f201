"""Labels that `suggest` chooses beside random ones, simulated with the linear probe on frozen embeddings."""

import random
from functools import cache, partial

import numpy as np
import torch
from sklearn.metrics import f1_score

from benchmarks.common import once
from benchmarks.few_labels_data import DRAWS, rows
from vlgbert.classification.linear_probe import Embeddings, LinearProbe
from vlgbert.corpora.labels.class_names import as_words
from vlgbert.corpora.schema import Schema
from vlgbert.hub.stored import StoredModel
from vlgbert.labelling.frozen_encoder import FrozenEncoder
from vlgbert.labelling.suggest import least_sure, margins, spread_out
from vlgbert.pooling_vlgbert import BACKGROUND_TEXTS

# The labels of each task. The last two had no part in choosing the method's one setting.
LABELS = {"banking77": 400, "trec": 100, "fin_phrasebank": 60, "hwu64": 320, "sms_spam": 60}
_POOL_ROWS, _TEST_ROWS, _ROUNDS, _MORE = 2000, 1000, 10, 1.7


def _embed(texts: list[str]) -> torch.Tensor:
    return FrozenEncoder(StoredModel("intfloat/e5-small-v2"), "cpu").embed(texts)


@cache
def _task(task: str) -> tuple[Schema, Embeddings, np.ndarray, torch.Tensor, list[int]]:
    """Return the classes, the pool's embeddings and targets, and the test rows' embeddings and targets."""
    pool, test = (
        random.Random(0).sample(rows(task, split), min(count, len(rows(task, split))))
        for split, count in (("train", _POOL_ROWS), ("test", _TEST_ROWS))
    )
    schema = Schema(classes=tuple(sorted({label for _, label in rows(task, "train")})))
    names = _embed([as_words(name) for name in schema.classes])
    embeddings = Embeddings(_embed([text for text, _ in pool]), names, _embed(list(BACKGROUND_TEXTS)))
    targets, truth = ([schema.id_of(label) for _, label in part] for part in (pool, test))
    return schema, embeddings, np.array(targets), _embed([text for text, _ in test]), truth


def simulate(task: str, seed: int) -> dict[str, float]:
    schema, embeddings, targets, test, truth = _task(task)
    fit = partial(LinearProbe(schema, torch.from_numpy(targets)).fit, embeddings)

    def macro_f1(labelled: np.ndarray) -> float:
        return float(f1_score(truth, fit(torch.from_numpy(labelled))(test).argmax(dim=1), average="macro"))

    vectors, count = embeddings.rows.numpy(), LABELS[task] // _ROUNDS
    chosen = np.zeros(0, int)
    for _ in range(_ROUNDS):
        rest = np.setdiff1d(np.arange(len(targets)), chosen)
        if len(chosen) >= len(schema.classes):
            logits = fit(torch.from_numpy(chosen))(embeddings.rows[rest]).numpy()
            rest = rest[least_sure(margins(logits, is_exclusive=True), count)]
        chosen = np.append(chosen, rest[spread_out(vectors[rest], count, seed)])
    shuffled = np.random.default_rng(seed).permutation(len(targets))
    return {
        "chosen": macro_f1(chosen),
        "random": macro_f1(shuffled[: LABELS[task]]),
        "more_random": macro_f1(shuffled[: round(_MORE * LABELS[task])]),
    }


if __name__ == "__main__":
    results = {
        task: [once(f"choosing-rows/{task}-{seed}", partial(simulate, task, seed)) for seed in DRAWS] for task in LABELS
    }
    for task, runs in results.items():
        means = (100 * np.mean([run[arm] for run in runs]) for arm in ("random", "more_random", "chosen"))
        print(f"| {task} | {LABELS[task]} | {' | '.join(f'{mean:.1f}' for mean in means)} |")
