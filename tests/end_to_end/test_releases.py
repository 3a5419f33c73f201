"""What earlier releases stored and offered still works, and so does the first thing that a new user runs."""

import pytest
import toys

import vlgbert
from vlgbert.classification import cached_encoder
from vlgbert.cli.main import main
from vlgbert.grounding import ground
from vlgbert.training import flags
from vlgbert.workflows import demo_stages

CHECK = toys.DATA.parent / "released" / "check.py"


@pytest.mark.skipif(not CHECK.exists(), reason="needs the released folder beside the public data; set VLGBERT_DATA")
def test_every_release_s_folders_names_and_flags_still_work():
    done = toys.run(CHECK, check=False)
    assert (done.stdout.splitlines()[-1:], done.returncode) == (["0 broken: []"], 0), done.stderr[-3000:]


def test_the_demo_at_a_tiny_size(bert, vit, tmp_path, monkeypatch, capsys):
    for name, size in {"_ROWS_PER_CLASS": 8, "_TEST_ROWS": 12}.items():
        monkeypatch.setattr(demo_stages, name, size)
    for name in ("_SENTENCES", "_HELD_OUT_SENTENCES"):
        monkeypatch.setattr(cached_encoder, name, 20)
    monkeypatch.setenv("VLGBERT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(ground, "default_table_folder", lambda *_: tmp_path / "cache/table")
    tiny_table = {"tokenizer_name": bert, "max_words": 300}
    monkeypatch.setattr(ground.ground, "__kwdefaults__", {**ground.ground.__kwdefaults__, **tiny_table})
    monkeypatch.setattr(ground, "DEFAULT_VISION_MODEL", vit)
    monkeypatch.setattr(ground.cached_table, "__defaults__", (bert, None, None))
    tiny_recipe = f"[pretrain]\nmodel_name_or_path = '{bert}'\nmax_seq_length = 64\n[finetune]\nmax_steps = 2"
    monkeypatch.setattr(flags, "RECIPES", ())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "laptop").write_text(tiny_recipe)

    assert main(["demo"]) == 0
    assert "(12 definitions, 6 classes)" in capsys.readouterr().out
    assert "striped" in (tmp_path / "runs/demo/report.html").read_text()
    weights = tmp_path / "runs/demo/classifier/model.safetensors"
    written = weights.stat().st_mtime_ns
    assert vlgbert.run_demo()["explanation"]["arcs"] and weights.stat().st_mtime_ns == written

    assert main(["finetune", "--train_file", "runs/demo/data/test.csv", "--output_dir", "mine"]) == 0
    assert "which an earlier run made" in capsys.readouterr().err
