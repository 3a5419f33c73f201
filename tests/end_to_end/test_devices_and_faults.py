"""One result, however the run is split, cut short or killed."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch
import toys
from safetensors.torch import load_file

import vlgbert
from vlgbert.pretraining.inputs import InputPlan
from vlgbert.training import checkpoints
from vlgbert.training.terms import Term
from vlgbert.training.trainer import Trainer

KILLED_WHILE_SAVING = """
import os, signal, sys, torch
from vlgbert.cli.main import main

def save(content, path, save=torch.save):
    save(content, path)
    if str(path).endswith("checkpoint-12/optimizer.pt"):
        os.truncate(path, 100)
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save
main(sys.argv[1:])
"""


def state(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


@pytest.fixture(scope="module")
def exact(pretraining):
    """Plain SGD without clipping, since Adam would hide a gradient of the wrong size."""
    sgd = {"optim": "sgd", "max_grad_norm": 0, "learning_rate": 0.05, "head_learning_rate": 0.1}
    terms = {"mu": 1, "masked_word_weight": 0.5, "distillation_weight": 1, "head_warmup_steps": 3}
    return {**pretraining, **sgd, **terms, "dropout": 0, "max_steps": 15, "per_device_train_batch_size": 8}


@pytest.fixture(scope="module")
def one_process(exact, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    return vlgbert.pretrain(folder, **exact), state(folder)


@pytest.mark.parametrize(
    "change",
    [{"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}, {"gradient_checkpointing": True}],
    ids=["accumulation", "checkpointing"],
)
def test_saving_memory_changes_nothing(exact, one_process, tmp_path, change):
    vlgbert.pretrain(tmp_path, **{**exact, **change})
    assert one_process[1]["multipliers"].norm() > 0.1
    torch.testing.assert_close(state(tmp_path), one_process[1], atol=1e-5, rtol=1e-4)


def test_two_ranks_agree_with_one(exact, one_process, tmp_path):
    flags = toys.as_flags({**exact, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2})
    results = json.loads(toys.run_on_two_ranks("run_pretraining.py", "--output_dir", tmp_path, *flags).stdout)
    assert json.loads((tmp_path / "vlgbert.json").read_text())["settings"]["processes"] == 2
    torch.testing.assert_close(state(tmp_path), one_process[1], atol=1e-5, rtol=1e-4)
    assert results["eval_words"] == sum(len(tree["words"]) for tree in toys.sentences(21, seed=1))
    assert results["eval_uas"] == one_process[0]["eval_uas"]


def test_bf16_keeps_the_multipliers_in_fp32(exact, one_process, tmp_path):
    toys.run(toys.ROOT / "run_pretraining.py", "--output_dir", tmp_path, "--bf16", "--use_cpu", *toys.as_flags(exact))
    multipliers = state(tmp_path)["multipliers"]
    assert multipliers.dtype == torch.float32 and not torch.equal(multipliers, one_process[1]["multipliers"])
    torch.testing.assert_close(multipliers, one_process[1]["multipliers"], atol=0.02, rtol=0)


AFTER_WARMING_UP = """
import json, sys, torch, vlgbert
from transformers.models.bert.modeling_bert import BertIntermediate
kinds = set()
torch.nn.modules.module.register_module_forward_hook(
    lambda module, _, output: kinds.add(output.dtype) if isinstance(module, BertIntermediate) else None
)
vlgbert.pretrain(sys.argv[1], **json.loads(sys.argv[2]))
print(kinds)
"""


def test_bf16_outlasts_the_warming_up_of_a_head(pretraining, tmp_path):
    flags = {"masked_word_weight": 1, "distillation_weight": 0, "max_steps": 2, "bf16": True, "use_cpu": True}
    settings = json.dumps({**pretraining, **flags, "head_warmup_steps": 3, "validation_file": None})
    assert toys.run("-c", AFTER_WARMING_UP, tmp_path, settings).stdout.strip() == "{torch.bfloat16}"


FP16_ON_A_CPU = """
import sys, torch, toys, transformers, vlgbert
model = vlgbert.VLGBertForSyntaxPrediction.from_pretrained(sys.argv[1])
args = transformers.TrainingArguments(sys.argv[2], fp16=True, use_cpu=True, max_steps=16, logging_steps=1, optim="sgd")
trainer = vlgbert.AugmentedLagrangianTrainer(
    model, args, train_dataset=toys.sentences(50), objective=vlgbert.Objective(mu=1, max_seq_length=64),
    processing_class=vlgbert.VLGBertTokenizer.from_pretrained(sys.argv[1]),
)
# Accelerate sets these up for GPUs only. The scale is so high that the first steps overflow.
trainer.accelerator.native_amp, trainer.accelerator.scaler = True, torch.amp.GradScaler("cpu", init_scale=2.0**26)
trainer.train()
print([entry["multiplier_norm"] for entry in trainer.state.log_history[:16]])
"""


def test_steps_that_fp16_skips_leave_the_multipliers_alone(bert, tmp_path):
    norms = json.loads(toys.run("-c", FP16_ON_A_CPU, bert, tmp_path, cwd=toys.ROOT / "tests").stdout)
    assert norms[:3] == [0, 0, 0] and 0 < norms[-1] < 10


def test_sigkill_during_a_save_then_sigterm_then_the_same_result(pretraining, tmp_path, monkeypatch):
    settings = {
        **pretraining,
        "mu": 1,
        "masked_word_weight": 0.5,
        "head_warmup_steps": 3,
        "max_steps": 60,
        "save_steps": 6,
        "save_total_limit": 1,
    }
    folder = tmp_path / "broken"
    command = ["pretrain", "--output_dir", str(folder), *toys.as_flags(settings)]
    assert toys.run("-c", KILLED_WHILE_SAVING, *command, check=False).returncode == -signal.SIGKILL
    assert [checkpoints.is_complete(path) for path in checkpoints.checkpoints(folder)] == [True, False]
    with pytest.raises(vlgbert.VLGBertError, match="differs in its mu"):
        vlgbert.pretrain(folder, **{**settings, "mu": 2})

    with_loader = [sys.executable, "-m", "vlgbert.cli", *command, "--dataloader_num_workers", "1"]
    with subprocess.Popen(with_loader, env={**os.environ, "OMP_NUM_THREADS": "1"}, start_new_session=True) as process:
        while (folder / "checkpoint-6").exists() and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM and not (folder / "vlgbert.json").exists()
    stopped_at = int(checkpoints.newest_complete(folder).name.split("-")[1])

    read, read_item = [], InputPlan.__getitem__
    monkeypatch.setattr(InputPlan, "__getitem__", lambda plan, index: read.append(index) or read_item(plan, index))
    vlgbert.pretrain(folder, **settings)
    assert 12 <= stopped_at < 60 and min(read) == stopped_at * 12
    vlgbert.pretrain(tmp_path / "unbroken", **settings)
    torch.testing.assert_close(state(folder), state(tmp_path / "unbroken"), atol=0, rtol=0)


def test_a_kill_after_the_last_save_costs_no_extra_step(exact, one_process, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("vlgbert.pretraining.pretrain.plot_pretraining", lambda *_: sys.exit())
        vlgbert.pretrain(tmp_path, **exact)
    assert not (tmp_path / "model.safetensors").exists()
    assert vlgbert.pretrain(tmp_path, **exact)["steps"] == 15
    torch.testing.assert_close(state(tmp_path), one_process[1], atol=0, rtol=0)


def test_overwriting_keeps_the_old_result_until_the_new_one_is_whole(finetuning, tmp_path, monkeypatch):
    settings = {**finetuning, "max_steps": 2}
    vlgbert.finetune(tmp_path, test_file=finetuning["train_file"], **settings)
    old = state(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("vlgbert.reports.score_plots.save", lambda *_: sys.exit())
        vlgbert.finetune(tmp_path, overwrite=True, seed=1, **settings)
    torch.testing.assert_close(state(tmp_path), old, atol=0, rtol=0)
    vlgbert.finetune(tmp_path, overwrite=True, seed=1, **settings)
    assert (tmp_path / "eval_results.json").exists() and not (tmp_path / "test_results.json").exists()


def test_a_non_finite_loss_stops_before_it_reaches_the_multipliers(pretraining, tmp_path, monkeypatch):
    trainers, run_model = [], Trainer.run_model

    def poisoned(trainer, model, batch):
        trainers.append(trainer)
        if trainer.state.global_step == 3:
            model.syntax.arcs.bilinear.bias.data[0] = float("nan")
        return run_model(trainer, model, batch)

    monkeypatch.setattr(Trainer, "run_model", poisoned)
    with pytest.raises(vlgbert.VLGBertError, match="loss is nan at step 4"):
        vlgbert.pretrain(tmp_path, max_steps=9, save_steps=3, mu=1, **pretraining)
    assert torch.equal(trainers[-1].multipliers.cpu(), state(checkpoints.newest_complete(tmp_path))["multipliers"])
    assert not (tmp_path / "vlgbert.json").exists()


def test_fine_tuning_agrees_across_ranks_and_after_a_stop(finetuning, tmp_path, monkeypatch):
    settings = {
        **finetuning,
        "optim": "sgd",
        "max_grad_norm": 0,
        "dropout": 0,
        "num_train_epochs": 2,
        "train_sampling_strategy": "sequential",
        "first_fit": False,  # Its pairs are those within a rank's batch.
    }
    settings.update(validation_file=toys.write_csv(tmp_path / "new.csv", toys.unseen_rows(45)), class_weights=True)
    vlgbert.finetune(tmp_path / "one", **settings)
    flags = toys.as_flags({**settings, "per_device_train_batch_size": 8})
    results = json.loads(
        toys.run_on_two_ranks("run_classification.py", "--output_dir", tmp_path / "two", *flags).stdout
    )
    assert results["rows"] == 45
    torch.testing.assert_close(state(tmp_path / "two"), state(tmp_path / "one"), atol=1e-4, rtol=1e-3)

    settings = {**finetuning, "num_train_epochs": 2}
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        stop = lambda term, step: step == 18 and signal.raise_signal(signal.SIGTERM)  # noqa: E731
        patch.setattr(Term, "before_step", stop)
        vlgbert.finetune(tmp_path / "stopped", **settings)
    assert checkpoints.newest_complete(tmp_path / "stopped").name == "checkpoint-19"
    for name in ("stopped", "unbroken"):
        vlgbert.finetune(tmp_path / name, **settings)
    torch.testing.assert_close(state(tmp_path / "stopped"), state(tmp_path / "unbroken"), atol=0, rtol=0)
