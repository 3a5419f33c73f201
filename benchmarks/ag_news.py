"""AG News on all the rows that we have: a recipe beside its plain backbone and TF-IDF, on the official test set."""

import argparse
import csv
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.common import AG_NEWS, DATA, EWT, ROWS_ONLY, RUNS, once, trained
from benchmarks.parser import gold_word_scores
from vlgbert.inference.predictor import Predictor
from vlgbert.probing.measures import measure, paired_difference
from vlgbert.training.flags import load_recipe


def rows(split: str) -> tuple[list[str], list[str]]:
    with (DATA / f"ag_news/{split}.csv").open(newline="", encoding="utf-8") as file:
        records = list(csv.DictReader(file))
    return [record["text"] for record in records], [record["label"] for record in records]


def packed_hits(predicted: Sequence[str]) -> str:
    """Which test rows are right, a bit each, so that runs can be paired later."""
    return np.packbits(np.array(predicted) == np.array(rows("test")[1])).tobytes().hex()


def hits(result: dict[str, Any]) -> np.ndarray:
    return np.unpackbits(np.frombuffer(bytes.fromhex(result["hits"]), np.uint8), count=result["test"]["rows"])


def tf_idf() -> dict[str, Any]:
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), LinearSVC(random_state=0))
    texts, labels = rows("test")
    predicted = model.fit(*rows("train")).predict(texts)
    return {
        "test": {"accuracy": float(np.mean(predicted == labels)), "rows": len(labels)},
        "hits": packed_hits(predicted),
    }


def encoder(recipe: str, flags: Sequence[str]) -> dict[str, Any]:
    folder = RUNS / f"ag-news-{recipe}-encoder"
    result = trained("pretrain", folder, "--recipe", recipe, *ROWS_ONLY, *EWT, *flags)
    predictor = Predictor(folder)
    return {**result, **{part: gold_word_scores(predictor, DATA / f"ud_ewt/{part}.conllu") for part in ("dev", "test")}}


def classifier(name: str, start: str | Path, flags: Sequence[Any]) -> dict[str, Any]:
    result = trained("finetune", RUNS / name, "--model_name_or_path", start, *AG_NEWS, "--no_first_fit", *flags)
    predictor = Predictor(RUNS / name)
    result["hits"] = packed_hits([row["label"] for row in predictor.predict(rows("test")[0])])
    if predictor.model.syntax is not None:
        result["ewt_dev"] = gold_word_scores(predictor, DATA / "ud_ewt/dev.conllu")
    return result


def comparison(arms: dict[str, list[dict[str, Any]]]) -> dict[str, Any]:
    measures = {arm: [measure(hits(result)) for result in results] for arm, results in arms.items()}
    return {
        "accuracy": {arm: [result["test"]["accuracy"] for result in results] for arm, results in arms.items()},
        **{f"ours - {arm}": paired_difference(measures["ours"], measures[arm]) for arm in ("backbone", "tf-idf")},
    }


def main(recipe: str, seeds: Sequence[int], jobs: int, max_train_samples: int | None, flags: Sequence[str]) -> None:
    size = ("--max_train_samples", max_train_samples) if max_train_samples else ()

    def run(arm: str, start: str | Path, seed: int) -> dict[str, Any]:
        name = f"ag-news-{arm}-{seed}"
        return once(name, partial(classifier, name, start, ("--recipe", recipe, "--seed", seed, *flags, *size)))

    backbone = load_recipe(recipe, "pretrain")["model_name_or_path"]
    with ThreadPoolExecutor(jobs) as pool:
        pretrained = pool.submit(once, f"ag-news-{recipe}-encoder", partial(encoder, recipe, flags))
        plain = pool.map(partial(run, f"{recipe}-backbone", backbone), seeds)
        linear = pool.submit(once, "ag-news-tf-idf", tf_idf)
        pretrained.result()
        ours = pool.map(partial(run, recipe, RUNS / f"ag-news-{recipe}-encoder"), seeds)
        arms = {"ours": list(ours), "backbone": list(plain), "tf-idf": [linear.result()]}
    print(json.dumps({"comparison": comparison(arms)}, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to every training command.")
    parser.add_argument("recipe", choices=["fast", "base"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[42])
    parser.add_argument("--max_train_samples", type=int, help="Fine-tune on this many rows.")
    parser.add_argument("--jobs", type=int, default=1, help="Runs at a time.")
    arguments, others = parser.parse_known_args()
    main(**vars(arguments), flags=others)
