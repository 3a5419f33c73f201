"""The models and the exports that are timed. Each is built once, by the command that a user would run."""

import re
from pathlib import Path
from typing import Any

from benchmarks.common import DATA, EWT, RUNS, trained, vlgbert
from benchmarks.few_labels_data import rows, write
from vlgbert.hub.folders import is_finished, read_json, write_json

LABELLED_ROWS, _UNLABELLED_ROWS = 3000, 20_000


def parser(recipe: str) -> Path:
    trained("pretrain", RUNS / recipe, "--recipe", recipe, *EWT)
    return RUNS / recipe


def news_classifier(recipe: str) -> Path:
    """The recipe's parser, fine-tuned with the defaults on the first rows of AG News."""
    folder = RUNS / f"{recipe}-ag-news-{LABELLED_ROWS}"
    if not is_finished(folder):
        file = write("speed", rows("ag_news", "train")[:LABELLED_ROWS])
        trained("finetune", folder, "--recipe", recipe, "--model_name_or_path", parser(recipe), "--train_file", file)
    return folder


def exported(model: Path, form: str, task: str | None) -> tuple[Path, dict[str, Any]]:
    """Return the export in a `form` such as `fp32` or `int8, 4 layers`, and what the command printed and took.

    It is distilled on the texts of `task`, or else on EWT's.
    """
    folder = RUNS / "exports" / f"{model.name}-{form.replace(',', '').replace(' ', '-')}"
    record = folder.with_suffix(".json")
    if not (is_finished(folder) and record.exists()):
        flags: list[object] = [flag for flag in ("--int8", "--plain") if flag[2:] in form]
        if layers := re.search(r"(\d+) layers", form):
            texts = task and write(f"{task}-texts", [(text, "") for text, _ in rows(task, "train")[:_UNLABELLED_ROWS]])
            flags += ["--layers", layers[1], "--train_file", texts or DATA / "ud_ewt/train.conllu"]
        run = vlgbert("export", model, "--output_dir", folder, "--overwrite", *flags)
        write_json(record, {**run.output, "seconds": run.seconds})
    return folder, read_json(record)
