"""`evaluate`, abstaining and `embed`."""

import json
import shutil

import numpy as np
import pytest
import toys

import vlgbert
from vlgbert.cli.main import main
from vlgbert.corpora.tasks import SingleLabel
from vlgbert.evaluation.error_analysis import calibration_bins
from vlgbert.inference.confidence import LOW_SCORE, OUT_OF_DISTRIBUTION, Abstention, Calibration
from vlgbert.windows_vlgbert import NOTHING_TO_READ


def test_calibration_bins_by_hand():
    bins = calibration_bins(np.array([0.52, 0.58, 0.9, 1.0]), np.array([False, True, True, True]))
    assert bins == [
        pytest.approx({"score": 0.55, "accuracy": 0.5, "rows": 2}),
        pytest.approx({"score": 0.95, "accuracy": 1, "rows": 2}),
    ]


def test_a_sure_score_does_not_carry_a_text_that_is_like_no_class():
    reasons = [Abstention(0.9, min_logit=5).reason(np.array(row), SingleLabel()) for row in ([9, 1], [2, -6], [9, 8])]
    assert reasons == [None, OUT_OF_DISTRIBUTION, LOW_SCORE]


@pytest.mark.parametrize(("is_cosine", "bar"), [(True, 2), (False, None)])
def test_unfamiliar_is_below_all_but_a_hundredth_of_the_right_answers(is_cosine, bar):
    logits, targets = np.array([[-5, -9], *([best, 0] for best in range(1, 102))]), np.array([1, *[0] * 101])
    assert Calibration.of(logits, targets, SingleLabel(), is_cosine).min_logit == bar


def test_evaluate_names_the_wrong_labels_by_their_rows(classifier, tmp_path, capsys):
    rows = [("the cat waits .", ""), *toys.unseen_rows(30, seed=4)]
    rows[4], rows[7] = (rows[4][0], "food"), (rows[7][0], "food")
    assert main(["evaluate", str(classifier), str(toys.write_csv(tmp_path / "a.csv", rows))]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result["accuracy"] == pytest.approx(28 / 30) and "food taken for animal, 2 time(s)" in printed.err
    suspects = sorted((row["row"], row["label"], row["predicted_label"]) for row in result["suspects"])
    assert suspects == [(5, "food", "animal"), (8, "food", "animal")]
    (pair,) = result["confused_pairs"]
    assert {example["text"] for example in pair["examples"]} == {rows[4][0], rows[7][0]}
    # 28 right of 30 is 93%, but so few rows guarantee only 80%.
    assert [(level["precision"], level["coverage"]) for level in result["coverage"][:2]] == [(0.8, 1), (0.9, 0)]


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
    rows = [(row["label"], row.get("reason")) for row in map(json.loads, printed.out.splitlines())]
    assert rows == [("animal", None), (None, LOW_SCORE), (None, NOTHING_TO_READ), ("food", None)]
    assert f"1 of 4 rows (25%) have no label: {LOW_SCORE}" in printed.err
    for folder in (classifier, exported):
        file = shutil.copytree(folder, tmp_path / folder.name) / "calibration.json"
        held_out = json.loads(file.read_text())
        assert held_out["min_logit"] < next(iter(predictor.logits(texts))).max()
        # Whether a toy model's own bar catches this text varies with the machine.
        held_out["scores"][-1] = 1 / 3  # Every score passes, so the bar alone decides.
        for bar, label in ((lowest + 0.01, None), (lowest - 0.01, predictor.predict(doubtful)[0]["label"])):
            file.write_text(json.dumps({**held_out, "min_logit": float(bar)}))
            rows = vlgbert.Predictor(file.parent).predict(texts[:3], precision=0.9)
            assert [row["label"] for row in rows] == ["animal", label, None]


@pytest.mark.parametrize(
    "options", [{"precision": 95}, {"min_score": float("nan")}, {"precision": 0.9, "min_score": 0.5}]
)
def test_a_threshold_must_be_one_share(predictor, options):
    with pytest.raises(vlgbert.VLGBertError, match="between 0 and 1"):
        predictor.predict("dog", **options)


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
