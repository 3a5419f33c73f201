"""`vlgbert explain`."""

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from vlgbert.cli.shared_flags import add_model_and_reader_flags, add_overwrite_flag, add_remote_code_flag, boolean
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_LOADING_FLAGS = ("device", "trust_remote_code")
_INPUT_AND_OUTPUT_FLAGS = ("model", "text", "text_pair", "html", "json", "overwrite")
_METHOD_FLAGS = ("label", "method", "steps")


def explain(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add_model_and_reader_flags(parser)
    add("text", metavar="TEXT", nargs="?", help="The text, or the name of a file of texts.")
    add("--file", help="A file of texts in any format that predict reads, or - for standard input.")
    add("--text_pair", help="The second text, for a model trained on pairs.")
    add("--label", help="The label to explain (default: the predicted one).")
    add(
        "--method",
        choices=["relevance", "integrated_gradients"],
        help="The attribution method (default: relevance, which is far faster).",
    )
    add("--steps", type=int, help="The number of steps of integrated gradients (default: 20).")
    add("--json", action="store_true", help="Print a line of JSON for each text, instead of the view for people.")
    add("--html", metavar="FILE", help="Also write a self-contained page.")
    add(
        "--overview",
        type=boolean,
        metavar="true|false",
        help="Summarise the whole file. By default this is on if the file has a label column.",
    )
    add("--label_column", help="The column that holds the true labels.")
    add("--max_rows", type=int, help="How many of a file's rows to explain (default: 300).")
    add_overwrite_flag(parser)
    add_remote_code_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    if ("text" in flags) == ("file" in flags):
        parser.error("give either TEXT or --file")
    if os.path.isfile(flags.get("text", "")):
        flags["file"] = flags.pop("text")
        log.info(f"Reading texts from the file {flags['file']}.")
    _check_flags(flags)
    _print_explanations(flags)


def _check_flags(flags: Mapping[str, Any]) -> None:
    from vlgbert.corpora.files import suffix
    from vlgbert.corpora.tables import SUFFIXES

    if "steps" in flags and flags.get("method") != "integrated_gradients":
        raise VLGBertError("--steps has no effect without --method integrated_gradients.")
    if "overwrite" in flags and "html" not in flags:
        raise VLGBertError("--overwrite has no effect without --html.")
    if "text_pair" in flags and "file" in flags:
        raise VLGBertError("--text_pair applies to one text. For a file, name two columns with --text_column.")
    if "text" not in flags:
        return
    text = flags["text"]
    if " " not in text and suffix(text) in (*SUFFIXES, ".txt"):
        raise VLGBertError(f"{text}: no such file. To explain that name as a text, put a space after it.")
    if file_flags := sorted(set(flags) - {*_LOADING_FLAGS, *_INPUT_AND_OUTPUT_FLAGS, *_METHOD_FLAGS}):
        raise VLGBertError(f"--{file_flags[0]} applies to a file, not to one text.")


def _print_explanations(flags: Mapping[str, Any]) -> None:
    from vlgbert.explain.explain_file import explain_file
    from vlgbert.explain.methods import explain_texts
    from vlgbert.inference.predictor import Predictor
    from vlgbert.inference.writers import check_destination, text_output
    from vlgbert.reports.rendering import Overview, render

    options = {name: flags[name] for name in flags if name not in (*_LOADING_FLAGS, *_INPUT_AND_OUTPUT_FLAGS)}
    predictor = Predictor(flags["model"], **{name: flags[name] for name in _LOADING_FLAGS if name in flags})
    html = flags.get("html")
    check_destination(html, flags.get("overwrite", False), flags.get("file"), predictor.stored)
    texts = [(flags["text"], flags["text_pair"]) if "text_pair" in flags else flags["text"]] if "text" in flags else []
    result = explain_texts(predictor, texts, **options) if texts else explain_file(predictor, **options)
    if html:
        with text_output(html) as page:
            page.write(result.to_html() if isinstance(result, Overview) else render(result))
        log.info(f"Wrote {html}.")
    items = [result] if isinstance(result, Overview) else result
    print("\n".join(map(json.dumps, items)) if "json" in flags else f"\n\n{'=' * 60}\n\n".join(map(str, items)))
