"""A kill at any point leaves a whole result, and the next run removes what was unfinished."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import toys

import vlgbert
from vlgbert.hub import cache, folders
from vlgbert.hub.scratch import remove_abandoned, scratch_folder
from vlgbert.training.runs import Run

OLD = {"config.json": "old", "weights": "old", "dropped": "old", ".rows": "old", ".stale": "old", "README.md": "old"}
NEW = {"config.json": "new", "weights": "new", "added": "new", ".rows": "new", "README.md": "new"}
OLD |= {"head/weights": "old", "gone/weights": "old"}
NEW |= {"head/weights": "new", "come/weights": "new"}
OWN = {"notes.txt": "mine", ".gitignore": "mine", "head/notes.txt": "mine"}
# Kills its process at a given one of its changes to the file system.
KILLER = """
import itertools, os, signal, sys
def kill_at(step, under, after=""):
    steps, armed = itertools.count(), not after
    def hook(event, arguments):
        nonlocal armed
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink"):
            armed = armed or after in str(arguments)
            if armed and (under in str(arguments) or event in ("os.remove", "os.rmdir")) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)
"""
WRITER = """
import json
from vlgbert.hub import folders
folder, step, has_links, content = *sys.argv[1:3], sys.argv[3] == "True", json.loads(sys.argv[4])
if not has_links:
    os.symlink = lambda *_: open("")
kill_at(int(step), folder)
with folders.claimed(folder, True), folders.staged(folder) as scratch:
    for name, text in content.items():
        folders.with_parent(scratch / name).write_text(text)
    folders.finish(scratch, "classifier")
"""


def write(folder, content):
    with folders.claimed(folder, True), folders.staged(folder) as scratch:
        for name, text in content.items():
            folders.with_parent(scratch / name).write_text(text)
        folders.finish(scratch, "classifier")


def contents(folder):
    """What any program would read there, without locks and the manifest."""
    paths = [*folder.iterdir(), *folder.glob("[!.]*/*")]
    files = (path for path in paths if path.is_file() and "lock" not in path.name and path.name != folders.MANIFEST)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_at_each_step_of_overwriting(tmp_path, has_links):
    seen = []
    for step in itertools.count():
        write(folder := tmp_path / str(step), OLD)
        for name, text in OWN.items():
            (folder / name).write_text(text)
        done = toys.run("-c", KILLER + WRITER, folder, step, has_links, json.dumps(NEW), check=False)
        assert done.returncode in (0, -signal.SIGKILL), done.stderr
        if not has_links:  # The results never mix, and the next command completes the new one.
            assert not {"old", "new"} <= set(contents(folder).values())
            with folders.claimed(folder, True):
                pass
        seen.append(files := contents(folder))
        assert files in (OLD | OWN, NEW | OWN) and folders.result_files(folder) == {*files, folders.MANIFEST} - {*OWN}
        write(folder, NEW)
        left = {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}
        assert contents(folder) == NEW | OWN and left == {*NEW, *OWN, folders.MANIFEST}
        assert not any(path.is_symlink() for path in folder.rglob("*"))
        if not done.returncode:
            break
    assert seen.count(OLD | OWN) > 5 and seen.count(NEW | OWN) > 5


EXPORTER = """
import vlgbert
model, folder, step = sys.argv[1:]
kill_at(int(step), folder, after="-swap/current")
vlgbert.export(model, folder, overwrite=True)
"""


def test_an_export_that_is_killed_while_it_replaces_a_model(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "out")
    assert toys.run("-c", KILLER + EXPORTER, classifier, folder, 9, check=False).returncode == -signal.SIGKILL
    assert any(path.is_symlink() for path in folder.iterdir())
    assert vlgbert.Predictor(folder).predict("the dog sleeps .")[0]["label"] == "animal"
    vlgbert.export(classifier, folder, overwrite=True)
    assert vlgbert.Predictor(folder).stored.kind == "export"
    left = {path.name for path in folder.iterdir() if "checkpoint" not in path.name}
    assert left == {*folders.result_files(folder), ".gitignore"}
    assert not (folder / "model.safetensors").exists()


CALIBRATOR = """
import vlgbert
folder, file, has_links, step = sys.argv[1:]
if has_links == "False":
    os.symlink = lambda *_: open("")
kill_at(int(step), folder, after="-swap/current")
vlgbert.calibrate(folder, file)
"""


@pytest.mark.parametrize("has_links", [True, False])
def test_calibrate_completes_a_swap_that_a_kill_interrupted(classifier, tmp_path, has_links):
    folder = shutil.copytree(classifier, tmp_path / "model")
    file = toys.write_csv(tmp_path / "a.csv", toys.unseen_rows(30))
    assert toys.run("-c", KILLER + CALIBRATOR, folder, file, has_links, 9, check=False).returncode == -signal.SIGKILL
    assert any(path.is_symlink() for path in folder.iterdir()) if has_links else not folders.is_finished(folder)
    assert vlgbert.calibrate(folder, file)["rows"] == folders.read_manifest(folder)["checked_rows"] == 30
    left = {path.name for path in folder.iterdir() if "checkpoint" not in path.name}
    assert left == {*folders.result_files(folder), ".gitignore"}
    assert vlgbert.Predictor(folder).predict("the dog sleeps .")[0]["label"] == "animal"


def test_a_hidden_file_that_an_earlier_release_did_not_list_is_replaced_too(tmp_path):
    folders.write_json(tmp_path / folders.MANIFEST, {"kind": "classifier", "format_version": 1, "files": []})
    (tmp_path / ".out_of_fold.safetensors").write_text("old")
    write(tmp_path, NEW)
    assert contents(tmp_path) == NEW


def test_updating_changes_all_files_or_none(tmp_path):
    write(tmp_path, OLD)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ZeroDivisionError), folders.updating(tmp_path) as scratch:
        (scratch / "weights").write_text("new")
        raise ZeroDivisionError
    assert contents(tmp_path) == {**OLD, "notes.txt": "mine"}
    with folders.updating(tmp_path) as scratch:
        assert contents(scratch) == OLD
        (scratch / "weights").write_text("new")
        (scratch / ".stale").unlink()
    expected = {**OLD, "notes.txt": "mine", "weights": "new"}
    assert contents(tmp_path) == {name: text for name, text in expected.items() if name != ".stale"}


HOLDER = """
import sys, time
from vlgbert.hub.folders import replacing
with replacing(sys.argv[1]) as scratch:
    scratch.write_text("A user's text.")
    print(scratch, flush=True)
    time.sleep(99)
"""


@pytest.mark.parametrize("place", ["beside an output", "in a result", "in the cache"])
def test_the_next_run_removes_a_dead_process_s_texts_and_not_a_live_one_s(tmp_path, monkeypatch, place):
    monkeypatch.setenv("VLGBERT_CACHE", str(tmp_path))
    folder = tmp_path / "corpus-0123" / "part"

    def next_run():
        if place == "beside an output":
            folders.write_json(folder / "other.json", {})
        elif place == "in the cache":
            cache.cache_folder("text")
        else:
            with folders.claimed(folder, False):
                pass

    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, folder / "a.csv"], stdout=subprocess.PIPE, text=True
    ) as holder:
        try:
            file = holder.stdout.readline().strip()
            next_run()
            assert os.path.exists(file)
        finally:
            holder.kill()
    assert os.path.exists(file)
    next_run()
    assert not list(folder.glob(".partial-*"))


def test_a_user_s_folder_stays_and_another_machine_s_scratch_stays_for_a_day(tmp_path):
    for name in (".partial-results", ".partial-00000000-0123"):
        (tmp_path / name).mkdir()
    (lock := tmp_path / ".partial-00000000-0123.lock").touch()
    remove_abandoned(tmp_path)
    assert len(os.listdir(tmp_path)) == 3
    os.utime(lock, (0, 0))
    remove_abandoned(tmp_path)
    assert os.listdir(tmp_path) == [".partial-results"]


def test_writers_side_by_side_leave_each_other_alone(tmp_path):
    def work(number):
        with scratch_folder(tmp_path) as folder:
            (folder / "a").write_text(str(number))
            remove_abandoned(tmp_path)
            return int((folder / "a").read_text())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == list(range(200))
    assert not os.listdir(tmp_path)


def killed(monkeypatch, command, folder, settings):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "finishing", lambda *_, **__: 1 / 0)
        command(folder, **settings)


@pytest.mark.parametrize("name", ["pretrain", "finetune"])
def test_a_run_resumes_only_from_the_same_starting_model(name, pretraining, finetuning, tmp_path, monkeypatch, capsys):
    command, settings = getattr(vlgbert, name), pretraining if name == "pretrain" else finetuning
    start = shutil.copytree(settings["model_name_or_path"], tmp_path / "start")
    settings = {**settings, "model_name_or_path": str(start), "num_train_epochs": 1, "save_steps": 5}
    killed(monkeypatch, command, tmp_path / "out", settings)
    weights = (start / "model.safetensors").read_bytes()
    (start / "model.safetensors").write_bytes(weights[:-4] + bytes([weights[-4] ^ 1]) + weights[-3:])
    with pytest.raises(vlgbert.VLGBertError, match="differs in its starting model"):
        command(tmp_path / "out", **settings)
    (start / "model.safetensors").write_bytes(weights)
    (start / "notes.txt").write_text("Neither this file nor a new date changes the model.")
    capsys.readouterr()
    command(tmp_path / "out", **settings)
    assert "Resuming from" in capsys.readouterr().err


def test_a_run_that_version_0_1_began_resumes_unless_its_start_is_newer(pretraining, tmp_path, monkeypatch, capsys):
    start = shutil.copytree(pretraining["model_name_or_path"], tmp_path / "start")
    settings = {**pretraining, "model_name_or_path": str(start), "max_steps": 2, "save_steps": 1}
    killed(monkeypatch, vlgbert.pretrain, tmp_path / "out", settings)
    started = folders.read_json(file := tmp_path / "out/started.json")
    del started["starting model"], started["other inputs"]
    folders.write_json(file, {**started, "vision_model": "a flag that is now refused"})
    later, earlier = file.stat().st_mtime + 1, (start / "model.safetensors").stat().st_mtime
    os.utime(start / "model.safetensors", (later, later))
    with pytest.raises(vlgbert.VLGBertError, match=r"differs in its starting model\."):
        vlgbert.pretrain(tmp_path / "out", **settings)
    os.utime(start / "model.safetensors", (earlier, earlier))
    capsys.readouterr()
    vlgbert.pretrain(tmp_path / "out", **settings)
    assert "Resuming from" in capsys.readouterr().err


def test_a_run_does_not_resume_with_another_table(pretraining, table_folder, tmp_path, monkeypatch):
    table = shutil.copytree(table_folder, tmp_path / "table")
    settings = {**pretraining, "grounding": str(table), "max_steps": 1, "word_space_weight": 0}
    killed(monkeypatch, vlgbert.pretrain, tmp_path / "out", settings)
    changed = vlgbert.LookupTable.load(table)
    changed.vectors = -changed.vectors
    changed.write(table)
    with pytest.raises(vlgbert.VLGBertError, match="differs in its other inputs"):
        vlgbert.pretrain(tmp_path / "out", **settings)
