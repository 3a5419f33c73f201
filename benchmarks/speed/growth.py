"""Whole commands: how time and memory grow with ten times the input, and how long the help takes."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.common import DATA, vlgbert


def growth(model: Path, folder: Path) -> dict[str, Any]:
    header, _, news = (DATA / "ag_news/test.csv").read_text(encoding="utf-8").partition("\n")
    inputs = {
        "predict": (".csv", f"{header}\n", news),
        "parse": (".conllu", "", (DATA / "ud_ewt/dev.conllu").read_text(encoding="utf-8")),
    }
    results: dict[str, Any] = {}
    for command, (extension, head, body) in inputs.items():
        runs = {}
        for copies in (0, 1, 10):
            file = folder / f"input{extension}"
            file.write_text(head + body * copies, encoding="utf-8")
            runs[copies] = vlgbert(command, model, file, "--output_file", folder / "output.jsonl", "--overwrite")
        start_up = runs[0].seconds
        results[command] = {
            "seconds": {copies: run.seconds for copies, run in runs.items()},
            "peak_megabytes": {copies: round(run.peak_megabytes) for copies, run in runs.items()},
            "time_ratio_after_start_up": (runs[10].seconds - start_up) / (runs[1].seconds - start_up),
        }
    return results


def help_seconds() -> float:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "vlgbert.cli", "--help"], check=True, capture_output=True)
        times.append(time.perf_counter() - started)
    return statistics.median(times)
