"""`vlgbert finetune`: from labelled files to a calibrated classifier with its scores and its card."""

import math
from pathlib import Path

import numpy as np
from torch import nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments, set_seed

from vlgbert.classification.cached_encoder import cached_encoder, count_words, tell_duration
from vlgbert.classification.labelled_data import LabelledData, Splits
from vlgbert.classification.metrics import Scores, fit_temperature, score
from vlgbert.classification.plots import plot_confusion
from vlgbert.classification.starting_model import FinetuneSettings, load_classifier, output_layer, rescale_logits
from vlgbert.classification.terms import LabelledRow, labelled_rows
from vlgbert.classification.trainer import ClassifierTrainer
from vlgbert.corpora.examples import Examples
from vlgbert.corpora.labels import REGRESSION
from vlgbert.corpora.schema import Schema
from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import encode_texts
from vlgbert.logs import log
from vlgbert.training.flags import DEFAULT_RECIPE, check_names, fill, load_recipe, taking
from vlgbert.training.runs import Run, machine_defaults

KIND = "classifier"
SETTINGS = (FinetuneSettings, LabelledData, TrainingArguments)
_MOST_ADDED_EPOCHS = 20
_MOST_STEPS_BETWEEN_SAVES = 600
_MOST_PLOTTED_CLASSES = 100


@taking(FinetuneSettings, LabelledData)
def finetune(output_dir: str | Path, *, recipe: str = DEFAULT_RECIPE, **overrides: object) -> Scores:
    """Train a classifier into `output_dir`, resuming an unfinished run there.

    Keyword arguments are the flags of `vlgbert finetune --help`, `TrainingArguments` included, and override the recipe.
    Returns the scores on the test split, or without one on the validation split.
    """
    settings = {**load_recipe(recipe, "finetune"), **overrides}
    check_names(SETTINGS, settings)
    options, data = fill(FinetuneSettings, settings), fill(LabelledData, settings)
    defaults = {**machine_defaults(), **_checkpointing(overrides)}
    args = fill(TrainingArguments, {**defaults, **settings, "output_dir": str(output_dir)})
    run = Run(args, options, {"recipe": recipe, **settings}, keeps_checkpoints="save_total_limit" in overrides)
    with run.claiming([data.train_file, data.validation_file, data.test_file]):
        return _finetune(run, recipe, options, data, overrides)


def _finetune(
    run: Run, recipe: str, options: FinetuneSettings, data: LabelledData, overrides: dict[str, object]
) -> Scores:
    args = run.args
    splits = data.load(options.max_train_samples, args.seed if args.data_seed is None else args.data_seed)
    schema = splits.train.schema
    if options.class_weights and schema.problem_type == REGRESSION:
        raise VLGBertError("--class_weights needs classes, and this is regression.")
    words = _plan_length(args, options, splits, overrides)
    if options.model_name_or_path:
        stored = StoredModel(options.model_name_or_path)
        tell_duration(stored, words, args)
    else:
        stored = StoredModel(cached_encoder(recipe, splits.train.texts, args, words))
        options.model_name_or_path = load_recipe(recipe, "pretrain")["model_name_or_path"]

    set_seed(args.seed)
    model, tokenizer = load_classifier(stored, schema, options)
    head = output_layer(model)
    train = _encode(splits.train, "training", tokenizer, schema)
    held_out = {
        part: _encode(examples, part, tokenizer, schema)
        for part, examples in (("validation", splits.validation), ("test", splits.test))
        if examples
    }
    run.begin([(part.texts, part.labels) for part in (splits.train, splits.validation)])
    trainer = ClassifierTrainer(model, args, tokenizer, schema, options, train, held_out["validation"])
    if head.bias is None:
        trainer.label.centre = 0.0  # There would be no bias to fold it into.
    runtime = trainer.train(args.resume_from_checkpoint or True).metrics["train_runtime"]

    temperature, scores = _calibrate_and_score(trainer, head, held_out)
    split = "test" if splits.test else "validation"
    if args.should_save:
        source = data.test_file if splits.test else data.validation_file
        scored_on = {"data": public_name(source) if source else splits.summary["source"], "split": split}
        evaluation = {**scored_on, "metrics": _headline_metrics(scores[split])}
        facts = {"temperature": temperature, "data": splits.summary, "scores": scores[split], "evaluation": evaluation}
        with run.finishing(KIND, model, tokenizer, **_description(model, tokenizer, schema), **facts) as scratch:
            _write_results(scratch, scores, split, schema, steps=trainer.state.global_step, train_runtime=runtime)
    trainer.accelerator.wait_for_everyone()
    return {"split": split, **scores[split]}


def _calibrate_and_score(
    trainer: ClassifierTrainer, head: nn.Linear, held_out: dict[str, list[LabelledRow]]
) -> tuple[float, dict[str, Scores]]:
    """Fold the validation split's temperature into `head`, and score each split as the saved model would."""
    schema = trainer.label.schema
    logits = {part: trainer.logits(rows) for part, rows in held_out.items()}
    targets = {part: np.array([row["target"] for row in rows]) for part, rows in held_out.items()}
    temperature = 1.0
    if schema.problem_type != REGRESSION:
        temperature = fit_temperature(logits["validation"], targets["validation"], schema)
    rescale_logits(head, trainer.label.scale / temperature, trainer.label.centre)
    return temperature, {part: score(logits[part] / temperature, targets[part], schema) for part in held_out}


def _description(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, schema: Schema) -> dict[str, object]:
    config = model.config
    return {
        "architecture": config.model_type,
        "grounding": getattr(config, "grounding", None),
        "scheme": config.syntax_scheme if getattr(model, "syntax", None) is not None else None,
        "problem_type": config.problem_type,
        "text_pair": schema.text_pair,
        "max_length": tokenizer.model_max_length,
    }


def _checkpointing(overrides: dict[str, object]) -> dict[str, object]:
    """Keep the best checkpoint, unless the user's own strategies leave no way to."""
    given = {overrides[name] for name in ("eval_strategy", "save_strategy") if name in overrides}
    strategy = next(iter(given - {"no", "best"}), "steps" if {"eval_steps", "save_steps"} & set(overrides) else "epoch")
    steps = overrides.get("eval_steps") or overrides.get("save_steps") or _MOST_STEPS_BETWEEN_SAVES
    defaults = {"eval_strategy": strategy, "save_strategy": strategy, "eval_steps": steps, "save_steps": steps}
    keeps_best = given <= {strategy, "best"}
    best = {"load_best_model_at_end": keeps_best, "metric_for_best_model": "score"}
    return {**defaults, **best, "save_total_limit": 1, "logging_steps": 50}


def _plan_length(
    args: TrainingArguments, options: FinetuneSettings, splits: Splits, overrides: dict[str, object]
) -> float:
    """Fit epochs and saves to the size of the data, and return about how many words will be trained on."""
    steps = math.ceil(len(splits.train) / (args.train_batch_size * args.gradient_accumulation_steps * args.world_size))
    wanted = min(_MOST_ADDED_EPOCHS, math.ceil(options.min_steps / steps))
    if not {"num_train_epochs", "max_steps"} & set(overrides) and wanted > args.num_train_epochs:
        log.info(f"Few rows, so training for {wanted} epochs; --num_train_epochs overrules that.")
        args.num_train_epochs = wanted
    if steps > _MOST_STEPS_BETWEEN_SAVES and not {"eval_strategy", "save_strategy"} & set(overrides):
        args.eval_strategy, args.save_strategy = type(args.eval_strategy)("steps"), type(args.save_strategy)("steps")
    epochs = args.max_steps / steps if args.max_steps > 0 else args.num_train_epochs
    words = [
        count_words(part.texts, options.max_seq_length)
        for part in (splits.train, splits.validation, splits.test)
        if part
    ]
    return epochs * words[0] + sum(words) / 3  # Reading without training costs a third.


def _encode(examples: Examples, part: str, tokenizer: PreTrainedTokenizerBase, schema: Schema) -> list[LabelledRow]:
    rows, cut = encode_texts(tokenizer, examples.texts)
    if cut:
        log.warning(
            f"{cut:,} of {len(rows):,} {part} texts are over {tokenizer.model_max_length} tokens and are cut; "
            "see --max_seq_length."
        )
    return labelled_rows(examples, rows, schema)


def _headline_metrics(scores: Scores) -> dict[str, float]:
    names = {
        "accuracy": "accuracy",
        "macro_f1": "f1",
        "micro_f1": "f1_micro",
        "mse": "mse",
        "mae": "mae",
        "pearson": "pearsonr",
    }
    return {hub_name: scores[name] for name, hub_name in names.items() if name in scores}


def _write_results(folder: Path, scores: dict[str, Scores], split: str, schema: Schema, **run: float) -> None:
    folders.write_json(folder / "eval_results.json", scores["validation"])
    if "test" in scores:
        folders.write_json(folder / "test_results.json", scores["test"])
    folders.write_json(folder / "all_results.json", {**run, **scores})
    if "confusion" in scores[split] and len(schema.classes) <= _MOST_PLOTTED_CLASSES:
        plot_confusion(scores[split]["confusion"], schema.classes, folder / "confusion.png")
