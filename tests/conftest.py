"""Tiny offline checkpoints of every stage. WordNet and spaCy are the real ones."""

import gc
import json
import os
import shutil

import vlgbert  # First, since it turns the libraries' telemetry off.

# isort: split
import pytest
import torch
import toys
from hypothesis import settings
from threadpoolctl import threadpool_limits
from timm.data import ImageNetInfo
from transformers import BertConfig, BertModel, BertTokenizer, ViTConfig, ViTForImageClassification, ViTImageProcessor

from vlgbert.cli.main import printing_the_log
from vlgbert.cli.process import collect_seldom

collect_seldom()
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["VLGBERT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def quick_collections():
    """Each Trainer calls `gc.collect`, which would search all that earlier tests imported."""
    gc.freeze()


@pytest.fixture(autouse=True)
def told_as_by_a_command():
    with printing_the_log():
        yield


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("stages")


@pytest.fixture(scope="session")
def public_data():
    if not toys.DATA.is_dir():
        pytest.skip("needs the public data folder; set VLGBERT_DATA")
    return toys.DATA


@pytest.fixture(scope="session")
def bert(home):
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(toys.VOCABULARY), max_position_embeddings=64, **toys.SIZES)
    BertModel(config).save_pretrained(home / "bert")
    BertTokenizer(vocab={piece: index for index, piece in enumerate(toys.VOCABULARY)}).save_pretrained(home / "bert")
    return str(home / "bert")


@pytest.fixture(scope="session")
def vit(home):
    torch.manual_seed(0)
    labels = dict(enumerate(ImageNetInfo().label_descriptions()))
    config = ViTConfig(image_size=32, patch_size=16, id2label=labels, **{**toys.SIZES, "hidden_size": 24})
    ViTForImageClassification(config).save_pretrained(home / "vit")
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(home / "vit")
    return str(home / "vit")


@pytest.fixture(scope="session")
def table_folder(home, vit, bert):
    ground = vlgbert.ground  # This loads SciPy's BLAS, which the limit must find.
    with threadpool_limits(1):  # As in `toys.run`. Sums round differently on two threads.
        ground(home / "table", vision_model=vit, tokenizer_name=bert, text_model=bert, lookup_json=True)
    return home / "table"


@pytest.fixture(scope="session")
def table(table_folder):
    return vlgbert.LookupTable.load(table_folder)


@pytest.fixture(scope="session")
def pretraining(home, bert):
    """Settings for a quick run without grounding."""
    for name, count, seed in (("train", 150, 0), ("dev", 21, 1)):
        (home / f"{name}.conllu").write_text(toys.conllu(toys.sentences(count, seed)))
    return {
        "recipe": "laptop",
        "model_name_or_path": bert,
        "grounding": "none",
        "train_file": str(home / "train.conllu"),
        "validation_file": str(home / "dev.conllu"),
        "max_seq_length": 64,
        "learning_rate": 3e-3,
        "disable_tqdm": True,
    }


@pytest.fixture(scope="session")
def pretrained(home, pretraining, table_folder):
    own = {"grounding": str(table_folder), "masked_word_weight": 0.1, "distillation_weight": 0, "num_train_epochs": 10}
    own["head_warmup_steps"] = 3
    vlgbert.pretrain(home / "pretrained", **{**pretraining, **own})
    return home / "pretrained"


@pytest.fixture(scope="session")
def untrained(pretraining, tmp_path_factory):
    """Its weights owe nothing to training, which rounds differently from one processor to the next."""
    folder = tmp_path_factory.mktemp("untrained")
    vlgbert.pretrain(folder, **{**pretraining, "max_steps": 1, "learning_rate": 0, "head_learning_rate": 0})
    return folder


@pytest.fixture(scope="session")
def finetuning(home, pretrained):
    return {
        "recipe": "laptop",
        "model_name_or_path": str(pretrained),
        "train_file": str(toys.write_csv(home / "train.csv", toys.labelled_rows(240))),
        "learning_rate": 3e-3,
        "head_learning_rate": 1e-2,
        "num_train_epochs": 6,
        "disable_tqdm": True,
    }


@pytest.fixture(scope="session")
def classifier(home, finetuning):
    test_file = toys.write_csv(home / "test.csv", toys.labelled_rows(60, seed=1))
    vlgbert.finetune(home / "classifier", test_file=str(test_file), save_total_limit=1, **finetuning)
    return home / "classifier"


@pytest.fixture(scope="session")
def predictor(classifier):
    return vlgbert.Predictor(classifier)


@pytest.fixture(scope="session")
def exported(classifier, home):
    pytest.importorskip("onnxscript")
    check = json.loads(toys.run("-m", "vlgbert.cli", "export", classifier, "--output_dir", home / "exported").stdout)
    assert check["largest_score_difference"] < 1e-4 and check["same_heads"] == 1
    return home / "exported"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    found = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None
    )
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=toys.QUIET_BROWSER)
