"""The default path of `finetune` gives the classifiers on record, so a change to its code cannot move them unseen.

After a change that is meant to move them, delete the entry from `recorded_classifiers.json` and run this file twice.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import toys

import vlgbert

RECORD = Path(__file__).with_name("recorded_classifiers.json")
TEXTS = ["the old dog sleeps .", "the red lemon falls .", "do not do . " * 20 + "the truck waits ."]
ROWS = toys.labelled_rows(48)
CASES = {
    "single-label": (ROWS, {}),
    "multi-label": ([(text, [label, *["red"] * ("red" in text)]) for text, label in ROWS], {"class_weights": True}),
    "regression": ([(text, len(label) + 0.5) for text, label in ROWS], {}),
    "held-out rows": (ROWS, {"validation_share": 0.25}),
    "unlabelled rows": ([*ROWS[:12], *((text, None) for text, _ in toys.unseen_rows(60))], {}),
    "long texts": ([("do not do . " * 16 + text, label) for text, label in ROWS[:24]], {}),
    "retraining": ([*toys.unseen_rows(24), *((f"{number} ? !", "code") for number in range(4))], {}),
}


def train(start, rows, folder, **settings):
    (file := folder.with_suffix(".jsonl")).write_text("\n".join(json.dumps({"text": t, "label": y}) for t, y in rows))
    exact = {"max_steps": 4, "learning_rate": 1e-3, "dropout": 0}
    return vlgbert.finetune(
        folder, recipe="laptop", model_name_or_path=str(start), train_file=str(file), **exact, **settings
    )


@pytest.mark.parametrize("name", CASES)
def test_the_default_path(name, untrained, tmp_path):
    rows, settings = CASES[name]
    if name == "retraining":
        train(untrained, ROWS, untrained := tmp_path / "earlier")
    scores = train(untrained, rows, tmp_path / "out", **settings)
    manifest = json.loads((tmp_path / "out/vlgbert.json").read_text())
    weights = manifest["method"]["first_fit"]
    choices = [manifest["method"]["fine_tuned"], list(weights), manifest["windows"], scores["rows"]]
    logits = np.array(list(vlgbert.Predictor(tmp_path / "out").logits(TEXTS)))
    loss = scores.get("loss", scores.get("mse"))
    numbers = [manifest["temperature"], loss, *map(float, weights.values()), *logits.flatten().tolist()]
    record = json.loads(RECORD.read_text())
    if name not in record:
        record[name] = {"choices": choices, "numbers": [float(f"{value:.5g}") for value in numbers]}
        RECORD.write_text("{\n" + ",\n".join(f" {json.dumps(k)}: {json.dumps(v)}" for k, v in record.items()) + "\n}\n")
        pytest.fail(f"{name} was not on record, and is now.")
    # Rounding that differs between processors shows in the third digit.
    assert choices == record[name]["choices"] and numbers == pytest.approx(record[name]["numbers"], rel=0.02, abs=0.02)
