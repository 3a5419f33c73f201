"""Fit a run's length, checkpoints and rate to the size of its data, wherever the user has left them open."""

import math
import random
from collections.abc import Mapping

from transformers import TrainingArguments

from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.labelled_data import Splits
from vlgbert.classification.starting_classifier import FinetuneSettings
from vlgbert.corpora.examples import Examples, Text
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log
from vlgbert.training.flags import SMALL_RECIPE

_WIDEST_SMALL_MODEL = 512
_MOST_STEPS_BETWEEN_SAVES = 600
_NEED_VALIDATION = (
    "validation_share",
    "eval_steps",
    "eval_on_start",
    "load_best_model_at_end",
    "metric_for_best_model",
)


def default_recipe(model_name_or_path: object) -> str:
    """Return the recipe for a run that names none: the small one, unless it starts from a large model."""
    is_large = model_name_or_path and StoredModel(str(model_name_or_path)).width > _WIDEST_SMALL_MODEL
    return "base" if is_large else SMALL_RECIPE


def is_probe_alone(args: TrainingArguments) -> bool:
    """Return whether the user has asked for no fine-tuning."""
    return args.max_steps <= 0 and args.num_train_epochs == 0


def asks_for_validation(settings: Mapping[str, object]) -> bool:
    """Return whether the user wants scores during training, which need a validation split."""
    by_strategy = settings.get("eval_strategy", "no") != "no" or settings.get("save_strategy") == "best"
    return by_strategy or any(map(settings.get, _NEED_VALIDATION))


def checkpointing(overrides: Mapping[str, object]) -> dict[str, object]:
    """Return the default settings for evaluating and saving. They keep the best checkpoint where that is possible."""
    given = {overrides[name] for name in ("eval_strategy", "save_strategy") if name in overrides}
    strategy = next(iter(given - {"no", "best"}), "steps" if {"eval_steps", "save_steps"} & set(overrides) else "epoch")
    steps = overrides.get("eval_steps") or overrides.get("save_steps") or _MOST_STEPS_BETWEEN_SAVES
    defaults = {"eval_strategy": strategy, "save_strategy": strategy, "eval_steps": steps, "save_steps": steps}
    keeps_best = given <= {strategy, "best"}
    best = {"load_best_model_at_end": keeps_best, "metric_for_best_model": "score"}
    return {**defaults, **best, "save_total_limit": 1, "logging_steps": 50}


def plan_epochs(
    args: TrainingArguments, options: FinetuneSettings, overrides: Mapping[str, object], rows: int, classes: int
) -> None:
    """Give a small file more epochs. `rows` counts each window that is trained on."""
    batches = math.ceil(rows / (args.train_batch_size * args.gradient_accumulation_steps))
    least_steps, most_epochs = float(options.min_steps), 20
    if options.first_fit and least_steps:
        least_steps, most_epochs = max(least_steps / 3, HYPERPARAMETERS.steps_per_class * classes), 10
    on_one_device = min(most_epochs, math.ceil(least_steps / batches))
    if on_one_device > args.num_train_epochs:
        least_steps = on_one_device * batches
    # Several devices take fewer steps in an epoch, so they need more epochs for as many steps.
    wanted = math.ceil(min(least_steps, most_epochs * batches) / math.ceil(batches / args.world_size))
    if not {"num_train_epochs", "max_steps"} & set(overrides) and wanted > args.num_train_epochs:
        log.info(f"The file has few rows, so training takes {wanted} epochs. Set --num_train_epochs to change that.")
        args.num_train_epochs = wanted


def plan_checkpoints(args: TrainingArguments, splits: Splits, overrides: Mapping[str, object]) -> None:
    """Set how often the run is scored and saved."""
    steps = math.ceil(len(splits.train) / (args.train_batch_size * args.gradient_accumulation_steps * args.world_size))
    evaluating, saving = type(args.eval_strategy), type(args.save_strategy)
    if steps > _MOST_STEPS_BETWEEN_SAVES and not {"eval_strategy", "save_strategy"} & set(overrides):
        args.eval_strategy, args.save_strategy = evaluating("steps"), saving("steps")
    if not splits.validation:
        args.eval_strategy, args.do_eval, args.load_best_model_at_end = evaluating("no"), False, False
        args.metric_for_best_model = None
        if not {"save_strategy", "save_steps"} & set(overrides):  # An epoch of a few rows is shorter than a save.
            args.save_strategy, args.save_steps = saving("steps"), max(steps, 50)


def usable_unlabelled(train: Examples, has_first_fit: bool, seed: int) -> list[Text]:
    """Return the unlabelled texts that the linear probe can learn from."""
    texts, most = train.unlabelled, HYPERPARAMETERS.most_unlabelled(len(train.schema.classes))
    if texts and not (has_first_fit and train.schema.task.is_exclusive):
        log.warning(
            f"{len(texts):,} unlabelled row(s) are left out: only the linear probe of a single-label task can use them."
        )
        return []
    if len(texts) > most:
        log.info(f"Reading {most:,} of the {len(texts):,} unlabelled rows, drawn at random. More would add little.")
    return random.Random(seed).sample(texts, min(len(texts), most))
