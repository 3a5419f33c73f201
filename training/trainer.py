"""The Trainer that every task shares. Its loss is a sum of terms, and a resumed run equals an uninterrupted one."""

import inspect
import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch
import transformers
from accelerate.data_loader import DataLoaderShard
from accelerate.utils import gather_object
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, TrainerState, TrainingArguments
from transformers.trainer_utils import TrainOutput

from vlgbert.errors import VLGBertError
from vlgbert.logs import log
from vlgbert.training import checkpoints
from vlgbert.training.callbacks import Progress, StepHooks
from vlgbert.training.cpu_kernels import cpu_kernels
from vlgbert.training.terms import Batch, Term

STATE_FILE = "multipliers.safetensors"  # It holds the state of every term, not only the multipliers.
Item = TypeVar("Item")


def _leave_process_group(worker_id: int) -> None:
    """Move a data loader's worker out of its rank's process group.

    Launchers send SIGTERM to the whole group, and the death of a worker would end the rank before it has saved.
    """
    if hasattr(os, "setpgrp"):
        os.setpgrp()


def use_one_gpu(args: TrainingArguments) -> None:
    """Restrict a single process to the first GPU, because `DataParallel` cannot split a packed batch."""
    if args.n_gpu > 1:
        log.info(f"Using the first of {args.n_gpu} GPUs. `accelerate launch` pretrains or fine-tunes on all of them.")
        args._n_gpu = 1  # There is no public setting, and transformers' own Trainer does the same.


def rank_indices(count: int, args: TrainingArguments) -> range:
    """Return the indices of this rank's share of `count` items. Unlike a distributed sampler, it repeats none."""
    return range(args.process_index, count, args.world_size)


def training_autocast(args: TrainingArguments) -> torch.autocast:
    """Return an autocast context in the run's precision, for forward passes outside the Trainer."""
    return torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16)


def gather_in_order(results: list[Item]) -> list[Item]:
    """Gather the results that each rank computed for its `rank_indices`, and return them in the items' order."""
    shares = gather_object([results])
    return [shares[index % len(shares)][index // len(shares)] for index in range(sum(map(len, shares)))]


class Trainer(transformers.Trainer):
    """Minimises a weighted sum of terms. Arguments not listed here are those of `transformers.Trainer`.

    Args:
        terms: The terms of the loss. The collator must add each term's `targets`, as `batching.Collator` does.
        score: Returns the scores of an evaluation set. It is called on every rank.
        head_learning_rate: The learning rate of all parameters outside the encoder.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: PreTrainedModel,
        args: TrainingArguments,
        *,
        terms: Sequence[Term],
        score: Callable[[Sequence], dict[str, float]],
        head_learning_rate: float | None = None,
        **kwargs: object,
    ):
        args.remove_unused_columns = False  # Terms read targets that `forward` does not name.
        use_one_gpu(args)
        super().__init__(model, args, **kwargs)
        self.terms, self._score, self.head_learning_rate = terms, score, head_learning_rate
        self.is_stopping = self._got_signal = False
        self._input_names = set(inspect.signature(model.forward).parameters)
        self._step_loss = torch.zeros((), device=self.args.device)
        self._step_counts: dict[str, Tensor] = {}
        self._since_log: dict[str, Tensor] = {}  # For each logged name, its sum and its count.
        self.add_callback(StepHooks(self._before_optimizer_step, self._after_optimizer_step, self._after_save))
        self.remove_callback(transformers.PrinterCallback)
        if self.pop_callback(transformers.ProgressCallback):
            self.add_callback(Progress)

    def sum_over_ranks(self, tensor: Tensor) -> Tensor:
        """Return the sum of a tensor over all ranks."""
        return self.accelerator.reduce(tensor.to(self.args.device), reduction="sum")

    def get_train_dataloader(self) -> DataLoader:
        loader = self.new_train_dataloader()
        loader.base_dataloader.worker_init_fn = _leave_process_group
        return loader

    def new_train_dataloader(self) -> DataLoaderShard:
        """Return the training data loader. Subclasses override this in place of `get_train_dataloader`."""
        return super().get_train_dataloader()

    def _counts(self, batches: Sequence[Batch]) -> Tensor:
        zero = torch.zeros((), dtype=torch.long, device=self.args.device)
        return torch.stack([zero + sum(map(term.count, batches)) for term in self.terms])

    def get_batch_samples(self, epoch_iterator: Iterator[Batch], num_batches: int, device: object) -> tuple[list, None]:
        batches = list(islice(epoch_iterator, num_batches))
        counts = self.sum_over_ranks(self._counts(batches)).clamp(min=1)
        self._step_counts = {term.name: count for term, count in zip(self.terms, counts, strict=True)}
        for term in self.terms:
            term.before_step(self.state.global_step)
        return batches, None

    def run_model(
        self, model: Callable[..., transformers.utils.ModelOutput], batch: Batch
    ) -> transformers.utils.ModelOutput:
        """Call the model with those entries of the batch that its `forward` names."""
        return model(**{name: tensor for name, tensor in batch.items() if name in self._input_names})

    def compute_loss(
        self, model: nn.Module, inputs: Batch, return_outputs: bool = False, num_items_in_batch: None = None
    ) -> Tensor | tuple[Tensor, dict]:
        output = self.run_model(model, inputs)
        loss = torch.zeros_like(self._step_loss)
        for term, count in zip(self.terms, self._counts([inputs]), strict=True):
            with self.accelerator.autocast():
                summed, logs = term.loss_and_logs(output, inputs)
            loss = loss + term.weight * summed / self._step_counts.get(term.name, count.clamp(min=1))
            for name, value in logs.items():
                self._since_log[name] = self._since_log.get(name, 0) + torch.stack([value.detach().float(), count])
        self._step_loss += loss.detach()
        loss = loss * self.args.world_size  # DDP averages the ranks' gradients, but we need their sum.
        return (loss, {}) if return_outputs else loss

    def _before_optimizer_step(self) -> bool:
        """Return whether any rank has received SIGTERM, and raise if the step's loss is not finite."""
        # The ranks exchange both values at once, so that they all stop at the same step.
        loss_and_signal = torch.stack([self._step_loss, self._step_loss.new_full((), self._got_signal)])
        loss, signals = self.sum_over_ranks(loss_and_signal).tolist()
        self._step_loss.zero_()
        if not math.isfinite(loss):
            raise _diverged(f"The loss is {loss} at step {self.state.global_step + 1}")
        self.is_stopping = bool(signals)
        return self.is_stopping

    def _after_optimizer_step(self) -> None:
        for term in self.terms:
            term.after_step(self._step_counts[term.name], self.accelerator)
        self._step_counts = {}

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if self._since_log and ("loss" in logs or "train_loss" in logs):
            sums = self.sum_over_ranks(torch.stack([*self._since_log.values()])).tolist()
            logs.update(
                {name: value / max(1, count) for name, (value, count) in zip(self._since_log, sums, strict=True)}
            )
            logs.update(pair for term in self.terms for pair in term.status().items())
            self._since_log = {}
        super().log(logs, start_time)

    @torch.no_grad()
    def evaluate(
        self, eval_dataset: Sequence | None = None, ignore_keys: object = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        self.model.eval()
        scores = self._score(self.eval_dataset if eval_dataset is None else eval_dataset)
        metrics = {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}
        self.log(dict(metrics))
        self.control: transformers.TrainerControl = self.callback_handler.on_evaluate(
            self.args, self.state, self.control, metrics
        )
        return metrics

    def create_optimizer(self, *args: object, **kwargs: object) -> torch.optim.Optimizer:
        is_new = self.optimizer is None
        optimizer = super().create_optimizer(*args, **kwargs)
        if is_new and self.head_learning_rate is not None:
            encoder = set(self.model.base_model.parameters())
            for group in list(optimizer.param_groups):
                heads = [parameter for parameter in group["params"] if parameter not in encoder]
                group["params"] = [parameter for parameter in group["params"] if parameter in encoder]
                optimizer.add_param_group({**group, "params": heads, "lr": self.head_learning_rate})
        return optimizer

    def train(
        self, resume_from_checkpoint: str | Path | bool | None = None, *args: object, **kwargs: object
    ) -> TrainOutput:
        """Train the model. With `resume_from_checkpoint=True`, resume from the newest complete checkpoint, if any."""
        start = resume_from_checkpoint
        if start is True:
            start = checkpoints.newest_complete(self.args.output_dir)
        if start:
            if not checkpoints.is_complete(Path(start)):
                raise VLGBertError(f"{start} is not a complete checkpoint.")
            log.info(f"Resuming from {start}.")
            if Path(start, STATE_FILE).exists():
                self.load_state_dict(load_file(Path(start, STATE_FILE)))
            state = TrainerState.load_from_json(Path(start, "trainer_state.json"))
            if state.global_step >= self.planned_steps(self.args):  # transformers would take an extra step.
                self.state: TrainerState = state
                best = state.best_model_checkpoint if self.args.load_best_model_at_end else None
                self._load_from_checkpoint(best or str(start))  # No public method loads without training.
                return TrainOutput(state.global_step, 0.0, {"train_runtime": 0.0})
        with self._saving_on_sigterm(), self._pruning_checkpoints_ourselves(), cpu_kernels(self.model, self.args):
            result = super().train(start and str(start), *args, **kwargs)
        if self.is_stopping:
            log.warning(f"Stopped by SIGTERM and saved step {self.state.global_step}. Run the same command to resume.")
            raise SystemExit(128 + signal.SIGTERM)
        self._check_weights()
        return result

    def planned_steps(self, args: TrainingArguments) -> int:
        """Return the number of optimiser steps that a whole run with these arguments takes."""
        per_epoch = math.ceil(len(self.get_train_dataloader()) / args.gradient_accumulation_steps)
        return args.max_steps if args.max_steps > 0 else math.ceil(args.num_train_epochs * per_epoch)

    @contextmanager
    def _pruning_checkpoints_ourselves(self) -> Iterator[None]:
        """Keep transformers from deleting checkpoints, which `_after_save` does instead.

        transformers deletes old checkpoints before the new one is complete, and after a stop it keeps only the best.
        """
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
            raise _diverged(f"The weights are not finite after step {self.state.global_step}")

    def state_dict(self) -> dict[str, Tensor]:
        """Return the training state outside the model and the optimiser. Every rank must call this."""
        return {name: tensor.cpu() for term in self.terms for name, tensor in term.state_dict().items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        for term in self.terms:
            term.load_state_dict(state)

    def save_model(self, output_dir: str | None = None, *args: object, **kwargs: object) -> None:
        """Save the model. This is the first step of saving a checkpoint, and `_after_save` is the last."""
        self._check_weights()
        self._saving = Path(output_dir or self.args.output_dir)
        if self.args.should_save:
            checkpoints.unseal(self._saving)
        super().save_model(output_dir, *args, **kwargs)

    def _after_save(self) -> None:
        state = self.state_dict()
        self.accelerator.wait_for_everyone()
        if self.args.should_save:
            save_file(state, self._saving / STATE_FILE)
            checkpoints.seal(self._saving)
            checkpoints.prune(self._saving.parent, self._checkpoint_limit, self.state.best_model_checkpoint)
        self.accelerator.wait_for_everyone()


def _diverged(symptom: str) -> VLGBertError:
    return VLGBertError(
        f"{symptom}, so training stopped. Saved checkpoints are unchanged. Lower --learning_rate, or turn --fp16 off."
    )
