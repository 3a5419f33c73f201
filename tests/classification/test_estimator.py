"""`VLGBertClassifier`, used as scikit-learn's users would."""

import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
import toys
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import vlgbert

TEXTS, LABELS = map(np.array, zip(*toys.labelled_rows(60, seed=4), strict=True))
NAMES, IDS = np.unique(LABELS, return_inverse=True)


@pytest.fixture
def estimator(classifier):
    return vlgbert.VLGBertClassifier(model_name_or_path=classifier, num_train_epochs=0)


def test_in_a_pipeline_under_cross_validation_it_leaves_no_folder(estimator, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame[["body"]]), estimator)
    assert cross_val_score(pipeline, pd.DataFrame({"id": IDS, "body": TEXTS}), LABELS, cv=2).min() > 0.9
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_grid_search_sets_its_parameters(estimator):
    search = GridSearchCV(estimator, {"settings": [{"max_seq_length": 32}]}, cv=2, scoring="neg_log_loss")
    best = search.fit(list(TEXTS), LABELS).best_estimator_
    assert best.predictor_.tokenizer.model_max_length == 32 and best.score(TEXTS, LABELS) > 0.9


@pytest.mark.parametrize("values", [[10, -1, 2], [1.0, 0.0, 2.0], ["b", "C", "a"]])
def test_columns_follow_the_sorted_targets_of_any_type(estimator, values):
    targets = np.array(values)[IDS]
    estimator.fit(TEXTS, targets)
    assert estimator.classes_.tolist() == sorted(values) and estimator.score(TEXTS, targets) > 0.9
    assert estimator.predict_proba(TEXTS).sum(axis=1) == pytest.approx(1)


def test_names_describe_numbered_targets_and_missing_ones_are_unlabelled(estimator):
    estimator.set_params(class_names=list(NAMES)).fit(TEXTS, np.where(np.arange(60) < 12, IDS, np.nan))
    assert estimator.classes_.tolist() == [0, 1, 2] and estimator.predictor_.labels == list(NAMES)
    assert estimator.predictor_.stored.manifest["data"]["unlabelled_rows"] == 48 and estimator.score(TEXTS, IDS) > 0.9


def test_a_matrix_is_several_labels_a_row(estimator):
    matrix = pd.DataFrame({"tool": LABELS == "tool", "animal": LABELS == "animal"}).astype(int)
    predicted = estimator.fit(TEXTS, matrix).predict(TEXTS)
    assert (predicted == matrix.to_numpy()).all(axis=1).mean() > 0.9


def test_it_survives_saving_and_pickling(estimator, tmp_path):
    expected = estimator.fit(TEXTS, LABELS).predict_proba(TEXTS[:5])
    (tmp_path / "model").mkdir()
    (tmp_path / "model/.gitignore").write_text("secrets.env\n")
    estimator.save_pretrained(tmp_path / "model")
    assert (tmp_path / "model/.gitignore").read_text().split() == ["secrets.env", ".*.safetensors"]
    for copy in (pickle.loads(pickle.dumps(estimator)), vlgbert.VLGBertClassifier.from_pretrained(tmp_path / "model")):
        assert copy.predict_proba(TEXTS[:5]) == pytest.approx(expected) and (copy.classes_ == NAMES).all()
    assert vlgbert.evaluate(tmp_path / "model", list(zip(TEXTS, LABELS, strict=True)))["training_rows"] == 60
    with pytest.raises(vlgbert.VLGBertError, match="holds a finished result"):
        estimator.save_pretrained(tmp_path / "model")
    assert estimator.predict_proba([None, ""]) == pytest.approx(np.full((2, 3), 1 / 3))
    with pytest.raises(NotFittedError):
        clone(estimator).predict(TEXTS)


@pytest.mark.parametrize(
    ("texts", "targets", "cause"),
    [
        (TEXTS, LABELS[:5], "60 texts and 5 targets"),
        (np.column_stack([TEXTS, TEXTS]), LABELS, "one column of texts"),
        (TEXTS, [[label] * (1 + index % 2) for index, label in enumerate(LABELS)], "0/1 matrix"),
        (TEXTS, np.array(["a", "A", "b"])[IDS], "differs by more than its spelling"),
    ],
)
def test_mistakes_are_named(estimator, texts, targets, cause):
    with pytest.raises(vlgbert.VLGBertError, match=cause):
        estimator.fit(texts, targets)
