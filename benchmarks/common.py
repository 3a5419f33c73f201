"""What the benchmarks share: the data folder, running a command as a user would, and one result file a run."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlgbert.hub.folders import is_finished, read_json, read_manifest, write_json

DATA = Path(os.environ.get("VLGBERT_DATA", "../shared/data"))
RESULTS = Path(__file__).parent / "results"
RUNS = Path("runs/benchmarks")
EWT = ("--train_file", DATA / "ud_ewt/train.conllu", "--validation_file", DATA / "ud_ewt/dev.conllu")
AG_NEWS = ("--train_file", DATA / "ag_news/train.csv", "--test_file", DATA / "ag_news/test.csv")
# On Linux, a process's peak memory starts from its parent's, so a small one stands between.
_LAUNCHER = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)"""


@dataclass
class Measured:
    output: Any
    seconds: float
    peak_megabytes: float


def vlgbert(*arguments: Any) -> Measured:
    """Run the command in a process of its own, and read its JSON result."""
    words = list(map(str, arguments))
    started = time.perf_counter()
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "vlgbert.cli", *words]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if process.returncode:
        raise SystemExit(f"vlgbert {shlex.join(words)} failed.")
    output, _, peak = process.stdout.rstrip().rpartition("\n")
    return Measured(json.loads(output or "null"), time.perf_counter() - started, int(peak) / 1024)


def trained(command: str, folder: Path, *flags: Any) -> dict[str, Any]:
    """Train into `folder`, resuming or reusing what is there, and return the command with its results."""
    arguments = [command, *map(str, flags), "--output_dir", str(folder)]
    if not is_finished(folder):
        vlgbert(*arguments)
    shown = f"vlgbert {shlex.join(arguments)}".replace(str(DATA), "$VLGBERT_DATA")
    return {"command": shown, **read_json(folder / "all_results.json"), "hardware": read_manifest(folder)["hardware"]}


def hardware() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return f"{named[1] if named else platform.machine()}, {torch.get_num_threads()} thread(s) of {os.cpu_count()} cores"


def once(name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The stored result of this run, measured now if there is none. Delete its file to measure again."""
    path = RESULTS / f"{name}.json"
    if not path.exists():
        write_json(path, {"hardware": hardware(), **measure()})
    result = read_json(path)
    print(json.dumps({name: result}, indent=2))
    return result
