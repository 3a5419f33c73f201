"""Run every stage, from grounding to an explanation, on WordNet's sentences and definitions."""

import csv
import shutil
from pathlib import Path
from typing import Any

from vlgbert.logs import log

_EXAMPLE = "a small striped fish with a long tail that lives among rocks in warm seas"
_SECOND_EXAMPLE = "a wooden box with a lid, used to carry bread and apples to the market"
_SEED = 42
_ROWS_PER_CLASS, _TEST_ROWS = 80, 300


def run_demo(output_dir: str | Path = "runs/demo", *, overwrite: bool = False) -> dict[str, Any]:
    """Write `grounding/`, `pretrained/`, `classifier/` and `report.html`. Finished stages are kept.

    The first two are copies of the default table and encoder, which `finetune` then finds in the cache.

    Returns:
        The scores of the encoder (`pretrained`) and of the `classifier`, and the `explanation` of one example.
    """
    # These take seconds to import, which `vlgbert demo --help` should not wait for.
    from vlgbert.classification.cached_encoder import cached_encoder
    from vlgbert.classification.finetune import finetune
    from vlgbert.explain.methods import explain_texts
    from vlgbert.grounding.ground import cached_table
    from vlgbert.hub import folders
    from vlgbert.inference.writers import text_output
    from vlgbert.reports.rendering import render
    from vlgbert.training.flags import SMALL_RECIPE, load_recipe
    from vlgbert.training.runs import training_arguments, with_precision
    from vlgbert.workflows.installing import set_up

    set_up()
    folder = Path(output_dir)
    table, encoder, classifier, data = (folder / name for name in ("grounding", "pretrained", "classifier", "data"))
    if not data.exists():
        with folders.replacing(data) as scratch:
            _write_data(scratch)
    backbone = load_recipe(SMALL_RECIPE, "pretrain")["model_name_or_path"]
    args = training_arguments(with_precision({}, encoder, backbone), encoder)
    stages = {
        table: lambda: _copy_result(cached_table(), table),
        encoder: lambda: _copy_result(Path(cached_encoder(SMALL_RECIPE, args)), encoder),
        classifier: lambda: finetune(
            classifier, train_file=data / "train.csv", test_file=data / "test.csv", overwrite=True
        ),
    }
    for number, (stage, build) in enumerate(stages.items(), start=1):
        overwrite = overwrite or not folders.is_finished(stage)  # A rebuilt stage outdates all later ones.
        log.info(
            f"\n[{number}/4] {stage}" + ("" if overwrite else " is already finished. Pass --overwrite to redo it.")
        )
        if overwrite:
            build()
    log.info(f"\n[4/4] {folder / 'report.html'}")
    explanations = explain_texts(classifier, [_EXAMPLE, _SECOND_EXAMPLE])
    with text_output(folder / "report.html") as page:
        page.write(render(explanations))
    return {
        "pretrained": folders.read_json(encoder / "all_results.json"),
        "classifier": folders.read_json(classifier / "test_results.json"),
        "explanation": explanations[0],
    }


def _copy_result(source: Path, folder: Path) -> None:
    """Copy a finished result out of the cache, which may be emptied."""
    from vlgbert.hub import folders

    with folders.claimed(folder, overwrite=True), folders.staged(folder) as scratch:
        for name in folders.result_files(source):
            shutil.copy(source / name, scratch)


def _write_data(folder: Path) -> None:
    """Write labelled definitions for the classifier."""
    from vlgbert.grounding.wordnet_text import definitions

    folder.mkdir()
    rows = definitions(_ROWS_PER_CLASS, _SEED)
    for name, part in (("test", rows[:_TEST_ROWS]), ("train", rows[_TEST_ROWS:])):
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *part])
