"""Push and load back through the real `huggingface_hub` client."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from functools import partial
from urllib.request import ProxyHandler, build_opener

import pytest
import toys
from huggingface_hub import HfApi, ModelCard, SpaceCard
from stand_in_hub import TOKEN, StandInHub

import vlgbert
from vlgbert.cli.main import main
from vlgbert.hub import publishing
from vlgbert.hub.cards import public_name
from vlgbert.workflows.released_models import release

PUBLISHER = """
import json, sys
import vlgbert
from vlgbert.cli.main import main
table, classifier, output, *flags = sys.argv[1:]
statuses = [main(["push", table, "user/table"]), main(["push", classifier, "user/classifier"])]
flags += ["--grounding", "user/table", "--push_to_hub", "--hub_model_id", "user/encoder"]
statuses.append(main(["pretrain", "--output_dir", output, *flags]))
try:
    vlgbert.push(classifier, "user/refused", token="hf_wrong")
except vlgbert.VLGBertError as error:
    print(json.dumps([statuses, str(error)]))
"""
VISITOR = """
import sys
sys.modules["vlgbert"] = None
from unittest import mock
from datasets.utils import _dataset_viewer
_dataset_viewer.get_exported_dataset_infos = mock.Mock(return_value={})  # It would ask the real Hub's viewer.
from transformers import AutoModel
print(type(AutoModel.from_pretrained("user/classifier", trust_remote_code=True)).__name__)
"""


@pytest.fixture(scope="module")
def hub():
    with StandInHub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def client(hub, home):
    return {
        "HF_ENDPOINT": hub.address,
        "HF_HOME": str(home),
        "HF_TOKEN": TOKEN,
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_OFFLINE": "0",
    }


@pytest.fixture(scope="module")
def published(hub, table_folder, classifier, pretraining, tmp_path_factory):
    home = tmp_path_factory.mktemp("publisher")
    flags = toys.as_flags({**pretraining, "max_steps": 2})
    done = toys.run("-c", PUBLISHER, table_folder, classifier, home / "out", *flags, **client(hub, home))
    statuses, refusal = json.loads(done.stdout.splitlines()[-1])
    assert statuses == [0, 0, 0], done.stderr[-3000:]
    return refusal


def test_code_weights_and_card_go_up_and_no_pickle(hub, published, classifier):
    assert list(classifier.glob("checkpoint-*/training_args.bin"))
    for name in ("user/classifier", "user/encoder"):
        assert {"modeling_vlgbert.py", "pipelines_vlgbert.py", "model.safetensors", "concepts.json", "README.md"} < set(
            hub.repos[name]
        )
        assert {file.rsplit(".", 1)[1] for file in hub.repos[name]} == {"py", "json", "safetensors", "md", "png"}
        assert "started.json" not in hub.repos[name]
    assert json.loads(hub.repos["user/encoder"]["config.json"])["grounding"]["table"] == "user/table"


def test_every_card_s_snippet_runs_without_the_package(hub, published, tmp_path):
    cards = [hub.repos[name]["README.md"].decode() for name in ("user/table", "user/classifier", "user/encoder")]
    snippets = [re.search(r"```python\n(.*?)```", card, re.DOTALL).group(1) for card in cards]
    printed = toys.run("-c", "\n".join([VISITOR, *snippets]), cwd=tmp_path, **client(hub, tmp_path)).stdout.splitlines()
    assert printed[0] == "VLGBertModel" and ".n." in printed[1]
    assert "'score'" in printed[2] and "('banana', " in printed[3] and "'heads'" in printed[4]


def test_an_export_runs_from_the_hub(hub, exported, tmp_path):
    script = (
        "import sys, vlgbert as v; v.push(sys.argv[1], 'a/b'); print(v.Predictor('a/b').predict('the dog falls .'))"
    )
    assert "'animal'" in toys.run("-c", script, exported, **client(hub, tmp_path)).stdout


def test_a_refused_upload_says_how_to_go_on(hub, published):
    assert "user/refused failed" in published and "vlgbert push" in published and "user/refused" not in hub.repos
    assert "401 (Invalid token)" in published


def test_a_missing_token_is_told_before_training(pretraining, tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "get_token", lambda: None)
    with pytest.raises(vlgbert.VLGBertError, match="hf auth login"):
        vlgbert.pretrain(tmp_path / "out", push_to_hub=True, **pretraining)
    assert not (tmp_path / "out").exists()


@pytest.fixture
def here(hub, monkeypatch):
    """Pushes from this process go to the stand-in."""
    monkeypatch.setattr(publishing, "HfApi", partial(HfApi, hub.address))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return hub


def test_the_printed_retry_stays_private_and_on_its_branch(here, classifier):
    with pytest.raises(vlgbert.VLGBertError) as failed:
        vlgbert.push(classifier, "user/secret", private=True, revision="v2", token="hf_wrong")
    assert "hf_wrong" not in str(failed.value)
    assert main(shlex.split(str(failed.value).split("run: vlgbert ")[1])) == 0
    assert "user/secret" in here.private and not here.repos["user/secret"]
    assert "model.safetensors" in here.repos["user/secret@v2"]


def test_a_private_push_to_a_public_repository_sends_nothing(here, classifier, finetuning, tmp_path):
    here.repos["user/open"], blobs = {}, len(here.blobs)
    with pytest.raises(vlgbert.VLGBertError, match="is public"):
        vlgbert.push(classifier, "open", private=True)
    with pytest.raises(vlgbert.VLGBertError, match="is public"):
        vlgbert.finetune(
            tmp_path / "out", push_to_hub=True, hub_model_id="user/open", hub_private_repo=True, **finetuning
        )
    assert (here.repos["user/open"], len(here.blobs), (tmp_path / "out").exists()) == ({}, blobs, False)


def test_a_second_push_removes_the_first_one_s_files_and_no_others(here, classifier, exported):
    vlgbert.push(classifier, "user/twice")
    here.repos["user/twice"]["LICENSE"] = b"The owner's own."
    vlgbert.push(exported, "user/twice")
    assert set(here.repos["user/twice"]) == {"LICENSE", *(path.name for path in exported.glob("[!.]*"))}


def test_no_path_or_token_goes_up_and_the_card_passes_the_hub_s_rules(here, finetuning, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    windows = shutil.copy(finetuning["train_file"], r"C:\Users\jdoe7\my tickets.csv")
    settings = {**finetuning, "train_file": windows, "test_file": windows, "max_steps": 1, "license": "CC BY 4.0"}
    vlgbert.finetune(
        "out", push_to_hub=True, hub_model_id="user/clean", hub_revision="dev", hub_token=TOKEN, **settings
    )
    pushed = here.repos["user/clean@dev"]
    for secret in ("jdoe7", TOKEN, str(tmp_path.parent)):
        assert not [name for name, content in pushed.items() if secret.encode() in content]
    card = ModelCard(pushed["README.md"].decode())
    result = card.data.eval_results[0]
    assert (card.data.license, result.dataset_name, result.dataset_type) == ("cc-by-4.0", "my tickets.csv", "custom")
    assert "pretrained, under the licence apache-2.0" in card.text


def test_an_export_holds_no_path(exported):
    assert not [path.name for path in exported.iterdir() if str(exported.parent).encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (r"C:\Users\alice\a.csv", "a.csv"),
        ("C:/Users/alice/a.csv", "a.csv"),
        (r"\\server\alice\a.csv", "a.csv"),
        ("~/alice/a.csv", "a.csv"),
        ("../alice/*.csv", "*.csv"),
        ("https://alice:pw@example.com/a.csv?token=1", "a.csv"),
        ("owner/name:en@refs/convert/parquet", "owner/name:en@refs/convert/parquet"),
    ],
)
def test_public_names(name, shown):
    assert public_name(name) == shown


def test_a_licence_that_the_hub_lacks_is_told_before_training(finetuning, tmp_path):
    with pytest.raises(vlgbert.VLGBertError, match="knows no licence 'Ours'"):
        vlgbert.finetune(tmp_path / "out", license="Ours", **finetuning)


def test_a_space_serves_the_page_from_its_own_files(hub, classifier, pretrained, here, tmp_path):
    with pytest.raises(vlgbert.VLGBertError, match="needs a classifier"):
        vlgbert.push(pretrained, "user/page", space=True)
    assert main(["push", str(classifier), "user/page", "--space"]) == 0
    files = hub.repos["user/page"]
    assert not [name for name, content in files.items() if toys.labelled_rows(1)[0][0].encode() in content]
    assert SpaceCard(files["README.md"].decode()).data.sdk == "gradio"
    needs = files["requirements.txt"].decode()
    assert "gradio>" in needs.replace("<7,", "") and "torch>" in needs and "pytest" not in needs
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    # A Space has no installed vlgbert, whose finder would supply any module that was not uploaded.
    script = "import sys; sys.meta_path[:] = [f for f in sys.meta_path if 'editable' not in repr(f)]; import app"
    settings = {**os.environ, "GRADIO_SERVER_NAME": "127.0.0.1", "GRADIO_SERVER_PORT": "0", "PYTHONPATH": ""}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, env=settings, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(match[0] for line in server.stderr if (match := re.search(r"http://[\d.:]+", line)))
            ask = build_opener(ProxyHandler({})).open
            assert json.load(ask(f"{address}/predict", b'{"inputs": "the dog sleeps ."}'))[0]["label"] == "animal"
            assert json.load(ask(f"{address}/config"))["title"] == "classifier"
        finally:
            server.kill()


def test_a_release_builds_what_is_missing_and_pushes_every_part(hub, here, table_folder, bert, pretraining, tmp_path):
    data, out, recipe = tmp_path / "data", tmp_path / "out", tmp_path / "tiny.toml"
    with pytest.raises(vlgbert.VLGBertError, match="train.conllu.*no such file"):
        release(out, data, [str(recipe)], "team")
    for folder in ("ud_ewt", "ag_news"):
        (data / folder).mkdir(parents=True)
    for split, name in (("train", "train_file"), ("dev", "validation_file")):
        shutil.copy(pretraining[name], data / f"ud_ewt/{split}.conllu")
    for split in ("train", "test"):
        toys.write_csv(data / f"ag_news/{split}.csv", toys.labelled_rows(30, seed=len(split)))
    start = f"model_name_or_path = '{bert}'\ngrounding = 'none'\nmax_seq_length = 64"
    recipe.write_text(f"[pretrain]\n{start}\nmax_steps = 2\n[finetune]\nmax_steps = 2\n")
    shutil.copytree(table_folder, out / "vlgbert-table")
    release(out, data, [str(recipe)], None)
    assert not [name for name in hub.repos if name.startswith("team/")]
    written = {path: path.stat().st_mtime_ns for path in out.glob("*/vlgbert.json")}
    release(out, data, [str(recipe)], "team")
    assert written == {path: path.stat().st_mtime_ns for path in written}
    measured = {"table": "words", "tiny": "type: uas", "ag-news": "type: accuracy", "ag-news-int8": "same labels"}
    for name, figure in measured.items():
        assert figure in hub.repos[f"team/vlgbert-{name}"]["README.md"].decode()
    with pytest.raises(vlgbert.VLGBertError, match="built from vlgbert-tiny, not from vlgbert-laptop"):
        release(out, data, ["laptop"], "team")
