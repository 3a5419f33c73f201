import json
import math
import shutil

import datasets
import numpy as np
import pytest
import torch
import toys
from huggingface_hub import ModelCard
from safetensors.torch import load_file, save_file
from scipy import special
from transformers import AutoTokenizer, DistilBertConfig, DistilBertModel, TrainingArguments, pipeline

import vlgbert
from vlgbert.classification import cached_encoder
from vlgbert.classification.auxiliary_syntax import add_parser_trees
from vlgbert.classification.starting_classifier import FinetuneSettings, load_classifier
from vlgbert.cli.main import main
from vlgbert.corpora.schema import Schema
from vlgbert.evaluation.metrics import fit_temperature, score
from vlgbert.grounding import ground
from vlgbert.hub.stored import StoredModel
from vlgbert.pretraining import starting_model


def test_table_1_s_metrics_by_hand():
    logits = np.eye(3)[[0, 0, 1, 1, 1, 0]]
    scores = score(logits, np.array([0, 0, 0, 1, 2, -1]), Schema(classes=["a", "b", "c"]))
    assert scores["accuracy"] == 0.5 and scores["accuracy_interval"] == pytest.approx([0.1181, 0.8819], abs=1e-4)
    assert scores["per_class"]["a"] == pytest.approx({"precision": 2 / 3, "recall": 2 / 3, "f1": 2 / 3, "support": 3})
    assert scores["per_class"]["b"] == pytest.approx({"precision": 1 / 3, "recall": 1, "f1": 0.5, "support": 1})
    assert scores["confusion"] == [[2, 1, 0], [0, 1, 0], [0, 1, 0]]


def test_calibration_finds_a_planted_temperature():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(5000, 3))
    targets = generator.multinomial(1, special.softmax(logits, axis=1)).argmax(axis=1)
    assert fit_temperature(3 * logits, targets, Schema().task) == pytest.approx(3, rel=0.06)


def test_the_saved_model_gives_the_reported_scores(classifier, predictor):
    results = json.loads((classifier / "test_results.json").read_text())
    learnt = set(toys.labelled_rows(240))
    texts, labels = zip(*(row for row in toys.labelled_rows(60, seed=1) if row not in learnt), strict=True)
    assert 20 < results["rows"] == len(texts) < 60
    ranked = [{item["label"]: item["score"] for item in row["top"]} for row in predictor.predict(texts, top_k=3)]
    assert results["accuracy"] > 0.95 and set(results["per_class"]) == set(toys.NOUNS)
    assert np.mean([-math.log(row[label]) for row, label in zip(ranked, labels, strict=True)]) == pytest.approx(
        results["loss"], rel=1e-3
    )
    assert json.loads((classifier / "vlgbert.json").read_text())["temperature"] != pytest.approx(1, abs=0.05)
    assert (classifier / "confusion.png").read_bytes().startswith(b"\x89PNG")


def test_the_card_carries_the_metrics(classifier):
    card, results = ModelCard.load(classifier / "README.md"), json.loads((classifier / "test_results.json").read_text())
    first = card.data.eval_results[0]
    assert (first.metric_type, first.metric_value, first.dataset_split) == ("accuracy", results["accuracy"], "test")
    assert "| animal |" in card.text and str(classifier.parent) not in card.content


def test_the_classifier_still_parses_unless_told_not_to(predictor, finetuning, tmp_path):
    trees = toys.sentences(30, seed=2)
    parsed = predictor.parse([tree["words"] for tree in trees])
    assert [sentence["heads"] for (sentence,) in parsed] == [tree["heads"] for tree in trees]
    vlgbert.finetune(tmp_path, keep_syntax=False, max_steps=1, **finetuning)
    with pytest.raises(vlgbert.VLGBertError, match="no syntax head"):
        vlgbert.Predictor(tmp_path).parse("dog")


def test_multi_label(finetuning, tmp_path):
    rows = [
        {"text": text, "tags": [label] * (label != "tool") + ["red"] * ("red" in text)}
        for text, label in toys.labelled_rows(240)
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {**finetuning, "train_file": tmp_path / "a.jsonl", "num_train_epochs": 12, "class_weights": True}
    assert vlgbert.finetune(tmp_path / "out", **settings)["micro_f1"] > 0.9
    found = vlgbert.Predictor(tmp_path / "out").predict(["the red dog sleeps .", "the old truck waits ."])
    assert [sorted(row["label"]) for row in found] == [["animal", "red"], []]


def test_regression_answers_in_the_target_s_own_units(finetuning, tmp_path):
    prices = {"animal": 1000.5, "food": 1200.5, "tool": 1900.5}
    path = toys.write_csv(
        tmp_path / "a.csv", [(text, prices[label]) for text, label in toys.labelled_rows(240)], ("text", "price")
    )
    scores = vlgbert.finetune(tmp_path / "out", **{**finetuning, "train_file": path, "num_train_epochs": 15})
    texts, labels = zip(*toys.labelled_rows(30, seed=1), strict=True)
    rows = vlgbert.Predictor(tmp_path / "out").predict(texts)
    predicted, true = [row["score"] for row in rows], [prices[label] for label in labels]
    # Answering the mean misses by 355, and confusing the two nearest prices by 67 on average.
    assert np.corrcoef(predicted, true)[0, 1] > 0.95 and np.abs(np.subtract(predicted, true)).mean() < 50
    assert scores["mae"] < 355 / 2 and {row["label"] for row in rows} == {"price"}
    assert vlgbert.explain_texts(tmp_path / "out", "the old truck waits .")[0]["probabilities"] is None


def test_a_hub_dataset_of_pairs_with_hidden_test_labels(finetuning, tmp_path, capsys):
    names = ["tool", "animal", "<b>|food"]
    features = datasets.Features(
        first=datasets.Value("string"), second=datasets.Value("string"), label=datasets.ClassLabel(names=names)
    )
    rows = [
        {"first": "the old one", "second": text, "label": (index + 1) % 3}
        for index, (text, _) in enumerate(toys.labelled_rows(240))
    ]
    datasets.Dataset.from_list(rows, features).to_parquet(tmp_path / "data/train.parquet")
    datasets.Dataset.from_list([{**rows[0], "label": -1}], features).to_parquet(tmp_path / "data/test.parquet")
    data = {
        "train_file": None,
        "dataset_name": str(tmp_path / "data"),
        "text_column": ["first", "second"],
        "text_pair": True,
    }
    results = vlgbert.finetune(tmp_path / "out", **{**finetuning, **data})
    assert (results["split"], list(results["per_class"])) == ("validation", names) and results["accuracy"] > 0.9
    assert "no labelled row" in capsys.readouterr().err
    assert "| &#60;b&#62;&#124;food |" in (tmp_path / "out/README.md").read_text()
    vlgbert.predict(tmp_path / "out", dataset_name=str(tmp_path / "data"))
    assert json.loads(capsys.readouterr().out)["label"] == "animal"
    (explanation,) = vlgbert.explain_texts(tmp_path / "out", [("the old one", "the dog sleeps .")])
    assert max(explanation["words"], key=lambda word: word["contribution"])["text"] == "dog"


def test_another_architecture_gets_the_same_treatment(finetuning, bert, tmp_path):
    torch.manual_seed(0)
    DistilBertModel(
        DistilBertConfig(vocab_size=len(toys.VOCABULARY), dim=32, n_layers=1, n_heads=2, hidden_dim=64)
    ).save_pretrained(tmp_path / "base")
    AutoTokenizer.from_pretrained(bert, model_input_names=["input_ids", "attention_mask"]).save_pretrained(
        tmp_path / "base"
    )
    own = {"model_name_or_path": str(tmp_path / "base"), "num_train_epochs": 12}
    assert vlgbert.finetune(tmp_path / "out", **{**finetuning, **own})["accuracy"] > 0.9
    text = "the [SEP] dog sleeps"
    (ours,), (theirs,) = (
        vlgbert.Predictor(tmp_path / "out").predict(text),
        pipeline("text-classification", model=str(tmp_path / "out"))(text),
    )
    assert ours == {"label": theirs["label"], "score": pytest.approx(theirs["score"], abs=1e-5)}
    (explanation,) = vlgbert.explain_texts(tmp_path / "out", "the old dog sleeps")
    assert (explanation["arcs"], explanation["adjacency"], explanation["words"][2]["concept"]) == ([], None, None)
    assert "Strongest words" in explanation.to_html() and "attach" not in explanation.to_html()


def test_missing_stages_are_built_once(bert, table_folder, finetuning, tmp_path, monkeypatch, capsys):
    (tmp_path / "tiny.toml").write_text(
        f"[pretrain]\nmodel_name_or_path = '{bert}'\nmax_seq_length = 64\n[finetune]\nmax_steps = 2"
    )
    monkeypatch.setattr(starting_model, "find_table", lambda _: table_folder)
    for name in ("_SENTENCES", "_HELD_OUT_SENTENCES"):
        monkeypatch.setattr(cached_encoder, name, 20)
    monkeypatch.setenv("VLGBERT_CACHE", str(tmp_path / "cache"))
    told = []
    odd = [("the  dog\n\tsleeps \u200b . Don't\xa0wait", "animal"), ("\x07", "food"), ("dog " * 90, "tool")]
    other = toys.write_csv(tmp_path / "other.csv", toys.labelled_rows(30, seed=1) + odd)
    for name, file in (("first", finetuning["train_file"]), ("second", other)):
        vlgbert.finetune(tmp_path / name, recipe=str(tmp_path / "tiny.toml"), train_file=file)
        told.append(capsys.readouterr().err)
    assert "Prepared" in told[0] and "an earlier run made" in told[1] and "Prepared" not in told[1]
    (explanation,) = vlgbert.explain_texts(tmp_path / "second", "the axolotl sleeps")
    assert len(explanation["arcs"]) == 3 and explanation["words"][1]["concept"]


def test_a_vision_model_as_grounding_gets_its_own_table_and_encoder(bert, vit, table_folder, tmp_path, monkeypatch):
    (tmp_path / "tiny.toml").write_text(f"[pretrain]\nmodel_name_or_path = '{bert}'\nmax_seq_length = 64")
    monkeypatch.setattr(ground, "cached_table", lambda vision_model: {vit: table_folder}[vision_model])
    for name in ("_SENTENCES", "_HELD_OUT_SENTENCES"):
        monkeypatch.setattr(cached_encoder, name, 20)
    settings = {"recipe": str(tmp_path / "tiny.toml"), "num_train_epochs": 0, "grounding": vit}
    vlgbert.finetune(
        tmp_path / "out", train_file=toys.write_csv(tmp_path / "a.csv", toys.labelled_rows(30)), **settings
    )
    stored = vlgbert.Predictor(tmp_path / "out").stored
    assert stored.vision_model.endswith("vit") and stored.config["visual_size"] == 24
    assert ground.find_table(table_folder) == table_folder


def test_spacy_s_trees_land_on_their_words_pieces(predictor, tmp_path):
    texts = ["the shiny dog sleeps. The cat\nwaits.", "\x07", ("the dog waits", "the cat")]
    rows = [{"text": text} for text in texts]
    add_parser_trees(predictor.model, predictor.tokenizer, rows, TrainingArguments(tmp_path))
    assert [row["tree"]["word_positions"] for row in rows] == [[1, 2, 7, 8, 9, 10, 11, 12, 13], [], [1, 2, 3]]
    assert rows[0]["tree"]["heads"][4:] == [4, 7, 8, 0, 8] and rows[2]["tree"]["heads"] == [2, 3, 0]


def test_weights_under_other_names_are_refused(finetuning, pretrained, tmp_path):
    start = shutil.copytree(pretrained, tmp_path / "start")
    weights = load_file(pretrained / "model.safetensors")
    for old, new in (("bert.", "module.encoder."), ("syntax.arcs.", "parser.")):
        save_file({name.replace(old, new): tensor for name, tensor in weights.items()}, start / "model.safetensors")
        with pytest.raises(vlgbert.VLGBertError, match=f"such as {old}.*other names"):
            vlgbert.finetune(tmp_path / "out", **{**finetuning, "model_name_or_path": start})


def test_an_earlier_classifier_s_rows_follow_their_names(classifier, capsys):
    schema = Schema(classes=("Tool", "creature", "food"))
    head = load_classifier(StoredModel(classifier), schema, FinetuneSettings()).model.classifier
    old = load_file(classifier / "model.safetensors")["classifier.weight"]
    assert head.weight[[0, 2]].tolist() == old[[2, 1]].tolist() and head.weight[1].norm() < old[0].norm() / 2
    assert "New: ['creature']. Gone: ['animal']" in capsys.readouterr().err


def test_control_characters_in_labels_reach_neither_card_nor_terminal(finetuning, tmp_path, capsys):
    rows = [(text, f"\x1b[31m{label}\u202e") for text, label in toys.labelled_rows(30)]
    settings = {**finetuning, "train_file": toys.write_csv(tmp_path / "a.csv", rows), "max_steps": 1}
    assert main(["finetune", "--output_dir", str(tmp_path / "out"), *toys.as_flags(settings)]) == 0
    shown = (tmp_path / "out/README.md").read_text() + capsys.readouterr().err
    assert "x1b" in shown and not set(shown) & set("\x1b\u202e")
