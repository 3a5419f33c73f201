"""The callbacks through which our Trainer joins transformers' training loop."""

from collections.abc import Callable

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from vlgbert.logs import log, progress


class StepHooks(TrainerCallback):
    """Calls the Trainer before and after each optimiser step, and after each save.

    `before_step` returns whether to save and stop once this optimiser step is done.
    """

    def __init__(self, before_step: Callable[[], bool], after_step: Callable[[], None], after_save: Callable[[], None]):
        self._before_step, self._after_step, self._after_save = before_step, after_step, after_save
        self._is_stopping = self._stops_mid_epoch = False

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        # Dropout must depend only on the step, so that a resumed run draws the same masks as an uninterrupted one.
        torch.manual_seed(hash((args.seed, state.global_step, args.process_index)))

    def on_pre_optimizer_step(self, *_: object, **__: object) -> None:
        self._is_stopping = self._before_step()

    def on_optimizer_step(self, *_: object, **__: object) -> None:
        self._after_step()

    def on_save(self, *_: object, **__: object) -> None:
        self._after_save()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        ends_epoch = state.epoch % 1 == 0 or state.global_step >= state.max_steps
        self._stops_mid_epoch = self._is_stopping and not ends_epoch
        if self._is_stopping:
            control.should_save = control.should_training_stop = True
        if ends_epoch and args.save_strategy == "epoch":
            # The end of the epoch saves anyway, and a second save would rewrite a complete checkpoint.
            control.should_save = False

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        # An uninterrupted run would not evaluate here, so doing so could change which checkpoint is the best.
        if self._stops_mid_epoch:
            control.should_save = control.should_evaluate = False


class Progress(TrainerCallback):
    """Shows progress and logs on standard error. transformers would print them to standard output, among results."""

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: object, **__: object) -> None:
        self._bar = progress(None, "Training", "steps", state.max_steps, state.global_step)

    def on_step_end(self, *_: object, **__: object) -> None:
        self._bar.update()

    def on_train_end(self, *_: object, **__: object) -> None:
        self._bar.close()

    def on_log(self, args: object, state: TrainerState, control: object, logs: dict[str, float], **_: object) -> None:
        if "train_runtime" not in logs:
            shown = "  ".join(f"{name} {value:.4g}" for name, value in logs.items() if isinstance(value, int | float))
            log.info(f"step {state.global_step}: {shown}")
