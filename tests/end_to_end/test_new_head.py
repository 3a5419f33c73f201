"""CONTRIBUTING's new head, added to a copy of the package as it says."""

import json
import re
import shutil

import toys

VISITOR = """
import sys
sys.modules["vlgbert"] = None
from transformers import AutoModelForPreTraining, AutoTokenizer
inputs = AutoTokenizer.from_pretrained("out", trust_remote_code=True)("the old dog sleeps .", return_tensors="pt")
output = AutoModelForPreTraining.from_pretrained("out", trust_remote_code=True)(**inputs)
print(output.extra["root_logits"].argmax(-1)[0].tolist())
"""


def test_two_new_files_and_one_list_give_a_head_that_trains_and_travels(pretraining, tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "tests", "benchmarks", "docs")
    package = shutil.copytree(toys.ROOT, tmp_path / "copy" / "vlgbert", ignore=ignored)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", (toys.ROOT / "CONTRIBUTING.md").read_text(), re.S):
        assert not (package / name).exists()
        (package / name).write_text(code)
    modeling = package / "modeling_vlgbert.py"
    added = "from .roots_vlgbert import RootHead\nHEADS = [RootHead, "
    modeling.write_text(modeling.read_text().replace("HEADS: list[type[Head]] = [", added))

    flags = toys.as_flags({**pretraining, "roots_weight": 1, "max_steps": 60, "logging_steps": 10})
    toys.run("-m", "vlgbert.cli", "pretrain", "--output_dir", tmp_path / "out", *flags, PYTHONPATH=str(package.parent))
    history = json.loads((tmp_path / "out/log_history.json").read_text())
    losses = [entry["roots_loss"] for entry in history if "roots_loss" in entry]
    assert losses[-1] < losses[0] / 2
    seen = toys.run("-c", VISITOR, cwd=tmp_path, HF_MODULES_CACHE=str(tmp_path / "modules")).stdout
    assert json.loads(seen) == [0, 0, 0, 1, 0]
