"""A model comes from one version, and a failure of the Hub is told with its cause."""

import re
import shutil
import threading

import pytest
import toys
from huggingface_hub import constants
from stand_in_hub import TOKEN, StandInHub

import vlgbert
from vlgbert.hub.folders import write_json
from vlgbert.hub.loading import load_complete, load_tokenizer
from vlgbert.hub.stored import StoredModel


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """This process asks a stand-in, with an empty cache and no pause between its tries."""
    with StandInHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": server.address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in {**settings, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_DISABLE_XET": True}.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", server.address)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        yield server
        server.shutdown()


def test_what_is_pushed_to_a_branch_loads_by_the_printed_name(hub, classifier, table_folder, table, tmp_path, capsys):
    vlgbert.push(classifier, "user/labels", revision="v2")
    vlgbert.push(table_folder, "user/table", revision="v2")
    model, pushed_table = re.findall(r"Load it as (\S+)", capsys.readouterr().err)
    assert (model, pushed_table) == ("user/labels@v2", "user/table@v2")
    assert vlgbert.Predictor(model).predict("the dog sleeps .")[0]["label"] == "animal"
    assert vlgbert.LookupTable.load(pushed_table).content_digest() == table.content_digest()
    with pytest.raises(vlgbert.VLGBertError, match="user/labels is not a model.*name it: user/labels@v2"):
        StoredModel("user/labels")

    card = hub.repos[pushed_table]["README.md"].decode()
    assert 'load_dataset("user/table", revision="v2"' in card and "--grounding user/table@v2" in card
    snippet = re.search(r"```python\n(.*?)```", hub.repos[model]["README.md"].decode(), re.DOTALL)[1]
    client = {"HF_ENDPOINT": hub.address, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0"}
    assert "('banana', " in toys.run("-c", snippet, cwd=tmp_path, **client).stdout


def test_pretraining_starts_from_a_branch(hub, pretrained, pretraining, tmp_path):
    vlgbert.push(pretrained, "user/encoder", revision="v2")
    vlgbert.pretrain(tmp_path / "out", **{**pretraining, "model_name_or_path": "user/encoder@v2", "max_steps": 1})
    card = (tmp_path / "out/README.md").read_text()
    assert "base_model: user/encoder\n" in card and "user/encoder@v2, under the licence apache-2.0" in card


def test_an_open_model_stays_with_its_commit(hub, classifier):
    vlgbert.push(classifier, "user/labels")
    stored = StoredModel("user/labels")
    for name in ("all_results.json", "model.safetensors", "tokenizer.json"):
        hub.repos["user/labels"][name] = b'{"from": "a later push"}'
    assert stored.read("all_results.json") == StoredModel(classifier).read("all_results.json")
    assert load_complete(vlgbert.VLGBertForSequenceClassification, stored).num_labels == 3
    assert load_tokenizer(stored).tokenize("the dog") == ["the", "dog"]
    assert StoredModel("user/labels").read("all_results.json") == {"from": "a later push"}


def test_a_start_s_digest_ignores_its_card_and_whatever_else_was_downloaded(hub, classifier):
    vlgbert.push(classifier, "user/labels")
    load_tokenizer(stored := StoredModel("user/labels"))
    without_weights = stored.content_digest(weights=False)
    load_complete(vlgbert.VLGBertModel, stored)
    assert stored.content_digest(weights=False) == without_weights != stored.content_digest()
    hub.repos["user/labels"] |= {"README.md": b"Edited.", "pytorch_model.bin": b"Added."}
    later = StoredModel("user/labels")
    load_tokenizer(later), load_complete(vlgbert.VLGBertModel, later), later.file("pytorch_model.bin")
    assert later.revision != stored.revision and later.content_digest() == stored.content_digest()


def test_an_open_folder_refuses_the_files_of_a_later_model(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "model")
    stored = StoredModel(folder)
    results = stored.read("all_results.json")
    (folder / "notes.txt").write_text("The user's own files may come and go.")
    load_tokenizer(stored)
    for name in ("all_results.json", "eval_results.json", "model.safetensors"):
        shutil.copy(classifier / name, folder / name)
    assert stored.read("all_results.json") == results
    for read in (lambda: stored.read("eval_results.json"), lambda: load_complete(vlgbert.VLGBertModel, stored)):
        with pytest.raises(vlgbert.VLGBertError, match="has changed since it was opened"):
            read()


def test_a_file_in_a_subfolder_is_read(bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    write_json(folder / "1_Pooling/config.json", {"pooling_mode_cls_token": True})
    assert StoredModel(folder).read("1_Pooling/config.json") == {"pooling_mode_cls_token": True}


@pytest.mark.parametrize(
    ("status", "advice"),
    [(402, "paid plan"), (403, "no permission"), (429, "too many requests"), (503, "having trouble")],
)
def test_the_hub_s_own_answer_is_passed_on_for_a_space_or_a_download(hub, classifier, status, advice):
    hub.failure = status, "Its own words"
    for command in (
        lambda: vlgbert.push(classifier, "user/page", space=True),
        lambda: vlgbert.Predictor("user/labels"),
        lambda: vlgbert.LookupTable.load("user/table"),
    ):
        with pytest.raises(vlgbert.VLGBertError, match=rf"answered {status} \(Its own words.*{advice}"):
            command()


def test_in_an_outage_a_cached_model_loads_and_no_file_passes_for_absent(hub, classifier):
    vlgbert.push(classifier, "user/labels")
    vlgbert.Predictor("user/labels")
    hub.shutdown()
    hub.server_close()
    assert vlgbert.Predictor("user/labels").predict("the dog sleeps .")[0]["label"] == "animal"
    for command in (
        lambda: vlgbert.push(classifier, "user/labels"),
        lambda: vlgbert.Predictor("user/other"),
        lambda: vlgbert.LookupTable.load("user/table"),
        lambda: StoredModel("user/labels").read("all_results.json"),
    ):
        with pytest.raises(vlgbert.VLGBertError, match="The Hub cannot be reached"):
            command()


def test_offline_is_told_as_such(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(vlgbert.VLGBertError, match="HF_HUB_OFFLINE is set"):
        vlgbert.Predictor("user/labels")
