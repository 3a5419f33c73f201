"""`vlgbert finetune`: from labelled files to a calibrated classifier with its scores and its card."""

from pathlib import Path

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments, set_seed

from vlgbert.classification import plots
from vlgbert.classification.cached_encoder import cached_encoder, tell_duration
from vlgbert.classification.held_out import knows_its_rows, recall_logits, write_calibration, write_out_of_fold
from vlgbert.classification.kept_trees import AddTrees, add_own_trees, add_parser_trees
from vlgbert.classification.labelled_data import FEW_ROWS, LabelledData, Splits
from vlgbert.classification.learning import FOLDS, Learner, Outcome
from vlgbert.classification.metrics import Scores, fit_temperature, score
from vlgbert.classification.planning import asks_for_validation, checkpointing, plan, usable_unlabelled
from vlgbert.classification.starting_model import (
    FinetuneSettings,
    load_classifier,
    output_layer,
    rescale_logits,
    takes_our_head,
)
from vlgbert.classification.terms import LabelledRow, LabelTerm, labelled_rows
from vlgbert.corpora.examples import Examples
from vlgbert.corpora.files import as_list
from vlgbert.corpora.labels import REGRESSION, SINGLE_LABEL
from vlgbert.corpora.language import guess_language
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.splits import deal_folds
from vlgbert.errors import VLGBertError
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import encode_texts
from vlgbert.logs import log
from vlgbert.training.flags import DEFAULT_RECIPE, check_names, fill, load_recipe, taking
from vlgbert.training.runs import Run, training_arguments, with_precision

KIND = "classifier"
SETTINGS = (FinetuneSettings, LabelledData, TrainingArguments)
_LEAST_NEW_ROWS = 20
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
    splits = data.load(
        options.max_train_samples,
        seed,
        options.first_fit and not asks_for_validation({**load_recipe(recipe, "finetune"), **overrides}),
    )
    if options.class_weights and splits.train.schema.problem_type == REGRESSION:
        raise VLGBertError("--class_weights needs classes, and this is regression.")
    words = plan(args, options, splits, overrides)
    texts = [*splits.train.texts, *splits.train.unlabelled] or list(splits.names.values())
    options.language = options.language or guess_language([" ".join(as_list(text)) for text in texts])
    if named_start:
        tell_duration(named_start, words, args)
    stored = named_start or StoredModel(cached_encoder(recipe, args, words, options.language))
    options.model_name_or_path = options.model_name_or_path or load_recipe(recipe, "pretrain")["model_name_or_path"]

    set_seed(args.seed)
    learner = _learner(stored, args, options, splits, seed, add_own_trees if named_start else add_parser_trees)
    if not named_start and len(splits.train) < FEW_ROWS:  # So few rows cannot better this encoder's embeddings.
        learner.model.base_model.embeddings.requires_grad_(False)
    test = _encode(splits.test, "test", learner.tokenizer)
    parts = (splits.train, splits.validation)
    run.begin([*((part.texts, part.labels) for part in parts if part), splits.names, splits.train.unlabelled])
    outcome = learner.from_first_fit() if options.first_fit else learner.plainly()
    return _finish(run, learner, outcome, splits, test, data)


def _learner(
    stored: StoredModel,
    args: TrainingArguments,
    options: FinetuneSettings,
    splits: Splits,
    seed: int,
    add_trees: AddTrees,
) -> Learner:
    schema = splits.train.schema
    model, tokenizer = load_classifier(stored, schema, options)
    train = _encode(splits.train, "training", tokenizer)
    label = LabelTerm(schema, train, options.class_weights, args)
    if output_layer(model).bias is None:
        label.centre = 0.0  # There would be no bias to fold it into.
    encoded_names = zip(splits.names.items(), encode_texts(tokenizer, list(splits.names.values()))[0], strict=True)
    return Learner(
        model.to(args.device),
        tokenizer,
        args,
        options,
        label,
        train=train,
        validation=_encode(splits.validation, "validation", tokenizer),
        names={index: {**row, "text": words, "target": index} for (index, words), row in encoded_names},
        unlabelled=encode_texts(tokenizer, usable_unlabelled(splits.train, options.first_fit, seed))[0],
        folds=np.array(deal_folds(splits.train, FOLDS, seed), int),
        is_new=_new_rows(stored, splits),
        add_trees=add_trees,
    )


def _new_rows(start: StoredModel, splits: Splits) -> np.ndarray:
    """An earlier classifier has learnt its own training rows, so those cannot judge its successor."""
    is_new = np.ones(len(splits.train), bool)
    if start.kind != "classifier" or splits.validation or not splits.train:
        return is_new
    is_new[list(recall_logits(start, splits.train.texts))] = False
    if knows_its_rows(start) and is_new.sum() >= min(_LEAST_NEW_ROWS, len(is_new)):
        return is_new
    log.warning(f"{start.name} may have learnt these rows, which would flatter the scores. Check with a --test_file.")
    splits.summary["may_flatter"] = True
    return np.ones_like(is_new)


def _encode(examples: Examples | None, part: str, tokenizer: PreTrainedTokenizerBase) -> list[LabelledRow]:
    if not examples:
        return []
    rows, cut = encode_texts(tokenizer, examples.texts)
    if cut:
        log.warning(
            f"{cut:,} of {len(rows):,} {part} texts are over {tokenizer.model_max_length} tokens and are cut; "
            "see --max_seq_length."
        )
    return labelled_rows(examples, rows, examples.schema)


def _finish(
    run: Run, learner: Learner, outcome: Outcome, splits: Splits, test: list[LabelledRow], data: LabelledData
) -> Scores:
    """Fold the held-out rows' temperature into the head, score each split as the saved model would, and save."""
    model, label, schema = learner.model, learner.label, splits.train.schema
    targets = label.targets(outcome.judged)["targets"]
    temperature = fit_temperature(outcome.logits, targets, schema)
    scores: dict[str, Scores] = {}
    if outcome.judged:
        estimate = "held-out" if splits.validation else "out-of-fold"
        scores["validation"] = {**score(outcome.logits / temperature, targets, schema), "estimate": estimate}
    if test:
        scores["test"] = score(learner.logits(test) / temperature, label.targets(test)["targets"], schema)
    rescale_logits(output_layer(model), label.scale / temperature, label.centre)
    split = next(reversed(scores), None)
    if run.args.should_save:
        source = data.test_file if test else data.validation_file
        scored_on = {"data": public_name(source) if source else splits.summary["source"], "split": split}
        facts = {
            "temperature": temperature,
            "data": splits.summary,
            "language": learner.options.language,
            "estimate": scores.get("validation", {}).get("estimate"),
            "method": outcome.method(),
            "scores": split and scores[split],
            "evaluation": split and {**scored_on, "metrics": _headline_metrics(scores[split])},
            **_description(model, learner.tokenizer, schema),
        }
        with run.finishing(KIND, model, learner.tokenizer, **facts) as scratch:
            _write_results(scratch, scores, schema, steps=outcome.steps, train_runtime=outcome.runtime)
            if outcome.judged and schema.problem_type != REGRESSION:
                is_cosine = outcome.fit is not None and schema.problem_type == SINGLE_LABEL
                write_calibration(scratch, outcome.logits / temperature, targets, schema, is_cosine)
            write_out_of_fold(scratch, splits.train.texts, outcome.out_of_fold)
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
        plots.save(plots.confusion_figure(confusion, schema.classes), folder / "confusion.png")
