"""A checkpoint works in a fresh process that cannot import this package, also after being saved from there."""

import json
from pathlib import Path

import hub_visitor
import numpy as np
import pytest
import toys

import vlgbert


@pytest.fixture(scope="module")
def seen(pretrained, classifier, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("visitor")
    options = {"cwd": scratch, "HF_MODULES_CACHE": str(scratch / "modules"), "HF_HUB_OFFLINE": "1"}
    return json.loads(toys.run(Path(hub_visitor.__file__), pretrained, classifier, scratch, **options).stdout)


@pytest.mark.parametrize(
    ("auto_class", "name"),
    [
        ("AutoModel", "VLGBertModel"),
        ("AutoModelForPreTraining", "VLGBertForSyntaxPrediction"),
        ("AutoModelForMaskedLM", "VLGBertForMaskedLM"),
        ("AutoModelForTokenClassification", "VLGBertForTokenClassification"),
        ("AutoModelForSequenceClassification", "VLGBertForSequenceClassification"),
    ],
)
def test_each_auto_class_reproduces_the_outputs(seen, pretrained, classifier, auto_class, name):
    folder = classifier if "Sequence" in name else pretrained
    hub_visitor.torch.manual_seed(0)
    inputs = vlgbert.VLGBertTokenizer.from_pretrained(folder)(hub_visitor.TEXT, return_tensors="pt")
    output = getattr(vlgbert, name).from_pretrained(folder)(**inputs)
    expected = output[hub_visitor.MAIN_OUTPUTS[auto_class]].flatten()[:20]
    assert seen["config"] == "VLGBertConfig"
    for loaded_as, values in seen[auto_class]:
        assert loaded_as == name
        assert np.array(values) == pytest.approx(expected.detach().numpy(), abs=1e-4)


def test_the_pipelines_agree_with_the_package(seen, predictor):
    (predicted,), (explained,) = predictor.predict(hub_visitor.TEXT), vlgbert.explain_texts(predictor, hub_visitor.TEXT)
    for results in seen["pipelines"]:
        assert results["text-classification"] == [{**predicted, "score": pytest.approx(predicted["score"], abs=1e-5)}]
        for theirs, ours in zip(results["text-explanation"]["words"], explained["words"], strict=True):
            assert theirs == {**ours, "contribution": pytest.approx(ours["contribution"], abs=1e-4)}
        assert results["text-explanation"]["words"][2]["concept"]["synset"] == "axolotl.n.01"
        first, second = results["dependency-parsing"]
        assert first["words"] == ["The", "old", "axolotl", "ca", "n't", "sleep", "."]
        assert (second["offsets"][0], second["heads"]) == ([29, 32], [3, 3, 4, 0, 4])


def test_pipelines_read_whole_texts_and_refuse_what_they_cannot_do(seen, predictor):
    expected = [
        {**row, "score": pytest.approx(row["score"], abs=1e-4)} for row in predictor.predict(hub_visitor.LONG_TEXTS)
    ]
    for results in seen["odd_texts"]:
        assert results["long"] == [expected] * 3
        assert results["unreadable"] == predictor.predict(["", "", ""])
        assert ["cannot abstain" in refusal for refusal in results["refusals"]] == [True, True]


def test_the_stock_classifier_refuses_weights_that_it_would_misread(classifier):
    with pytest.raises(RuntimeError, match="mismatch"):
        hub_visitor.transformers.BertForSequenceClassification.from_pretrained(classifier)


def test_the_parser_takes_given_words_and_empty_text(seen):
    (sentence,), nothing = seen["given_words"]
    assert (sentence["heads"], sentence["relations"], nothing) == ([2, 3, 0, 3], ["det", "nsubj", "root", "punct"], [])


@pytest.mark.parametrize("auto_class", ["AutoModel", "AutoTokenizer"])
def test_a_visitor_with_transformers_4_is_told_which_version_is_needed(classifier, auto_class, tmp_path):
    load = f"transformers.{auto_class}.from_pretrained(sys.argv[1], trust_remote_code=True)"
    pretend = "sys.modules['transformers'].__version__ = '4.57.1'"
    script = f"import sys, transformers; transformers.{auto_class}; {pretend}; {load}"
    done = toys.run("-c", script, classifier, check=False, HF_MODULES_CACHE=str(tmp_path))
    assert "needs transformers 5.20 or later, not 4.57.1" in done.stderr.splitlines()[-1]
