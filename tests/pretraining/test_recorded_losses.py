"""Each recipe's first steps give the losses on record, so a change to the training code cannot move them unseen.

After a change that is meant to move them, delete the entry from `recorded_losses.json` and run this file twice.
"""

import json
from pathlib import Path

import pytest
import toys
import transformers

import vlgbert

RECORD = Path(__file__).with_name("recorded_losses.json")
SHORT = {"max_steps": 6, "warmup_steps": 0, "logging_steps": 1, "dropout": 0, "attention_dropout": 0}
PRETRAINING = {
    "paper": {"recipe": "paper", "per_device_train_batch_size": 4, "mu": 0.5},
    "base": {"recipe": "base"},
    "laptop": {"recipe": "laptop"},
    "every term": {
        "recipe": "laptop",
        "masked_word_weight": 0.5,
        "head_warmup_steps": 3,
        "mu": 1,
        "gradient_accumulation_steps": 2,
    },
}
LABELS = {
    "classes": lambda text, label: label,
    "sets": lambda text, label: [label, *["red"] * ("red" in text)],
    "numbers": lambda text, label: len(label) + 0.5,
}
FINETUNING = [("paper", "classes"), ("base", "classes"), *(("laptop", kind) for kind in LABELS)]


@pytest.fixture
def logged(monkeypatch):
    entries, log = [], transformers.Trainer.log

    def keep(trainer, logs, *args, **kwargs):
        entries.extend([dict(logs)] * ("loss" in logs))
        log(trainer, logs, *args, **kwargs)

    monkeypatch.setattr(transformers.Trainer, "log", keep)
    return entries


def hold_against_record(name, entries):
    record = json.loads(RECORD.read_text())
    found = {key: [entry[key] for entry in entries[-SHORT["max_steps"] :]] for key in entries[-1]}
    if name not in record:
        record[name] = {key: [float(f"{value:.6g}") for value in values] for key, values in found.items()}
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(record.items()))
        RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        pytest.fail(f"{name} was not on record, and is now.")
    for key, values in record[name].items():
        assert found[key] == pytest.approx(values, rel=1e-3, abs=1e-6), key


@pytest.mark.parametrize("name", PRETRAINING)
def test_pretraining(name, pretraining, logged, tmp_path):
    vlgbert.pretrain(tmp_path, **{**pretraining, **SHORT, **PRETRAINING[name]})
    hold_against_record(f"pretrain {name}", logged)


@pytest.mark.parametrize(("recipe", "kind"), FINETUNING)
def test_fine_tuning(recipe, kind, untrained, logged, tmp_path):
    rows = [{"text": text, "label": LABELS[kind](text, label)} for text, label in toys.labelled_rows(120)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {
        "model_name_or_path": untrained,
        "train_file": tmp_path / "a.jsonl",
        "learning_rate": 1e-3,
        "first_fit": False,
    }
    vlgbert.finetune(tmp_path / "out", recipe=recipe, class_weights=kind == "sets", **settings, **SHORT)
    hold_against_record(f"finetune {recipe} {kind}", logged)
