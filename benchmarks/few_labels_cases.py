"""`finetune` beyond balanced labelled rows: negation, unlabelled rows, `other`, and several labels."""

import argparse
import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, StandardScaler

import vlgbert
from benchmarks.common import once
from benchmarks.few_labels import Result, train, warm_up
from benchmarks.few_labels_baselines import e5_embeddings, e5_test_embeddings
from benchmarks.few_labels_data import DRAWS, Rows, draw, rows, scored

_SUBJECTS = ("The flight", "The crew", "The room", "The meal", "The film", "The delivery")
_OPINIONS = {"positive": ("great", "good", "wonderful", "excellent"), "negative": ("terrible", "bad", "awful", "poor")}
_INTENTS, _OTHER_INTENTS, _OTHER_ROWS = 12, 30, 25


def _labels(folder: Path, test: Rows) -> list:
    return [row["label"] or "" for row in vlgbert.Predictor(folder).predict([text for text, _ in test])]


def _accuracy(folder: Path, test: Rows) -> float:
    return float(np.mean(np.array(_labels(folder, test)) == [label for _, label in test]))


def negation(seed: int) -> Result:
    folder, result = train(f"negation-{seed}", draw("movie_reviews", seed, 24)[0])
    for label, opposite in (tuple(_OPINIONS), tuple(reversed(_OPINIONS))):
        pairs = list(product(_SUBJECTS, _OPINIONS[label]))
        result[label] = _accuracy(folder, [(f"{subject} was {word}.", label) for subject, word in pairs])
        result[f"not {label}"] = _accuracy(
            folder, [(f"{subject} was not {word}.", opposite) for subject, word in pairs]
        )
    return result


def inbox(seed: int) -> Result:
    """Twelve intents among others: from 3 rows each, then with unlabelled rows, then with 50 more labels."""
    generator = random.Random(seed)
    names = sorted({label for _, label in rows("banking77", "train")})
    shuffled = generator.sample(names, len(names))
    intents, seen_others = shuffled[:_INTENTS], shuffled[_INTENTS : _INTENTS + _OTHER_INTENTS]
    few, rest = draw("banking77", seed, 3)
    labelled, pool = ([row for row in part if row[1] in intents] for part in (few, rest))
    others = [(text, "other") for text, label in rest if label in seen_others]
    unlabelled = [(text, "") for text, _ in [*pool[_OTHER_ROWS:][:240], *others[_OTHER_ROWS:][:60]]]
    test = [row for row in rows("banking77", "test") if row[1] in intents]
    strangers = [
        (text, "other") for text, label in rows("banking77", "test")[::4] if label not in intents + seen_others
    ]
    files = {
        "labelled": labelled,
        "with_unlabelled": labelled + unlabelled,
        "with_more_labels": labelled + pool[: 2 * _OTHER_ROWS] + unlabelled[_OTHER_ROWS:],
        "with_other": labelled + pool[:_OTHER_ROWS] + others[:_OTHER_ROWS] + unlabelled,
    }
    folders = {name: train(f"inbox-{name}-{seed}", given)[0] for name, given in files.items()}
    result = {name: _accuracy(folder, test) for name, folder in folders.items()}
    return {**result, "unseen_intents_called_other": _accuracy(folders["with_other"], strangers)}


def names_and_unlabelled(seed: int) -> Result:
    rest = draw("ag_news", seed, 0)[1]
    classes = sorted({label for _, label in rest})
    folder, result = train(f"unlabelled-{seed}", [(text, "") for text, _ in rest[:4000]], classes=classes)
    return {**result, **scored("ag_news", _labels(folder, rows("ag_news", "test")))}


def several_labels(seed: int, count: int) -> Result:
    """GoEmotions, beside the best of several one-against-rest logistic regressions on frozen e5, chosen on the test."""
    sample, test = random.Random(seed).sample(rows("goemotions", "train"), count), rows("goemotions", "test")
    folder, result = train(f"goemotions-{count}-{seed}", sample)
    binariser = MultiLabelBinarizer().fit(label.split("|") for _, label in sample + test)
    targets, truth = (binariser.transform([label.split("|") for _, label in part]) for part in (sample, test))
    result["micro_f1"] = f1_score(truth, binariser.transform(_labels(folder, test)), average="micro")
    scaler = StandardScaler()
    embeddings = scaler.fit_transform(e5_embeddings([text for text, _ in sample]))
    for strength, weights in product((0.01, 0.1, 1), (None, "balanced")):
        head = OneVsRestClassifier(LogisticRegression(C=strength, class_weight=weights, max_iter=300))
        predicted = head.fit(embeddings, targets).predict(scaler.transform(e5_test_embeddings("goemotions")))
        result[f"logistic regression, C={strength}, {weights}"] = f1_score(truth, predicted, average="micro")
    return result


def variant(name: str, tasks: Sequence[str], seed: int, **settings: object) -> Result:
    """The tasks of `few_labels`, with other settings."""
    result = {}
    for task in tasks:
        folder, facts = train(f"{name}-{task}-{seed}", draw(task, seed)[0], **settings)
        result[task] = {**facts, **scored(task, _labels(folder, rows(task, "test")))}
    return result


_SMALL_TASKS = ("trec", "emotion", "movie_reviews", "fin_phrasebank", "counterfactual", "subjectivity")
CASES: dict[str, Callable[[int], Result]] = {
    "negation": negation,
    "inbox": inbox,
    "names-and-unlabelled": names_and_unlabelled,
    "goemotions-300": partial(several_labels, count=300),
    "goemotions-4000": partial(several_labels, count=4000),
    "probe-alone": partial(variant, "probe", _SMALL_TASKS, num_train_epochs=0),
    "backbone": partial(variant, "backbone", _SMALL_TASKS, model_name_or_path="intfloat/e5-small-v2"),
    "accurate": partial(variant, "accurate", ["banking77"], recipe="accurate"),
    "accurate-backbone": partial(
        variant, "mpnet", ["banking77"], recipe="accurate", model_name_or_path="sentence-transformers/all-mpnet-base-v2"
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--draws", nargs="+", type=int, default=DRAWS)
    flags = parser.parse_args()
    warm_up()
    for case, draw_seed in product(flags.cases, flags.draws):
        once(f"few-labels/{case}-{draw_seed}", partial(CASES[case], draw_seed))
