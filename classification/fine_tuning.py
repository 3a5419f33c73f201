"""Fine-tune the encoder, from the linear probe's head or from a random one."""

import copy
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from transformers import TrainingArguments, set_seed

from vlgbert.classification.auxiliary_syntax import AddTrees, AuxiliarySyntaxTerm, rows_for_trees
from vlgbert.classification.classifier import Classifier, EncodedSplits
from vlgbert.classification.classifier_trainer import ClassifierTrainer
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.label_terms import GroundedWordsTerm, LabelledRow, PairTerm
from vlgbert.classification.linear_probe import Embeddings, LinearHead
from vlgbert.classification.long_texts import row_embeddings, training_windows
from vlgbert.classification.probe_fitting import FittedProbe
from vlgbert.classification.starting_classifier import FinetuneSettings
from vlgbert.corpora.tasks import Task
from vlgbert.heads_vlgbert import FixedLength, has_head
from vlgbert.logs import log
from vlgbert.pretraining.replay import ReplayExamples, grounded_word_examples
from vlgbert.training.terms import Term


@dataclass(frozen=True)
class FineTuning:
    """How a fine-tuning run went. `out_of_fold` has each training row's logits, where the rows were cross-validated."""

    steps: int
    runtime: float
    out_of_fold: np.ndarray | None = None


@dataclass(frozen=True)
class _Curriculum:
    """What the classifier and its cross-validation copies train on. `windows` has each training row's inputs."""

    windows: list[list[LabelledRow]]
    names: list[LabelledRow]
    replay: ReplayExamples | None
    has_pair_term: bool
    options: FinetuneSettings

    def rows(self, is_chosen: np.ndarray | None = None) -> list[LabelledRow]:
        chosen = self.windows if is_chosen is None else [self.windows[row] for row in np.flatnonzero(is_chosen)]
        return [*(window for row in chosen for window in row), *self.names]

    def trainer(
        self, classifier: Classifier, rows: Sequence[LabelledRow], validation: Sequence[LabelledRow] = ()
    ) -> ClassifierTrainer:
        model, args, options = classifier.model, classifier.args, self.options
        terms: list[Term[LabelledRow]] = [AuxiliarySyntaxTerm(options.syntax_weight)] * has_head(model, "syntax")
        if self.replay:
            terms.append(
                GroundedWordsTerm(model, self.replay, HYPERPARAMETERS.replayed_words, options.visual_weight, args)
            )
        if self.has_pair_term:
            terms.append(PairTerm(len(classifier.label.schema.classes)))
        return ClassifierTrainer(
            model, args, classifier.tokenizer, classifier.label, terms, options.head_learning_rate, rows, validation
        )


def fine_tune(
    classifier: Classifier,
    data: EncodedSplits,
    fitted: FittedProbe | None,
    options: FinetuneSettings,
    add_trees: AddTrees,
    plan_epochs: Callable[[int], None],
) -> FineTuning:
    """Train the classifier in place, resuming where a checkpoint exists.

    After a probe and without validation rows, the head is then fitted again, and two copies are cross-validated.
    """
    model, tokenizer, args, task = classifier.model, classifier.tokenizer, classifier.args, classifier.task
    key_windows, windows = fitted.key_windows if fitted else {}, classifier.windows
    from_few_rows = bool(fitted and not fitted.probe.earlier and len(data.train) < HYPERPARAMETERS.few_rows)
    curriculum = _Curriculum(
        [training_windows(row, tokenizer, windows, key_windows.get(index)) for index, row in enumerate(data.train)],
        names=list(data.names.values()) if fitted and task.is_exclusive else [],
        replay=grounded_word_examples(model, tokenizer) if has_head(model, "visual") else None,
        has_pair_term=from_few_rows and task.is_exclusive,
        options=options,
    )
    rows, untuned = curriculum.rows(), classifier.copy_to("cpu") if fitted and not data.validation else None
    plan_epochs(len(rows))
    if fitted:
        classifier.set_head(_softened(fitted.probe.fit(fitted.embeddings), task))
    if has_head(model, "syntax"):
        add_trees(model, tokenizer, rows_for_trees(rows), args)
    trainer = curriculum.trainer(classifier, rows, data.validation)
    runtime = trainer.train(args.resume_from_checkpoint or True).metrics["train_runtime"]
    if not (fitted and untuned):
        return FineTuning(trainer.state.global_step, runtime)
    # The copies' heads are fitted again after training, so this one must be too, or their scores would not be its own.
    embeddings = _embed_training_rows(classifier, data, fitted)
    classifier.set_head(head := fitted.probe.fit(embeddings, start=classifier.get_head()))
    out_of_fold = _cross_validate(untuned, data, fitted, curriculum, head(embeddings.rows).numpy())
    return FineTuning(trainer.state.global_step, runtime, out_of_fold)


def _cross_validate(
    untuned: Classifier, data: EncodedSplits, fitted: FittedProbe, curriculum: _Curriculum, final_logits: np.ndarray
) -> np.ndarray:
    """Return each training row's logits from a fine-tuned copy that has not learnt it.

    An encoder for each fold would cost eight runs. Two are tuned instead, each on half the folds. For each of its
    other folds, a copy gets a head from all rows outside that fold.
    """
    args, probe, logits = _half_run(untuned.args), fitted.probe, np.zeros(final_logits.shape)
    for half in (0, 1):
        is_held = data.folds % 2 == half
        log.info(f"Fine-tuning a copy on {(~is_held).sum():,} of the rows, to score it on the others.")
        set_seed(args.seed)
        twin = replace(untuned.copy_to(args.device), args=args)
        twin.set_head(_softened(probe.fit(fitted.embeddings, torch.from_numpy(~is_held)), twin.task))
        curriculum.trainer(twin, curriculum.rows(~is_held)).train()
        embeddings, trained = _embed_training_rows(twin, data, fitted), twin.get_head()
        found = probe.out_of_fold(embeddings, data.folds, data.folds[is_held], trained)[is_held]
        if twin.task.is_exclusive:  # The temperature is fitted on these, so they must be on the final model's scale.
            in_sample = probe.fit(embeddings, start=trained)(embeddings.rows).numpy()
            found *= final_logits[~is_held].std(axis=1).mean() / in_sample[~is_held].std(axis=1).mean()
        logits[is_held] = twin.label.unscale(found)
    shutil.rmtree(args.output_dir, ignore_errors=True)
    return logits


def _half_run(args: TrainingArguments) -> TrainingArguments:
    """Return the arguments for a copy that trains on half the rows, and neither logs nor saves."""
    half = copy.copy(args)
    half.save_strategy, half.logging_strategy = type(args.save_strategy)("no"), type(args.logging_strategy)("no")
    half.max_steps, half.report_to = (args.max_steps + 1) // 2 or -1, []
    half.output_dir = str(Path(args.output_dir, ".partial-half"))  # SIGTERM saves there, and nothing resumes it.
    return half


def _embed_training_rows(classifier: Classifier, data: EncodedSplits, fitted: FittedProbe) -> Embeddings:
    by_window = classifier.embed_windows(data.train, windows := classifier.windows)
    return row_embeddings(by_window, classifier.embed_names(data.names), fitted.key_windows, windows)


def _softened(head: LinearHead, task: Task) -> LinearHead:
    """Return a less confident head, from which fine-tuning can learn."""
    divisor = HYPERPARAMETERS.head_softening if task.is_exclusive else 1.0
    if not task.has_classes:  # Ridge regression's weights can be so large that any step overshoots.
        divisor = max(1, float(head.weight.norm()) / FixedLength.length)
    return LinearHead(head.weight / divisor, head.bias / divisor)
