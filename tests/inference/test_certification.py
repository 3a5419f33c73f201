"""`--precision` is a guarantee, and `calibrate` supplies the rows behind it."""

import json
import re
import shutil

import numpy as np
import pytest
import toys
from scipy import stats

import vlgbert
from vlgbert.cli.main import main
from vlgbert.inference.certification import allowed_errors, certify, fewest_rows, rows_needed


@pytest.mark.parametrize("precision", [0.5, 0.8, 0.95, 0.99])
def test_allowed_errors_are_those_of_an_exact_binomial_test(precision):
    for rows, errors in enumerate(allowed_errors(3000, precision), start=1):
        assert stats.binom.cdf(errors, rows, 1 - precision) <= 0.1 < stats.binom.cdf(errors + 1, rows, 1 - precision)


def test_it_takes_45_right_answers_to_guarantee_95_percent():
    scores = np.linspace(0.9, 1, 45)
    assert fewest_rows(0.95) == 45 and certify(scores, np.ones(45, bool), 0.95).min_score == 0.9
    assert certify(scores[1:], np.ones(44, bool), 0.95) is None
    assert rows_needed(scores[:20], np.ones(20, bool), 0.95) == 45


def test_rows_with_one_score_are_answered_together():
    assert certify(np.full(100, 0.9), np.arange(100) < 60, 0.9) is None


@pytest.mark.parametrize("rows", [100, 2000])
@pytest.mark.parametrize("overconfidence", [0, 0.04])
def test_the_true_precision_falls_short_in_at_most_one_run_of_ten(rows, overconfidence):
    generator, short, answered = np.random.default_rng(0), 0, []
    population = np.sort(generator.beta(4, 0.6, 50_000))
    for _ in range(400):
        scores = generator.choice(population, rows)
        threshold = certify(scores, generator.random(rows) < scores - overconfidence, 0.9)
        chosen = population[population >= (threshold.min_score if threshold else 2)]
        short += bool(len(chosen)) and chosen.mean() - overconfidence < 0.9
        answered.append(len(chosen) / len(population))
    assert short <= stats.binom.ppf(0.99, 400, 0.1) and np.mean(answered) > (0.6 if rows == 2000 else 0.15)


def test_too_few_rows_answer_nothing_and_say_how_many_would_do(predictor):
    (row,) = predictor.predict("the dog sleeps .", precision=0.999)
    needed = re.fullmatch(r"\d+ checked rows are too few to guarantee 99.9%, and about (.*) would do", row["reason"])[1]
    assert row["label"] is None and 1 <= int(needed.replace(",", "")) / fewest_rows(0.999) <= 5


def test_copies_of_a_text_are_one_piece_of_evidence(classifier, tmp_path):
    file = toys.write_csv(tmp_path / "a.csv", toys.unseen_rows(3) * 50)
    assert [level["rows"] for level in vlgbert.evaluate(classifier, file)["coverage"]] == [0] * 5


def test_calibrate_changes_scores_but_no_label(classifier, predictor, tmp_path, capsys):
    folder = shutil.copytree(classifier, tmp_path / "model")
    (folder / "README.md").write_text((folder / "README.md").read_text() + "My own note.\n")
    new = toys.unseen_rows(90)
    new[:30:3] = [(text, "tool") for text, _ in new[:30:3]]
    file = toys.write_csv(tmp_path / "a.csv", [*toys.labelled_rows(12), *new])
    assert main(["calibrate", str(folder), str(file)]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert (
        result["rows"] == 90 and "12 row(s) are left out, because the model has learnt them (lines 2, 3," in printed.err
    )

    calibrated, texts = vlgbert.Predictor(folder), [*(text for text, _ in new), "the dog . the cat falls . " * 30]
    before, after = (np.array(list(each.logits(texts))) for each in (predictor, calibrated))
    assert result["temperature"] > 1.2 and after == pytest.approx(before / result["temperature"], abs=1e-3)
    for level in result["coverage"]:
        answered = [row for row in calibrated.predict(texts[:-1], precision=level["precision"]) if row["label"]]
        assert len(answered) == pytest.approx(level["rows"], abs=2)
    assert result["coverage"][0]["rows"] > 0 and not result["coverage"][-1]["rows"]
    card = (folder / "README.md").read_text()
    assert "fitted on 90 checked rows" in card and card.endswith("My own note.\n")


def test_calibrate_refuses_training_rows_and_leaves_the_model_as_it_was(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "model")
    with pytest.raises(vlgbert.VLGBertError, match="has learnt them"):
        vlgbert.calibrate(folder, classifier.parent / "train.csv")
    assert (folder / "model.safetensors").read_bytes() == (classifier / "model.safetensors").read_bytes()


def test_a_loaded_model_keeps_its_own_calibration(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "model")
    predictor = vlgbert.Predictor(folder)
    (folder / "calibration.json").write_text(json.dumps({"scores": [], "right": [], "min_logit": None}))
    assert predictor.predict("the dog sleeps .", precision=0.8)[0]["label"] == "animal"
