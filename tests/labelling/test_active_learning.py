"""The labelling loop without its page."""

import csv
import json

import numpy as np
import pytest
import toys

import vlgbert
from vlgbert.labelling.active_learning import RANDOM, in_random_order, start_learning
from vlgbert.labelling.finishing import finish
from vlgbert.labelling.frozen_encoder import FrozenEncoder, stored_encoder
from vlgbert.labelling.inbox import Inbox
from vlgbert.labelling.label_store import LabelStore

ROWS = toys.unseen_rows(200)
LABEL_OF = dict(ROWS)


@pytest.fixture(scope="module")
def encoder(classifier):
    return FrozenEncoder(stored_encoder(classifier))


def label(learner, count, oracle=lambda text, _: LABEL_OF[text]):
    reasons = []
    for _ in range(count):
        index, reason = learner.next_text()
        learner.store.answer(learner.texts[index], oracle(learner.texts[index], reason))
        learner.learn()
        reasons.append(reason)
    return reasons


def test_the_order_ignores_sorting_and_copies():
    texts = list(LABEL_OF)
    assert in_random_order([*sorted(texts), "", texts[0].upper()]) == in_random_order(texts) != sorted(texts)


def test_only_the_random_sample_gives_the_estimate(encoder, tmp_path):
    learner = start_learning(list(LABEL_OF), LabelStore(tmp_path), encoder, tmp_path / "kept")
    reasons = label(learner, 90)
    estimate = learner.fit.estimate(0.9)
    assert reasons.count(RANDOM) <= estimate["rows"] == learner.sample_size < 70
    assert estimate["accuracy"] > 0.95 and estimate["labels_needed"] == 0 and estimate["coverage"] > 0.5
    assert learner.fit.estimate(0.99)["coverage"] == 0 < learner.fit.estimate(0.99)["labels_needed"]

    # Wrong labels outside the sample are no errors of the model's.
    for index in [index for index in learner.labels if index >= learner.sample_size][:8]:
        learner.store.answer(learner.texts[index], "food" if learner.labels[index] == "tool" else "tool")
    learner.learn()
    assert learner.fit.estimate(0.9)["accuracy"] > 0.95


def test_the_deciding_word_is_behind_the_class(encoder, tmp_path):
    learner = start_learning(list(LABEL_OF), LabelStore(tmp_path), encoder, tmp_path / "kept")
    label(learner, 20)
    text, classes = "the old red banana falls .", learner.fit.classes
    spans, contributions = encoder.contributions(text, learner.fit.head, [classes.index("food")])
    assert text[slice(*spans[contributions[0].argmax()])] == "banana"


def test_labels_outlive_their_rows_and_every_text_is_reached(encoder, tmp_path):
    label(start_learning(list(LABEL_OF)[:20], LabelStore(tmp_path), encoder, tmp_path / "kept"), 20)
    learner = start_learning(list(LABEL_OF)[15:25], LabelStore(tmp_path), encoder, tmp_path / "kept")
    label(learner, 5, lambda *_: None)
    assert learner.next_text() is None and len(learner.labels) == 20 and learner.fit.estimate(0.9)["rows"] == 5


def test_finishing_labels_each_row_and_says_who_did(encoder, classifier, pretrained, tmp_path):
    rows = [(f"{index:03}", text, name if index < 3 else "") for index, (text, name) in enumerate(ROWS)]
    rows += [("copy", ROWS[0][0].upper(), ""), ("empty", "", "")]
    file = toys.write_csv(tmp_path / "inbox.csv", rows, ("id", "Request", "label"))
    inbox, before = Inbox.read(file, [], [], {}), file.read_bytes()
    learner = start_learning(inbox.texts, LabelStore(tmp_path, inbox.given), encoder, tmp_path / "kept")
    label(learner, 75)
    summary = finish(learner, inbox, tmp_path / "out.csv", 0.8, model_name_or_path=classifier, num_train_epochs=0)

    written = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["id"] for row in written] == [row[0] for row in rows] and file.read_bytes() == before
    assert [row["labelled_by"] for row in (*written[:3], *written[-2:])] == ["person"] * 4 + [""]
    assert (summary["by_person"], summary["by_model"]) == (79, 122) and summary["guaranteed"] > 60
    assert np.mean([row["label"] == name for row, (_, name) in zip(written, ROWS, strict=False)]) > 0.95
    checked = json.loads((tmp_path / "classifier/calibration.json").read_text())["scores"]
    assert summary["scores"]["rows"] == len(checked) == learner.sample_size < 60
    assert vlgbert.Predictor(tmp_path / "classifier").stored.schema.text_columns == ("Request",)
    assert len(Inbox.read(tmp_path / "out.csv", ["Request"], [], {}).given) == 79


@pytest.mark.parametrize("validation_share", [None, 0.2])
def test_finetune_scores_only_the_marked_sample(pretrained, tmp_path, validation_share):
    rows = [(text, name, "yes" * (index < 30)) for index, (text, name) in enumerate(ROWS[:90])]
    file = toys.write_csv(tmp_path / "a.csv", rows, ("text", "kind", "drawn"))
    settings = {"model_name_or_path": pretrained, "num_train_epochs": 0, "validation_share": validation_share}
    scores = vlgbert.finetune(tmp_path / "model", train_file=file, sample_column="drawn", **settings)
    assert scores["rows"] == (15 if validation_share else 30)
    with pytest.raises(vlgbert.VLGBertError, match="line 2: 'kind' must be true, false or empty"):
        vlgbert.finetune(tmp_path / "other", train_file=file, sample_column="kind", **settings)
