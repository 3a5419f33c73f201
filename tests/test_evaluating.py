"""`evaluate`, abstaining and `embed`."""

import json
import shutil

import numpy as np
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st

import vlgbert
from vlgbert.classification.evaluation import calibration_bins
from vlgbert.classification.held_out import write_calibration
from vlgbert.cli.main import main
from vlgbert.corpora.schema import Schema
from vlgbert.inference.confidence import Abstention, Threshold, find_threshold


@given(
    st.lists(st.tuples(st.sampled_from([0.5, 0.6, 0.8, 0.9, 1.0]), st.booleans()), min_size=1),
    st.sampled_from([0.5, 0.75, 0.9]),
)
def test_the_threshold_is_the_lowest_that_reaches_the_precision(rows, precision):
    scores, right = map(np.array, zip(*rows, strict=True))
    reaching = [least for least in scores if right[scores >= least].mean() >= precision]
    assert find_threshold(scores, right, precision).min_score == min(reaching, default=None)


def test_calibration_and_the_bound_by_hand():
    bins = calibration_bins(np.array([0.52, 0.58, 0.9, 1.0]), np.array([False, True, True, True]))
    assert bins == [
        pytest.approx({"score": 0.55, "accuracy": 0.5, "rows": 2}),
        pytest.approx({"score": 0.95, "accuracy": 1, "rows": 2}),
    ]
    assert Threshold(0.9, 20, 20).lower_bound == pytest.approx(20 / (20 + 1.645**2))


def test_a_sure_score_does_not_carry_a_text_that_is_like_no_class():
    rule, kind = Abstention(0.9, min_logit=5), "single_label_classification"
    assert [rule.answers(np.array(logits), kind) for logits in ([9, 1], [2, -6], [9, 8])] == [True, False, False]


@pytest.mark.parametrize(("is_cosine", "bar"), [(True, 2), (False, None)])
def test_unfamiliar_is_below_all_but_a_hundredth_of_the_right_answers(tmp_path, is_cosine, bar):
    logits, targets = np.array([[-5, -9], *([best, 0] for best in range(1, 102))]), np.array([1, *[0] * 101])
    write_calibration(tmp_path, logits, targets, Schema(classes=["a", "b"]), is_cosine)
    assert json.loads((tmp_path / "calibration.json").read_text())["min_logit"] == bar


def test_evaluate_names_the_wrong_labels_by_their_rows(classifier, tmp_path, capsys):
    rows = [("the cat waits .", ""), *((f"big {text}", label) for text, label in toys.labelled_rows(30, seed=4))]
    rows[4], rows[7] = (rows[4][0], "food"), (rows[7][0], "food")
    assert main(["evaluate", str(classifier), str(toys.write_csv(tmp_path / "a.csv", rows))]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result["accuracy"] == pytest.approx(28 / 30) and "food taken for animal, 2 time(s)" in printed.err
    suspects = sorted((own["row"], own["label"], own["predicted_label"]) for own in result["suspects"])
    assert suspects == [(5, "food", "animal"), (8, "food", "animal")]
    (pair,) = result["confused_pairs"]
    assert {example["text"] for example in pair["examples"]} == {rows[4][0], rows[7][0]}
    assert result["coverage"][1] == {
        "precision": 0.9,
        "coverage": 1,
        "rows": 30,
        "min_score": pytest.approx(0.75, abs=0.25),
    }


def test_a_label_that_the_model_has_learnt_is_still_a_suspect(finetuning, tmp_path):
    rows = [*toys.labelled_rows(90), ("the dog sleeps . ? ! 7", "tool")]
    file = toys.write_csv(tmp_path / "a.csv", rows)
    vlgbert.finetune(tmp_path / "out", **{**finetuning, "train_file": file, "num_train_epochs": 15})
    result = vlgbert.evaluate(tmp_path / "out", file)
    assert (result["accuracy"], result["training_rows"], result["suspects"][0]["row"]) == (1, 91, 91)


def test_abstaining_keeps_each_row_and_counts_those_left(predictor, classifier, exported, tmp_path, capsys):
    nounless = [f"{first} {second}" for first in (*toys.ADJECTIVES, *toys.VERBS, "the") for second in toys.CHARACTERS]
    lowest, doubtful = min(zip(map(np.max, predictor.logits(nounless)), nounless, strict=True))
    texts = ["the dog sleeps .", doubtful, "", "the apple falls ."]
    scores = [row["score"] for row in predictor.predict(texts)]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    assert main(["predict", str(classifier), str(tmp_path / "a.jsonl"), "--min_score", str(scores[1] + 1e-4)]) == 0
    printed = capsys.readouterr()
    assert [json.loads(line)["label"] for line in printed.out.splitlines()] == ["animal", None, None, "food"]
    assert "2 of 4 rows (50%) are left for a person" in printed.err
    for folder in (classifier, exported):
        file = shutil.copytree(folder, tmp_path / folder.name) / "calibration.json"
        held_out = json.loads(file.read_text())
        assert 0 < held_out["min_logit"] < next(iter(predictor.logits(texts))).max()
        # Whether a toy model's own bar catches this text varies with the machine.
        held_out["scores"][-1] = 1 / 3  # Every score passes, so the bar alone decides.
        for bar, label in ((lowest + 0.01, None), (lowest - 0.01, predictor.predict(doubtful)[0]["label"])):
            file.write_text(json.dumps({**held_out, "min_logit": float(bar)}))
            rows = vlgbert.Predictor(file.parent).predict(texts[:3], precision=0.9)
            assert [row["label"] for row in rows] == ["animal", label, None]
    assert "Too few" not in capsys.readouterr().err
    predictor.predict(texts, precision=0.999)
    assert "Too few rows stand behind a precision of 99.9%" in capsys.readouterr().err


@pytest.mark.parametrize(
    "given", [{"precision": 95}, {"min_score": float("nan")}, {"precision": 0.9, "min_score": 0.5}]
)
def test_a_threshold_must_be_one_share(predictor, given):
    with pytest.raises(vlgbert.VLGBertError, match="between 0 and 1"):
        predictor.predict("dog", **given)


def test_embed_gives_the_vectors_of_sentence_transformers(classifier, pretrained, tmp_path):
    transformer = pytest.importorskip("sentence_transformers").SentenceTransformer
    texts = [text for text, _ in toys.labelled_rows(12)] + ["", "dog " * 100]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    for model in (classifier, pretrained):
        output = tmp_path / f"{model.name}.npy"
        assert main(["embed", str(model), str(tmp_path / "a.jsonl"), "--output_file", str(output)]) == 0
        assert np.load(output) == pytest.approx(transformer(str(model), trust_remote_code=True).encode(texts), abs=1e-5)


def test_embed_on_no_rows_and_on_an_export(predictor, exported, tmp_path):
    (tmp_path / "a.txt").touch()
    vlgbert.embed(predictor, tmp_path / "a.txt", output_file=tmp_path / "a.npy")
    assert np.load(tmp_path / "a.npy").shape == predictor.embed([]).shape == (0, 32)
    with pytest.raises(vlgbert.VLGBertError, match="is an export"):
        vlgbert.Predictor(exported).embed("dog")
