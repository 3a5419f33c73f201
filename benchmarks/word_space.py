"""How well a model's words follow people's ratings, over all the words: `word_space.py NAME=MODEL...`."""

import sys
from functools import partial
from typing import Any

import vlgbert
from benchmarks.common import once
from benchmarks.study import WORD_TASKS
from benchmarks.table import WORDS, agreement
from vlgbert.hub.stored import StoredModel
from vlgbert.probing.encoder import Encoder
from vlgbert.probing.measures import score
from vlgbert.probing.probe_tasks import TaskSettings, load_tasks
from vlgbert.probing.suite import merge_outcomes


def measure(model: str) -> dict[str, Any]:
    tasks, encoder = (
        load_tasks({name: WORD_TASKS[name] for name in ("similarity", "things")}, TaskSettings()),
        Encoder(model),
    )
    measures = merge_outcomes([task.run(encoder, seed=0) for task in tasks.values()])["measures"]
    found: dict[str, Any] = {
        name: round(score(measure), 4) for name, measure in measures.items() if "layer" not in name
    }
    if "visual" in StoredModel(model).heads:
        found["visual head"] = agreement(
            dict(zip(WORDS, vlgbert.Predictor(model).embed(WORDS, "visual"), strict=True)), None
        )
    return found


if __name__ == "__main__":
    for name, _, model in (argument.partition("=") for argument in sys.argv[1:]):
        once(f"word-space/{name}", partial(measure, model))
