"""CONTRIBUTING's new kind of task, added to a copy of the package as it says."""

import json
import re
import shutil

import toys

USER = """
import json, sys, vlgbert
from vlgbert.corpora.median_regression import MedianRegression
calls, loss = [], MedianRegression.loss
MedianRegression.loss = lambda *arguments: calls.append(1) or loss(*arguments)
vlgbert.finetune("model", **json.loads(sys.argv[1]), problem_type="median_regression")
predictor = vlgbert.Predictor("model")
print(json.dumps([len(calls), predictor.stored.schema.task.name, vlgbert.evaluate(predictor, "test.csv")["pearson"]]))
"""


def test_a_new_kind_of_task_takes_one_file_and_one_list(finetuning, tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "tests", "benchmarks", "docs")
    package = shutil.copytree(toys.ROOT, tmp_path / "copy" / "vlgbert", ignore=ignored)
    section = (toys.ROOT / "CONTRIBUTING.md").read_text().partition("## Adding a kind of task")[2]
    name, code = re.search(r"```python\n# (\S+)\n(.*?)```", section, re.S).groups()
    (package / name).write_text(code)
    listing = package / "corpora/task_list.py"
    added = "from vlgbert.corpora.median_regression import MedianRegression\nKINDS = [MedianRegression, "
    listing.write_text(listing.read_text().replace("KINDS: list[type[Task]] = [", added))

    values = {"animal": 10, "food": 20, "tool": 40}  # Whole numbers, which would otherwise be classes.
    for file, rows in (("train.csv", toys.labelled_rows(120)), ("test.csv", toys.unseen_rows(30))):
        toys.write_csv(tmp_path / file, [(text, values[label]) for text, label in rows])
    settings = json.dumps({**finetuning, "train_file": "train.csv"})
    done = toys.run("-c", USER, settings, cwd=tmp_path, PYTHONPATH=str(package.parent), HF_HUB_OFFLINE="1")
    batches, kind, pearson = json.loads(done.stdout.splitlines()[-1])
    assert batches == 6 * (8 + 4 + 4) and kind == "median_regression" and pearson > 0.8
