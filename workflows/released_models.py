"""Build the lookup table, the encoders, the classifier and the export that the project publishes."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import vlgbert
from vlgbert.errors import VLGBertError
from vlgbert.hub.folders import is_finished, read_manifest
from vlgbert.hub.publishing import check_access
from vlgbert.logs import log


def release(output_dir: Path, data: Path, recipes: Sequence[str], owner: str | None) -> None:
    """Build each part that is not finished, and push them all if `owner` is given.

    There is an encoder for each recipe, and the classifier starts from the first of them.
    """
    trees = {"train_file": data / "ud_ewt/train.conllu", "validation_file": data / "ud_ewt/dev.conllu"}
    news = {"train_file": data / "ag_news/train.csv", "test_file": data / "ag_news/test.csv"}
    if missing := [str(file) for file in (*trees.values(), *news.values()) if not file.is_file()]:
        raise VLGBertError(f"{', '.join(missing)}: no such file. Set VLGBERT_DATA, as benchmarks/README.md says.")
    if owner:
        check_access(f"{owner}/vlgbert-table")
    encoders = {f"vlgbert-{Path(recipe).stem}": recipe for recipe in recipes}
    first, classifier = next(iter(encoders)), "vlgbert-ag-news"
    start = str(output_dir / first)
    if is_finished(output_dir / classifier) and (base := read_manifest(output_dir / classifier)["base_model"]) != first:
        raise VLGBertError(
            f"{output_dir / classifier} was built from {base}, not from {first}. Move it and its export away, "
            "or name its recipe first."
        )
    parts: dict[str, Callable[..., object]] = {
        "vlgbert-table": vlgbert.ground,
        **{name: partial(vlgbert.pretrain, recipe=recipe, **trees) for name, recipe in encoders.items()},
        classifier: partial(vlgbert.finetune, recipe=recipes[0], model_name_or_path=start, **news),
        f"{classifier}-int8": partial(vlgbert.export, output_dir / classifier, int8=True, check_file=news["test_file"]),
    }
    for name, build in parts.items():
        folder = output_dir / name
        if is_finished(folder):
            log.info(f"\n{folder} is already finished.")
        else:
            log.info(f"\nBuilding {folder}.")
            build(folder)
    if owner:
        for name in parts:
            vlgbert.push(output_dir / name, f"{owner}/{name}")
