"""`vlgbert pretrain`: from a recipe, a corpus and a lookup table to a finished checkpoint with its card."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from safetensors.torch import save_file
from transformers import TrainingArguments, set_seed

from vlgbert.corpora.files import Paths, as_list
from vlgbert.corpora.language import ENGLISH
from vlgbert.errors import VLGBertError
from vlgbert.grounding.table import LookupTable
from vlgbert.hub import folders
from vlgbert.hub.spooling import takes_rows_or_files
from vlgbert.hub.stored import StoredModel
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.logs import log
from vlgbert.parsing_vlgbert import room_for_words
from vlgbert.pretraining.lagrangian_trainer import AugmentedLagrangianTrainer
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.paired.pair_data import PairData
from vlgbert.pretraining.pretrain_flags import data_rules, loaded_model_rules, objective_rules
from vlgbert.pretraining.pretrain_settings import (
    PretrainSettings,
    default_words_per_step,
    objective_from,
    read_domain_words,
    resolve_settings,
    without_english_resources,
)
from vlgbert.pretraining.short_runs import time_steps, warm_up_masked_word_head
from vlgbert.pretraining.starting_model import (
    StartingModel,
    build_starting_model,
    check_starting_model,
    has_visual_targets,
    load_table,
    vision_model_for,
)
from vlgbert.pretraining.training_curves import plot_pretraining
from vlgbert.pretraining.training_data import PretrainingData
from vlgbert.pretraining.tree_data import TreeData
from vlgbert.training import checkpoints
from vlgbert.training.flags import DEFAULT_RECIPE, fill, given_settings
from vlgbert.training.gentle_updates import switch_off_dropout
from vlgbert.training.runs import Run, training_arguments, with_precision
from vlgbert.training.trainer import STATE_FILE

KIND = "pretrained model"


@takes_rows_or_files("train_file", "validation_file")
def pretrain(
    output_dir: str | Path,
    *,
    recipe: str = DEFAULT_RECIPE,
    # The text.
    train_file: Paths | None = None,
    validation_file: Paths | None = None,
    dataset_name: str | Sequence[str] | None = None,
    dataset_config_name: str | None = None,
    built_in_text: bool | None = None,
    text_column: str | Sequence[str] | None = None,
    file_format: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    wrapped: bool | None = None,
    streaming: bool | None = None,
    spacy_model: str | None = None,
    num_proc: int | None = None,
    language: str | None = None,
    max_train_samples: int | None = None,
    sentences_per_input: float | None = None,
    max_seq_length: int | None = None,
    # The starting model.
    model_name_or_path: str | Path | None = None,
    from_scratch: bool | None = None,
    freeze_lower_layers: bool | None = None,
    dropout: float | None = None,
    attention_dropout: float | None = None,
    distillation_weight: float | None = None,
    # Syntax.
    syntax_weight: float | None = None,
    relation_weight: float | None = None,
    tag_weight: float | None = None,
    attention_weight: float | None = None,
    syntax_head: Literal["biaffine", "tokenwise", "positional"] | None = None,
    reset_syntax_head: bool | None = None,
    task_loss: Literal["cross_entropy", "frobenius"] | None = None,
    mu: float | None = None,
    mu_growth: float | None = None,
    mu_max: float | None = None,
    multiplier_limit: float | None = None,
    # Grounding.
    grounding: str | None = None,
    grounding_control: Literal["shuffled", "tokens_only"] | None = None,
    visual_share: float | None = None,
    visual_weight: float | None = None,
    word_space_weight: float | None = None,
    words_per_step: int | None = None,
    # Masked language modelling.
    masked_word_weight: float | None = None,
    mask_probability: float | None = None,
    domain_words: str | None = None,
    head_warmup_steps: int | None = None,
    # Pictures and video.
    pairs: Paths | None = None,
    validation_pairs: Paths | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    vision_model: str | None = None,
    trust_remote_code: bool | None = None,
    contrastive_weight: float | None = None,
    joins_pairs: bool | None = None,
    max_scene_length: int | None = None,
    visual_words: int | None = None,
    visual_word_weight: float | None = None,
    alignment_weight: float | None = None,
    text_only: bool | None = None,
    # The run.
    head_learning_rate: float | None = None,
    license: str | None = None,
    overwrite: bool | None = None,
    dry_run: bool | None = None,
    **training_args: Any,
) -> dict[str, float]:
    """Pretrain an encoder into `output_dir`, resuming an unfinished run there.

    The arguments are the flags of `vlgbert pretrain --help-all`. One that is None takes its value from the recipe.
    Any other keyword is one of transformers' `TrainingArguments`, or the weight of a term that was added to `TERMS`.

    Returns:
        The contents of `all_results.json`, or with `dry_run` the estimated duration.
    """
    user_flags = given_settings(locals())
    settings = resolve_settings(recipe, user_flags)
    settings = with_precision(settings, Path(output_dir), settings.get("model_name_or_path"))
    options, text, paired = fill(PretrainSettings, settings), fill(TreeData, settings), fill(PairData, settings)
    objective = objective_from(settings)
    args = training_arguments(settings, output_dir)
    if args.max_steps <= 0 and args.num_train_epochs <= 0:
        raise VLGBertError("Nothing to train: set --num_train_epochs or --max_steps above 0.")
    run = Run(args, options, {"recipe": recipe, **settings}, keeps_checkpoints="save_total_limit" in user_flags)
    data = PretrainingData(text, paired, objective, args, options.max_train_samples, options.dry_run)
    inputs = (text.train_file, text.validation_file, paired.pairs, paired.validation_pairs)
    with run.claiming([options.grounding, *(path for paths in inputs for path in as_list(paths))]):
        return _pretrain(run, options, data, objective, user_flags)


def _pretrain(
    run: Run, options: PretrainSettings, data: PretrainingData, objective: Objective, user_flags: Mapping[str, object]
) -> dict[str, float]:
    # Check what can be checked before any long work.
    args, requested = run.args, asdict(objective)
    stored = check_starting_model(options)
    domain_words = read_domain_words(options, objective)
    run.check_flags(user_flags, [*data_rules(data, objective), *objective_rules(options, stored, objective)])

    # Read the data and the lookup table.
    data.open_text()
    language = options.language or data.language
    if language != ENGLISH:
        options, objective = without_english_resources(language, options, objective, data.corpus, user_flags)
        run.check_flags(user_flags, objective_rules(options, stored, objective))
        run.record(grounding=options.grounding)
    table = load_table(options, stored)
    vision_model = None
    if data.paired.pairs:
        vision_model = vision_model_for(data.paired.vision_model, options, stored, table, objective)
        data.open_pairs(vision_model)
    if not has_visual_targets(options, stored):
        objective = replace(objective, visual_weight=0)
    if "words_per_step" not in run.settings and objective.visual_weight and objective.word_space_weight:
        objective = replace(objective, words_per_step=default_words_per_step(args, data.inputs_per_epoch))

    # Build the model.
    set_seed(args.seed)
    start = build_starting_model(options, stored, table, objective, data.corpus, args.seed, data.pairs, vision_model)
    run.check_flags(user_flags, loaded_model_rules(start))
    objective = _fitted_to_model(objective, start)
    is_single_pass = args.max_steps <= 0 and args.num_train_epochs <= 1
    if is_single_pass and objective.distillation_weight and options.dropout is None:
        # One pass cannot overfit, and dropout would leave the finished encoder further from its teacher.
        switch_off_dropout(start.model)
    run.record(**{name: value for name, value in asdict(objective).items() if value != requested[name]})
    if options.max_train_samples:
        run.record(max_train_samples=min(options.max_train_samples, data.sample_count))
    if options.domain_words == "grounded":
        domain_words = _grounded_words(table, start)
    make_trainer = partial(_make_trainer, start, data, options, domain_words)
    if options.dry_run:
        return time_steps(make_trainer, args, objective)

    # Train.
    validation_digests = args.load_best_model_at_end and data.validation and data.validation.digests
    other_inputs = [table and table.content_digest(), sorted(domain_words), data.vision_revision, validation_digests]
    run.begin(data.digests, stored, other_inputs)
    resumes = any(map(checkpoints.is_complete, checkpoints.checkpoints(run.folder)))
    if start.has_new_masked_word_head and not resumes:
        warm_up_masked_word_head(make_trainer, start.model, args, objective, options.head_warmup_steps)
    trainer = make_trainer(args, objective)
    start.table = table = None  # The table takes hundreds of megabytes, and the terms have copied what they need.
    runtime = trainer.train(args.resume_from_checkpoint or True).metrics["train_runtime"]
    if trainer.truncated_sentences:
        log.warning(
            f"Truncated {trainer.truncated_sentences:,} sentence(s) to {objective.max_seq_length} tokens, "
            "counted over all epochs. See --max_seq_length."
        )

    # Score, and save.
    scores = _final_scores(trainer) if data.validation_sources else {}
    results = {
        "steps": trainer.state.global_step,
        "train_runtime": runtime,
        "cut_sentences": trainer.truncated_sentences,
        **({"skipped_files": data.pairs.skipped} if data.pairs else {}),
        "multiplier_norm": trainer.multipliers.norm().item(),
        **{f"eval_{name}": value for name, value in scores.items()},
    }
    if args.should_save:
        manifest = _manifest(start, options, data, scores, trainer.state.global_step, language)
        with run.finishing(KIND, start.model, start.tokenizer, **manifest) as folder:
            _write_run_files(folder, trainer, results, stored)
    trainer.accelerator.wait_for_everyone()
    return results


def _fitted_to_model(objective: Objective, start: StartingModel) -> Objective:
    """Return the objective with the input length and the number of visual words that the model really has."""
    config = start.model.config
    if room_for_words(start.tokenizer, objective.max_seq_length) < (3 if objective.joins_pairs else 1):
        raise VLGBertError(f"--max_seq_length {objective.max_seq_length} leaves no room beside the model's prefix.")
    if config.positions < objective.max_seq_length:
        log.warning(f"The model reads at most {config.positions} tokens, so --max_seq_length is capped at that.")
        objective = replace(objective, max_seq_length=config.positions)
    if objective.has_visual_input:
        objective = replace(objective, visual_words=config.visual_words)
    return objective


def _grounded_words(table: LookupTable | None, start: StartingModel) -> Collection[str]:
    """Return the words of the lookup table, or without one those that the starting model was grounded in."""
    words = [entry["word"] for entry in table.entries] if table else start.tokenizer.concepts
    if not words:
        raise VLGBertError("--domain_words grounded needs a lookup table. Without one, give a file of words.")
    return words


def _make_trainer(
    start: StartingModel,
    data: PretrainingData,
    options: PretrainSettings,
    domain_words: Collection[str],
    args: TrainingArguments,
    objective: Objective,
) -> AugmentedLagrangianTrainer:
    return AugmentedLagrangianTrainer(
        start.model,
        args,
        train_dataset=data.sentences,
        eval_dataset=data.validation.sentences if data.validation else (),
        processing_class=start.tokenizer,
        objective=objective,
        domain_words=domain_words,
        head_learning_rate=options.head_learning_rate,
        table=start.table,
        pairs=data.pairs,
        eval_pairs=data.validation_pairs,
    )


def _final_scores(trainer: AugmentedLagrangianTrainer) -> dict[str, float]:
    """Return the validation scores of the final weights, reusing the last evaluation if it was of those weights."""
    last_entries = [entry for entry in trainer.state.log_history if entry["step"] == trainer.state.global_step]
    logged = {name: value for entry in last_entries for name, value in entry.items() if name.startswith("eval_")}
    scores = logged if logged and not trainer.args.load_best_model_at_end else trainer.evaluate()
    return {name.removeprefix("eval_"): value for name, value in scores.items()}


def _manifest(
    start: StartingModel,
    options: PretrainSettings,
    data: PretrainingData,
    scores: Mapping[str, float],
    steps: int,
    language: str,
) -> dict[str, object]:
    """Return what the manifest and the card say about a pretrained model."""
    config = start.model.config
    metrics = {name: value for name, value in scores.items() if name != "words"}
    evaluation = {"data": ", ".join(data.validation_sources), "split": "validation", "metrics": metrics}
    return {
        "grounding": config.grounding,
        "scheme": config.syntax_scheme,
        "from_scratch": options.from_scratch or not options.model_name_or_path,
        "vision_model": config.vision_model,
        "data": data.summary(),
        "steps": steps,
        "language": language,
        "evaluation": evaluation if metrics else None,
    }


def _write_run_files(
    folder: Path, trainer: AugmentedLagrangianTrainer, results: Mapping[str, float], stored: StoredModel | None
) -> None:
    """Write the results, the log, the multipliers and the plot beside the model."""
    # An encoder that started from a classifier still knows the labels of that classifier's training rows.
    if stored and (training_rows := TrainingRows.load(stored).inherited()) != TrainingRows():
        training_rows.save(folder)
    folders.write_json(folder / "all_results.json", results)
    folders.write_json(folder / "log_history.json", trainer.state.log_history)
    save_file({"multipliers": trainer.multipliers.cpu()}, folder / STATE_FILE)
    plot_pretraining(trainer.state.log_history, folder / "training.png")
