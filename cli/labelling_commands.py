"""`vlgbert discover` and `suggest`."""

import argparse
import shlex
from collections.abc import Sequence

from vlgbert.cli.printing import print_summary
from vlgbert.cli.shared_flags import (
    OUTPUT_FILE_HELP,
    add_device_flag,
    add_model_and_reader_flags,
    add_overwrite_flag,
    add_reader_flags,
)

_FILE_HELP = "The texts, in any format that predict reads."
_SEED_HELP = "The seed of the clustering (default: 42)."


def discover(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=_FILE_HELP)
    add("--count", type=int, metavar="K", help="The number of classes. By default it is found from the texts.")
    add("--output_file", help=OUTPUT_FILE_HELP)
    add("--model_name_or_path", metavar="MODEL", help="The encoder (default: the backbone that finetune starts from).")
    add("--seed", type=int, help=_SEED_HELP)
    add_device_flag(parser)
    add_reader_flags(parser)
    add_overwrite_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.inference.writers import write_rows
    from vlgbert.labelling.discover import discover

    classes = discover(**flags)
    if "output_file" not in flags:
        write_rows(map(dict, classes), None, [])
    classes_file, file = shlex.quote(flags.get("output_file", "CLASSES.jsonl")), shlex.quote(flags["file"])
    rows = {proposed["name"]: f"{proposed['size']:,} texts: {proposed['description']}" for proposed in classes}
    command = f"vlgbert finetune --classes_file {classes_file} --train_file {file} --output_dir runs/start"
    print_summary(f"{len(classes)} classes to rename, merge or drop", {**rows, "Then": command})


def suggest(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add_model_and_reader_flags(parser)
    add("file", metavar="FILE", help=f"{_FILE_HELP} Rows that have a label are passed over.")
    add("--count", type=int, metavar="N", help="The number of rows to choose (default: 20).")
    add("--label_column", nargs="+", help="The label column, if it is not obvious.")
    add("--output_file", help=OUTPUT_FILE_HELP)
    add("--seed", type=int, help=_SEED_HELP)
    add_overwrite_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.inference.writers import write_rows
    from vlgbert.labelling.suggest import suggest

    suggestions = suggest(**flags)
    if "output_file" not in flags:
        write_rows(map(dict, suggestions), None, [])
