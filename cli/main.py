"""The `vlgbert` command. It imports a command's module only when that command runs."""

import argparse
import errno
import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from vlgbert.cli.printing import printing_the_log
from vlgbert.cli.process import collect_seldom, share_cores
from vlgbert.errors import VLGBertError
from vlgbert.hub.scratch import remove_abandoned
from vlgbert.logs import log, visible

# The module and the summary of each command. The module has a function of the command's name, which adds its flags to
# a parser, parses the remaining arguments, and runs the command.
COMMANDS = {
    "setup": ("setup_command", "Install WordNet and the spaCy model, or all that a recipe needs to run offline."),
    "demo": ("demo_command", "Run every stage on built-in data."),
    "ground": ("table_commands", "Build the lookup table from a vision model and WordNet."),
    "lookup": ("table_commands", "Show a word's origin and neighbours, or how much of a corpus is grounded."),
    "prepare": ("training_commands", "Parse raw text once into a corpus of trees."),
    "pretrain": ("training_commands", "Train an encoder to predict dependency trees and words' visual vectors."),
    "discover": ("labelling_commands", "Propose classes for unlabelled texts."),
    "suggest": ("labelling_commands", "Choose the unlabelled rows that are most worth labelling."),
    "label": ("labelling_commands", "Label texts in a local page, which learns as you go."),
    "finetune": ("training_commands", "Train a classifier on your files."),
    "calibrate": ("evaluation_commands", "Fit a classifier's temperature and --precision thresholds to checked rows."),
    "predict": ("inference_commands", "Label each row of a file."),
    "evaluate": ("evaluation_commands", "Score a classifier on a labelled file, or a parser on a treebank."),
    "embed": ("inference_commands", "Write an embedding for each row of a file."),
    "match": ("inference_commands", "Name pictures, or find them from a sentence."),
    "serve": ("serve_command", "Serve a classifier as a live page and as POST /predict."),
    "parse": ("inference_commands", "Parse a file into CoNLL-U."),
    "explain": ("explain_command", "Show why a text got its label."),
    "probe": ("probe_command", "Probe encoders for what they know, and compare them."),
    "ablate": ("ablate_command", "Compare classifiers with and without syntax and grounding on your files."),
    "export": ("export_command", "Write a model as ONNX, which predict, parse or plain ONNX Runtime can run."),
    "push": ("push_command", "Publish a model or a lookup table on the Hugging Face Hub."),
}
_HOW_TO_RESUME = "Run the same command again. Training, preparing and probing resume from what they last saved."
_DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# safetensors, tokenizers and torch report a full disk only in the text of their own errors.
_DISK_FULL_MESSAGES = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|inline_container.*(unexpected pos|write failed)"
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    listing = "\n".join(f"  {name:<11}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        "vlgbert", epilog=f"commands:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=version("vlgbert"))
    parser.add_argument(
        "command", choices=COMMANDS, metavar="COMMAND", help="One of the commands below. Each has its own --help."
    )
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = parser.parse_args(arguments[:1] or ["--help"]).command
    module, summary = COMMANDS[command]
    # A flag that is not given stays absent, so each default is written only once: in the function or in the recipe.
    command_parser = argparse.ArgumentParser(
        f"vlgbert {command}", description=summary, argument_default=argparse.SUPPRESS, allow_abbrev=False
    )
    share_cores()
    collect_seldom()
    remove_abandoned()  # Killed runs leave temporary files behind, such as a server's uploads.
    if not sys.stderr.isatty():  # In a log file, each redraw of a progress bar would be a new line.
        for name in ("HF_HUB_DISABLE_PROGRESS_BARS", "HF_DATASETS_DISABLE_PROGRESS_BARS"):
            os.environ.setdefault(name, "1")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        with warnings.catch_warnings(), printing_the_log():
            warnings.showwarning = lambda message, *_, **__: log.warning(f"warning: {message}")
            getattr(importlib.import_module(f"vlgbert.cli.{module}"), command)(command_parser, arguments[1:])
            sys.stdout.flush()
    except BrokenPipeError:  # The reader has gone, as `head` does. Python must not flush into the pipe on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print(f"Interrupted. {_HOW_TO_RESUME}", file=sys.stderr)
        return 130
    except Exception as error:
        if not (message := _user_message(error)):
            raise
        print(f"error: {visible(message)}", file=sys.stderr)
        return 1
    return 0


def _user_message(error: BaseException) -> str | None:
    """Return the message to show for an error, or None if it is a bug, whose traceback should be shown."""
    cause: BaseException | None = error
    while cause:
        if getattr(cause, "errno", None) in _DISK_FULL_CODES or _DISK_FULL_MESSAGES.search(str(cause)):
            return f"There is no room left on the disk. Free some. {_HOW_TO_RESUME}"
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, ModuleNotFoundError):
        return f"this needs the package {error.name}. Install it, or vlgbert with its dependencies."
    return str(error) if isinstance(error, VLGBertError | OSError) else None
