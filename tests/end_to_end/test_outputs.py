"""No command loses an input or another run's work, and each leaves a folder and a log that others can use."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time

import pytest
import toys
from torch.distributed.launcher import LaunchConfig

import vlgbert
from vlgbert.cli.main import main
from vlgbert.grounding import ground
from vlgbert.hub import cache, folders
from vlgbert.hub.stored import StoredModel
from vlgbert.training import checkpoints

HOLDER = """
import sys, time
from vlgbert.hub.folders import claimed
with claimed(sys.argv[1], True):
    print(flush=True)
    time.sleep(99)
"""


def test_a_second_run_is_refused_and_a_dead_one_blocks_nobody(pretraining, finetuning, classifier, bert, tmp_path):
    out, train = tmp_path / "out", pretraining["train_file"]
    with subprocess.Popen([sys.executable, "-c", HOLDER, out], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            for command in (
                lambda: vlgbert.pretrain(out, **pretraining),
                lambda: vlgbert.finetune(out, **finetuning),
                lambda: vlgbert.prepare(out, train_file=train),
                lambda: vlgbert.ground(out),
                lambda: vlgbert.export(classifier, out),
                lambda: vlgbert.probe(bert, {"dependencies": train}, out),
            ):
                with pytest.raises(vlgbert.VLGBertError, match="Another run is writing"):
                    command()
        finally:
            holder.kill()
    assert vlgbert.pretrain(out, max_steps=1, **pretraining)["steps"] == 1


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("flags", [["predict", "--output_file"], ["parse", "--output_file"], ["explain", "--html"]])
def test_no_command_writes_over_its_input(classifier, tmp_path, capsys, flags, link):
    source = output = toys.write_csv(tmp_path / "a.csv", toys.labelled_rows(3))
    if link:
        link(source, output := tmp_path / "b.csv")
    before = source.read_bytes()
    assert main([flags[0], str(classifier), str(source), flags[1], str(output), "--overwrite"]) == 1
    assert "its own source" in capsys.readouterr().err and source.read_bytes() == before


def test_no_command_writes_over_its_model_or_corpus(classifier, finetuning, pretraining, tmp_path):
    model = shutil.copytree(classifier, tmp_path / "model")
    vlgbert.prepare(corpus := tmp_path / "corpus", train_file=pretraining["train_file"])
    for command in (
        lambda: vlgbert.finetune(model, overwrite=True, **{**finetuning, "model_name_or_path": model}),
        lambda: vlgbert.pretrain(corpus, overwrite=True, **{**pretraining, "train_file": corpus}),
        lambda: vlgbert.predict(model, finetuning["train_file"], output_file=model / "config.json", overwrite=True),
    ):
        with pytest.raises(vlgbert.VLGBertError, match="its own source"):
            command()


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_files_follow_the_umask(pretraining, tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        vlgbert.pretrain(tmp_path, max_steps=1, save_total_limit=1, **pretraining)
    finally:
        os.umask(before)
    assert len(list(tmp_path.rglob("model.safetensors"))) == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*") if path.is_file()} == {mode}


def test_a_finished_run_leaves_a_short_log_a_summary_and_no_checkpoint(finetuning, tmp_path):
    flags = toys.as_flags({**finetuning, "disable_tqdm": False})
    done = toys.run("-m", "vlgbert.cli", "finetune", "--output_dir", tmp_path, *flags)
    assert len(done.stderr.splitlines()) < 30 and re.search(r"Accuracy +\d+\.\d%", done.stderr)
    assert "accuracy" in json.loads(done.stdout)
    unlisted = {path.name for path in tmp_path.iterdir()} - set(folders.read_manifest(tmp_path)["files"])
    assert unlisted == {"README.md", ".out_of_fold.safetensors", ".labelled_rows.safetensors", ".gitignore"}


FILLING_THE_DISK = """
import resource, signal, sys
from vlgbert.cli.main import main
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
for size in (40_000, 400_000):  # Too little for the weights, then for the optimiser's state.
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    assert main(sys.argv[1:]) == 1
"""


def test_a_full_disk_ends_in_one_line_and_the_run_goes_on(pretraining, tmp_path):
    settings = {**pretraining, "max_steps": 2}
    told = toys.run("-c", FILLING_THE_DISK, "pretrain", "--output_dir", tmp_path, *toys.as_flags(settings)).stderr
    assert told.count("error: There is no room left on the disk") == 2 and "Traceback" not in told
    assert vlgbert.pretrain(tmp_path, **settings)["steps"] == 2


def test_ctrl_c_says_how_to_go_on(pretraining, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        "vlgbert.training.terms.Term.before_step", lambda *_: signal.default_int_handler(signal.SIGINT, None)
    )
    assert main(["pretrain", "--output_dir", str(tmp_path), *toys.as_flags(pretraining)]) == 130
    assert capsys.readouterr().err.splitlines()[-1].startswith("Interrupted. Run the same command")


SLOW_TO_SAVE = """
import pathlib, sys, time
from vlgbert.cli.main import main
from vlgbert.training import checkpoints
from vlgbert.training import terms

seal = checkpoints.seal
checkpoints.seal = lambda folder: time.sleep(2) or seal(folder)
terms.Term.after_step = lambda *_: pathlib.Path(sys.argv[1]).touch()
main(["pretrain", *sys.argv[2:]])
"""


@pytest.mark.skipif(not hasattr(LaunchConfig, "shutdown_timeout"), reason="this torch cannot wait longer")
def test_the_slurm_file_s_launcher_waits_for_a_slow_save(pretraining, tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(SLOW_TO_SAVE)
    exported = dict(re.findall(r"(?m)^export (\w+)=(\w+)$", (toys.ROOT / "configs/pretrain.slurm").read_text()))
    for name, value in exported.items():
        monkeypatch.setenv(name, value)
    assert LaunchConfig(1, 1, 2).shutdown_timeout == 280
    flags = toys.as_flags({**pretraining, "output_dir": tmp_path / "out", "max_steps": 10**6, "save_steps": 10**6})
    command, environment = toys.on_two_ranks(tmp_path / "slow.py", tmp_path / "training", *flags)
    with subprocess.Popen([sys.executable, *map(str, command)], env={**os.environ, **environment}) as launcher:
        while not (tmp_path / "training").exists() and launcher.poll() is None:
            time.sleep(0.05)
        launcher.terminate()
    assert checkpoints.newest_complete(tmp_path / "out")


def test_cache_keys_follow_our_rules_and_the_models(bert, vit, tmp_path, monkeypatch):
    package = shutil.copytree(toys.ROOT / "grounding", tmp_path / "grounding").parent
    for file in toys.ROOT.glob("*_vlgbert.py"):
        shutil.copy(file, package)
    tokenizer = shutil.copytree(bert, tmp_path / "bert")
    monkeypatch.setattr("vlgbert.hub.package.PACKAGE", package)
    monkeypatch.setattr(cache, "rules_version", cache.rules_version.__wrapped__)
    monkeypatch.setattr(ground, "DEFAULT_VISION_MODEL", vit)
    monkeypatch.setattr(ground, "DEFAULT_TOKENIZER", tokenizer)
    keys = [ground.default_table_folder(bert), ground.default_table_folder(bert)]
    for changed in (package / "grounding/senses.py", tokenizer / "tokenizer.json"):
        changed.write_text(changed.read_text() + "\n")
        keys.append(ground.default_table_folder(bert))
    assert keys[0] == keys[1] and len({*keys, ground.default_table_folder("none")}) == 4
    assert StoredModel(bert).revision != StoredModel(tokenizer).revision
