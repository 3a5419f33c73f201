"""Run every stage, from grounding to an explanation, on WordNet's sentences and definitions."""

import csv
from pathlib import Path
from typing import Any

from vlgbert.logs import log

_EXAMPLE = "a small striped fish with a long tail that lives among rocks in warm seas"
_SECOND_EXAMPLE = "a wooden box with a lid, used to carry bread and apples to the market"
_SEED = 42
_SENTENCES, _HELD_OUT_SENTENCES = 2000, 200
_ROWS_PER_CLASS, _TEST_ROWS = 200, 300


def run_demo(output_dir: str | Path = "runs/demo", *, overwrite: bool = False) -> dict[str, Any]:
    """Write `grounding/`, `pretrained/`, `classifier/` and `report.html`. Finished stages are kept.

    Returns:
        The scores of the encoder (`pretrained`) and of the `classifier`, and the `explanation` of one example.
    """
    # These take seconds to import, which `vlgbert demo --help` should not wait for.
    from vlgbert.classification.finetune import finetune
    from vlgbert.explain.methods import explain_texts
    from vlgbert.grounding.ground import ground
    from vlgbert.hub import folders
    from vlgbert.inference.writers import text_output
    from vlgbert.pretraining.pretrain import pretrain
    from vlgbert.reports.rendering import render
    from vlgbert.workflows.installing import set_up

    set_up()
    folder = Path(output_dir)
    table, encoder, classifier, data = (folder / name for name in ("grounding", "pretrained", "classifier", "data"))
    if not data.exists():
        with folders.replacing(data) as scratch:
            _write_data(scratch)
    common: dict[str, Any] = {"overwrite": True, "seed": _SEED, "num_train_epochs": 1}
    text: dict[str, Any] = {"train_file": data / "sentences.txt", "validation_file": data / "held-out-sentences.txt"}
    rows: dict[str, Any] = {"train_file": data / "train.csv", "test_file": data / "test.csv"}
    stages = {
        table: lambda: ground(table, overwrite=True),
        encoder: lambda: pretrain(encoder, grounding=str(table), recipe="laptop", **text, **common),
        classifier: lambda: finetune(classifier, model_name_or_path=str(encoder), recipe="laptop", **rows, **common),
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


def _write_data(folder: Path) -> None:
    """Write labelled definitions for the classifier, and sentences for pretraining."""
    from vlgbert.grounding.wordnet_text import definitions, example_sentences

    folder.mkdir()
    rows = definitions(_ROWS_PER_CLASS, _SEED)
    test, train = rows[:_TEST_ROWS], rows[_TEST_ROWS:]
    for name, part in (("test", test), ("train", train)):
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *part])
    sentences = example_sentences(_SENTENCES + _HELD_OUT_SENTENCES, _SEED)
    (folder / "held-out-sentences.txt").write_text("\n".join(sentences[_SENTENCES:]), encoding="utf-8")
    (folder / "sentences.txt").write_text(
        "\n".join([*sentences[:_SENTENCES], *(text for text, _ in train)]), encoding="utf-8"
    )
