"""A flag has its effect or is refused, and the card says what ran."""

import inspect
import shlex

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import TrainingArguments

import vlgbert
from vlgbert.cli.main import main
from vlgbert.hub.folders import read_manifest
from vlgbert.inference.packing import plan_packing
from vlgbert.pretraining.training_data import PretrainingData


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"vision_model": "resnet18.a1_in1k"}, "--vision_model has no effect without --pairs.*vlgbert ground"),
        ({"caption_column": "a"}, "--caption_column has no effect without --pairs"),
        ({"built_in_text": True}, "--built_in_text has no effect with --train_file"),
        ({"streaming": True}, "--streaming has no effect without --dataset_name"),
        ({"spacy_model": "en_core_web_md"}, "--spacy_model has no effect when there is no raw text"),
        ({"syntax_weight": 0, "masked_word_weight": 1, "mu": 1}, "--mu has no effect when no parser is trained"),
        ({"mu_max": 3}, "--mu_max has no effect without --mu_growth"),
        ({"mask_probability": 0.3}, "--mask_probability has no effect"),
        ({"reset_syntax_head": True}, "--reset_syntax_head has no effect"),
        ({"visual_weight": 1}, "--visual_weight has no effect without a lookup table"),
        ({"grounding": "paper", "visual_weight": 0}, "--grounding has no effect"),
        ({"grounding": "paper", "from_scratch": True, "visual_share": 0.5}, "--visual_share has no effect"),
        ({"hub_model_id": "a/b"}, "--hub_model_id has no effect without --push_to_hub"),
        ({"eval_steps": 5}, "--eval_steps has no effect"),
        ({"optim": "sgd", "adam_beta1": 0.8}, "--adam_beta1 has no effect with --optim sgd"),
        ({"lr_scheduler_type": "constant", "warmup_steps": 5}, "--warmup_steps has no effect"),
        ({"label_smoothing_factor": 0.1}, "--label_smoothing_factor has no effect in pretraining"),
    ],
)
def test_pretraining_refuses_an_unused_flag_before_it_reads_any_text(
    pretraining, tmp_path, monkeypatch, flags, message
):
    monkeypatch.delattr(PretrainingData, "open_text")
    with pytest.raises(vlgbert.VLGBertError, match=message):
        vlgbert.pretrain(tmp_path / "out", **{**pretraining, **flags})
    assert not (tmp_path / "out").exists()


def test_the_card_lists_what_ran(pretraining, tmp_path):
    vlgbert.pretrain(tmp_path, **{**pretraining, "max_seq_length": 4000, "max_train_samples": 9999, "max_steps": 1})
    settings = read_manifest(tmp_path)["settings"]
    assert (settings["max_seq_length"], settings["max_train_samples"], settings["visual_weight"]) == (64, 150, 0)
    assert not {"num_train_epochs", "visual_share", "words_per_step"} & set(settings)
    assert "| max_seq_length | 64 |" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("ground --output_dir out", "--batch_size 8"),
        ("ground --output_dir out", "--hub_model_id a/b"),
        ("ground --output_dir out --control random", "--images photos"),
        ("ground --output_dir out --strength 0", "--margin 2"),
        ("prepare --output_dir out --train_file a.txt", "--split test"),
        ("prepare --output_dir out --train_file a.txt", "--text_column body"),
        ("prepare --output_dir out --train_file a.conllu", "--wrapped"),
        ("probe --output_dir out --model_name_or_path m --tasks pos=a.conllu", "--pooling mean"),
        ("probe --output_dir out --model_name_or_path m --tasks pos=a.conllu", "--table t"),
        ("probe --output_dir out --model_name_or_path m --tasks similarity=a.txt", "--max_train_samples 9"),
        ("match m --images a.png --query dog", "--text_column body"),
        ("match m --images a.png", "--image_column photo"),
        ("match m --images a.png", "--overwrite"),
        ("lookup t dog", "--text_column body"),
        ("lookup t --corpus a.txt", "--neighbours 3"),
        ("setup --recipe laptop", "--skip_datasets"),
    ],
)
def test_other_commands_refuse_an_unused_flag(command, flag, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("a.txt", "a.conllu"):
        (tmp_path / name).touch()
    assert main(shlex.split(f"{command} {flag}")) == 1
    assert f"error: {flag.split()[0]} has no effect" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_each_name_in_a_rule_is_a_flag(pretraining, tmp_path, monkeypatch):
    names = set()
    monkeypatch.setattr(
        "vlgbert.training.runs.check_flags",
        lambda _, rules: names.update(name for rule in rules for name in rule[2].split()) or set(),
    )
    vlgbert.pretrain(tmp_path, max_steps=1, **pretraining)
    flags = {name for command in (vlgbert.pretrain, vlgbert.prepare) for name in inspect.signature(command).parameters}
    # Some of transformers' flags come and go between its releases.
    unknown = {name for name in names - flags if name not in inspect.signature(TrainingArguments).parameters}
    assert len(names) > 80 and all(name.startswith(("trackio", "activation", "dataloader", "ddp")) for name in unknown)


def test_with_several_gpus_visible_one_process_uses_one(pretraining, finetuning, tmp_path, monkeypatch, capsys):
    set_up = TrainingArguments.__post_init__
    monkeypatch.setattr(TrainingArguments, "__post_init__", lambda args: (set_up(args), setattr(args, "_n_gpu", 4)))
    results = vlgbert.pretrain(tmp_path / "encoder", num_train_epochs=1, per_device_train_batch_size=10, **pretraining)
    assert results["steps"] == 10
    vlgbert.finetune(tmp_path / "labels", **{**finetuning, "num_train_epochs": 1})
    assert capsys.readouterr().err.count("Using the first of 4 GPUs") == 2


def test_packing_needs_no_operator_that_mps_lacks(bert):
    used = set()

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            used.add(operator.overloadpacket.__name__.rstrip("_"))
            return operator(*args, **kwargs or {})

    model, ids = vlgbert.VLGBertModel.from_pretrained(bert), torch.tensor([[2, 7, 8, 3], [2, 9, 3, 0]])
    with Recording():
        packed = model.encode(ids, None, None, torch.from_numpy(plan_packing([4, 3], 4))).last_hidden_state
        packed.sum().backward()
    assert "index_put" in used and "index_copy" not in used
    torch.testing.assert_close(packed[ids > 0], model(ids, ids > 0).last_hidden_state[ids > 0], atol=1e-5, rtol=0)
