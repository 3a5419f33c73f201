"""A DataFrame, a Dataset or a list reads as the same rows in a file would."""

import json

import datasets
import numpy as np
import pandas as pd
import pytest
import toys

import vlgbert
from vlgbert.corpora.examples import Reading, read_examples
from vlgbert.corpora.formats.in_memory import InMemory

ROWS = toys.labelled_rows(24, seed=3)
TEXTS, LABELS = map(list, zip(*ROWS, strict=True))
FRAME = pd.DataFrame({"text": TEXTS, "label": LABELS}, index=range(100, 124))
KINDS = {
    "frame": FRAME,
    "categories": FRAME.astype({"label": "category"}),
    "dataset": datasets.Dataset.from_dict({"text": TEXTS, "label": LABELS}).class_encode_column("label"),
    "tuples": ROWS,
    "array": np.array(ROWS),
    "dictionaries": FRAME.to_dict("records"),
}


def examples(rows):
    return read_examples(InMemory.of(rows, "file").table(), Reading())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_same_examples(kind):
    found = examples(KINDS[kind])
    assert (found.texts, found.labels, found.lines) == (TEXTS, LABELS, list(range(1, 25)))


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_label_is_an_unlabelled_row(missing):
    assert examples(pd.DataFrame({"text": TEXTS, "label": [missing, *LABELS[1:]]})).unlabelled == TEXTS[:1]


def test_arrays_in_cells_are_lists_of_labels():
    frame = pd.DataFrame({"text": TEXTS, "label": [np.array([label, "x"]) for label in LABELS]})
    assert examples(frame).labels == [[label, "x"] for label in LABELS]


def test_commands_take_rows_and_publish_none_of_them(pretrained, tmp_path):
    model = tmp_path / "model"
    vlgbert.finetune(model, model_name_or_path=pretrained, train_file=FRAME, num_train_epochs=0)
    assert all(TEXTS[0] not in (model / name).read_text() for name in ("vlgbert.json", "README.md", "config.json"))
    new = toys.unseen_rows(30)
    assert (
        vlgbert.evaluate(model, new)["accuracy"]
        == vlgbert.evaluate(model, toys.write_csv(tmp_path / "a.csv", new))["accuracy"]
    )
    assert vlgbert.calibrate(model, iter(new))["rows"] == 30
    vlgbert.predict(model, FRAME["text"], output_file=tmp_path / "labels.jsonl")
    written = [json.loads(line)["label"] for line in (tmp_path / "labels.jsonl").read_text().splitlines()]
    assert written == [row["label"] for row in vlgbert.Predictor(model).predict(TEXTS)]
    assert [row["text"] for row in vlgbert.explain_file(model, TEXTS[:2])] == TEXTS[:2]
    vlgbert.parse(model, TEXTS[:2], output_file=tmp_path / "trees.conllu")
    assert (tmp_path / "trees.conllu").read_text().count("# text = ") == 2


def test_what_is_no_table_is_refused(classifier):
    with pytest.raises(vlgbert.VLGBertError, match="file takes a path, a DataFrame, a Dataset or a list, not a dict"):
        vlgbert.evaluate(classifier, {"text": TEXTS})
    with pytest.raises(vlgbert.VLGBertError, match="--sheet has no effect"):
        vlgbert.evaluate(classifier, FRAME, sheet="a")


def test_functions_of_several_files_take_rows_and_still_report_a_missing_file(table, pretraining, tmp_path):
    texts = ["The dog sleeps.", "The old cat waits."]
    for rows in (texts, pd.Series(texts), pd.DataFrame({"id": [1, 2], "text": texts})):
        assert vlgbert.coverage(table, rows)["grounded"] == 2
    assert vlgbert.prepare(tmp_path / "corpus", train_file=texts)["sentences"] == 2
    settings = {**pretraining, "train_file": texts, "validation_file": None, "max_steps": 1}
    assert vlgbert.pretrain(tmp_path / "model", **settings)["steps"] == 1
    with pytest.raises(vlgbert.VLGBertError, match="absent.txt"):
        vlgbert.coverage(table, ["absent.txt"])
