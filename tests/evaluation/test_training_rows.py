"""No score comes from a row that the model, or any ancestor, has learnt."""

import json
import shutil

import pytest
import toys

import vlgbert
from vlgbert.cli.main import main

FIRST, SECOND, THIRD = toys.labelled_rows(240), toys.unseen_rows(60, seed=1), toys.unseen_rows(30, seed=2)
RELEASED = toys.DATA.parent / "released" / "bc9833a"


def retrain(start, rows, folder, **settings):
    file = str(toys.write_csv(folder.with_suffix(".csv"), rows))
    return vlgbert.finetune(
        folder, recipe="laptop", model_name_or_path=str(start), train_file=file, max_steps=2, **settings
    )


@pytest.fixture(scope="module")
def child(classifier, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lineage") / "child"
    assert retrain(classifier, [*FIRST[:30], *SECOND], folder)["rows"] == len(SECOND)
    return folder


def test_a_grandparent_s_rows_are_not_scored(child, tmp_path):
    assert retrain(child, [*FIRST, *SECOND, *THIRD], tmp_path / "a")["rows"] == len(THIRD)
    assert retrain(child, [*FIRST, *SECOND], tmp_path / "b") == {"split": None, "rows": 0}
    assert not (tmp_path / "b/calibration.json").exists()
    assert vlgbert.evaluate(tmp_path / "a", tmp_path / "a.csv")["out_of_fold"]["rows"] == len(THIRD)


def test_the_validation_split_is_cut_from_new_rows(classifier, tmp_path):
    scores = retrain(classifier, [*FIRST, *SECOND], tmp_path / "out", validation_share=0.1)
    assert (scores["estimate"], scores["rows"]) == ("held-out", 30)
    result = vlgbert.evaluate(tmp_path / "out", tmp_path / "out.csv")
    assert (result["training_rows"], result["rows"]) == (270, 30)


def test_learnt_rows_of_a_test_file_are_left_out(child, tmp_path):
    new = toys.unseen_rows(9, seed=3)
    test_file = toys.write_csv(tmp_path / "test.csv", [*FIRST[100:120], *THIRD[:5], *new])
    assert retrain(child, THIRD, tmp_path / "out", test_file=str(test_file))["rows"] == len(new)


def test_pretraining_hands_on_what_a_classifier_learnt(classifier, pretraining, tmp_path):
    vlgbert.pretrain(tmp_path / "encoder", **{**pretraining, "model_name_or_path": str(classifier), "max_steps": 1})
    assert retrain(tmp_path / "encoder", [*FIRST, *THIRD], tmp_path / "out")["rows"] == len(THIRD)


def test_a_published_copy_says_that_its_training_rows_are_unknown(classifier, exported, tmp_path, capsys):
    copy = shutil.copytree(classifier, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    file = classifier.parent / "train.csv"
    assert [vlgbert.evaluate(model, file)["training_rows"] for model in (classifier, exported)] == [240, 240]
    capsys.readouterr()
    assert main(["evaluate", str(copy), str(file)]) == 0
    printed = capsys.readouterr()
    assert (
        json.loads(printed.out)["training_rows"] is None
        and "Training rows" in printed.err
        and " unknown\n" in printed.err
    )
    assert retrain(copy, FIRST[:60], tmp_path / "out")["split"] is None


def test_a_training_file_s_coverage_and_summary_are_out_of_fold(finetuning, tmp_path, capsys):
    noise = [(text, "xy"[index * 7 % 5 % 2]) for index, (text, _) in enumerate(toys.unseen_rows(60))]
    file = toys.write_csv(tmp_path / "a.csv", noise)
    vlgbert.finetune(tmp_path / "out", **{**finetuning, "train_file": str(file)})
    assert main(["evaluate", str(tmp_path / "out"), str(file), "--html", str(tmp_path / "a.html")]) == 0
    printed = capsys.readouterr()
    result, estimate = json.loads(printed.out), json.loads((tmp_path / "out/eval_results.json").read_text())
    assert result["out_of_fold"]["accuracy"] == estimate["accuracy"] < result["accuracy"]
    assert [level["coverage"] for level in result["coverage"]] == [0] * 5
    around = f"around {estimate['accuracy']:.1%}"
    assert around in printed.err and around in (tmp_path / "a.html").read_text()
    assert vlgbert.explain_file(tmp_path / "out", file, max_rows=1)["accuracy"] == estimate["accuracy"]


@pytest.mark.skipif(not RELEASED.exists(), reason="needs the released folder beside the public data; set VLGBERT_DATA")
def test_models_of_format_1_get_the_same_care(tmp_path):
    file = RELEASED / "train.csv"
    assert [vlgbert.evaluate(RELEASED / name, file)["training_rows"] for name in ("classifier", "export")] == [
        240,
        None,
    ]
    settings = {"recipe": "laptop", "train_file": str(file), "max_steps": 1}
    assert vlgbert.finetune(tmp_path / "out", model_name_or_path=str(RELEASED / "classifier"), **settings)["rows"] == 0
    for name in ("classifier", "export"):
        predictor = vlgbert.Predictor(RELEASED / name)
        assert [row["label"] for row in predictor.predict([""]) + predictor.predict("dog", precision=0.99)] == [
            None
        ] * 2
        start, whole = predictor.logits(["the " * 99, "the " * 99 + ". the old red dog sleeps ."])
        assert start != pytest.approx(whole, abs=0.01)
