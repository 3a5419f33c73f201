"""Fine-tune the encoder, from the linear probe's head or from a random one."""

import copy
import math
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from transformers import TrainingArguments, set_seed

from vlgbert.classification.auxiliary_syntax import AddTrees, AuxiliarySyntaxTerm, rows_for_trees
from vlgbert.classification.classifier import Classifier, EncodedSplits
from vlgbert.classification.classifier_trainer import ClassifierTrainer
from vlgbert.classification.direction_loss import on_sphere, typical_radius
from vlgbert.classification.discriminant import LinearHead
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.label_terms import GroundedWordsTerm, LabelledRow
from vlgbert.classification.linear_probe import Embeddings
from vlgbert.classification.long_texts import training_windows, with_rows
from vlgbert.classification.probe_fitting import FittedProbe, embed_all_but_rows
from vlgbert.classification.starting_classifier import FinetuneSettings
from vlgbert.heads_vlgbert import FixedLength, has_head
from vlgbert.inference.torch_backend import output_layer
from vlgbert.logs import log
from vlgbert.pretraining.replay import ReplayExamples, grounded_word_examples
from vlgbert.training.gentle_updates import switch_off_dropout
from vlgbert.training.terms import Term
from vlgbert.training.trainer import training_autocast


@dataclass(frozen=True)
class FineTuning:
    """The outcome of fine-tuning. `out_of_fold` has each training row's logits, if the rows were cross-validated."""

    steps: int
    runtime: float
    out_of_fold: np.ndarray | None = None


@dataclass(frozen=True)
class _TrainingSetup:
    """The data and the losses that the classifier shares with its cross-validation copies.

    Args:
        windows: For each training row, the inputs of its windows.
        names: The classes' names or descriptions, as extra training rows.
        replay: Grounded words whose embeddings must stay as they are, if the model has a visual head.
        radius: If the labels are learnt by direction alone, the length that every centred embedding is given.
    """

    windows: list[list[LabelledRow]]
    names: list[LabelledRow]
    replay: ReplayExamples | None
    radius: float | None
    options: FinetuneSettings

    def rows(self, is_chosen: np.ndarray | None = None) -> list[LabelledRow]:
        """Return the inputs of the chosen training rows, by default of all, followed by the class names."""
        chosen = self.windows if is_chosen is None else [self.windows[row] for row in np.flatnonzero(is_chosen)]
        return [*(window for row in chosen for window in row), *self.names]

    def train(
        self,
        classifier: Classifier,
        rows: Sequence[LabelledRow],
        validation: Sequence[LabelledRow] = (),
        resume: str | bool | None = None,
    ) -> FineTuning:
        """Fine-tune the classifier in place on these rows."""
        model, args, options = classifier.model, classifier.args, self.options
        terms: list[Term[LabelledRow]] = []
        if has_head(model, "syntax"):
            terms.append(AuxiliarySyntaxTerm(options.syntax_weight))
        if self.replay:
            terms.append(
                GroundedWordsTerm(model, self.replay, HYPERPARAMETERS.replayed_words, options.visual_weight, args)
            )
        trainer = ClassifierTrainer(
            model, args, classifier.tokenizer, classifier.label, terms, options.head_learning_rate, rows, validation
        )
        with nullcontext() if self.radius is None else on_sphere(model, self.radius):
            runtime = trainer.train(resume).metrics["train_runtime"]
        return FineTuning(trainer.state.global_step, runtime)


def fine_tune(
    classifier: Classifier,
    data: EncodedSplits,
    fitted: FittedProbe | None,
    options: FinetuneSettings,
    add_trees: AddTrees,
    plan_epochs: Callable[[int, int], None],
) -> FineTuning:
    """Train the classifier in place, resuming from a checkpoint if there is one.

    After a linear probe, the head is refitted at the end if there are no validation rows, or only a few rows with one
    label each. Without validation rows, two copies of the model are also fine-tuned, for cross-validation.
    """
    model, tokenizer, args, task = classifier.model, classifier.tokenizer, classifier.args, classifier.task
    key_windows = fitted.key_windows if fitted else {}
    windows = classifier.windows
    by_direction = fitted and task.is_exclusive and len(data.train) < HYPERPARAMETERS.few_rows
    refits = by_direction or not data.validation
    with training_autocast(args):
        replay = grounded_word_examples(model, tokenizer) if has_head(model, "visual") else None
    setup = _TrainingSetup(
        [training_windows(row, tokenizer, windows, key_windows.get(index)) for index, row in enumerate(data.train)],
        names=list(data.names.values()) if fitted and task.is_exclusive else [],
        replay=replay,
        radius=typical_radius(fitted.embeddings) if fitted and by_direction else None,
        options=options,
    )
    rows = setup.rows()
    if fitted and task.is_exclusive:
        classifier.label.weight = (
            HYPERPARAMETERS.few_rows_label_weight if by_direction else HYPERPARAMETERS.label_weight
        )
    if by_direction and options.dropout is None:
        switch_off_dropout(model)
    if fitted and task.has_classes and refits:
        output_layer(model).requires_grad_(False)  # It is refitted afterwards, so only the encoder has to learn.
    untuned = classifier.copy_to("cpu") if fitted and not data.validation else None
    plan_epochs(len(rows), len(classifier.label.schema.classes) if task.is_exclusive else 1)
    if fitted:
        classifier.set_head(_starting_head(fitted), fitted.embeddings)
    if has_head(model, "syntax"):
        add_trees(model, tokenizer, rows_for_trees(rows), args)
    tuning = setup.train(classifier, rows, data.validation, args.resume_from_checkpoint or True)
    if not (fitted and refits):
        return tuning
    embeddings = _embed_training_rows(classifier, data, fitted)
    head = fitted.probe.fit(embeddings, start=classifier.get_head())
    classifier.set_head(head, embeddings)
    if not untuned:
        return tuning
    return replace(tuning, out_of_fold=_cross_validate(untuned, data, fitted, setup, head(embeddings.rows).numpy()))


def _cross_validate(
    untuned: Classifier, data: EncodedSplits, fitted: FittedProbe, setup: _TrainingSetup, final_logits: np.ndarray
) -> np.ndarray:
    """Return each training row's logits from a fine-tuned copy that was not trained on that row.

    Fine-tuning an encoder for each fold would take eight runs. Instead, two copies are each fine-tuned on half of the
    folds. To score one of the other folds, a copy's head is refitted on all rows outside that fold.
    """
    args, probe, logits = _half_run(untuned.args), fitted.probe, np.zeros(final_logits.shape)
    for half in (0, 1):
        is_held_out = data.folds % 2 == half
        is_trained = ~is_held_out
        log.info(f"Fine-tuning a copy on {is_trained.sum():,} of the rows, to score it on the others.")
        set_seed(args.seed)
        clone = replace(untuned.copy_to(args.device), args=args)
        clone.set_head(_starting_head(fitted, torch.from_numpy(is_trained)), fitted.embeddings)
        setup.train(clone, setup.rows(is_trained))
        embeddings, tuned_head = _embed_training_rows(clone, data, fitted), clone.get_head()
        held_out_logits = probe.out_of_fold(embeddings, data.folds, data.folds[is_held_out].tolist(), tuned_head)
        if clone.task.is_exclusive:
            # The temperature is fitted on these logits, so they must be on the final model's scale.
            in_sample = probe.fit(embeddings, start=tuned_head)(embeddings.rows).numpy()
            held_out_logits *= final_logits[is_trained].std(axis=1).mean() / in_sample[is_trained].std(axis=1).mean()
        logits[is_held_out] = clone.label.unscale(held_out_logits)
    shutil.rmtree(args.output_dir, ignore_errors=True)
    return logits


def _half_run(args: TrainingArguments) -> TrainingArguments:
    """Return the arguments for a copy that trains on half the rows, and neither logs nor saves."""
    half = copy.copy(args)
    half.save_strategy, half.logging_strategy = type(args.save_strategy)("no"), type(args.logging_strategy)("no")
    half.max_steps = (args.max_steps + 1) // 2 or -1  # With -1, the number of epochs decides.
    half.report_to = []
    half.output_dir = str(Path(args.output_dir, ".partial-half"))  # SIGTERM saves here, but nothing resumes it.
    return half


def _embed_training_rows(classifier: Classifier, data: EncodedSplits, fitted: FittedProbe) -> Embeddings:
    windows = classifier.windows
    by_window = classifier.embed_windows(data.train, windows)
    return with_rows(embed_all_but_rows(classifier, data, windows), by_window, fitted.key_windows)


def _starting_head(fitted: FittedProbe, chosen: torch.Tensor | slice = slice(None)) -> LinearHead:
    """Return the probe's head for the `chosen` rows, made unsure enough to leave fine-tuning a loss to learn from."""
    probe, task = fitted.probe, fitted.probe.schema.task
    head = probe.fit(fitted.embeddings, chosen)
    if not task.has_classes:  # Ridge regression's weights can be so large that any step overshoots.
        return head.scaled(1 / max(1, float(head.weight.norm()) / FixedLength.length))
    if not task.is_exclusive:
        return head
    logits = head(fitted.embeddings.rows[chosen])
    margin = float(logits.gather(1, probe.targets[chosen, None]).mean() - logits.mean())
    probability, others = HYPERPARAMETERS.starting_probability, logits.shape[1] - 1
    wanted = math.log(others * probability / (1 - probability)) * others / (others + 1)
    return head.scaled(wanted / max(margin, wanted / 100))
