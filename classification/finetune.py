"""`vlgbert finetune`: from labelled files to a calibrated classifier with its scores and its card."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from transformers import TrainingArguments, set_seed

from vlgbert.classification.auxiliary_syntax import add_own_trees, add_parser_trees
from vlgbert.classification.cached_encoder import cached_encoder
from vlgbert.classification.classifier import Classifier, EncodedSplits
from vlgbert.classification.emoji import add_emoji
from vlgbert.classification.fine_tuning import FineTuning, fine_tune
from vlgbert.classification.finetune_flags import data_rules, model_rules
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.label_terms import LabelTerm
from vlgbert.classification.labelled_data import LabelledData, Splits
from vlgbert.classification.long_texts import candidate_windows
from vlgbert.classification.planning import (
    asks_for_validation,
    checkpointing,
    default_recipe,
    is_probe_alone,
    plan_checkpoints,
    plan_epochs,
    usable_unlabelled,
)
from vlgbert.classification.probe_fitting import FittedProbe, fit_linear_probe
from vlgbert.classification.results import calibrate_and_score, save
from vlgbert.classification.selection import (
    evaluate_probe,
    evaluate_tuned,
    gain_from_rows,
    reason_not_to_tune,
    scorable_rows,
    tuning_helps,
)
from vlgbert.classification.starting_classifier import (
    FinetuneSettings,
    StartingClassifier,
    is_english_only,
    load_classifier,
    takes_our_head,
)
from vlgbert.corpora.files import as_list
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.corpora.language import ENGLISH, guess_language
from vlgbert.errors import VLGBertError
from vlgbert.evaluation.metrics import Metrics
from vlgbert.hub.folders import FORMAT_VERSION
from vlgbert.hub.stored import StoredModel
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.torch_backend import output_layer
from vlgbert.logs import log
from vlgbert.training.flags import check_names, fill, given_settings, load_recipe
from vlgbert.training.gentle_updates import freeze_lower_layers
from vlgbert.training.runs import Run, training_arguments, with_precision
from vlgbert.unused_flags import check_flags

SETTINGS = (FinetuneSettings, LabelledData, TrainingArguments)


@takes_rows("train_file", "validation_file", "test_file", "classes_file")
def finetune(
    output_dir: str | Path,
    *,
    recipe: str | None = None,
    train_file: str | Path | None = None,
    validation_file: str | Path | None = None,
    test_file: str | Path | None = None,
    classes: Sequence[str] | None = None,
    classes_file: str | Path | None = None,
    dataset_name: str | None = None,
    dataset_config_name: str | None = None,
    train_split: str | None = None,
    validation_split: str | None = None,
    test_split: str | None = None,
    sheet: str | None = None,
    validation_sheet: str | None = None,
    test_sheet: str | None = None,
    file_format: str | None = None,
    header: bool | None = None,
    text_column: str | Sequence[str] | None = None,
    text_pair: bool | None = None,
    label_column: str | Sequence[str] | None = None,
    sample_column: str | None = None,
    label_separator: str | None = None,
    problem_type: str | None = None,
    minus_one: Literal["hidden", "class"] | None = None,
    empty_labels: Literal["unlabelled", "no_class"] | None = None,
    validation_share: float | None = None,
    max_train_samples: int | None = None,
    language: str | None = None,
    model_name_or_path: str | Path | None = None,
    grounding: str | None = None,
    trust_remote_code: bool | None = None,
    pooling: Literal["mean", "cls"] | None = None,
    max_seq_length: int | None = None,
    first_fit: bool | None = None,
    class_weights: bool | None = None,
    keep_syntax: bool | None = None,
    syntax_weight: float | None = None,
    visual_weight: float | None = None,
    min_steps: int | None = None,
    head_learning_rate: float | None = None,
    dropout: float | None = None,
    attention_dropout: float | None = None,
    license: str | None = None,
    overwrite: bool | None = None,
    **training_args: Any,
) -> Metrics:
    """Train a classifier into `output_dir`, resuming an unfinished run there.

    The arguments are the flags of `vlgbert finetune --help-all`. One that is None takes its value from the recipe,
    which is by default `laptop`, or `base` where `model_name_or_path` is a large model.
    Any other keyword is one of transformers' `TrainingArguments`.

    Returns:
        The metrics of the test split, or else of the validation split, whose `estimate` is "held-out" or
        "out-of-fold". Where no row can be scored, `split` is None.
    """
    given = given_settings(locals())
    recipe = recipe or default_recipe(model_name_or_path)
    settings = {**load_recipe(recipe, "finetune"), **given}
    check_names(SETTINGS, settings)
    options, sources = fill(FinetuneSettings, settings), fill(LabelledData, settings)
    check_flags(given, data_rules(sources))
    if options.model_name_or_path and not options.syntax_weight:
        raise VLGBertError("--syntax_weight must be above 0 here. To drop the syntax head, pass --no_keep_syntax.")
    backbone = options.model_name_or_path or load_recipe(recipe, "pretrain").get("model_name_or_path")
    settings = with_precision(settings, Path(output_dir), backbone)
    args = training_arguments({**checkpointing(given), **settings}, output_dir)
    if args.max_steps <= 0 and (args.num_train_epochs < 0 or is_probe_alone(args) and not options.first_fit):
        raise VLGBertError("Nothing to train: set --num_train_epochs or --max_steps above 0.")
    for_card = replace(options, model_name_or_path=backbone)
    run = Run(args, for_card, {"recipe": recipe, **settings}, keeps_checkpoints="save_total_limit" in given)
    with run.claiming([sources.train_file, sources.validation_file, sources.test_file, sources.classes_file]):
        return _finetune(run, recipe, options, sources, given)


def _finetune(
    run: Run, recipe: str, options: FinetuneSettings, sources: LabelledData, given: Mapping[str, object]
) -> Metrics:
    # Load.
    named = StoredModel(options.model_name_or_path) if options.model_name_or_path else None
    options = replace(options, first_fit=options.first_fit and (named is None or takes_our_head(named)))
    by_ancestors = TrainingRows.load(named) if named else TrainingRows()
    splits = _read_splits(run.args, recipe, options, sources, given, by_ancestors)
    plan_checkpoints(run.args, splits, given)
    if is_probe_alone(run.args) and not options.first_fit:
        raise VLGBertError("--num_train_epochs 0 gives the linear probe alone, which this architecture does not get.")
    run.check_flags(given, model_rules(options, named, splits.train.schema.task, len(splits.train), given))
    language = options.language or guess_language([" ".join(as_list(text)) for text in splits.texts])
    run.check_flags(given, [(language != ENGLISH, f"on texts in the language {language!r}", "grounding")])
    stored = named or StoredModel(
        cached_encoder(recipe, run.args, language, options.grounding, bool(options.syntax_weight))
    )
    start, classifier, data = _load_model(stored, run.args, options, splits, language)
    run.begin([*splits.contents, FORMAT_VERSION], stored)  # The checkpoints of another format would not fit.

    # Fit a linear probe.
    scorable = scorable_rows(classifier, data, ~by_ancestors.contains(splits.train.texts))
    fitted = fit_linear_probe(classifier, data, start) if options.first_fit else None
    frozen = evaluate_probe(classifier, data, fitted, scorable) if fitted else None

    if frozen and (reason := reason_not_to_tune(classifier, data, frozen)):
        log.info(f"{reason}, so the encoder stays as it is.")
        chosen, tuning = frozen, FineTuning(steps=0, runtime=0.0)
    else:
        # Fine-tune.
        frozen_weights = classifier.copy_to("cpu").model.state_dict() if frozen else {}
        add_trees = add_own_trees if named else add_parser_trees
        tuning = fine_tune(classifier, data, fitted, options, add_trees, partial(plan_epochs, run.args, options, given))

        # Select.
        chosen = evaluate_tuned(classifier, data, tuning, scorable, frozen)
        if frozen and not tuning_helps(classifier, data, frozen, chosen):
            log.info("Fine-tuning did not help on rows that it had not seen, so the linear probe is kept.")
            classifier.model.load_state_dict(frozen_weights)
            chosen = frozen

    # Calibrate, and save.
    gain = gain_from_rows(classifier, data, fitted, splits.is_sampled) if fitted else 0.0
    results = calibrate_and_score(classifier, chosen, data, splits, by_ancestors, gain)
    run.record(max_seq_length=classifier.tokenizer.model_max_length, **_schedule(run.args, tuning))
    if run.args.should_save:
        method = {"fine_tuned": chosen.is_tuned, "steps": tuning.steps, **_probe_settings(fitted)}
        timing = {"steps": tuning.steps, "train_runtime": tuning.runtime}
        save(run, classifier, results, splits, timing, language=language, method=method, gain_from_rows=gain)
    run.args.distributed_state.wait_for_everyone()
    return {"split": results.split, **(results.metrics[results.split] if results.split else {"rows": 0})}


def _data_seed(args: TrainingArguments) -> int:
    return args.seed if args.data_seed is None else args.data_seed


def _read_splits(
    args: TrainingArguments,
    recipe: str,
    options: FinetuneSettings,
    sources: LabelledData,
    given: Mapping[str, object],
    by_ancestors: TrainingRows,
) -> Splits:
    if (sources.classes or sources.classes_file) and not options.first_fit:
        raise VLGBertError("Named classes need --first_fit, and an encoder such as BERT or RoBERTa to start from.")
    may_fold = options.first_fit and not asks_for_validation({**load_recipe(recipe, "finetune"), **given})
    return sources.load(options.max_train_samples, _data_seed(args), may_fold, by_ancestors)


def _load_model(
    stored: StoredModel, args: TrainingArguments, options: FinetuneSettings, splits: Splits, language: str
) -> tuple[StartingClassifier, Classifier, EncodedSplits]:
    """Load the starting model, fit its vocabulary and its configuration to the texts, and encode them."""
    set_seed(args.seed)
    start = load_classifier(stored, splits.train.schema, options)
    model, tokenizer = start.model, start.tokenizer
    add_emoji(model, tokenizer, splits.texts)
    model.config.english_only = is_english_only(stored, language, splits.train.texts)
    if not options.model_name_or_path and len(splits.train) < HYPERPARAMETERS.few_rows:
        freeze_lower_layers(model)
    unlabelled = usable_unlabelled(splits.train, options.first_fit, _data_seed(args))
    data = EncodedSplits.of(splits, unlabelled, tokenizer, _data_seed(args))
    label = LabelTerm(splits.train.schema, data.train, options.class_weights, args)
    if output_layer(model).bias is None:
        label.centre = 0.0  # There would be no bias to fold it into.
    model.config.text_windows = asdict(candidate_windows(tokenizer, data.train, label.schema.task)[0])
    return start, Classifier(model.to(args.device), tokenizer, args, label), data


def _schedule(args: TrainingArguments, tuning: FineTuning) -> dict[str, float]:
    """Return the learning rate and the length with which fine-tuning ran, which planning may have changed."""
    if not tuning.steps:
        return {"num_train_epochs": 0}
    length = {"max_steps": args.max_steps} if args.max_steps > 0 else {"num_train_epochs": args.num_train_epochs}
    return {"learning_rate": args.learning_rate, **length}


def _probe_settings(fitted: FittedProbe | None) -> dict[str, object]:
    """Return what the manifest records of the linear probe."""
    if not fitted:
        return {"first_fit": None}
    probe, embeddings = fitted.probe, fitted.embeddings
    applies = {
        "name_weight": embeddings.names.any(),
        "unlabelled_weight": embeddings.unlabelled is not None,
        "earlier_weight": probe.earlier,
    }
    selected = {name: getattr(probe, name) for name, is_used in applies.items() if is_used}
    selected["uses_unlabelled"] = "unlabelled_weight" in selected
    return {"first_fit": selected, "hyperparameters": asdict(HYPERPARAMETERS)}
