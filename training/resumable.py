"""What both trainers share: whole checkpoints, stopping cleanly, step-wide averages, and a faster head."""

import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainerState
from transformers.trainer_utils import TrainOutput

from vlgbert.errors import VLGBertError, say
from vlgbert.training import checkpoints
from vlgbert.training.cpu_kernels import cpu_kernels


class _StepHooks(TrainerCallback):
    def __init__(self, trainer: "ResumableTrainer"):
        self._trainer = trainer
        self._is_cut_short = False

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # Dropout then depends on the step alone, whatever drew random numbers before a resume.
        torch.manual_seed(hash((args.seed, state.global_step, args.process_index)))

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.before_optimizer_step()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer.after_optimizer_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        ends_epoch = state.epoch % 1 == 0 or state.global_step >= state.max_steps
        self._is_cut_short = self._trainer.is_stopping and not ends_epoch
        if self._trainer.is_stopping:
            control.should_save = control.should_training_stop = True
        if ends_epoch and args.save_strategy == "epoch":
            control.should_save = False  # The epoch's end saves. Saving twice would open a whole checkpoint again.

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._is_cut_short:  # An unbroken run would not evaluate here, and might then keep another best.
            control.should_save = control.should_evaluate = False


class _Progress(ProgressCallback):
    """transformers prints its logs to standard output, which here is kept for results."""

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if state.is_world_process_zero and "train_runtime" not in logs:
            shown = "  ".join(f"{name} {value:.4g}" for name, value in logs.items() if isinstance(value, int | float))
            tqdm.write(f"step {state.global_step}: {shown}", file=sys.stderr)


def _leave_process_group(worker_id: int) -> None:
    """Launchers send SIGTERM to a rank's whole group, and a loader's death would end the rank before it saves."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()


class ResumableTrainer(Trainer):
    """Subclasses give `count_targets` and `batch_loss`; sums become means over the whole optimiser step."""

    def __init__(self, *args: Any, head_learning_rate: float | None = None, **kwargs: Any):
        super().__init__(*args, **kwargs)
        if self.args.n_gpu > 1:
            raise VLGBertError(
                "Several GPUs need one process each: use `accelerate launch`, or set CUDA_VISIBLE_DEVICES."
            )
        self.head_learning_rate = head_learning_rate
        # Tells Trainer that `compute_loss` has already divided by the whole step's count.
        self.model_accepts_loss_kwargs = True
        self.is_stopping = self._got_signal = False
        self._step_loss = torch.zeros((), device=self.args.device)
        self.add_callback(_StepHooks(self))
        self.remove_callback(PrinterCallback)
        if self.pop_callback(ProgressCallback):
            self.add_callback(_Progress)

    def count_targets(self, batch: dict[str, Tensor]) -> Tensor:
        """What each term of the loss is a mean over."""
        raise NotImplementedError

    def batch_loss(self, model: Any, batch: dict[str, Tensor], counts: Tensor) -> Tensor:
        """This batch's share of the step's loss, given `count_targets` summed over the step and the ranks."""
        raise NotImplementedError

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all ranks."""
        return self.accelerator.reduce(tensor.to(self.args.device), reduction="sum")

    def own_share(self, count: int) -> range:
        """This rank's part of `count` items. Unlike a distributed loader, it repeats none to even the ranks out."""
        return range(self.args.process_index, count, self.args.world_size)

    def get_train_dataloader(self) -> Any:
        loader = super().get_train_dataloader()
        loader.base_dataloader.worker_init_fn = _leave_process_group
        return loader

    def get_batch_samples(self, epoch_iterator: Iterator, num_batches: int, device: Any) -> tuple[list, Tensor | None]:
        batches = [batch for _, batch in zip(range(num_batches), epoch_iterator, strict=False)]
        return batches, self.total(torch.stack([self.count_targets(batch) for batch in batches]).sum(dim=0))

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        counts = self.count_targets(inputs) if num_items_in_batch is None else num_items_in_batch
        loss = self.batch_loss(model, inputs, counts.clamp(min=1))
        self._step_loss += loss.detach()
        loss = loss * self.args.world_size  # DDP averages the ranks' gradients; shares must add up.
        return (loss, {}) if return_outputs else loss

    def before_optimizer_step(self) -> None:
        # One exchange, so that every rank stops at the same step for either reason.
        own = torch.stack([self._step_loss, self._step_loss.new_full((), self._got_signal)])
        loss, signals = self.total(own).tolist()
        self._step_loss.zero_()
        self.is_stopping = bool(signals)
        if not math.isfinite(loss):
            raise self._diverged(f"The loss is {loss} at step {self.state.global_step + 1}")

    def after_optimizer_step(self) -> None:
        """For state that moves once a step."""

    def _diverged(self, finding: str) -> VLGBertError:
        return VLGBertError(
            f"{finding}, so training stopped; saved checkpoints are untouched. Lower --learning_rate, "
            "or leave fp16 off."
        )

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if is_new and self.head_learning_rate is not None:
            encoder = set(self.model.base_model.parameters())
            for group in list(optimizer.param_groups):
                heads = [parameter for parameter in group["params"] if parameter not in encoder]
                group["params"] = [parameter for parameter in group["params"] if parameter in encoder]
                optimizer.add_param_group({**group, "params": heads, "lr": self.head_learning_rate})
        return optimizer

    def _get_collator_with_removed_columns(self, data_collator: Callable, description: str | None = None) -> Callable:
        return data_collator  # Our collators build the targets, which `forward` does not name.

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.train`. `resume_from_checkpoint=True` takes the newest whole checkpoint, if there is one."""
        if resume_from_checkpoint is True:
            resume_from_checkpoint = checkpoints.newest_whole(self.args.output_dir)
        if resume_from_checkpoint:
            if not checkpoints.is_whole(Path(resume_from_checkpoint)):
                raise VLGBertError(f"{resume_from_checkpoint} is not a whole checkpoint.")
            say(f"Resuming from {resume_from_checkpoint}.")
            self.load_own_state(Path(resume_from_checkpoint))
            state = TrainerState.load_from_json(Path(resume_from_checkpoint) / "trainer_state.json")
            if state.global_step >= self.planned_steps(self.args):  # Trainer would take one step more.
                self.state = state
                best = state.best_model_checkpoint if self.args.load_best_model_at_end else None
                self._load_from_checkpoint(best or str(resume_from_checkpoint))
                return TrainOutput(state.global_step, 0.0, {"train_runtime": 0.0})
        with self._saving_on_sigterm(), self._pruning_checkpoints_ourselves(), cpu_kernels(self.model, self.args):
            result = super().train(resume_from_checkpoint and str(resume_from_checkpoint), *args, **kwargs)
        if self.is_stopping:
            say(f"Stopped by SIGTERM and saved step {self.state.global_step}. Run the same command to go on.")
            raise SystemExit(128 + signal.SIGTERM)
        self._check_weights()
        return result

    def planned_steps(self, args: Any) -> int:
        per_epoch = math.ceil(len(self.get_train_dataloader()) / args.gradient_accumulation_steps)
        return args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * per_epoch)

    @contextmanager
    def _pruning_checkpoints_ourselves(self) -> Iterator[None]:
        """Trainer would delete old ones before the new one is whole, and after a stop keep only the best."""
        self._checkpoint_limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            yield
        finally:
            self.args.save_total_limit = self._checkpoint_limit

    @contextmanager
    def _saving_on_sigterm(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_got_signal", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)

    def _check_weights(self) -> None:
        if not torch.stack([parameter.isfinite().all() for parameter in self.model.parameters()]).all():
            raise self._diverged(f"The weights are not finite after step {self.state.global_step}")

    def save_own_state(self, checkpoint: Path) -> None:
        """For what a subclass keeps outside the model and the optimiser."""

    def load_own_state(self, checkpoint: Path) -> None:
        """The reverse of `save_own_state`."""

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._check_weights()
        checkpoint = Path(self._get_output_dir(trial)) / f"checkpoint-{self.state.global_step}"
        if self.args.should_save:
            checkpoints.unseal(checkpoint)
        super()._save_checkpoint(model, trial)
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            self.save_own_state(checkpoint)
            checkpoints.seal(checkpoint)
            checkpoints.prune(checkpoint.parent, self._checkpoint_limit, self.state.best_model_checkpoint)
        self.accelerator.wait_for_everyone()

    def report_evaluation(self, scores: dict[str, float], prefix: str) -> dict[str, float]:
        metrics = {f"{prefix}_{name}": value for name, value in scores.items()}
        self.log(dict(metrics))
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics
