"""The static student beside its source and model2vec, which gets the same labelled rows and the same backbone."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import vlgbert
from benchmarks.common import RUNS, once
from benchmarks.few_labels import train
from benchmarks.few_labels_data import Rows, draw, rows, scored
from benchmarks.speed.models import LABELLED_ROWS, exported, news_classifier
from vlgbert.cli.process import keep_freed_memory
from vlgbert.hub.folders import is_finished
from vlgbert.training.flags import SMALL_RECIPE, load_recipe


def _source(task: str) -> tuple[Path, Rows]:
    """A classifier with the defaults, and its labelled rows."""
    if task == "ag_news":
        return news_classifier(SMALL_RECIPE), rows(task, "train")[:LABELLED_ROWS]
    folder, labelled = RUNS / "few-labels" / f"{task}-1", draw(task, 1)[0]
    return folder if is_finished(folder) else train(folder.name, labelled)[0], labelled


@cache
def _model2vec_embeddings() -> Any:
    from model2vec.distill import distill

    return distill(load_recipe(SMALL_RECIPE, "pretrain")["model_name_or_path"])


def _model2vec(labelled: Rows) -> Callable[[list[str]], Sequence[str]]:
    from model2vec.train import StaticModelForClassification

    model = StaticModelForClassification.from_static_model(model=_model2vec_embeddings())
    return model.fit(*map(list, zip(*labelled, strict=True))).to_pipeline().predict


def _ours(folder: Path) -> Callable[[list[str]], Sequence[str]]:
    predictor = vlgbert.Predictor(folder)
    return lambda texts: [row["label"] or "" for row in predictor.predict(texts)]


def measure(task: str) -> dict[str, Any]:
    (source, labelled), texts = _source(task), [text for text, _ in rows(task, "test")]
    student, facts = exported(source, "0 layers", task)
    result: dict[str, Any] = {"labelled_rows": len(labelled), "export": facts}
    for name, predict in (("source", _ours(source)), ("static", _ours(student)), ("model2vec", _model2vec(labelled))):
        predict(texts[:200])
        started = time.perf_counter()
        labels = predict(texts)
        result[name] = {"texts_per_second": len(texts) / (time.perf_counter() - started), **scored(task, labels)}
    return result


if __name__ == "__main__":
    keep_freed_memory()
    for name in ("banking77", "ag_news"):
        once(f"static/{name}", partial(measure, name))
