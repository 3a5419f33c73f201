"""`finetune` on small files, on named classes and on unlabelled rows."""

import json
import math
import random
from types import SimpleNamespace

import pytest
import torch
import toys
from scipy import stats

import vlgbert
from vlgbert.classification.direction_loss import on_sphere
from vlgbert.classification.labelled_data import LabelledData
from vlgbert.classification.planning import default_recipe, plan_epochs
from vlgbert.classification.starting_classifier import FinetuneSettings
from vlgbert.cli.main import main
from vlgbert.corpora.labels.class_names import as_words, read_classes
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification


@pytest.fixture
def small(finetuning, tmp_path):
    def train(rows, name="out", **settings):
        file = rows and toys.write_csv(tmp_path / f"{name}.csv", rows)
        given = {"recipe": "laptop", "model_name_or_path": finetuning["model_name_or_path"], "train_file": file}
        scores = vlgbert.finetune(tmp_path / name, **{**given, **settings})
        return scores, json.loads((tmp_path / name / "vlgbert.json").read_text())

    return train


def test_every_row_of_a_small_file_trains(classifier):
    manifest, held_out = (json.loads((classifier / name).read_text()) for name in ("vlgbert.json", "eval_results.json"))
    assert (manifest["data"]["train_rows"], manifest["data"]["validation_rows"]) == (240, 0)
    assert (held_out["estimate"], held_out["rows"]) == ("out-of-fold", 240)


def test_an_out_of_fold_interval_allows_for_the_rows_that_the_copies_lacked(small, tmp_path):
    generator = random.Random(0)  # Each word is one row's evidence, so every further row helps.
    words = {label: generator.sample(toys.VOCABULARY[5:41], 12) for label in "xyz"}
    scores, manifest = small(
        [(" ".join(generator.sample(words[label], 3)), label) for label in "xyz" * 16], max_steps=1
    )
    exact = stats.binomtest(round(scores["accuracy"] * scores["rows"]), scores["rows"]).proportion_ci()
    assert manifest["gain_from_rows"] > 0
    assert scores["accuracy_interval"] == pytest.approx([exact.low, exact.high + manifest["gain_from_rows"]])
    on_file = vlgbert.evaluate(tmp_path / "out", tmp_path / "out.csv")["out_of_fold"]
    assert on_file["accuracy_interval"] == pytest.approx(scores["accuracy_interval"])


def test_the_estimate_does_not_flatter_labels_that_are_noise(small, tmp_path):
    generator = random.Random(0)
    rows = [(" ".join(generator.choices(toys.VOCABULARY[5:], k=8)), generator.choice("xy")) for _ in range(120)]
    scores, _ = small(rows, learning_rate=3e-3, num_train_epochs=10)
    assert scores["accuracy"] < 0.65 and "An out-of-fold estimate" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize("held_out", [{}, {"validation_share": 0.3}])
def test_the_first_fit_is_kept_where_fine_tuning_does_harm(small, pretrained, tmp_path, held_out):
    scores, manifest = small(toys.labelled_rows(120), learning_rate=0.5, **held_out)
    assert not manifest["method"]["fine_tuned"] and scores["accuracy"] > 0.5
    assert scores["estimate"] == ("held-out" if held_out else "out-of-fold")
    before, after = (vlgbert.Predictor(folder).embed("the dog") for folder in (pretrained, tmp_path / "out"))
    assert (before == after).all()


def test_on_the_sphere_logits_follow_an_embedding_s_direction_and_not_its_length(classifier):
    model = VLGBertForSequenceClassification.from_pretrained(classifier)
    offset = torch.eye(model.config.hidden_size)[:1]

    def logits(distance):
        return model.classifier(model.centring(distance * offset - model.centring.bias))

    with on_sphere(model, radius=3):
        near, far = logits(0.5), logits(7)
    assert torch.allclose(near, logits(3), atol=1e-4) and torch.allclose(far, logits(3), atol=1e-4)
    assert not torch.allclose(logits(7), logits(3), atol=1e-2)


def test_a_few_rows_train_without_dropout_unless_it_is_asked_for(small, pretrained, tmp_path):
    def losses(name, **settings):
        small(toys.labelled_rows(24), name, max_steps=2, **settings)
        return json.loads((tmp_path / name / "eval_results.json").read_text())["loss"]

    rate = json.loads((pretrained / "config.json").read_text())["hidden_dropout_prob"]
    assert losses("default") == losses("none", dropout=0) != losses("asked", dropout=rate)
    assert json.loads((tmp_path / "default/config.json").read_text())["hidden_dropout_prob"] == rate


def test_no_epochs_give_the_probe_alone(small, pretrained, tmp_path):
    scores, manifest = small(toys.labelled_rows(120), num_train_epochs=0)
    assert (manifest["method"]["steps"], scores["rows"]) == (0, 120) and scores["accuracy"] > 0.5
    before, after = (vlgbert.Predictor(folder).embed("the dog") for folder in (pretrained, tmp_path / "out"))
    assert (before == after).all()
    with pytest.raises(vlgbert.VLGBertError, match="Nothing to train"):
        small(toys.labelled_rows(30), "second", num_train_epochs=0, first_fit=False)


@pytest.mark.parametrize(("width", "recipe"), [(None, "laptop"), (384, "laptop"), (768, "base")])
def test_the_default_recipe_suits_the_starting_model(width, recipe, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert", "hidden_size": width}))
    assert default_recipe(width and tmp_path) == recipe


def test_classes_are_enough_alone(pretrained, tmp_path, capsys):
    (tmp_path / "classes.txt").write_text("A1: the dog sleeps\nbanana\n")
    flags = {"recipe": "laptop", "model_name_or_path": pretrained, "classes_file": tmp_path / "classes.txt"}
    assert main(["finetune", "--output_dir", str(tmp_path / "out"), *toys.as_flags(flags)]) == 0
    assert json.loads(capsys.readouterr().out) == {"split": None, "rows": 0}
    predictor = vlgbert.Predictor(tmp_path / "out")
    assert [row["label"] for row in predictor.predict(["the dog sleeps", "banana"])] == ["A1", "banana"]
    assert "Calibration:** none" in (tmp_path / "out/README.md").read_text()
    (row,) = predictor.predict("dog", precision=0.9)
    assert row["label"] is None and "at least 22 checked rows" in row["reason"]

    checked = [(f"the dog sleeps {mark}", "A1") for mark in toys.CHARACTERS]
    vlgbert.calibrate(tmp_path / "out", toys.write_csv(tmp_path / "checked.csv", checked))
    assert vlgbert.Predictor(tmp_path / "out").predict("the dog sleeps", precision=0.9)[0]["label"] == "A1"
    assert "fitted on 36 checked rows" in (tmp_path / "out/README.md").read_text()


def test_one_row_a_class_trains_and_claims_no_score(small):
    scores, manifest = small([("the dog sleeps", "0"), ("the banana falls", "1")])
    assert scores["split"] is None and manifest["data"]["train_rows"] == 2


def test_retraining_keeps_what_it_knew_and_adds_a_class(small, classifier, tmp_path):
    rows = [*toys.labelled_rows(6, seed=5), *((f"{number} ? {number} !", "code") for number in range(4))]
    small(rows, model_name_or_path=classifier)
    texts, labels = zip(*toys.labelled_rows(60, seed=1), ("7 ? 7 !", "code"), strict=True)
    assert [row["label"] for row in vlgbert.Predictor(tmp_path / "out").predict(texts)] == list(labels)


def test_the_card_has_the_settings_that_ran(small, tmp_path):
    settings = small(toys.labelled_rows(30), max_seq_length=4000)[1]["settings"]
    assert (settings["learning_rate"], settings["num_train_epochs"], settings["max_seq_length"]) == (1e-4, 10, 64)
    assert "| num_train_epochs | 10 |" in (tmp_path / "out/README.md").read_text()


@pytest.mark.parametrize(("rows", "devices", "steps"), [(60, 1, 36), (60, 8, 36), (500, 8, 36), (50_000, 8, 782)])
def test_a_small_file_gets_as_many_steps_on_several_devices(rows, devices, steps):
    args = SimpleNamespace(
        train_batch_size=16, gradient_accumulation_steps=1, world_size=devices, num_train_epochs=2, learning_rate=1e-4
    )
    plan_epochs(args, FinetuneSettings(min_steps=100), {}, rows, classes=2)
    assert args.num_train_epochs * math.ceil(rows / 16 / devices) == steps


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"dataset_config_name": "x"}, "without --dataset_name"),
        ({"test_sheet": "x"}, "without --test_file"),
        ({"keep_syntax": False, "syntax_weight": 2}, "with --no_keep_syntax"),
        ({"learning_rate": 1e-3, "num_train_epochs": 0}, "with --num_train_epochs 0"),
        ({"min_steps": 500, "num_train_epochs": 1}, "with --num_train_epochs"),
    ],
)
def test_a_flag_without_effect_is_refused(small, settings, cause):
    with pytest.raises(vlgbert.VLGBertError, match=f"has no effect {cause}"):
        small(toys.labelled_rows(30), **settings)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *{
            "card_arrival": "card arrival",
            "cardArrival": "card arrival",
            "Sci/Tech": "sci tech",
            "体育": "体育",
        }.items(),
        *((code, "") for code in ("0", "A3", "LABEL_1", "class 2", "B", "true", "Other", "++")),
    ],
)
def test_names_are_read_as_words_and_codes_are_not(name, words):
    assert as_words(name) == words


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "billing: Charges, refunds\r\n\r\nlogin\r\n"),
        ("a.txt", "- billing - Charges, refunds\n- login\n"),
        ("a.tsv", "billing\tCharges, refunds\nlogin\t\n"),
        ("a.csv", '\ufeffdescription,label\n"Charges, refunds",billing\n,login\n'),
        ("a.csv", 'billing,"Charges, refunds"\nlogin,\n'),
        ("a.csv", 'name,owner,description\nbilling,Ann,"Charges, refunds"\nlogin,Bo,\n'),
        ("a.json", '{"billing": "Charges, refunds", "login": null}'),
        ("a.jsonl", '{"name": "billing", "description": "Charges, refunds"}\n{"name": "login"}\n'),
    ],
)
def test_files_of_classes(name, content, tmp_path):
    (tmp_path / name).write_text(content, encoding="utf-8", newline="")
    assert list(read_classes([], tmp_path / name).items()) == [("billing", "Charges, refunds"), ("login", "")]


@pytest.mark.parametrize(
    ("content", "labels", "unlabelled"),
    [
        ("id,text\n1,a dog\n2,a pear\n", [], ["a dog", "a pear"]),
        ("text,label\na dog,\na pear,\n", [], ["a dog", "a pear"]),
        ("text,label\na dog,Pets\na pear,\n", ["Pets"], ["a pear"]),
        ("text,label\na dog,0\na pear,1\na cat,-1\n", ["pets", "fruit"], ["a cat"]),
    ],
)
def test_classes_beside_a_file(content, labels, unlabelled, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    splits = LabelledData(train_file=tmp_path / "a.csv", classes=["pets", "fruit"], minus_one="hidden").load(
        None, 0, True
    )
    assert (splits.train.labels, splits.train.unlabelled, splits.names) == (labels, unlabelled, {0: "pets", 1: "fruit"})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"classes": ["A3", "B4"]}, "'A3' has no labelled row"),
        ({"classes": ["dog", "other"]}, "'other' has no labelled row"),
        ({"classes": ["dog", "Dog"]}, "only one class"),
        ({"classes": ["dog", "cat"], "first_fit": False}, "need --first_fit"),
        ({"classes": ["dog", "cat"], "learning_rate": 1e-3}, "no effect without labelled rows"),
        ({"classes_file": "absent.txt"}, "no such file"),
    ],
)
def test_classes_that_cannot_be_learnt_are_refused(small, settings, cause):
    with pytest.raises(vlgbert.VLGBertError, match=cause):
        small(None, **settings)
