"""What an int8 export pays for running each text alone, which keeps a text's answer independent of its neighbours."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import vlgbert
from benchmarks.common import RUNS, once
from benchmarks.few_labels_data import rows, split_file
from benchmarks.report_picture import classifier

_TEXTS, _ROUNDS, _BATCHED_TOKENS = 256, 3, 384


def _speed_ratio(predictor: vlgbert.Predictor, work: Callable[[list[str]], object]) -> float:
    """Return the median speed alone, as a share of the speed in batches."""
    texts, backend, ratios = [text for text, _ in rows("ag_news", "test")[:_TEXTS]], predictor._backend, []
    work(texts[:8])
    for _ in range(_ROUNDS):
        seconds = []
        for budget in (_BATCHED_TOKENS, 1):
            vars(backend)["budget"], started = budget, time.process_time()
            work(texts)
            seconds.append(time.process_time() - started)
        ratios.append(seconds[0] / seconds[1])
    return statistics.median(ratios)


def measure() -> dict[str, Any]:
    # Speed does not depend on the weights, so one step of distillation will do.
    shallow = {"layers": 3, "max_steps": 1, "train_file": split_file("trec", "test")}
    ratios = {}
    for name, settings in (("six layers", {}), ("three layers", shallow)):
        vlgbert.export(classifier(), folder := RUNS / "int8-batches", int8=True, overwrite=True, **settings)
        predictor = vlgbert.Predictor(folder)
        ratios[name] = {work.__name__: _speed_ratio(predictor, work) for work in (predictor.predict, predictor.parse)}
    return ratios


if __name__ == "__main__":
    once("speed-int8-batches", measure)
