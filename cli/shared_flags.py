"""The flags that several commands share."""

import argparse

OUTPUT_FILE_HELP = "A .jsonl, .csv, .tsv or .xlsx file to write. By default JSON Lines go to standard output."
WRAPPED_HELP = "Blank lines separate paragraphs. By default each line is a paragraph."


def boolean(text: str) -> bool:
    """Return the truth value of a flag's argument."""
    if text.lower() not in ("true", "false", "yes", "no"):
        raise argparse.ArgumentTypeError("expected true or false")
    return text.lower() in ("true", "yes")


def add_reader_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a file of texts. Every command that reads one has them."""
    add = parser.add_argument_group("reading files").add_argument
    add("--text_column", nargs="+", help="The text columns, by name or by number from 1, if they are not obvious.")
    add(
        "--format",
        "--file_format",
        dest="file_format",
        choices=["csv", "tsv", "json", "jsonl", "txt"],
        help="The file's format, if its name does not show it.",
    )
    add("--sheet", help="The sheet to read from a workbook that has several.")
    add("--header", type=boolean, metavar="true|false", help="Whether the file starts with column names.")


def add_model_and_reader_flags(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of a command that runs a model on a file: MODEL, --device and the reader's flags."""
    parser.add_argument("model", metavar="MODEL", help="The model's folder or Hub id.")
    add_device_flag(parser)
    add_reader_flags(parser)


def add_device_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="The device, such as cpu or cuda. By default a GPU is used if there is one.")


def add_bf16_flag(parser: argparse.ArgumentParser) -> None:
    description = "Compute in bfloat16. By default this is on where the device supports it natively."
    parser.add_argument("--bf16", type=boolean, nargs="?", const=True, metavar="true|false", help=description)


def add_overwrite_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="Replace the output if it exists.")


def add_remote_code_flag(parser: argparse.ArgumentParser) -> None:
    description = "Allow a checkpoint of another architecture to run its own code."
    parser.add_argument("--trust_remote_code", action="store_true", help=description)
