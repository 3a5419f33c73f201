"""`export --plain`, used as someone would who has no vlgbert and trusts no remote code."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
import toys
from onnx.reference import ReferenceEvaluator
from scipy.special import softmax
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

import vlgbert
from vlgbert.cli.main import main

TEXTS = [text for text, _ in toys.labelled_rows(6, seed=2)] + ["dog", "the [SEP] cat can't"]


@pytest.fixture(scope="module")
def plain(classifier, tmp_path_factory):
    assert (
        main(["export", str(classifier), "--plain", "--output_dir", str(folder := tmp_path_factory.mktemp("x"))]) == 0
    )
    return folder


def probabilities(predictor):
    rows = predictor.predict(TEXTS, top_k=len(predictor.labels))
    scores = [{top["label"]: top["score"] for top in row["top"]} for row in rows]
    return np.array([[row[label] for label in predictor.labels] for row in scores])


def test_the_graph_gives_predict_s_probabilities_in_a_runtime_of_standard_operators(plain, predictor):
    graph = onnx.load(plain / "model.onnx")
    assert {node.domain for node in graph.graph.node} == {""} and not graph.functions
    inputs = AutoTokenizer.from_pretrained(plain, trust_remote_code=False)(TEXTS, padding=True, return_tensors="np")
    assert {node.name for node in graph.graph.input} == set(inputs)
    (logits,) = ReferenceEvaluator(graph).run(None, dict(inputs))
    assert softmax(logits, axis=1) == pytest.approx(probabilities(predictor), abs=1e-4)


def test_the_card_s_snippets_run_without_our_code(plain, predictor):
    assert not list(plain.rglob("*.py")) and not any("auto_map" in path.read_text() for path in plain.rglob("*.json"))
    card = (plain / "README.md").read_text()
    snippets = re.findall("```python\n(.*?)```", card, re.DOTALL)
    last = f"print(SentenceTransformer('.').encode({TEXTS}).tolist())"
    script = "\n".join(["import sys; sys.modules['vlgbert'] = None", *snippets, last])
    label, *_, logits = toys.run("-c", script, cwd=plain, HF_HUB_OFFLINE="1").stdout.splitlines()
    assert label == predictor.predict("The old dog stole a banana from the kitchen.")[0]["label"]
    assert softmax(json.loads(logits), axis=1) == pytest.approx(probabilities(predictor), abs=1e-4)
    assert f"once it is over {predictor.windows.longest} tokens" in card


def test_calibrating_changes_the_graph_and_the_weights_alike(plain, predictor, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "model")
    assert vlgbert.calibrate(folder, toys.write_csv(tmp_path / "a.csv", toys.unseen_rows(60)))["temperature"] != 1
    ours = vlgbert.Predictor(folder)
    assert not ours.parses and probabilities(ours) != pytest.approx(probabilities(predictor), abs=1e-4)
    stock = SentenceTransformer(str(folder), device="cpu").encode(TEXTS)
    assert stock == pytest.approx(np.array(list(ours.logits(TEXTS))), abs=1e-3)


def test_an_estimator_saves_the_subfolders_too(plain, tmp_path):
    vlgbert.VLGBertClassifier.from_pretrained(plain).save_pretrained(tmp_path)
    assert (tmp_path / "encoder/model.safetensors").read_bytes() == (plain / "encoder/model.safetensors").read_bytes()


def test_int8_keeps_to_standard_operators(classifier, tmp_path):
    assert vlgbert.export(classifier, tmp_path, plain=True, int8=True)["largest_score_difference"] < 0.1
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert {node.domain for node in nodes} == {""} and "MatMulInteger" in {node.op_type for node in nodes}


def test_a_parser_is_refused(pretrained, tmp_path):
    with pytest.raises(vlgbert.VLGBertError, match="--plain keeps only labels"):
        vlgbert.export(pretrained, tmp_path, plain=True)
