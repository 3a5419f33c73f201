"""`finetune` with its defaults on a few rows a class, beside logistic regression and SetFit on the same backbone."""

import argparse
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vlgbert
from benchmarks.common import RUNS, once
from benchmarks.few_labels_baselines import frozen, setfit
from benchmarks.few_labels_data import TASKS, Rows, draw, rows, write
from vlgbert.cli.process import keep_freed_memory
from vlgbert.hub.folders import read_manifest
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE, load_pipeline, parse_paragraphs
from vlgbert.training.flags import load_recipe

Result = dict[str, Any]
DRAWS = range(3)
_UNLABELLED_ROWS, _PARSED_TEXTS, _OTHER_TEXTS = 4000, 200, 500
_NOISY_ROWS, _CHANGED_LABELS, _SUSPECTS_READ = 1000, 50, 75
_PRECISION = 0.95


def train(name: str, labelled: Rows, recipe: str = "laptop", **settings: object) -> tuple[Path, Result]:
    """Timed as the baselines are: from loading the encoder to the finished model, without Python's imports."""
    folder, file = RUNS / "few-labels" / name, write(name, labelled)
    load_pipeline.cache_clear()
    started = time.perf_counter()
    estimate = vlgbert.finetune(folder, recipe=recipe, train_file=str(file), overwrite=True, **settings)
    seconds = time.perf_counter() - started
    return folder, {"seconds": seconds, "estimate": estimate.get("accuracy"), **read_manifest(folder)["method"]}


def _agreement_with_spacy(predictor: vlgbert.Predictor, task: str) -> float:
    texts = [" ".join(text.split()) for text, _ in random.Random(0).sample(rows(task, "test"), _PARSED_TEXTS)]
    theirs = list(parse_paragraphs(DEFAULT_PIPELINE, texts))
    ours = predictor.parse([sentence["words"] for sentence in theirs])
    pairs = (
        zip(parsed["heads"], sentence["heads"], strict=True) for (parsed,), sentence in zip(ours, theirs, strict=True)
    )
    return float(np.mean([first == second for heads in pairs for first, second in heads]))


def tested(folder: Path, task: str) -> Result:
    predictor = vlgbert.Predictor(folder)
    kind, (texts, labels) = predictor.stored.schema.task, zip(*rows(task, "test"), strict=True)
    logits = np.array(list(predictor.logits(texts)))
    right = np.array(predictor.labels)[logits.argmax(axis=1)] == labels
    result = {"accuracy": right.mean(), "mean_score": kind.confidence(logits).mean()}
    if (folder / "calibration.json").exists() and (rule := predictor.abstention(precision=_PRECISION)):
        other_texts = [
            text for text, _ in rows("trec" if task == "banking77" else "banking77", "test")[::6][:_OTHER_TEXTS]
        ]
        answered = np.array([not rule.reason(row, kind) for row in logits])
        result.update(
            answered=answered.mean(),
            precision=right[answered].mean() if answered.any() else None,
            strangers_answered=np.mean([not rule.reason(row, kind) for row in predictor.logits(other_texts)]),
        )
    return {**result, "uas": _agreement_with_spacy(predictor, task)}


def ours(task: str, seed: int) -> Result:
    folder, result = train(f"{task}-{seed}", draw(task, seed)[0])
    return {**result, **tested(folder, task)}


def accurate(seed: int) -> Result:
    """The first draw's time includes making the encoder."""
    folder, result = train(f"accurate-{seed}", draw("banking77", seed)[0], "accurate")
    if not seed:
        vlgbert.export(folder, int8 := folder.with_name("accurate-int8"), int8=True, overwrite=True)
        texts, labels = zip(*rows("banking77", "test"), strict=True)
        predicted = [row["label"] for row in vlgbert.Predictor(int8).predict(texts)]
        result["int8_accuracy"] = np.mean(np.array(predicted) == labels)
    return {**result, **tested(folder, "banking77")}


def with_unlabelled(per_class: int, seed: int) -> Result:
    labelled, rest = draw("ag_news", seed, per_class)
    given = [*labelled, *((text, "") for text, _ in rest[:_UNLABELLED_ROWS])]
    classes = sorted({label for _, label in rest})
    folder, result = train(f"unlabelled-{per_class}-{seed}", given, classes=classes)
    return {**result, **tested(folder, "ag_news")}


def wrong_labels(seed: int) -> Result:
    generator = random.Random(seed)
    noisy = generator.sample(rows("banking77", "train"), _NOISY_ROWS)
    classes, changed = sorted({label for _, label in noisy}), generator.sample(range(_NOISY_ROWS), _CHANGED_LABELS)
    for index in changed:
        noisy[index] = noisy[index][0], generator.choice([name for name in classes if name != noisy[index][1]])
    folder, result = train(f"wrong-labels-{seed}", noisy)
    suspects = vlgbert.evaluate(folder, folder.with_suffix(".csv"))["suspects"][:_SUSPECTS_READ]
    return {**result, "found": sum(suspect["row"] - 1 in changed for suspect in suspects)}


def larger_file(seed: int) -> Result:
    folder, result = train(f"ag_news-2000-rows-{seed}", random.Random(seed).sample(rows("ag_news", "train"), 2000))
    return {**result, **tested(folder, "ag_news")}


def _series(parts: Sequence[str]) -> Iterator[tuple[str, Callable[[int], Result]]]:
    for task in (part for part in parts if part in TASKS):
        arms = (ours, frozen) if task == "instacart" else (ours, frozen, setfit)
        yield from ((f"{task}-{arm.__name__}", partial(arm, task)) for arm in arms)
    if "unlabelled" in parts:
        yield from ((f"unlabelled-{per_class}", partial(with_unlabelled, per_class)) for per_class in (0, 8))
    others = {"wrong-labels": wrong_labels, "2000-rows": larger_file, "accurate": accurate}
    yield from ((part, run) for part, run in others.items() if part in parts)
    if "accurate" in parts:
        backbone = load_recipe("accurate", "pretrain")["model_name_or_path"]
        yield "accurate-frozen", partial(frozen, "banking77", backbone=backbone)


def _summary(results: Sequence[Result]) -> str:
    numbers = [name for name, value in results[0].items() if type(value) in (int, float)]
    values = {name: [result[name] for result in results if result.get(name) is not None] for name in numbers}
    return ", ".join(
        f"{name} {np.mean(draws):.4g} ({min(draws):.3g} to {max(draws):.3g})" for name, draws in values.items()
    )


def main(parts: Sequence[str]) -> None:
    keep_freed_memory()
    if set(parts) != {"accurate"}:
        vlgbert.finetune(RUNS / "few-labels" / "warm", recipe="laptop", classes=["cat", "dog"], overwrite=True)
    found = {
        name: [once(f"few-labels/{name}-{seed}", partial(run, seed)) for seed in DRAWS] for name, run in _series(parts)
    }
    print("\n".join(f"{name}: {_summary(results)}" for name, results in found.items()))
    for arm in ("ours", "frozen", "setfit"):
        tuned_on = [found.get(f"{task}-{arm}") for task in TASKS if task != "instacart"]
        if all(tuned_on):
            print(
                f"{arm}, mean accuracy: {np.mean([run['accuracy'] for draws in tuned_on for run in draws or ()]):.4f}"
            )


if __name__ == "__main__":
    every = [*list(TASKS)[:-1], "unlabelled", "wrong-labels", "2000-rows", "instacart", "accurate"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=every, default=every)
    main(**vars(parser.parse_args()))
