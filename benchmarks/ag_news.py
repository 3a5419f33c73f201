"""AG News on all the rows that we have: the defaults beside the plain backbone and TF-IDF, on the official test set."""

import argparse
import csv
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from benchmarks.common import AG_NEWS, DATA, RUNS, once, trained
from benchmarks.parser import gold_word_scores
from benchmarks.speed import models
from vlgbert.inference.predictor import Predictor
from vlgbert.probing.measures import measure, paired_difference
from vlgbert.training.flags import SMALL_RECIPE, load_recipe

_ARMS = ("tf-idf", "ours", "backbone")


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


def classifier(folder: Path, recipe: str, start: str | Path) -> dict[str, Any]:
    result = trained("finetune", folder, "--recipe", recipe, "--model_name_or_path", start, *AG_NEWS)
    predictor = Predictor(folder)
    result["hits"] = packed_hits([row["label"] for row in predictor.predict(rows("test")[0])])
    if predictor.parses:
        result["ewt_dev"] = gold_word_scores(predictor, DATA / "ud_ewt/dev.conllu")
    return result


def ours(recipe: str) -> dict[str, Any]:
    return classifier(RUNS / f"{recipe}-ag-news", recipe, models.parser(recipe))


def backbone(recipe: str) -> dict[str, Any]:
    start = load_recipe(recipe, "pretrain")["model_name_or_path"]
    return classifier(RUNS / f"{recipe}-ag-news-backbone", recipe, start)


def main(recipe: str, arms: Sequence[str]) -> None:
    runs = {
        "tf-idf": ("ag-news-tf-idf", tf_idf),
        "ours": (f"ag-news-{recipe}-ours", partial(ours, recipe)),
        "backbone": (f"ag-news-{recipe}-backbone", partial(backbone, recipe)),
    }
    right = {arm: [measure(hits(once(*runs[arm])))] for arm in arms}
    if ours_right := right.pop("ours", None):
        print(json.dumps({f"ours - {arm}": paired_difference(ours_right, right[arm]) for arm in right}, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", nargs="?", default=SMALL_RECIPE)
    parser.add_argument("--arms", nargs="+", choices=_ARMS, default=_ARMS)
    main(**vars(parser.parse_args()))
