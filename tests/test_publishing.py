"""Push and load back through the real `huggingface_hub` client."""

import json
import re
import threading

import pytest
import toys
from stand_in_hub import TOKEN, StandInHub

import vlgbert
from vlgbert.hub import publishing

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


def test_a_missing_token_is_told_before_training(pretraining, tmp_path, monkeypatch):
    monkeypatch.setattr(publishing, "get_token", lambda: None)
    with pytest.raises(vlgbert.VLGBertError, match="hf auth login"):
        vlgbert.pretrain(tmp_path / "out", push_to_hub=True, **pretraining)
    assert not (tmp_path / "out").exists()
