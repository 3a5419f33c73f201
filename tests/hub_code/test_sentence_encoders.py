"""A backbone's own prefix and pooling are used wherever a text is read."""

import json
import shutil

import numpy as np
import pytest
import torch
import toys
from transformers import AutoModel, AutoTokenizer, pipeline

import vlgbert
from vlgbert.hub.stored import StoredModel

PREFIX = "the dog. "
TEXTS = ["the red lemon falls .", "do not do . " * 20 + "the truck waits ."]


@pytest.fixture(scope="module")
def backbone(bert, tmp_path_factory):
    folder = shutil.copytree(bert, tmp_path_factory.mktemp("prompted") / "backbone")
    prompts = {"prompts": {"any": PREFIX}, "default_prompt_name": "any"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    return folder


@pytest.fixture(scope="module")
def probe(backbone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    file = toys.write_csv(folder / "train.csv", toys.labelled_rows(60))
    vlgbert.finetune(folder / "model", model_name_or_path=str(backbone), train_file=file, num_train_epochs=0)
    return folder / "model"


@pytest.fixture(scope="module")
def encoder(backbone, pretraining, table_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    own = {"model_name_or_path": str(backbone), "grounding": str(table_folder), "masked_word_weight": 0.1}
    return folder, vlgbert.pretrain(folder, **{**pretraining, **own, "head_warmup_steps": 1, "num_train_epochs": 10})


@pytest.fixture(scope="module")
def tuned(encoder, finetuning, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    vlgbert.finetune(folder, **{**finetuning, "model_name_or_path": str(encoder[0]), "num_train_epochs": 3})
    return folder


@pytest.mark.parametrize(("name", "prefix"), [("e5-small-v2", "query: "), ("my-e5-small-v2", ""), ("bert", "")])
def test_e5_is_known_by_its_name(bert, tmp_path, name, prefix):
    assert StoredModel(shutil.copytree(bert, tmp_path / name)).prefix == prefix


@pytest.mark.parametrize("texts", [("a cat",), ("a cat", "the lemon")])
def test_the_saved_tokenizer_adds_the_prefix_once(backbone, probe, texts):
    expected = AutoTokenizer.from_pretrained(backbone)(PREFIX + texts[0], *texts[1:])
    assert dict(AutoTokenizer.from_pretrained(probe, trust_remote_code=True)(*texts)) == dict(expected)


def test_embeddings_are_the_first_token_s_after_the_prefix(backbone, probe):
    with torch.no_grad():
        inputs = AutoTokenizer.from_pretrained(backbone)(PREFIX + TEXTS[0], return_tensors="pt")
        expected = AutoModel.from_pretrained(backbone)(**inputs).last_hidden_state[:, 0].numpy()
    assert vlgbert.Predictor(probe).embed(TEXTS[:1]) == pytest.approx(expected, abs=1e-5)
    transformer = pytest.importorskip("sentence_transformers").SentenceTransformer(str(probe), trust_remote_code=True)
    assert transformer.encode(TEXTS[:1]) == pytest.approx(expected, abs=1e-5)


def test_every_window_repeats_the_prefix(probe):
    predictor = vlgbert.Predictor(probe)
    opening, ids = predictor.tokenizer("")["input_ids"][:-1], np.array(predictor.tokenizer(TEXTS[1])["input_ids"])
    windows = [ids[cut].tolist() for cut in predictor.windows.cut(ids.tolist())]
    assert len(opening) == 4 and len(windows) > 1 and all(window[:4] == opening for window in windows)


def test_the_pipeline_and_an_export_agree_and_do_not_read_the_prefix_as_text(tuned, tmp_path):
    pytest.importorskip("onnxscript")
    vlgbert.export(tuned, tmp_path / "export")
    expected = vlgbert.Predictor(tuned).predict([*TEXTS, ""])
    assert expected[-1]["label"] is None
    stock = pipeline("text-classification", str(tuned), trust_remote_code=True)
    for rows in (stock([*TEXTS, ""]), vlgbert.Predictor(tmp_path / "export").predict([*TEXTS, ""])):
        assert [row["label"] for row in rows] == [row["label"] for row in expected]
        assert [row["score"] for row in rows] == pytest.approx([row["score"] for row in expected], abs=5e-3)


def test_trees_and_explanations_land_on_the_text_s_own_words(encoder, tuned):
    folder, scores = encoder
    assert scores["eval_uas"] > 0.9 and StoredModel(folder).pooling == "cls"
    (explanation,) = vlgbert.explain_texts(tuned, "the old dog sleeps .")
    assert [word["text"] for word in explanation["words"]] == ["the", "old", "dog", "sleeps", "."]
    assert explanation["method"] == "relevance" and len(explanation["arcs"]) == 5
    assert vlgbert.Predictor(folder).parse("the old dog sleeps .")[0][0]["heads"] == [3, 3, 4, 0, 4]
