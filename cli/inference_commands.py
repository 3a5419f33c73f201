"""`vlgbert predict`, `embed`, `parse` and `match`, which run a model over a file and write a result for each row."""

import argparse
from collections.abc import Sequence

from vlgbert.cli.shared_flags import (
    OUTPUT_FILE_HELP,
    WRAPPED_HELP,
    add_bf16_flag,
    add_model_and_reader_flags,
    add_overwrite_flag,
    add_remote_code_flag,
)


def predict(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add_model_and_reader_flags(parser)
    add(
        "file",
        metavar="FILE",
        nargs="?",
        help="CSV, TSV, JSON, JSON Lines, Parquet, xlsx, or one text a line. By default standard input is read.",
    )
    add("--dataset_name", help="A Hub dataset to read in place of FILE.")
    add("--dataset_config_name", help="The dataset's config.")
    add("--split", help="The dataset's split (default: test).")
    add("--output_file", help=OUTPUT_FILE_HELP)
    add("--keep_columns", action="store_true", help="Copy the input's columns into the output.")
    add("--top_k", type=int, help="Also list this many of the most likely labels.")
    add("--min_score", type=float, metavar="P", help="Abstain on rows whose best label is less likely than this.")
    add(
        "--precision",
        type=float,
        metavar="P",
        help="Abstain on uncertain rows, so that at least this share of the answers is right.",
    )
    add_bf16_flag(parser)
    add_overwrite_flag(parser)
    add_remote_code_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.inference.streaming import predict

    predict(**flags)


def embed(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add_model_and_reader_flags(parser)
    add("file", metavar="FILE", help="A file of texts in any format that predict reads, or - for standard input.")
    add("--output_file", required=True, help="The .npy file to write.")
    add(
        "--space",
        choices=["text", "visual"],
        help="Write the mean of the last hidden states (text, the default), or the visual head's vector.",
    )
    add_overwrite_flag(parser)
    add_remote_code_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.inference.streaming import embed

    embed(**flags)


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add_model_and_reader_flags(parser)
    add("file", metavar="FILE", nargs="?", help="Raw text, a table or CoNLL-U. By default standard input is read.")
    add("--output_file", help="The CoNLL-U file to write. By default the trees go to standard output.")
    add("--wrapped", action="store_true", help=WRAPPED_HELP)
    add("--tokenized", action="store_true", help="Each line is one sentence, with spaces between its words.")
    add_bf16_flag(parser)
    add_overwrite_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.inference.streaming import parse

    parse(**flags)


def match(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add_model_and_reader_flags(parser)
    add("--images", nargs="+", required=True, help="Pictures or videos: files, folders, tables or a Hub dataset.")
    add("--texts", metavar="FILE", help="The names or sentences to choose from (default: the lookup table's words).")
    add("--query", metavar="TEXT", help="Rank the pictures for this text, instead of choosing a text for each.")
    add("--top_k", type=int, help="Also list this many of the best texts. With --query, list only this many pictures.")
    add("--output_file", help=OUTPUT_FILE_HELP)
    add("--html", metavar="FILE", help="Also write a self-contained page that shows the pictures with their matches.")
    add("--image_column", help="The column of a table that holds the pictures, if it is not obvious.")
    add("--vision_model", help="The location of the checkpoint's vision model, if that is a local folder.")
    add("--trust_remote_code", action="store_true", help="Allow the vision model to run its own code.")
    add_overwrite_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.multimodal.match import match

    match(**flags)
