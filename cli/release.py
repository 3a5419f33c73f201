"""Build what the project publishes, and push it if an owner is named. Finished parts are kept; the others resume."""

import argparse
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import vlgbert
from vlgbert.cli.main import printing_the_log
from vlgbert.cli.process import keep_freed_memory
from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import is_finished
from vlgbert.hub.publishing import check_access
from vlgbert.logs import log


def release(output_dir: Path, data: Path, recipes: Sequence[str], owner: str | None) -> None:
    """The classifier starts from the first recipe's encoder."""
    trees = {"train_file": data / "ud_ewt/train.conllu", "validation_file": data / "ud_ewt/dev.conllu"}
    news = {"train_file": data / "ag_news/train.csv", "test_file": data / "ag_news/test.csv"}
    if missing := [str(file) for file in (*trees.values(), *news.values()) if not file.is_file()]:
        raise VLGBertError(f"{', '.join(missing)}: no such file. Set VLGBERT_DATA; docs/results.md lists the data.")
    if owner:
        check_access(f"{owner}/vlgbert-table")
    encoders = {f"vlgbert-{Path(recipe).stem}": recipe for recipe in recipes}
    start, classifier = str(output_dir / next(iter(encoders))), "vlgbert-ag-news"
    parts: dict[str, Callable[..., object]] = {
        "vlgbert-table": vlgbert.ground,
        **{name: partial(vlgbert.pretrain, recipe=recipe, **trees) for name, recipe in encoders.items()},
        classifier: partial(vlgbert.finetune, recipe=recipes[0], model_name_or_path=start, **news),
        f"{classifier}-int8": partial(vlgbert.export, output_dir / classifier, int8=True, check_file=news["test_file"]),
    }
    for name, build in parts.items():
        log.info(f"\n{output_dir / name}" + " is finished already." * is_finished(output_dir / name))
        if not is_finished(output_dir / name):
            build(output_dir / name)
    for name in parts if owner else ():
        vlgbert.push(output_dir / name, f"{owner}/{name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output_dir", type=Path, default="runs/release")
    parser.add_argument("--data", type=Path, default=os.environ.get("VLGBERT_DATA", "../shared/data"))
    parser.add_argument("--recipes", nargs="+", default=["laptop", "base", "accurate"])
    parser.add_argument("--owner", help="The user or organisation on the Hub. Without it, nothing is pushed.")
    keep_freed_memory()
    try:
        with printing_the_log():
            release(**vars(parser.parse_args()))
    except VLGBertError as error:
        raise SystemExit(f"error: {error}") from None
