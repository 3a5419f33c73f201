"""The `vlgbert` command. It imports a command's module only when that command runs."""

import argparse
import errno
import importlib
import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from tqdm import tqdm

from vlgbert.cli.process import collect_seldom, share_cores
from vlgbert.errors import VLGBertError
from vlgbert.hub.scratch import remove_abandoned
from vlgbert.logs import is_first_rank, log, visible

# Each command's module has a function of its name, which takes a parser and the remaining arguments.
COMMANDS = {
    "setup": ("resources", "Get WordNet and the spaCy model, or all that a recipe needs to run offline."),
    "demo": ("demo", "Run every stage on built-in data."),
    "ground": ("tables", "Build the lookup table from a vision model and WordNet."),
    "lookup": ("tables", "Show a word's origin and neighbours, or how much of a corpus is grounded."),
    "prepare": ("train", "Parse raw text once into a corpus of trees."),
    "pretrain": ("train", "Train an encoder to predict dependency trees."),
    "finetune": ("train", "Train a classifier on your files."),
    "calibrate": ("use", "Set a classifier's temperature and its thresholds for --precision from checked rows."),
    "predict": ("use", "Label each row of a file."),
    "evaluate": ("use", "Score a classifier on a labelled file, or a parser on a treebank."),
    "embed": ("use", "Write a vector for each row of a file."),
    "match": ("use", "Name pictures, or find them from a sentence."),
    "serve": ("serve", "Serve a classifier as a live page and as POST /predict."),
    "parse": ("use", "Parse a file into CoNLL-U."),
    "explain": ("use", "Show why a text got its label."),
    "probe": ("probing", "Probe encoders for what they know, and compare them."),
    "export": ("use", "Write a model as ONNX, for predict, parse or ONNX Runtime alone."),
    "push": ("tables", "Publish a model or a table on the Hugging Face Hub."),
}
_HOW_TO_GO_ON = "Run the same command again; training, preparing and probing go on from what they last saved."
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# safetensors, tokenizers and torch raise errors of their own.
_NO_ROOM_IN_WORDS = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|inline_container.*(unexpected pos|write failed)"
)


def print_summary(title: str, rows: Mapping[str, str]) -> None:
    """For people, on standard error."""
    width = max(map(len, rows))
    log.info("\n".join(["", title, *(f"  {name:<{width}}  {value}" for name, value in rows.items())]))


def score_rows(scores: Mapping[str, Any]) -> dict[str, str]:
    if "mse" in scores:
        return {"Mean absolute error": f"{scores['mae']:.4g}", "Pearson correlation": f"{scores['pearson']:.3f}"}
    low, high = scores["accuracy_interval"]
    scored = [(row["f1"], name) for name, row in scores["per_class"].items() if row["support"]]
    return {
        "Accuracy": f"{low:.1%} to {high:.1%} (95% interval around {scores['accuracy']:.1%})",
        "Macro F1": f"{scores['macro_f1']:.1%}",
        "Lowest F1": ", ".join(f"{name} {f1:.0%}" for f1, name in sorted(scored)[:3]),
    }


def print_result(result: object) -> None:
    if result is not None and is_first_rank():
        print(json.dumps(result, indent=2, ensure_ascii=False))


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(visible(self.format(record)), file=sys.stderr)  # Above a progress bar, not through it.


@contextmanager
def printing_the_log() -> Iterator[None]:
    before = log.level, log.handlers, log.propagate
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_StandardError()], False
    try:
        yield
    finally:
        log.setLevel(before[0])
        log.handlers, log.propagate = before[1:]


def main(arguments: Sequence[str] | None = None) -> int:
    listing = "\n".join(f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "vlgbert", epilog=f"commands:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=version("vlgbert"))
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those below; each has --help")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    module, summary = COMMANDS[command]
    # A flag that was not given stays absent, so that each default stands once: in the function or the recipe.
    own_parser = argparse.ArgumentParser(
        f"vlgbert {command}", description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    share_cores()
    collect_seldom()
    remove_abandoned()  # Such as the uploads of a server that was killed.
    if not sys.stderr.isatty():  # In a log, each redrawing of a bar is a line.
        for name in ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS"):
            os.environ.setdefault(name, "1")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        with warnings.catch_warnings(), printing_the_log():
            warnings.showwarning = lambda message, *_, **__: log.warning(f"warning: {message}")
            getattr(importlib.import_module(f"vlgbert.cli.{module}"), command)(own_parser, arguments[1:])
            sys.stdout.flush()
    except BrokenPipeError:  # As under `| head`. Python would otherwise complain again while it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print(f"Interrupted. {_HOW_TO_GO_ON}", file=sys.stderr)
        return 130
    except Exception as error:
        if not (message := _for_the_user(error)):
            raise
        print(f"error: {visible(message)}", file=sys.stderr)
        return 1
    return 0


def _for_the_user(error: BaseException) -> str | None:
    """None for a fault of our own, which deserves its traceback."""
    cause: BaseException | None = error
    while cause:
        if getattr(cause, "errno", None) in _NO_ROOM or _NO_ROOM_IN_WORDS.search(str(cause)):
            return f"There is no room left on the disk. Free some. {_HOW_TO_GO_ON}"
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the package {error.name}. Install it, or vlgbert with its dependencies."
    return str(error) if isinstance(error, VLGBertError | OSError) else None
