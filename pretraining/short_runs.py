"""Short training runs that save nothing: the warm-up of a new head, and the timing of a dry run."""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedModel, TrainerCallback, TrainingArguments

from vlgbert.hub.scratch import scratch_folder
from vlgbert.logs import log
from vlgbert.pretraining.lagrangian_trainer import AugmentedLagrangianTrainer
from vlgbert.pretraining.objective import Objective
from vlgbert.pretraining.terms import TERMS, extra_weight_flags

_DRY_RUN_STEPS = 6
MakeTrainer = Callable[[TrainingArguments, Objective], AugmentedLagrangianTrainer]


def _short_run_arguments(args: TrainingArguments, steps: int, folder: Path) -> TrainingArguments:
    """Return a copy of the arguments for a run of `steps` steps that saves, evaluates and reports nothing."""
    short = copy.copy(args)
    short.max_steps, short.output_dir, short.report_to = steps, str(folder), []
    short.save_strategy = short.eval_strategy = "no"
    short.load_best_model_at_end = short.eval_on_start = False
    return short


def warm_up_masked_word_head(
    make_trainer: MakeTrainer, model: PreTrainedModel, args: TrainingArguments, objective: Objective, steps: int
) -> None:
    """Train a new masked language modelling head alone, on the frozen encoder.

    The gradients of a random head would otherwise damage the pretrained encoder.
    """
    if steps < 1:
        return
    log.info(f"The starting model has no masked language modelling head, so one first trains alone for {steps} steps.")
    other_weights = {term.weight_name() for term in TERMS} - {"masked_word_weight", *extra_weight_flags()}
    turned_off: dict[str, Any] = {"extra_weights": {}, **dict.fromkeys(other_weights, 0)}
    others = [parameter for module in model.children() if module is not model.cls for parameter in module.parameters()]
    frozen = [parameter for parameter in others if parameter.requires_grad]
    for parameter in frozen:
        parameter.requires_grad_(False)
    with scratch_folder() as folder:
        # The model stays wrapped for mixed precision, because accelerate would not wrap it a second time.
        make_trainer(_short_run_arguments(args, steps, folder), replace(objective, **turned_off)).train()
    for parameter in frozen:
        parameter.requires_grad_(True)


class _Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: object, **__: object) -> None:
        self.times.append(time.perf_counter())


def time_steps(make_trainer: MakeTrainer, args: TrainingArguments, objective: Objective) -> dict[str, float]:
    """Time a few training steps, and return an estimate of how long the whole run would take."""
    stopwatch = _Stopwatch()
    with scratch_folder() as folder:
        trainer = make_trainer(_short_run_arguments(args, _DRY_RUN_STEPS, folder), objective)
        trainer.add_callback(stopwatch)
        trainer.train()
    # The first step also fills caches, so timing starts at its end.
    seconds = statistics.mean(np.diff(stopwatch.times).tolist())
    steps = trainer.planned_steps(args)
    hours = steps * seconds / 3600
    log.info(f"A step takes {seconds:.2f} s, so {steps:,} steps would take about {hours:,.2f} hours, plus evaluation.")
    return {"seconds_per_step": seconds, "steps": steps, "projected_hours": hours}
