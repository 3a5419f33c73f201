"""`vlgbert ablate`: train a classifier with and without syntax and grounding, and compare them on a user's data."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vlgbert.classification.cached_encoder import grounding_key
from vlgbert.classification.finetune import finetune
from vlgbert.classification.labelled_data import LabelledData
from vlgbert.corpora.examples import Examples
from vlgbert.corpora.files import as_list
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.corpora.language import ENGLISH, guess_language
from vlgbert.errors import VLGBertError
from vlgbert.evaluation.error_analysis import predict_file
from vlgbert.hub import cache, folders
from vlgbert.hub.cards import public_name
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log
from vlgbert.probing.comparison import compare, difference_cell, markdown_table, score_cell
from vlgbert.probing.measures import Outcome, measure
from vlgbert.training.flags import SMALL_RECIPE, fill, load_recipe

KIND = "ablation"
BACKBONE, BOTH = "backbone", "both"
# Each arm's settings of `finetune`.
ARMS: dict[str, dict[str, Any]] = {
    BACKBONE: {"grounding": "none", "syntax_weight": 0},
    "syntax": {"grounding": "none"},
    "grounding": {"syntax_weight": 0},
    BOTH: {},
    "text": {"grounding": "text"},
}
_TITLES = {
    BACKBONE: "The plain backbone",
    "syntax": "Syntax only",
    "grounding": "Grounding only",
    BOTH: "Both",
    "text": "Both, with text in place of vision",
}
_PARTS_FOLDER = "parts"


@takes_rows("train_file", "test_file")
def ablate(
    output_dir: str | Path | None = None,
    *,
    train_file: str | Path,
    test_file: str | Path,
    seeds: Sequence[int] = (0, 1, 2),
    arms: Sequence[str] = tuple(ARMS),
    recipe: str = SMALL_RECIPE,
    grounding: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Run `finetune` for each arm and seed, and compare the arms on the test rows. An interrupted run resumes.

    Args:
        output_dir: Where to write the results. Without it, the runs' scores are kept in the cache for resuming.
        grounding: The table or the vision model of the arms `grounding` and `both`.
        settings: Further arguments of `finetune`, for every arm.

    Returns:
        `scores` and `differences` as `probe` gives them, and `settings`.
    """
    seeds, arms = list(dict.fromkeys(seeds)), list(dict.fromkeys(as_list(arms)))
    if not seeds or len(arms) < 2 or set(arms) - set(ARMS):
        raise VLGBertError(f"Give at least one seed, and at least two --arms from {', '.join(ARMS)}.")
    if fixed := sorted({"model_name_or_path", "syntax_weight", "keep_syntax", "seed"} & set(settings)):
        raise VLGBertError(f"ablate sets --{fixed[0]} itself. For another backbone, give a --recipe.")
    data = fill(LabelledData, {**settings, "train_file": train_file, "test_file": test_file})
    splits = data.load(None, seed=0, may_fold=True)
    if not splits.test:
        raise VLGBertError(f"{test_file} has no labelled row.")
    language = settings.get("language") or guess_language([" ".join(as_list(text)) for text in splits.texts])
    if language != ENGLISH:
        raise VLGBertError(f"Grounding and the trees are for English, and these texts' language is {language!r}.")
    inputs = [splits.contents, splits.test.texts, splits.test.labels, repr(sorted(settings.items()))]
    inputs += [load_recipe(recipe, "pretrain"), load_recipe(recipe, "finetune"), cache.rules_version("ablation")]
    folder = Path(output_dir or cache.cache_folder("ablation", inputs))
    with folders.claimed(folder, overwrite or not output_dir, _PARTS_FOLDER, [train_file, test_file]):
        (parts := folder / _PARTS_FOLDER).mkdir(exist_ok=True)
        outcomes: dict[str, list[Outcome]] = {arm: [] for arm in arms}
        for seed in seeds:
            for arm in arms:
                own = {"grounding": grounding, **ARMS[arm], "seed": seed}
                part = parts / f"{arm}-{seed}-{folders.digest([inputs, grounding_key(own['grounding'])])[:12]}.json"
                log.info(f"\n{_TITLES[arm]}, seed {seed}" + (": done already." if part.exists() else ""))
                if not part.exists():
                    model = part.with_suffix("")
                    if not folders.is_finished(model):
                        finetune(model, recipe=recipe, train_file=train_file, **settings, **own)
                    folders.write_json(part, _outcome(Predictor(model), splits.test))
                    shutil.rmtree(model)
                outcomes[arm].append(folders.read_json(part))
        rows = len(next(iter(outcomes[arms[0]][0]["measures"].values()))["gained"])
        results = {**compare_arms(outcomes), "settings": {"seeds": seeds, "recipe": public_name(recipe), "rows": rows}}
        with folders.staged(folder) as scratch:
            folders.write_json(scratch / "results.json", results)
            (scratch / "results.md").write_text(markdown(results), encoding="utf-8")
            folders.finish(scratch, KIND, settings=results["settings"])
    return results


def _outcome(predictor: Predictor, test: Examples) -> Outcome:
    """Return each test row's part in the scores. Rows that the training file has too are left out."""
    predictions, task = predict_file(predictor, test), test.schema.task
    is_new = ~TrainingRows.load(predictor.stored).contains(test.texts)
    is_new &= task.has_classes | ~np.isnan(predictions.logits).any(axis=1)
    if not is_new.any():
        raise VLGBertError(f"Every row of {test.source} is in the training file too.")
    logits, targets = predictions.logits[is_new], predictions.targets[is_new]
    if not task.has_classes:
        errors, baseline = np.square(task.decide(logits) - targets), np.square(targets - targets.mean())
        return Outcome(measures={"R squared": measure(baseline - errors, baseline)}, curves={})
    is_right = task.are_right(logits, targets) & ~np.isnan(logits).any(axis=1)
    if not task.is_exclusive:
        predicted = task.decide(logits)
        micro_f1 = measure(2 * (predicted * targets).sum(axis=1), (predicted + targets).sum(axis=1))
        return Outcome(measures={"Micro F1": micro_f1}, curves={})
    _, classes, sizes = np.unique(targets, return_inverse=True, return_counts=True)
    weights = len(targets) / sizes[classes]
    balanced = measure(is_right * weights, weights)
    return Outcome(measures={"Accuracy": measure(is_right), "Balanced accuracy": balanced}, curves={})


def compare_arms(outcomes: Mapping[str, Sequence[Outcome]]) -> dict[str, Any]:
    """Return the arms' scores, and the differences of each from the backbone and of `both` from each."""
    pairs = [(arm, BACKBONE) for arm in outcomes if arm != BACKBONE]
    pairs += [(BOTH, arm) for arm in outcomes if arm not in (BACKBONE, BOTH)]
    compared = compare(outcomes, pairs)
    return {"scores": compared["scores"], "differences": compared["differences"]}


def markdown(results: Mapping[str, Any]) -> str:
    """Return the results as one table, with a row for each score and arm."""
    rows = {}
    for name, by_arm in results["scores"].items():
        for arm, summary in by_arm.items():
            row = {"Score": score_cell(summary)}
            for column, pair in (
                ("Minus the backbone", f"{arm} − {BACKBONE}"),
                ("Both, minus this", f"{BOTH} − {arm}"),
            ):
                difference = results["differences"][name].get(pair)
                row[column] = difference_cell(difference) if difference else ""
            rows[f"{name}: {_TITLES[arm].lower()}"] = row
    return (
        f"{markdown_table(rows)}\n\nTimes 100, on {results['settings']['rows']:,} test rows. A score is the mean over "
        f"{len(results['settings']['seeds'])} seed(s) ± their standard deviation. Differences are paired, with 95% "
        "intervals that cover the test rows and the seeds of fine-tuning. A verdict is bold if it holds after Holm's "
        "correction.\n"
    )
