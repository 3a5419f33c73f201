"""From a starting model to a trained one: the first fit, fine-tuning, and the evidence on which of the two to keep."""

import copy
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments, set_seed

from vlgbert.classification.auxiliary_syntax import AddTrees, KeptTreeTerm, rows_for_trees
from vlgbert.classification.classifier_trainer import ClassifierTrainer, on_all_ranks, text_logits
from vlgbert.classification.label_terms import KeptWordsTerm, LabelledRow, LabelTerm, PairTerm
from vlgbert.classification.labelled_data import FEW_ROWS
from vlgbert.classification.linear_probe import FirstFit, Head, States
from vlgbert.classification.long_texts import candidate_windows, find_key_windows, training_windows, window_states
from vlgbert.classification.starting_classifier import FinetuneSettings, output_layer
from vlgbert.corpora.labels.spellings import REGRESSION, SINGLE_LABEL
from vlgbert.evaluation.metrics import calibrated_loss, fit_temperature
from vlgbert.heads_vlgbert import FixedLength
from vlgbert.inference.encoding import Encoded, encode_texts, run_in_windows
from vlgbert.inference.torch_backend import on_device
from vlgbert.logs import log
from vlgbert.pretraining.replay import Lessons, kept_words
from vlgbert.training.terms import Term
from vlgbert.windows_vlgbert import Windows

FOLDS = 8
_ROWS_TO_CHOOSE_WINDOWS = 400
# A head that fits its rows leaves them no gradient, so fine-tuning starts from one that is less sure.
_SOFTENING = 2
# In nats a row. What judges fine-tuning has seen half the rows, and so understates it.
_HANDICAP = 0.05
KEPT_WORDS_AT_A_TIME = 16


@dataclass
class Outcome:
    """`logits` are for the `judged` rows, which the model had not learnt; `out_of_fold` has every training row's."""

    is_tuned: bool
    judged: Sequence[LabelledRow]
    logits: np.ndarray
    out_of_fold: np.ndarray | None = None
    fit: FirstFit | None = None
    steps: int = 0
    runtime: float = 0.0

    def method(self) -> dict[str, object]:
        """For the manifest and the card."""
        settings = ("name_weight", "penalty", "uses_unlabelled")
        return {
            "fine_tuned": self.is_tuned,
            "steps": self.steps,
            "first_fit": self.fit and {name: getattr(self.fit, name) for name in settings},
        }


@dataclass
class Learner:
    """Trains `model` in place.

    Args:
        names: A row for each class whose name or description says something.
        folds: Each training row's.
        is_start_normalized: Whether the starting classifier, if any, scaled its vectors to a fixed length.
        is_new: Which training rows may choose between the probe and the fine-tuned model.
    """

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    args: TrainingArguments
    options: FinetuneSettings
    label: LabelTerm
    train: list[LabelledRow]
    validation: list[LabelledRow]
    names: dict[int, LabelledRow]
    unlabelled: list[Encoded]
    folds: np.ndarray
    is_new: np.ndarray
    add_trees: AddTrees
    plan_epochs: Callable[[int], None]
    is_start_normalized: bool
    _key_windows: dict[int, int] = field(default_factory=dict)

    def plainly(self) -> Outcome:
        """Fine-tune from the head as it is."""
        self.model.config.text_windows = asdict(self._candidate_windows[0])
        return self._tune(self._training_rows(), None)

    def from_first_fit(self) -> Outcome:
        fit, states = self._first_fit()
        can_judge = len(np.unique(self.folds)) > 1
        out_of_fold = self.label.in_own_units(fit.out_of_fold(states, self.folds)) if can_judge else None
        self._set_head(self.model, fit.head(states))
        if self.validation:
            frozen = Outcome(False, self.validation, self.logits(self.validation), fit=fit)
        else:
            judged = self._judged(np.full(len(self.train), can_judge))
            logits = np.zeros((0, len(states.names))) if out_of_fold is None else out_of_fold[judged]
            frozen = Outcome(False, self._rows(judged), logits, fit=fit)
        frozen.out_of_fold = None if out_of_fold is None else self._calibrated(out_of_fold)
        if reason := self._reason_not_to_tune(frozen, can_judge):
            log.info(f"{reason}, so the encoder stays as it is.")
            return frozen

        start = copy.deepcopy(self.model).cpu()
        self._set_head(self.model, self._softened(fit.head(states)))
        tuned = replace(
            self._tune([*self._training_rows(), *self._name_rows], fit), out_of_fold=frozen.out_of_fold, fit=fit
        )
        if not self.validation:
            logits = self._tuned_out_of_fold(start, fit, states, self._refit_head(fit))
            tuned.judged, tuned.logits, tuned.out_of_fold = frozen.judged, logits[judged], self._calibrated(logits)
        if self._helps(tuned, frozen.logits, fit):
            return tuned
        log.info("Fine-tuning did not help on rows that it had not seen, so the first fit is kept.")
        self.model.load_state_dict(start.state_dict())
        return replace(frozen, steps=tuned.steps, runtime=tuned.runtime)

    def logits(self, rows: Sequence[Encoded]) -> np.ndarray:
        return self.label.in_own_units(text_logits(self.model, self.tokenizer, rows, self.args))

    def _first_fit(self) -> tuple[FirstFit, States]:
        log.info(f"Fitting a head on the frozen states of {len(self.train) + len(self.unlabelled):,} texts.")
        layer, earlier = output_layer(self.model), None
        if layer.weight.any():  # Only an earlier classifier's rows are not zero.
            is_fixed = self.is_start_normalized or not self.train
            starts = encode_texts(self.tokenizer, [row["text"] for row in self.train[:_ROWS_TO_CHOOSE_WINDOWS]])[0]
            length = FixedLength.length if is_fixed else self._pooled(self.model, starts).norm(dim=1).mean()
            earlier = Head(layer.weight.detach().cpu() * length, layer.bias.detach().cpu().flatten().clone())
        weights = None if self.label.weights is None else self.label.weights.cpu()
        fit = FirstFit(self.label.schema, self.label.learnt_targets(self.train), earlier, weights)
        names = self._name_vectors(self.model)
        self.model.config.text_windows = asdict(windows := self._choose_windows(fit, names))
        vectors = self._window_vectors(self.model, self.train, windows)
        self._key_windows = find_key_windows(fit, vectors, names, self.folds, windows)
        states = window_states(vectors, names, self._key_windows, windows)
        if self.unlabelled:
            unlabelled = window_states(
                self._window_vectors(self.model, self.unlabelled, windows), names, {}, windows
            ).rows
            states = replace(states, unlabelled=unlabelled)
        fit = fit.settled(states, self.folds)
        if self.unlabelled:
            verdict = (
                "fit the classes, and are used" if fit.uses_unlabelled else "show no sign of helping, and are not used"
            )
            log.info(f"The {len(self.unlabelled):,} unlabelled rows {verdict}.")
        return fit, states

    @cached_property
    def _candidate_windows(self) -> list[Windows]:
        return candidate_windows(self.tokenizer, [*self.train, *self.unlabelled], self.label.schema.problem_type)

    def _choose_windows(self, fit: FirstFit, names: torch.Tensor) -> Windows:
        """Return the candidate under which the probe's out-of-fold labels are likeliest, on a sample of the rows."""
        sample = np.sort(np.random.default_rng(0).permutation(len(self.train))[:_ROWS_TO_CHOOSE_WINDOWS])
        folds, fit = self.folds[sample], replace(fit, targets=fit.targets[sample])
        if len(self._candidate_windows) == 1 or len(np.unique(folds)) < 2:
            return self._candidate_windows[0]
        losses = []
        for windows in self._candidate_windows:
            vectors = self._window_vectors(self.model, [self.train[row] for row in sample], windows)
            keys = find_key_windows(fit, vectors, names, folds, windows)
            logits = fit.out_of_fold(window_states(vectors, names, keys, windows), folds)
            losses.append(calibrated_loss(logits, fit.targets.numpy(), fit.schema))
        losses[0] -= 1 / math.sqrt(len(sample))  # Few rows favour another candidate by luck.
        chosen = self._candidate_windows[int(np.argmin(losses))]
        verdict = "the mean of its windows" if chosen.pooling == "mean" else "its most telling sentence"
        log.info(f"The texts are long. On these rows, a text is best judged by {verdict}.")
        return chosen

    @cached_property
    def _training_windows(self) -> list[list[LabelledRow]]:
        windows = Windows.of_model(self.model.config, self.tokenizer)
        return [
            training_windows(row, self.tokenizer, windows, self._key_windows.get(index))
            for index, row in enumerate(self.train)
        ]

    def _training_rows(self, chosen: np.ndarray | None = None) -> list[LabelledRow]:
        """Return the windows to fine-tune on for the `chosen` rows, by default all."""
        rows = range(len(self.train)) if chosen is None else np.flatnonzero(chosen)
        return [window for row in rows for window in self._training_windows[row]]

    def _reason_not_to_tune(self, frozen: Outcome, can_judge: bool) -> str | None:
        if not self.train or not (can_judge and frozen.judged or self.validation):
            return "No rows could show whether fine-tuning helps"
        if (
            self._is_single
            and not self.validation
            and len({row["target"] for row in self.train}) < len(self.label.schema.classes)
        ):
            return "Fine-tuning would forget the classes that have no rows"
        return None

    def _helps(self, tuned: Outcome, frozen_logits: np.ndarray, fit: FirstFit) -> bool:
        if not tuned.judged:
            return False
        targets = self.label.targets(tuned.judged)["targets"]
        own, frozen = (calibrated_loss(logits, targets, self.label.schema) for logits in (tuned.logits, frozen_logits))
        # Where few rows leave it open, each side keeps what speaks for it beforehand.
        doubt = 1 / math.sqrt(len(targets)) * (-1 if fit.uses_unlabelled else 1)
        return own < frozen + doubt + _HANDICAP * (not self.validation)

    def _tune(self, rows: Sequence[LabelledRow], fit: FirstFit | None) -> Outcome:
        self.plan_epochs(len(rows))
        if self._keeps_trees:
            self.add_trees(self.model, self.tokenizer, rows_for_trees(rows), self.args)
        trainer = self._trainer(self.model, self.args, rows, fit, self.validation)
        runtime = trainer.train(self.args.resume_from_checkpoint or True).metrics["train_runtime"]
        logits = self.logits(self.validation)
        return Outcome(True, self.validation, logits, steps=trainer.state.global_step, runtime=runtime)

    def _trainer(
        self,
        model: PreTrainedModel,
        args: TrainingArguments,
        rows: Sequence[LabelledRow],
        fit: FirstFit | None,
        validation: Sequence[LabelledRow] = (),
    ) -> ClassifierTrainer:
        terms: list[Term[LabelledRow]] = [KeptTreeTerm(self.options.syntax_weight)] if self._keeps_trees else []
        if self._kept_words:
            weight = self.options.visual_weight
            terms.append(KeptWordsTerm(model, self._kept_words, KEPT_WORDS_AT_A_TIME, weight, args))
        if fit and not fit.earlier and self._is_single and len(self.train) < FEW_ROWS:
            terms.append(PairTerm(len(self.label.schema.classes)))
        return ClassifierTrainer(
            model, args, self.tokenizer, self.label, terms, self.options.head_learning_rate, rows, validation
        )

    def _refit_head(self, fit: FirstFit) -> np.ndarray:
        """Finish the head as the copies' are, or their scores would flatter it. Returns the training rows' logits."""
        states = self._states(self.model)
        self._set_head(self.model, head := fit.head(states, trained=self._trained_head(self.model)))
        return head(states.rows).numpy()

    def _tuned_out_of_fold(
        self, start: PreTrainedModel, fit: FirstFit, states: States, real_logits: np.ndarray
    ) -> np.ndarray:
        """Return each training row's logits from a fine-tuned copy that had not learnt it.

        An encoder for each fold would cost eight runs. Two are tuned instead, each on half the folds. For each of
        its other folds, a copy gets a head from all rows outside that fold.
        """
        args = copy.copy(self.args)
        args.save_strategy, args.logging_strategy = type(args.save_strategy)("no"), type(args.logging_strategy)("no")
        args.max_steps, args.report_to = (args.max_steps + 1) // 2 or -1, []
        args.output_dir = str(Path(args.output_dir, ".partial-half"))  # SIGTERM saves there, and nothing resumes it.
        logits = np.zeros((len(self.train), len(states.names)))
        for half in (0, 1):
            held = self.folds % 2 == half
            log.info(f"Tuning a copy on {(~held).sum():,} of the rows, to judge it on the others.")
            set_seed(args.seed)
            model = copy.deepcopy(start).to(args.device)
            self._set_head(model, self._softened(fit.head(states, torch.from_numpy(~held))))
            self._trainer(model, args, [*self._training_rows(~held), *self._name_rows], fit).train()
            own, trained = self._states(model), self._trained_head(model)
            found = fit.out_of_fold(own, self.folds, self.folds[held], trained)[held]
            if self._is_single:  # The temperature is fitted on these, so they must be on the real model's scale.
                learnt = fit.head(own, trained=trained)(own.rows).numpy()
                found *= real_logits[~held].std(axis=1).mean() / learnt[~held].std(axis=1).mean()
            logits[held] = self.label.in_own_units(found)
        shutil.rmtree(args.output_dir, ignore_errors=True)
        return logits

    @cached_property
    def _kept_words(self) -> Lessons | None:
        """First asked for before any training."""
        return None if getattr(self.model, "visual", None) is None else kept_words(self.model, self.tokenizer)

    @property
    def _keeps_trees(self) -> bool:
        return getattr(self.model, "syntax", None) is not None

    @property
    def _is_single(self) -> bool:
        return self.label.schema.problem_type == SINGLE_LABEL

    @property
    def _name_rows(self) -> list[LabelledRow]:
        return list(self.names.values()) if self._is_single else []

    def _softened(self, head: Head) -> Head:
        divisor = _SOFTENING if self._is_single else 1.0
        if self.label.schema.problem_type == REGRESSION:  # Ridge's weights can be so large that any step overshoots.
            divisor = max(1, float(head.weight.norm()) / FixedLength.length)
        return Head(head.weight / divisor, head.bias / divisor)

    def _rows(self, chosen: np.ndarray) -> list[LabelledRow]:
        return [self.train[index] for index in np.flatnonzero(chosen)]

    def _judged(self, held: np.ndarray) -> np.ndarray:
        """Without its fold, a row whose class has no other row and no name cannot be right, however good the model."""
        if not self._is_single:
            return held & self.is_new
        targets = self.label.targets(self.train)["targets"]
        has_others = [
            target in self.names or (self.folds[targets == target] != fold).any()
            for target, fold in zip(targets, self.folds, strict=True)
        ]
        return held & self.is_new & np.array(has_others, bool)

    def _calibrated(self, logits: np.ndarray) -> np.ndarray:
        return logits / fit_temperature(logits, self.label.targets(self.train)["targets"], self.label.schema)

    def _pooled(self, model: PreTrainedModel, rows: Sequence[Encoded]) -> torch.Tensor:
        @torch.no_grad()
        def pool(inputs: dict[str, np.ndarray]) -> np.ndarray:
            return model(**on_device(inputs, model), output_pooled=True).pooled.float().cpu().numpy()

        found = on_all_ranks(model, self.tokenizer, rows, self.args, pool)
        return torch.from_numpy(found).float().view(len(rows), model.config.hidden_size)

    def _window_vectors(self, model: PreTrainedModel, rows: Sequence[Encoded], windows: Windows) -> list[torch.Tensor]:
        found = run_in_windows(lambda parts: functional.normalize(self._pooled(model, parts)).numpy(), rows, windows)
        return list(map(torch.from_numpy, found))

    def _name_vectors(self, model: PreTrainedModel) -> torch.Tensor:
        names = torch.zeros(len(self.label.schema.classes), model.config.hidden_size)
        names[list(self.names)] = self._pooled(model, list(self.names.values()))
        return functional.normalize(names)

    def _states(self, model: PreTrainedModel) -> States:
        windows = Windows.of_model(model.config, self.tokenizer)
        vectors = self._window_vectors(model, self.train, windows)
        return window_states(vectors, self._name_vectors(model), self._key_windows, windows)

    def _trained_head(self, model: PreTrainedModel) -> Head:
        weight, bias = (part.detach().cpu() for part in output_layer(model).parameters())
        return Head(weight * FixedLength.length, bias.flatten())

    @torch.no_grad()
    def _set_head(self, model: PreTrainedModel, head: Head) -> None:
        output_layer(model).weight.copy_(head.weight / FixedLength.length)
        output_layer(model).bias.copy_(head.bias)
