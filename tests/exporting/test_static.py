"""`export --layers 0`."""

import json
import re

import numpy as np
import onnx
import pytest
import torch
import toys

import vlgbert
from vlgbert.exporting.static import StaticClassifier, distil_static

TEXTS = [text for text, _ in toys.labelled_rows(400, seed=5)]
NEW = [text for text, _ in toys.labelled_rows(60, seed=6)]


@pytest.fixture(scope="module")
def static(classifier, tmp_path_factory):
    (file := tmp_path_factory.mktemp("texts") / "texts.txt").write_text("\n".join(TEXTS))
    check = vlgbert.export(classifier, folder := tmp_path_factory.mktemp("static"), layers=0, train_file=file)
    assert set(check) == {"megabytes", "texts", "same_labels", "largest_score_difference", "times_as_fast"}
    assert check["same_labels"] > 0.9
    return folder


def test_it_gives_its_source_s_labels_whatever_the_batch(static, predictor):
    student = vlgbert.Predictor(static)
    ours, theirs = (np.array([row["label"] for row in each.predict(NEW)]) for each in (student, predictor))
    assert (ours == theirs).mean() > 0.9 and not student.parses and student.stored.heads == {"label"}
    texts = [*NEW[:5], "dog", "the truck waits . " * 50]
    alone = [next(student.logits(text)) for text in texts]
    assert np.array(list(student.logits(texts))) == pytest.approx(np.array(alone), abs=1e-4)
    assert {node.domain for node in onnx.load(static / "model.onnx").graph.node} == {""}


def test_it_runs_in_the_light_install_and_by_its_card(static, predictor):
    barred = ["torch", "transformers", "spacy", "datasets", "scipy", "sklearn", "onnx"]
    card = re.search("```python\n(.*?)```", (static / "README.md").read_text(), re.DOTALL)[1]
    ours = "import vlgbert; print(json.dumps(vlgbert.Predictor('.').predict([text, 'the dog sleeps .'])))"
    script = f"import sys; sys.modules.update(dict.fromkeys({barred}))\n{card}\n{ours}"
    by_card, predictions = toys.run("-c", script, cwd=static).stdout.splitlines()
    assert [row["label"] for row in json.loads(predictions)] == [by_card, "animal"]


def test_it_abstains_until_it_is_calibrated(static, tmp_path):
    assert not any(row["label"] for row in vlgbert.Predictor(static).predict(NEW, precision=0.8))
    vlgbert.calibrate(static, toys.write_csv(tmp_path / "a.csv", toys.unseen_rows(60)))
    assert any(row["label"] for row in vlgbert.Predictor(static).predict(NEW, precision=0.8))


def test_training_and_inference_compute_the_same_sum_and_it_depends_on_word_order():
    torch.manual_seed(0)
    student = StaticClassifier(torch.randn(9, 4), torch.nn.Linear(4, 2))
    torch.nn.init.normal_(student.table.weight)
    ids = torch.tensor([[1, 2, 3, 4], [1, 3, 2, 4], [5, 6, 0, 0]])
    trained, run = (student.train(mode)(ids, (ids > 0).long()) for mode in (True, False))
    torch.testing.assert_close(trained, run)
    assert not torch.allclose(run[0], run[1], atol=1e-3)


@pytest.mark.parametrize("problem_type", ["regression", "multi_label_classification"])
def test_other_tasks_are_imitated_in_their_own_units(classifier, problem_type, tmp_path):
    source = vlgbert.Predictor(classifier)
    model, is_regression = source.model, problem_type == "regression"
    if is_regression:
        model.classifier.weight.data = 1000 * model.classifier.weight[:1]
        model.classifier.bias.data = torch.tensor([[1e5]])
        model.config.num_labels = 1
    model.config.problem_type = problem_type
    model.save_pretrained(tmp_path)
    source.tokenizer.save_pretrained(tmp_path)
    source = vlgbert.Predictor(tmp_path)
    inputs = source.tokenizer(NEW, padding=True, return_tensors="pt")
    found = distil_static(source, TEXTS, 150)(inputs["input_ids"], inputs["attention_mask"]).detach().numpy()
    expected = np.array(list(source.logits(NEW)))
    assert np.square(found - expected).mean() < 0.2 * expected.var(axis=0).mean()
