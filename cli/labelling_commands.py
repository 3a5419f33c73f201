"""`vlgbert discover`, `suggest` and `label`."""

import argparse
import shlex
from collections.abc import Sequence

from vlgbert.cli.printing import print_result, print_summary, score_rows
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
    command = f"vlgbert label {file} --classes_file {classes_file} --output_dir runs/inbox"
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


def label(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help=f"{_FILE_HELP} Labels that it has already are kept. It is never changed.")
    add("--output_dir", required=True, help="The folder for the labels, the classifier and the labelled file.")
    add("--classes", nargs="+", metavar="NAME", help="The classes to start with. The page can add and rename them.")
    add("--classes_file", metavar="FILE", help="A file of classes and their descriptions, such as discover writes.")
    add("--precision", type=float, help="The share of the model's answers that must be right (default: 0.95).")
    add("--model_name_or_path", metavar="MODEL", help="The encoder to start from (default: that of finetune).")
    add("--label_column", help="The column of the labels that the file has, if it is not obvious.")
    add("--port", type=int, help="The port to listen on (default: 7860). 0 picks a free one.")
    add_device_flag(parser)
    add_reader_flags(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.serving.label_server import label

    if summary := label(**flags):
        print_result(summary)
        rows = {
            "Labelled by you": f"{summary['by_person']:,} rows",
            "By the model": f"{summary['by_model']:,} rows, {summary['guaranteed']:,} of them with the guarantee",
            **(score_rows(summary["scores"]) if summary["scores"]["split"] else {}),
        }
        print_summary(f"Saved {summary['classifier']} and {summary['output_file']}", rows)
