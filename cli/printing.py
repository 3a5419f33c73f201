"""Print results as JSON on standard output, and the log and summaries for people on standard error."""

import json
import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from vlgbert.logs import is_first_rank, log, visible


def print_result(result: object) -> None:
    """Print a result as JSON on standard output. Only the first rank prints."""
    if result is not None and is_first_rank():
        print(json.dumps(result, indent=2, ensure_ascii=False))


def print_summary(title: str, rows: Mapping[str, str]) -> None:
    """Print a table of names and values on standard error."""
    width = max(map(len, rows))
    log.info("\n".join(["", title, *(f"  {name:<{width}}  {value}" for name, value in rows.items())]))


def score_rows(scores: Mapping[str, Any]) -> dict[str, str]:
    """Return the rows of a summary that show a classifier's or a regressor's main metrics."""
    if "mse" in scores:
        return {"Mean absolute error": f"{scores['mae']:.4g}", "Pearson correlation": f"{scores['pearson']:.3f}"}
    low, high = scores["accuracy_interval"]
    class_f1s = [(metrics["f1"], name) for name, metrics in scores["per_class"].items() if metrics["support"]]
    return {
        "Accuracy": f"{low:.1%} to {high:.1%} (95% interval around {scores['accuracy']:.1%})",
        "Macro F1": f"{scores['macro_f1']:.1%}",
        "Lowest F1": ", ".join(f"{name} {f1:.0%}" for f1, name in sorted(class_f1s)[:3]),
    }


class _StandardErrorHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(visible(self.format(record)), file=sys.stderr)  # tqdm prints the line above any progress bar.


@contextmanager
def printing_the_log() -> Iterator[None]:
    """Print the package's log on standard error, from the info level up."""
    level, handlers, propagate = log.level, log.handlers, log.propagate
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_StandardErrorHandler()], False
    try:
        yield
    finally:
        log.setLevel(level)
        log.handlers, log.propagate = handlers, propagate
