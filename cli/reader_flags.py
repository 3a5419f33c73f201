"""The flags that say how to read a file of texts. Every command that reads one has this group."""

import argparse


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no"):
        raise argparse.ArgumentTypeError("expected true or false")
    return text.lower() in ("true", "yes")


def add_reader_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading files").add_argument
    add("--text_column", nargs="+", help="Names, or numbers from 1, where the text column is not obvious.")
    add(
        "--format",
        "--file_format",
        dest="file_format",
        choices=["csv", "tsv", "json", "jsonl", "txt"],
        help="If the name does not tell.",
    )
    add("--sheet", help="The sheet of a workbook that has several.")
    add("--header", type=boolean, metavar="true|false", help="Whether the file starts with column names.")
