"""CONTRIBUTING's new head, added to a copy of the package as it says."""

import json
import re
import shutil

import torch
import toys
from safetensors.torch import load_file

VISITOR = """
import json, sys
sys.modules["vlgbert"] = None
from transformers import AutoModelForPreTraining, AutoModelForSequenceClassification, AutoTokenizer
inputs = AutoTokenizer.from_pretrained("encoder", trust_remote_code=True)("the old dog sleeps .", return_tensors="pt")
encoder = AutoModelForPreTraining.from_pretrained("encoder", trust_remote_code=True)
classifier = AutoModelForSequenceClassification.from_pretrained("classifier", trust_remote_code=True)
outputs = encoder(**inputs), classifier(**inputs, output_extra=True)
roots = [output.extra["root_logits"].argmax(-1)[0].tolist() for output in outputs]
print(json.dumps({"roots": roots, "by_default": list(classifier(**inputs))}))
"""


def add_to_list(file, name, module, entry):
    """Import `entry` from `module`, and put it first in the list `name`."""
    code, count = re.subn(rf"(?m)^{name}: .*? = \[", rf"from {module} import {entry}\n\g<0>{entry}, ", file.read_text())
    assert count == 1
    file.write_text(code)


def test_a_new_head_trains_stays_on_the_classifier_and_travels_with_both(pretraining, tmp_path):
    ignored = shutil.ignore_patterns(".*", "runs", "tests", "benchmarks", "docs")
    package = shutil.copytree(toys.ROOT, tmp_path / "copy" / "vlgbert", ignore=ignored)
    section = (toys.ROOT / "CONTRIBUTING.md").read_text().partition("## Adding a head")[2].partition("\n## ")[0]
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", section, re.S):
        assert not (package / name).exists()
        (package / name).write_text(code)
    add_to_list(package / "modeling_vlgbert.py", "HEADS", ".roots_vlgbert", "RootHead")
    add_to_list(package / "pretraining/terms/__init__.py", "TERMS", "vlgbert.pretraining.terms.roots", "RootTerm")

    def run(command, **settings):
        toys.run("-m", "vlgbert.cli", command, *toys.as_flags(settings), PYTHONPATH=str(package.parent))

    encoder, classifier = tmp_path / "encoder", tmp_path / "classifier"
    run("pretrain", output_dir=encoder, **pretraining, roots_weight=1, max_steps=60, logging_steps=10)
    history = json.loads((encoder / "log_history.json").read_text())
    losses = [entry["roots_loss"] for entry in history if "roots_loss" in entry]
    assert losses[-1] < losses[0] / 2

    rows = toys.write_csv(tmp_path / "rows.csv", toys.labelled_rows(60))
    run("finetune", output_dir=classifier, model_name_or_path=encoder, train_file=rows, first_fit=False, max_steps=3)
    before, after = (load_file(folder / "model.safetensors") for folder in (encoder, classifier))
    assert torch.equal(before["roots.linear.weight"], after["roots.linear.weight"])

    seen = json.loads(toys.run("-c", VISITOR, cwd=tmp_path, HF_MODULES_CACHE=str(tmp_path / "modules")).stdout)
    assert seen == {"roots": [[0, 0, 0, 1, 0]] * 2, "by_default": ["logits"]}
