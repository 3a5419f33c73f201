"""`vlgbert finetune`: from labelled files to a calibrated classifier with its scores and its card."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments, set_seed

from vlgbert.classification.auxiliary_syntax import AddTrees, add_own_trees, add_parser_trees
from vlgbert.classification.cached_encoder import cached_encoder
from vlgbert.classification.emoji import add_emoji
from vlgbert.classification.finetune_flags import data_rules, model_rules
from vlgbert.classification.label_terms import LabelledRow, LabelTerm, labelled_rows
from vlgbert.classification.labelled_data import FEW_ROWS, FEWEST_NEW_ROWS, LabelledData, Splits
from vlgbert.classification.learning import FOLDS, Learner, Outcome
from vlgbert.classification.planning import (
    asks_for_validation,
    checkpointing,
    plan_checkpoints,
    plan_epochs,
    usable_unlabelled,
)
from vlgbert.classification.starting_classifier import (
    FinetuneSettings,
    load_classifier,
    output_layer,
    rescale_logits,
    takes_our_head,
)
from vlgbert.corpora.examples import Examples, Text
from vlgbert.corpora.files import as_list
from vlgbert.corpora.labels.spellings import REGRESSION
from vlgbert.corpora.language import guess_language, is_english_model, is_foreign
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.splits import deal_folds, first_copies
from vlgbert.errors import VLGBertError
from vlgbert.evaluation.metrics import Scores, are_right, fit_temperature, score
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name
from vlgbert.hub.stored import StoredModel
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.confidence import CALIBRATION_FILE, Calibration
from vlgbert.inference.encoding import encode_texts, encode_whole
from vlgbert.logs import log
from vlgbert.reports import score_plots
from vlgbert.training.flags import DEFAULT_RECIPE, check_names, fill, load_recipe, taking
from vlgbert.training.runs import Run, training_arguments, with_precision
from vlgbert.unused_flags import check_flags

KIND = "classifier"
SETTINGS = (FinetuneSettings, LabelledData, TrainingArguments)
# With this share of other languages among its training texts, a model answers those languages too.
_FOREIGN_SHARE = 0.02
_MOST_PLOTTED_CLASSES = 100


@taking(FinetuneSettings, LabelledData)
def finetune(output_dir: str | Path, *, recipe: str = DEFAULT_RECIPE, **overrides: object) -> Scores:
    """Train a classifier into `output_dir`, resuming an unfinished run there.

    Keyword arguments are the flags of `vlgbert finetune --help`, `TrainingArguments` included, and override the recipe.
    Returns the scores on the test split, or without one on the validation split, whose `estimate` is "held-out" or
    "out-of-fold". With no row to score, `split` is None.
    """
    settings = {**load_recipe(recipe, "finetune"), **overrides}
    check_names(SETTINGS, settings)
    options, data = fill(FinetuneSettings, settings), fill(LabelledData, settings)
    check_flags(overrides, data_rules(data))
    start = options.model_name_or_path or load_recipe(recipe, "pretrain").get("model_name_or_path")
    settings = with_precision(settings, Path(output_dir), start)
    args = training_arguments({**checkpointing(overrides), **settings}, output_dir)
    run = Run(args, options, {"recipe": recipe, **settings}, keeps_checkpoints="save_total_limit" in overrides)
    with run.claiming([data.train_file, data.validation_file, data.test_file, data.classes_file]):
        return _finetune(run, recipe, options, data, overrides)


def _finetune(
    run: Run, recipe: str, options: FinetuneSettings, data: LabelledData, overrides: dict[str, object]
) -> Scores:
    args, named_start = run.args, StoredModel(options.model_name_or_path) if options.model_name_or_path else None
    options.first_fit = options.first_fit and (named_start is None or takes_our_head(named_start))
    if (data.classes or data.classes_file) and not options.first_fit:
        raise VLGBertError("Named classes need --first_fit, and an encoder such as BERT or RoBERTa to start from.")
    seed = args.seed if args.data_seed is None else args.data_seed
    learnt = TrainingRows.load(named_start) if named_start else TrainingRows()
    may_fold = options.first_fit and not asks_for_validation({**load_recipe(recipe, "finetune"), **overrides})
    splits = data.load(options.max_train_samples, seed, may_fold, learnt)
    plan_checkpoints(args, splits, overrides)
    kind = splits.train.schema.problem_type
    run.check_flags(overrides, model_rules(options, named_start, kind, len(splits.train), overrides))
    texts = [*splits.train.texts, *splits.train.unlabelled] or list(splits.names.values())
    options.language = options.language or guess_language([" ".join(as_list(text)) for text in texts])
    stored = named_start or StoredModel(cached_encoder(recipe, args, options.language))
    options.model_name_or_path = options.model_name_or_path or load_recipe(recipe, "pretrain")["model_name_or_path"]

    set_seed(args.seed)
    model, tokenizer = load_classifier(stored, splits.train.schema, options)
    add_emoji(model, tokenizer, texts)
    model.config.english_only = _is_english_only(model, stored, options.language, splits.train.texts)
    if not named_start and len(splits.train) < FEW_ROWS:  # So few rows cannot better this encoder's embeddings.
        model.base_model.embeddings.requires_grad_(False)
    add_trees = add_own_trees if named_start else add_parser_trees
    learner = _learner(model, tokenizer, stored, args, options, splits, seed, add_trees, learnt, overrides)
    parts = (splits.train, splits.validation)
    rows = [*((part.texts, part.labels) for part in parts if part), splits.names, splits.train.unlabelled]
    run.begin([*rows, model.config.to_dict().get("format_version")], stored)  # Another format's checkpoints do not fit.
    outcome = learner.from_first_fit() if options.first_fit else learner.plainly()
    run.record(max_seq_length=tokenizer.model_max_length, **_schedule(args, outcome))
    return _finish(run, learner, outcome, splits, data, learnt)


def _is_english_only(model: PreTrainedModel, start: StoredModel, language: str, texts: Sequence[Text]) -> bool:
    sample = [" ".join(as_list(text)) for text in texts[:: len(texts) // 1000 + 1]]
    has_others = start.config.get("english_only") is False or sum(map(is_foreign, sample)) > _FOREIGN_SHARE * len(
        sample
    )
    return is_english_model(language, model.config.vocab_size) and not has_others


def _schedule(args: TrainingArguments, outcome: Outcome) -> dict[str, float]:
    """Return the rate and the length with which fine-tuning ran, which planning may have changed."""
    if not outcome.steps:
        return {"num_train_epochs": 0}
    length = {"max_steps": args.max_steps} if args.max_steps > 0 else {"num_train_epochs": args.num_train_epochs}
    return {"learning_rate": args.learning_rate, **length}


def _learner(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    start: StoredModel,
    args: TrainingArguments,
    options: FinetuneSettings,
    splits: Splits,
    seed: int,
    add_trees: AddTrees,
    learnt: TrainingRows,
    overrides: dict[str, object],
) -> Learner:
    train = _encode(splits.train, tokenizer)
    label = LabelTerm(splits.train.schema, train, options.class_weights, args)
    if output_layer(model).bias is None:
        label.centre = 0.0  # There would be no bias to fold it into.
    encoded_names = zip(splits.names.items(), encode_texts(tokenizer, list(splits.names.values()))[0], strict=True)
    is_new = ~learnt.contains(splits.train.texts)
    return Learner(
        model.to(args.device),
        tokenizer,
        args,
        options,
        label,
        train=train,
        validation=_encode(splits.validation, tokenizer),
        names={index: {**row, "text": words, "target": index} for (index, words), row in encoded_names},
        unlabelled=encode_whole(tokenizer, usable_unlabelled(splits.train, options.first_fit, seed)),
        folds=np.array(deal_folds(splits.train, FOLDS, seed), int),
        is_new=is_new if is_new.sum() >= FEWEST_NEW_ROWS else np.ones_like(is_new),
        add_trees=add_trees,
        plan_epochs=partial(plan_epochs, args, options, overrides),
        is_start_normalized=bool(start.config.get("classifier_normalizes")),
    )


def _encode(examples: Examples | None, tokenizer: PreTrainedTokenizerBase) -> list[LabelledRow]:
    return labelled_rows(examples, encode_whole(tokenizer, examples.texts), examples.schema) if examples else []


def _scorable(outcome: Outcome, splits: Splits, by_ancestors: TrainingRows, learnt: TrainingRows) -> np.ndarray:
    """Return which of the judged rows may score the model: those that the model behind their logits had not learnt."""
    texts = [row["text"] for row in outcome.judged]
    if texts and not (by_ancestors.is_complete or splits.is_validation_given):
        log.warning(
            "The starting classifier does not list the rows that it learnt, so these rows cannot score or calibrate "
            "the new one. Give rows that neither has seen to --validation_file, or later to `vlgbert calibrate`."
        )
        return np.zeros(len(texts), bool)
    is_new = ~(learnt if splits.validation else by_ancestors).contains(texts)
    if known := by_ancestors.contains(texts).sum():
        log.warning(f"An earlier classifier has learnt {known:,} of the {len(texts):,} rows, so they are not scored.")
    return is_new


def _finish(
    run: Run, learner: Learner, outcome: Outcome, splits: Splits, data: LabelledData, by_ancestors: TrainingRows
) -> Scores:
    """Fold the held-out rows' temperature into the head, score each split as the saved model would, and save."""
    model, label, schema = learner.model, learner.label, splits.train.schema
    learnt = by_ancestors.inherited(splits.train.texts, outcome.out_of_fold, is_estimate=not splits.validation)
    scorable = _scorable(outcome, splits, by_ancestors, learnt)
    judged = list(compress(outcome.judged, scorable))
    targets = label.targets(judged)["targets"]
    temperature = fit_temperature(outcome.logits[scorable], targets, schema)
    logits, estimate = outcome.logits[scorable] / temperature, "held-out" if splits.validation else "out-of-fold"
    scores = {"validation": {**score(logits, targets, schema), "estimate": estimate}} if judged else {}
    test = _encode(splits.test, learner.tokenizer)
    is_new = ~learnt.contains(row["text"] for row in test)
    if known := by_ancestors.contains(row["text"] for row in test).sum():
        log.warning(
            f"An earlier classifier has learnt {known:,} of the {len(test):,} test rows, so they are not scored."
        )
    if test := list(compress(test, is_new)):
        scores["test"] = score(learner.logits(test) / temperature, label.targets(test)["targets"], schema)
    rescale_logits(output_layer(model), label.scale / temperature, label.centre)
    split = next(reversed(scores), None)
    if run.args.should_save:
        source = data.test_file if test else data.validation_file
        scored_on = {"data": public_name(source) if source else splits.summary["source"], "split": split}
        facts = {
            "temperature": temperature,
            "data": {**splits.summary, "test_rows_in_train": int((~is_new).sum())},
            "language": learner.options.language,
            "estimate": estimate if judged else None,
            "method": outcome.method(),
            "scores": split and scores[split],
            "evaluation": split and {**scored_on, "metrics": _headline_metrics(scores[split])},
            **_description(model, learner.tokenizer, schema),
        }
        with run.finishing(KIND, model, learner.tokenizer, **facts) as scratch:
            _write_results(scratch, scores, schema, steps=outcome.steps, train_runtime=outcome.runtime)
            if judged and schema.problem_type != REGRESSION:
                distinct = np.array(first_copies([row["text"] for row in judged]))
                right = are_right(logits, targets, schema)[distinct]
                calibration = Calibration.of(logits[distinct], right, schema.problem_type, outcome.fit is not None)
                folders.write_json(scratch / CALIBRATION_FILE, calibration.as_json(estimate))
            learnt.save(scratch)
    run.args.distributed_state.wait_for_everyone()
    return {"split": split, **(scores[split] if split else {"rows": 0})}


def _description(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, schema: Schema) -> dict[str, object]:
    config = model.config
    return {
        "architecture": config.model_type,
        "grounding": getattr(config, "grounding", None),
        "scheme": config.syntax_scheme if getattr(model, "syntax", None) is not None else None,
        "problem_type": config.problem_type,
        "text_pair": schema.text_pair,
        "max_length": tokenizer.model_max_length,
        "windows": {name: config.text_windows[name] for name in ("longest", "pooling")},
    }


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


def _write_results(folder: Path, scores: dict[str, Scores], schema: Schema, **run: float) -> None:
    for split, own in scores.items():
        folders.write_json(folder / f"{'test' if split == 'test' else 'eval'}_results.json", own)
    folders.write_json(folder / "all_results.json", {**run, **scores})
    confusion = next(reversed(scores.values()), {}).get("confusion")
    if confusion and len(schema.classes) <= _MOST_PLOTTED_CLASSES:
        score_plots.save(score_plots.confusion_figure(confusion, schema.classes), folder / "confusion.png")
