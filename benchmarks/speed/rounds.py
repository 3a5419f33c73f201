"""Time several ways of doing one job in turns, each in a process of its own."""

import multiprocessing
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmarks.speed import models

# Given whether it only warms up, does one round and returns how many things it did a second.
Round = Callable[[bool], float]
_own: list[Round] = []


@dataclass
class Setting:
    recipe: str
    backbone: str
    folder: Path
    training_batches: int
    texts: int
    paragraphs: int

    @property
    def parser(self) -> Path:
        return models.parser(self.recipe)

    @property
    def classifier(self) -> Path:
        return models.news_classifier(self.recipe)


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def _set_up(arm: Callable[[Setting], Round], setting: Setting) -> None:
    _own.append(arm(setting))
    _own[0](True)


def _take_turn() -> float:
    return _own[0](False)


def _peaks() -> dict[str, int]:
    peaks = {"peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024}
    if (status := Path("/proc/self/status")).exists():  # On Linux, that figure starts from the parent's.
        peaks["peak_megabytes"] = int(status.read_text().split("VmHWM:")[1].split()[0]) // 1024
    return (
        {**peaks, "peak_gpu_megabytes": torch.cuda.max_memory_allocated() >> 20} if torch.cuda.is_available() else peaks
    )


def interleaved(arms: dict[str, Callable[[Setting], Round]], setting: Setting, repeats: int) -> dict[str, Any]:
    """Taking turns spreads a machine's slow spells over all arms."""
    with ExitStack() as stack:
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))) for name in arms
        }
        for started in [pools[name].submit(_set_up, arm, setting) for name, arm in arms.items()]:
            started.result()
        rounds = [{name: pool.submit(_take_turn).result() for name, pool in pools.items()} for _ in range(repeats)]
        return {
            name: {"per_second": [turn[name] for turn in rounds], **pool.submit(_peaks).result()}
            for name, pool in pools.items()
        }


def ratio(results: dict[str, Any], arm: str, reference: str) -> str:
    """The median over rounds, and the range."""
    ratios = [a / b for a, b in zip(results[arm]["per_second"], results[reference]["per_second"], strict=True)]
    return f"{statistics.median(ratios):.3g} ({min(ratios):.3g}-{max(ratios):.3g})"
