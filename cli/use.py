"""Commands that use a trained model."""

import argparse
import json
import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vlgbert.cli.main import print_result, print_summary, score_rows
from vlgbert.cli.process import keep_freed_memory
from vlgbert.cli.reader_flags import add_reader_flags, boolean
from vlgbert.errors import VLGBertError
from vlgbert.logs import log

_DEVICE = "Such as cpu or cuda; by default a GPU if there is one."
_REMOTE_CODE = "Run the code of another architecture's checkpoint."


_BF16: dict[str, Any] = {
    "type": boolean,
    "nargs": "?",
    "const": True,
    "metavar": "true|false",
    "help": "Compute in bfloat16; by default where the device has it natively.",
}


def _add_model_flags(parser: argparse.ArgumentParser, classifies: bool, writes: bool = True) -> Callable[..., object]:
    add = parser.add_argument
    add("model", metavar="MODEL", help="A folder or a Hub id.")
    add_reader_flags(parser)
    add("--device", help=_DEVICE)
    if writes:
        add("--overwrite", action="store_true", help="Replace an existing output file.")
    if classifies:
        add("--trust_remote_code", action="store_true", help=_REMOTE_CODE)
    return add


def predict(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = _add_model_flags(parser, classifies=True)
    add(
        "file",
        metavar="FILE",
        nargs="?",
        help="CSV, TSV, JSON, JSON Lines, Parquet, xlsx or lines; by default standard input.",
    )
    add("--bf16", **_BF16)
    add("--dataset_name", help="A Hub dataset, in place of FILE.")
    add("--dataset_config_name", help="Its config.")
    add("--split", help="Its split (test).")
    add("--output_file", help="Ending in .jsonl, .csv, .tsv or .xlsx. By default JSON Lines on standard output.")
    add("--keep_columns", action="store_true", help="Copy the input's columns into the output.")
    add("--top_k", type=int, help="Also give this many of the best labels.")
    add("--min_score", type=float, metavar="P", help="Give no label where the answer is less likely than this.")
    add(
        "--precision",
        type=float,
        metavar="P",
        help="Abstain on uncertain rows, so that at least this share of the answers is right.",
    )
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.inference.streaming import predict

    predict(**flags)


def evaluate(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = _add_model_flags(parser, classifies=True)
    add("file", metavar="FILE", help="Texts and labels, in any format that finetune reads; or a CoNLL-U treebank.")
    add("--label_column", nargs="+", help="Where the file keeps its labels, if that is not obvious.")
    add("--html", metavar="FILE", help="Also write one self-contained page, with plots.")
    add("--bf16", **_BF16)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.evaluation.evaluate import evaluate

    print_result(result := evaluate(**flags))
    if given := result.get("gold_words"):
        rows = {name: f"{result[name]:6.1%} {given[name]:6.1%}" for name in given}
        print_summary(f"F1 on {flags['file']}, from raw text and from its own words", rows)
        return
    scores = result.get("out_of_fold") or result
    rows = score_rows(scores)
    if result.get("calibration"):
        rows["Calibration error"] = f"{result['calibration_error']:.1%}"
        rows.update(_coverage_rows(result["coverage"]))
    rows["Training rows"] = "unknown" if result["training_rows"] is None else f"{result['training_rows']:,}"
    for pair in result.get("confused_pairs", ())[:1]:
        rows["Most confused"] = f"{pair['label']} taken for {pair['predicted_label']}, {pair['count']:,} time(s)"
    first = ", ".join(str(suspect["line"]) for suspect in result["suspects"][:5])
    rows["Labels to check"] = f"{len(result['suspects']):,}, first on lines {first}" if first else "none"
    title = f"On {scores['rows']:,} rows of {flags['file']}"
    if "out_of_fold" in result:
        title += ", each out of fold" if result["out_of_fold"] else ", all learnt, which says nothing of new texts"
    print_summary(title, rows)


def _coverage_rows(coverage: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return {
        f"--precision {level['precision']}": f"answers {level['coverage']:.0%} of the rows"
        if level["rows"]
        else f"answers none: {level['reason']}"
        for level in coverage[1:3]
    }


def calibrate(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = _add_model_flags(parser, classifies=True, writes=False)
    add(
        "file",
        metavar="FILE",
        help="A random sample of your texts with checked labels, which the model has not learnt.",
    )
    add("--label_column", nargs="+", help="Where the file keeps its labels, if that is not obvious.")
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.evaluation.calibrate import calibrate

    print_result(result := calibrate(**flags))
    rows = {**score_rows(result), **_coverage_rows(result["coverage"])}
    print_summary(f"Calibrated {flags['model']} on {result['rows']:,} rows of {flags['file']}", rows)


def embed(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = _add_model_flags(parser, classifies=True)
    add("file", metavar="FILE", help="A file of texts, as for predict; - is standard input.")
    add("--output_file", required=True, help="Ending in .npy.")
    add("--space", choices=["text", "visual"], help="The mean last state (text), or the visual head's vector.")
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.inference.streaming import embed

    embed(**flags)


def match(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = _add_model_flags(parser, classifies=False)
    add("--images", nargs="+", required=True, help="Pictures or videos: files, folders, tables or a Hub dataset.")
    add("--texts", metavar="FILE", help="The names or sentences to choose from. By default the table's words.")
    add("--query", metavar="TEXT", help="Rank the pictures for this text instead.")
    add("--top_k", type=int, help="Also give this many of the best texts; with --query, only this many pictures.")
    add("--output_file", help="Ending in .jsonl, .csv, .tsv or .xlsx. By default JSON Lines on standard output.")
    add("--html", metavar="FILE", help="Also write a self-contained contact sheet.")
    add("--image_column", help="Where a table keeps its pictures, if that is not obvious.")
    add("--vision_model", help="Where the checkpoint's vision model is, if it is a folder.")
    add("--trust_remote_code", action="store_true", help="Run the code that the vision model brings.")
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.multimodal.match import match

    match(**flags)


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = _add_model_flags(parser, classifies=False)
    add("file", metavar="FILE", nargs="?", help="Raw text, a table of texts, or CoNLL-U; by default standard input.")
    add("--output_file", help="By default standard output.")
    add("--wrapped", action="store_true", help="Blank lines end paragraphs. By default each line is one.")
    add("--tokenized", action="store_true", help="Each line is one sentence, with spaces between its words.")
    add("--bf16", **_BF16)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.inference.streaming import parse

    parse(**flags)


def export(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="A folder or a Hub id.")
    add("--output_dir", required=True)
    add("--int8", action="store_true", help="Quantise the matrix products: about twice as fast on a CPU.")
    add("--check_file", help="Compare with the source on this file's first 1,000 texts, not on a few built-in ones.")
    add("--layers", type=int, help="First distil the model into this many narrower layers, with all its heads.")
    add("--train_file", help="The texts to distil on, labelled or not. A tenth is held out for the comparison.")
    add("--max_steps", type=int, help="Of that training; by default five epochs, but from 200 to 1,500 steps.")
    add_reader_flags(parser)
    add("--overwrite", action="store_true", help="Replace a finished result.")
    flags = vars(parser.parse_args(arguments))
    keep_freed_memory()
    from vlgbert.exporting.export import export

    # The exporter and the quantiser log advice to their own developers. The export's check is what counts.
    for name in ("", "torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        print_result(export(**flags))


def explain(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = _add_model_flags(parser, classifies=True)
    add("text", metavar="TEXT", nargs="?", help="The text, or the name of a file of texts.")
    add("--file", help="A file of texts, as for predict; - is standard input.")
    add("--text_pair", help="The second text, for a model trained on pairs.")
    add("--label", help="Explain this label. By default the predicted one.")
    add("--method", choices=["relevance", "integrated_gradients"], help="The first is the default, and far faster.")
    add("--steps", type=int, help="Steps of integrated gradients (20).")
    add("--json", action="store_true", help="Print JSON, one line for each text, in place of the readable view.")
    add("--html", metavar="FILE", help="Also write one self-contained page.")
    add("--overview", type=boolean, metavar="true|false", help="Summarise a file; by default if it has a label column.")
    add("--label_column", help="Where a file keeps its true labels.")
    add("--max_rows", type=int, help="How many of a file's rows to explain (300).")
    flags = vars(parser.parse_intermixed_args(arguments))
    if ("text" in flags) == ("file" in flags):
        parser.error("give either TEXT or --file")
    if os.path.isfile(flags.get("text", "")):
        flags["file"] = flags.pop("text")
        log.info(f"Reading texts from the file {flags['file']}.")
    _explain(flags)


def _explain(flags: dict[str, Any]) -> None:
    from vlgbert.corpora.files import suffix
    from vlgbert.corpora.tables import SUFFIXES
    from vlgbert.explain.explain_file import explain_file
    from vlgbert.explain.methods import explain_texts
    from vlgbert.inference.predictor import Predictor
    from vlgbert.inference.writers import check_destination, text_output
    from vlgbert.reports.rendering import Overview, render

    if "steps" in flags and flags.get("method") != "integrated_gradients":
        raise VLGBertError("--steps has no effect without --method integrated_gradients.")
    if "overwrite" in flags and "html" not in flags:
        raise VLGBertError("--overwrite has no effect without --html.")
    if "text_pair" in flags and "file" in flags:
        raise VLGBertError("--text_pair applies to one text. For a file, name two columns with --text_column.")
    html, as_json, text, pair = (flags.pop(name, None) for name in ("html", "json", "text", "text_pair"))
    overwrite = flags.pop("overwrite", False)
    loading = {name: flags.pop(name) for name in ("device", "trust_remote_code") if name in flags}
    if text is not None and " " not in text and suffix(text) in (*SUFFIXES, ".txt"):
        raise VLGBertError(f"{text}: no such file. To explain that name as a text, put a space after it.")
    if text is not None and (stray := sorted(set(flags) - {"model", "label", "method", "steps"})):
        raise VLGBertError(f"--{stray[0]} applies to a file, not to one text.")
    predictor = Predictor(flags.pop("model"), **loading)
    check_destination(html, overwrite, flags.get("file"), predictor.stored)
    given = [text if pair is None else (text, pair)]
    result = explain_file(predictor, **flags) if text is None else explain_texts(predictor, given, **flags)
    if html:
        with text_output(html) as page:
            page.write(result.to_html() if isinstance(result, Overview) else render(result))
        log.info(f"Wrote {html}.")
    shown = [result] if isinstance(result, Overview) else result
    print("\n".join(map(json.dumps, shown)) if as_json else f"\n\n{'=' * 60}\n\n".join(map(str, shown)))
