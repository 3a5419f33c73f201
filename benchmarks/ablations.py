"""Heads, losses, multipliers and ways to keep what the encoder knows, each for the same 300 steps of `fast`."""

import sys
from functools import partial
from typing import Any

from benchmarks.common import EWT, ROWS_ONLY, RUNS, once, trained

BUDGET = ("--recipe", "fast", *ROWS_ONLY, *EWT, "--max_steps", 300, "--eval_strategy", "no", "--save_strategy", "no")
NO_RETENTION = ("--distillation_weight", 0, "--masked_word_weight", 0)
ARMS = {
    "syntax-only": NO_RETENTION,
    "distillation": ("--distillation_weight", 1, "--masked_word_weight", 0),
    "masked-words": ("--distillation_weight", 0, "--masked_word_weight", 0.1, "--mask_probability", 0.1),
    "paper-head-and-loss": (*NO_RETENTION, "--syntax_head", "positional", "--task_loss", "frobenius"),
    "mu-0": (*NO_RETENTION, "--mu", 0),
    "mu-0.1": (*NO_RETENTION, "--mu", 0.1),
    "mu-1": (*NO_RETENTION, "--mu", 1),
}


def measure(arm: str) -> dict[str, Any]:
    return trained("pretrain", RUNS / arm, *BUDGET, *ARMS[arm])


if __name__ == "__main__":
    for name in sys.argv[1:] or ARMS:
        once(f"ablation-{name}", partial(measure, name))
