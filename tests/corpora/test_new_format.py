"""CONTRIBUTING's new file format, added to a copy of the package as it says."""

import json
import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import toys

# Runs several commands in one process, and prints each one's exit status and output.
RUNNER = """
import contextlib, io, json, sys
from vlgbert.cli.main import main
results = {}
for name, arguments in json.loads(sys.argv[1]).items():
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(arguments)
    results[name] = status, output.getvalue()
print(json.dumps(results))
"""


def package_with_the_example(folder):
    ignored = shutil.ignore_patterns(".*", "runs", "tests", "benchmarks", "docs")
    package = shutil.copytree(toys.ROOT, folder / "vlgbert", ignore=ignored)
    section = (toys.ROOT / "CONTRIBUTING.md").read_text().split("## Adding a file format\n")[1].split("\n## ")[0]
    ((name, code),) = re.findall(r"```python\n# (corpora/formats/\w+\.py)\n(.*?)```", section, re.S)
    assert not (package / name).exists()
    (package / name).write_text(code)
    tables = package / "corpora/tables.py"
    added = "from vlgbert.corpora.formats.sqlite import SQLITE\nFORMATS = [SQLITE, "
    tables.write_text(tables.read_text().replace("FORMATS: list[TableFormat] = [", added))
    return package


def write_database(path, rows):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE texts (message, category)")
        database.executemany("INSERT INTO texts VALUES (?, ?)", rows)


def test_one_new_file_and_one_list_give_a_format_that_the_commands_read(pretrained, tmp_path):
    package = package_with_the_example(tmp_path / "copy")
    rows = toys.unseen_rows(12)
    write_database(tmp_path / "train.sqlite", toys.labelled_rows(60))
    write_database(tmp_path / "new.sqlite", rows)
    toys.write_csv(tmp_path / "new.csv", rows, ("message", "category"))
    training = ["--model_name_or_path", str(pretrained), "--train_file", "train.sqlite", "--max_steps", "1"]
    commands = {"finetune": ["finetune", "--recipe", "laptop", *training, "--output_dir", "model"]}
    for file in ("new.sqlite", "new.csv"):
        commands[f"predict {file}"] = ["predict", "model", file, "--keep_columns"]
        commands[f"parse {file}"] = ["parse", str(pretrained), file]
        commands[f"embed {file}"] = ["embed", "model", file, "--output_file", f"{file}.npy"]
        commands[f"evaluate {file}"] = ["evaluate", "model", file]
    commands["explain"] = ["explain", "model", "new.sqlite", "--json"]
    commands["calibrate"] = ["calibrate", "model", "new.sqlite"]
    commands["unused option"] = ["predict", "model", "new.sqlite", "--header", "true"]

    environment = {"PYTHONPATH": str(package.parent), "HF_HUB_OFFLINE": "1"}
    done = toys.run("-c", RUNNER, json.dumps(commands), cwd=tmp_path, **environment)
    results = json.loads(done.stdout)
    assert [name for name, (status, _) in results.items() if status] == ["unused option"], done.stderr
    printed = {name: output for name, (_, output) in results.items()}
    assert [json.loads(line)["message"] for line in printed["predict new.sqlite"].splitlines()] == [t for t, _ in rows]
    assert printed["predict new.sqlite"] == printed["predict new.csv"]
    assert printed["parse new.sqlite"] == printed["parse new.csv"]
    assert np.array_equal(np.load(tmp_path / "new.sqlite.npy"), np.load(tmp_path / "new.csv.npy"))
    confusion = json.loads(printed["evaluate new.csv"])["confusion"]
    assert np.sum(confusion) == len(rows)
    for name in ("evaluate new.sqlite", "explain", "calibrate"):
        assert json.loads(printed[name])["confusion"] == confusion
