"""`POST /predict` with one text a request, from one client and from sixteen."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.few_labels_data import rows

_CLIENTS = (1, 16)


def _post(port: int, text: str) -> dict[str, Any]:
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/predict", json.dumps({"inputs": text}))
    return json.load(connection.getresponse())[0]


def serving(model: Path, task: str, count: int, repeats: int) -> dict[str, Any]:
    """The rates of each round on a task's test texts, and how far the answers of the two ways differ."""
    texts, answers = [text for text, _ in rows(task, "test")[:count]], {}
    rates: dict[int, list[float]] = {clients: [] for clients in _CLIENTS}
    command = [sys.executable, "-m", "vlgbert.cli", "serve", str(model), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(match[1]) for line in server.stderr or () if (match := re.search(r"\.1:(\d+)", line)))
            for clients in _CLIENTS * (1 + repeats):  # The first round warms up.
                started = time.perf_counter()
                with ThreadPoolExecutor(clients) as pool:
                    answers[clients] = list(pool.map(partial(_post, port), texts))
                rates[clients].append(count / (time.perf_counter() - started))
        finally:
            server.terminate()
    pairs = list(zip(*answers.values(), strict=True))
    return {
        "arms": {f"{clients} client(s)": {"per_second": found[1:]} for clients, found in rates.items()},
        "same_labels": sum(alone["label"] == shared["label"] for alone, shared in pairs) / count,
        "largest_score_difference": max(abs(alone["score"] - shared["score"]) for alone, shared in pairs),
    }
