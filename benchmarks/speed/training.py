"""Arms that train: transformers' own Trainer, ours, and pretraining with and without the loss on attention."""

import random
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
import transformers

import vlgbert
from benchmarks.ag_news import rows
from benchmarks.common import DATA
from benchmarks.few_labels_data import write
from benchmarks.speed.models import LABELLED_ROWS
from benchmarks.speed.rounds import Round, Setting, clock
from vlgbert.classification.auxiliary_syntax import ROWS_PER_TREE, AuxiliarySyntaxTerm, add_own_trees
from vlgbert.classification.classifier_trainer import ClassifierTrainer
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.label_terms import GroundedWordsTerm, LabelTerm, labelled_rows
from vlgbert.classification.starting_classifier import FinetuneSettings, load_classifier
from vlgbert.cli.process import keep_freed_memory
from vlgbert.corpora.examples import Examples
from vlgbert.corpora.formats.treebanks import read_treebank
from vlgbert.corpora.schema import Schema
from vlgbert.hub.loading import has_bfloat16, load_model, load_tokenizer, load_vlgbert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import encode_texts
from vlgbert.inference.torch_backend import compute_logits
from vlgbert.pretraining.replay import grounded_word_examples
from vlgbert.training.flags import load_recipe
from vlgbert.training.runs import default_device, machine_defaults
from vlgbert.training.terms import Term

Rows = list[tuple[str, str]]
# Trains for one epoch on these rows, and returns the trainer.
Epoch = Callable[[Rows], Any]

SCHEMA = Schema(classes=["Business", "Sci/Tech", "Sports", "World"])
_BATCH, _LENGTH = 16, 128
_SORTED_TOGETHER = 50  # Batches, as in transformers' own length grouping.


def _arguments(setting: Setting, **settings: Any) -> Any:
    recipe = load_recipe(setting.recipe, "finetune")
    shared = {name: recipe[name] for name in ("learning_rate", "warmup_steps", "weight_decay")}
    quiet = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "report_to": "none"}
    size = {"per_device_train_batch_size": _BATCH, "num_train_epochs": 1}
    on_cpu = {"use_cpu": not torch.cuda.is_available()}
    return transformers.TrainingArguments(
        str(setting.folder / "trainer"), **(shared | quiet | size | on_cpu | settings)
    )


def stock(setting: Setting, sampling: str, **settings: Any) -> Epoch:
    tokenizer = load_tokenizer(setting.backbone)
    model, _ = load_model(
        transformers.AutoModelForSequenceClassification, setting.backbone, num_labels=len(SCHEMA.classes)
    )
    options = {"truncation": True, "max_length": _LENGTH}

    def epoch(data: Rows) -> Any:
        encoded = [{**tokenizer(text, **options), "labels": SCHEMA.target(label)} for text, label in data]
        args = _arguments(setting, train_sampling_strategy=sampling, **settings)
        trainer = transformers.Trainer(model, args, train_dataset=encoded, processing_class=tokenizer)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        return trainer

    return epoch


def ours(setting: Setting, bf16: bool) -> Epoch:
    """The steps of a large file's run, with parsing the share of the rows that gets trees."""
    recipe = load_recipe(setting.recipe, "finetune")
    options = FinetuneSettings(
        first_fit=False,
        max_seq_length=_LENGTH,
        attention_dropout=recipe["attention_dropout"],
        head_learning_rate=recipe["head_learning_rate"],
    )
    start = load_classifier(StoredModel(setting.classifier), SCHEMA, options)
    model, tokenizer = start.model, start.tokenizer
    words = grounded_word_examples(model, tokenizer) if model.visual else None
    keep_freed_memory()

    def epoch(data: Rows) -> Any:
        examples = Examples("AG News", SCHEMA, [text for text, _ in data], [label for _, label in data])
        train = labelled_rows(examples, encode_texts(tokenizer, examples.texts)[0], SCHEMA)
        args = _arguments(setting, **machine_defaults(), bf16=bf16)
        label, others = LabelTerm(SCHEMA, train, False, args), list[Term]([AuxiliarySyntaxTerm(options.syntax_weight)])
        add_own_trees(model.to(args.device), tokenizer, train[::ROWS_PER_TREE], args)
        if words:
            others.append(GroundedWordsTerm(model, words, HYPERPARAMETERS.replayed_words, options.visual_weight, args))
        trainer = ClassifierTrainer(model, args, tokenizer, label, others, options.head_learning_rate, train)
        trainer.train()
        return trainer

    return epoch


def _timed(setting: Setting, epoch: Epoch) -> Round:
    """All arms get the same rows: batches picked evenly from a sorted stretch, so a short run sorts like a long one."""
    tokenizer = load_tokenizer(setting.backbone)
    pool = max(_SORTED_TOGETHER, setting.training_batches)
    stretch = sorted(
        islice(zip(*rows("train"), strict=True), _BATCH * pool), key=lambda row: len(tokenizer.encode(row[0]))
    )
    picked = [int((index + 0.5) * pool / setting.training_batches) for index in range(setting.training_batches)]
    random.Random(0).shuffle(picked)
    data = [row for batch in picked for row in stretch[batch * _BATCH : (batch + 1) * _BATCH]]

    def one_round(warming: bool) -> float:
        started = clock()
        epoch(data[:_BATCH] if warming else data)
        return len(data) / (clock() - started)

    return one_round


def stock_round(setting: Setting, sampling: str, bf16: bool = False) -> Round:
    return _timed(setting, stock(setting, sampling, bf16=bf16))


def our_round(setting: Setting, bf16: bool = False) -> Round:
    return _timed(setting, ours(setting, bf16))


def finetuning_arms(has_bf16: bool) -> dict[str, Any]:
    arms = {"stock sorted": partial(stock_round, sampling="sequential"), "ours": partial(our_round)}
    return arms | {f"{name}, bfloat16": partial(arm, bf16=True) for name, arm in arms.items() if has_bf16}


def _whole_stock_run(setting: Setting, bf16: bool, train: Rows, texts: list[str]) -> tuple[float, np.ndarray]:
    transformers.set_seed(42)
    started = clock()
    trainer = stock(setting, "group_by_length", num_train_epochs=2, bf16=bf16)(train)
    seconds, tokenizer = clock() - started, trainer.processing_class
    logits = compute_logits(trainer.model.eval(), tokenizer, encode_texts(tokenizer, texts)[0])
    return seconds, np.array(SCHEMA.classes)[logits.argmax(axis=1)]


def whole_runs(setting: Setting, bf16: bool, validation: int = 3000) -> dict[str, Any]:
    """Two epochs on the first training rows, in the same precision, from loading to the trained model.

    Each is scored on the last training rows.
    """
    data = list(zip(*rows("train"), strict=True))
    train, (texts, labels) = data[:LABELLED_ROWS], map(list, zip(*data[-validation:], strict=True))
    runs = {"stock sorted": _whole_stock_run(setting, bf16, train, texts)}
    keep_freed_memory()  # As the command does. It lasts, so the stock run comes first.
    started, folder = clock(), setting.folder / "whole"
    start = {"recipe": setting.recipe, "model_name_or_path": str(setting.parser)}
    vlgbert.finetune(folder, train_file=write("speed", train), overwrite=True, bf16=bf16, **start)
    runs["ours"] = clock() - started, np.array([row["label"] for row in vlgbert.Predictor(folder).predict(texts)])
    return {
        "bfloat16": bf16,
        "validation_rows": validation,
        "seconds": {name: seconds for name, (seconds, _) in runs.items()},
        "accuracy": {name: float(np.mean(answers == labels)) for name, (_, answers) in runs.items()},
    }


def _pretrainer(setting: Setting, attention_weight: float) -> Any:
    recipe = load_recipe(setting.recipe, "pretrain")
    dropout = {"attention_probs_dropout_prob": recipe["attention_dropout"]}
    size = {"per_device_train_batch_size": recipe["per_device_train_batch_size"], "max_steps": setting.training_batches}
    keep_freed_memory()
    return vlgbert.AugmentedLagrangianTrainer(
        load_model(vlgbert.VLGBertForSyntaxPrediction, setting.parser, **dropout)[0],
        _arguments(setting, **machine_defaults(), **size, bf16=has_bfloat16(default_device())),
        train_dataset=list(islice(read_treebank(DATA / "ud_ewt/train.conllu"), 3000)),
        processing_class=load_vlgbert_tokenizer(setting.parser),
        objective=vlgbert.Objective(
            distillation_weight=recipe["distillation_weight"], attention_weight=attention_weight
        ),
    )


def pretraining_steps(setting: Setting, attention_weight: float) -> Round:
    trainer = _pretrainer(setting, attention_weight)

    def one_round(warming: bool) -> float:
        trainer.args.max_steps = 1 if warming else setting.training_batches
        started = clock()
        return trainer.train().global_step / (clock() - started)

    return one_round


PRETRAINING = {
    "whole step": partial(pretraining_steps, attention_weight=1),
    "free attention": partial(pretraining_steps, attention_weight=0),
}
