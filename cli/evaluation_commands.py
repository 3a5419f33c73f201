"""`vlgbert evaluate` and `calibrate`, which compare a model's predictions with a labelled file."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from vlgbert.cli.printing import print_result, print_summary, score_rows
from vlgbert.cli.shared_flags import add_bf16_flag, add_model_and_reader_flags, add_overwrite_flag, add_remote_code_flag

_LABEL_COLUMN_HELP = "The columns that hold the labels, if they are not obvious."


def evaluate(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add_model_and_reader_flags(parser)
    add("file", metavar="FILE", help="Texts and labels in any format that finetune reads, or a CoNLL-U treebank.")
    add("--label_column", nargs="+", help=_LABEL_COLUMN_HELP)
    add("--html", metavar="FILE", help="Also write a self-contained report with plots.")
    add_bf16_flag(parser)
    add_overwrite_flag(parser)
    add_remote_code_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.evaluation.evaluate import evaluate

    result = evaluate(**flags)
    print_result(result)
    if result.get("gold_words"):
        _print_parser_summary(result, flags["file"])
    else:
        _print_classifier_summary(result, flags["file"])


def calibrate(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add_model_and_reader_flags(parser)
    add("file", metavar="FILE", help="A random sample of your texts with checked labels, none of them trained on.")
    add("--label_column", nargs="+", help=_LABEL_COLUMN_HELP)
    add_remote_code_flag(parser)
    flags = vars(parser.parse_intermixed_args(arguments))
    from vlgbert.evaluation.calibrate import calibrate

    result = calibrate(**flags)
    print_result(result)
    rows = {**score_rows(result), **_coverage_rows(result["coverage"])}
    print_summary(f"Calibrated {flags['model']} on {result['rows']:,} rows of {flags['file']}", rows)


def _print_parser_summary(result: Mapping[str, Any], file: str) -> None:
    rows = {name: f"{result[name]:6.1%} {score:6.1%}" for name, score in result["gold_words"].items()}
    print_summary(f"F1 on {file}, from raw text and from gold words", rows)


def _print_classifier_summary(result: Mapping[str, Any], file: str) -> None:
    scores = result.get("out_of_fold") or result
    rows = score_rows(scores)
    if result.get("calibration"):
        rows["Calibration error"] = f"{result['calibration_error']:.1%}"
        rows.update(_coverage_rows(result["coverage"]))
    rows["Training rows"] = "unknown" if result["training_rows"] is None else f"{result['training_rows']:,}"
    if result.get("confused_pairs"):
        pair = result["confused_pairs"][0]
        rows["Most confused"] = f"{pair['label']} taken for {pair['predicted_label']}, {pair['count']:,} time(s)"
    lines = ", ".join(str(suspect["line"]) for suspect in result["suspects"][:5])
    rows["Likely label errors"] = f"{len(result['suspects']):,}, first on lines {lines}" if lines else "none"
    title = f"On {scores['rows']:,} rows of {file}"
    if result.get("out_of_fold"):
        title += ", each out of fold"
    elif "out_of_fold" in result:
        title += ", all of them trained on, so these scores say nothing about new texts"
    print_summary(title, rows)


def _coverage_rows(coverage: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return the rows of a summary that show how many rows are answered at two levels of --precision."""
    rows = {}
    for level in coverage[1:3]:
        answered = f"{level['coverage']:.0%} of the rows" if level["rows"] else f"none: {level['reason']}"
        rows[f"--precision {level['precision']}"] = f"answers {answered}"
    return rows
