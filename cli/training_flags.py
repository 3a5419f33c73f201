"""Parse the flags of `pretrain` and `finetune`, and print their short and their full help."""

import argparse
import shlex
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlgbert.logs import is_first_rank

_WIDTH = 79
_USAGE = "%(prog)s [--recipe RECIPE] --output_dir DIR [flags]"
_RECIPE_HELP = (
    "The set of defaults: laptop (for a CPU), fast, accurate, base (for a GPU), multilingual, paper, visualbert, "
    "videobert, or your own TOML file. The default is {}."
)
# transformers' help for these is written for its own scripts.
_PLAINER_HELP = {
    "--output_dir": "The folder to write the model to. The same command resumes an unfinished run there.",
    "--num_train_epochs": "The number of passes over the training data. With 0, finetune gives the linear probe alone.",
    "--learning_rate": "The encoder's peak learning rate.",
    "--per_device_train_batch_size": "The batch size on each device.",
    "--push_to_hub": "Publish the finished model on the Hugging Face Hub.",
    "--no_first_fit": "Skip the linear probe, and only fine-tune.",
    "--no_keep_syntax": "Drop the syntax head, and with it the joint loss on the training texts' trees.",
}


@dataclass(frozen=True)
class CommandHelp:
    """What the short help of a training command shows.

    Args:
        script: The script that runs this command under `accelerate launch`.
        main_flags: The flags that most users need, each with the placeholder for its value, or "" if it takes none.
        example: The flags of a typical run.
        trial: The flags of a run that needs no file of the user's.
        default_recipe: Which recipe a run gets if it names none.
    """

    script: str
    main_flags: Mapping[str, str]
    example: str
    trial: str
    default_recipe: str


def exit_with_trial_command(prog: str, command_help: CommandHelp) -> None:
    """Print a command that works as it stands, and exit.

    The status is 0, because `accelerate launch` answers any other status with a traceback of its own.
    """
    if Path(sys.argv[0]).name == command_help.script:
        prog = f"accelerate launch {shlex.quote(sys.argv[0])}"
    if is_first_rank():
        print(
            f"No flags were given. This command needs no data of yours:\n\n  {prog} {command_help.trial}\n\n"
            "Add --help to see how to train on your own files."
        )
    raise SystemExit(0)


def parse_training_flags(
    command_parser: argparse.ArgumentParser,
    arguments: Sequence[str],
    command_help: CommandHelp,
    settings_classes: Sequence[type],
    weight_flags: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Return only the flags that are on the command line, so that the recipe can fill in the others.

    Args:
        command_parser: Gives the command's name and description.
        settings_classes: The dataclasses whose fields are the flags.
        weight_flags: The names and help of further flags, which take a number.
    """
    from transformers import HfArgumentParser

    first = argparse.ArgumentParser(add_help=False)
    first.add_argument("--recipe", help=_RECIPE_HELP.format(command_help.default_recipe))
    first.add_argument("-h", "--help", action="store_true", help="Show the main flags and examples.")
    first.add_argument("--help-all", action="help", help="Show every flag, with those of TrainingArguments.")
    parser = HfArgumentParser(
        settings_classes,
        parents=[first],
        prog=command_parser.prog,
        usage=_USAGE,
        description=f"{command_parser.description} Flags override the recipe.",
        add_help=False,
        allow_abbrev=False,
    )
    for name, description in (weight_flags or {}).items():
        parser.add_argument(f"--{name}", type=float, help=description.replace("%", "%%"))
    for action in parser._actions:  # argparse has no public list of a parser's flags.
        action.default = argparse.SUPPRESS
        action.required = action.dest == "output_dir"
        name = _name(action)
        if name == f"--no_{action.dest}":  # HfArgumentParser gives it the help of the flag that it negates.
            action.help = f"Turn --{action.dest} off."
        action.help = _PLAINER_HELP.get(name, action.help)
    if {"-h", "--help"} & set(arguments):
        print(_short_help(parser, command_help), end="")
        raise SystemExit(0)
    return vars(parser.parse_args(arguments))


def _name(action: argparse.Action) -> str:
    return next(option for option in action.option_strings if option.startswith("--"))


def _short_help(parser: argparse.ArgumentParser, command_help: CommandHelp) -> str:
    """Return the help of the main flags, two examples, and the bare names of our other flags."""
    from transformers import TrainingArguments

    from vlgbert.training.flags import setting_names

    actions = {_name(action): action for action in parser._actions}
    main_flags = {
        "--recipe": "RECIPE",
        "--output_dir": "DIR",
        **command_help.main_flags,
        "--help": "",
        "--help-all": "",
    }
    theirs = setting_names([TrainingArguments])
    others = [
        option
        for name, action in actions.items()
        if name not in main_flags and action.dest not in theirs
        for option in action.option_strings
        if "-" not in option.removeprefix("--")  # Each flag can also be spelt with hyphens.
    ]
    sections = [
        f"example:\n{_wrapped_command(f'{parser.prog} {command_help.example}')}",
        f"example that needs no data of yours:\n{_wrapped_command(f'{parser.prog} {command_help.trial}')}",
        "other flags, which --help-all explains:",
    ]
    names = textwrap.fill(" ".join(sorted(others)), _WIDTH, initial_indent="  ", subsequent_indent="  ")
    short = argparse.ArgumentParser(
        parser.prog,
        usage=_USAGE,
        description=textwrap.fill(parser.description or "", _WIDTH),
        epilog="\n\n".join(sections) + f"\n{names}",
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=28, width=_WIDTH),
        add_help=False,
    )
    for name, placeholder in main_flags.items():
        if placeholder:
            short.add_argument(name, metavar=placeholder, help=actions[name].help)
        else:
            short.add_argument(name, action="store_true", help=actions[name].help)
    return short.format_help()


def _wrapped_command(command: str) -> str:
    """Return a shell command on continued lines, breaking it only before a flag."""
    program, *flags = command.split(" --")
    lines = [f"  {program}"]
    for flag in flags:
        if len(f"{lines[-1]} --{flag} \\") > _WIDTH:
            lines.append("   ")
        lines[-1] += f" --{flag}"
    return " \\\n".join(lines)
