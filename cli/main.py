"""The `vlgbert` command. It imports a command's module only when that command runs."""

import argparse
import importlib
import json
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from tqdm import tqdm

from vlgbert.errors import VLGBertError
from vlgbert.logs import is_first_rank, log

# Each command's module has a function of its name, which takes a parser and the remaining arguments.
COMMANDS = {
    "setup": ("resources", "Get WordNet and the spaCy model, or all that a recipe needs to run offline."),
    "demo": ("demo", "Run every stage on built-in data."),
    "ground": ("tables", "Build the lookup table from a vision model and WordNet."),
    "lookup": ("tables", "Show a word's origin and neighbours, or how much of a corpus is grounded."),
    "prepare": ("train", "Parse raw text once into a corpus of trees."),
    "pretrain": ("train", "Train an encoder to predict dependency trees."),
    "finetune": ("train", "Train a classifier on your files."),
    "predict": ("use", "Label each row of a file."),
    "parse": ("use", "Parse a file into CoNLL-U."),
    "explain": ("use", "Show why a text got its label."),
    "probe": ("probing", "Probe encoders for what they know, and compare them."),
    "export": ("use", "Write a model as ONNX, for predict, parse or ONNX Runtime alone."),
    "push": ("tables", "Publish a model or a table on the Hugging Face Hub."),
}


def print_result(result: object) -> None:
    if result is not None and is_first_rank():
        print(json.dumps(result, indent=2, ensure_ascii=False))


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)  # Above a progress bar, not through it.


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
    listing = "\n".join(f"  {name:<10}{summary}" for name, (_, summary) in COMMANDS.items())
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
    except (VLGBertError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        print(
            f"error: this needs the package {error.name}. Install it, or vlgbert with its dependencies.",
            file=sys.stderr,
        )
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
