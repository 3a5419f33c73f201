"""Commands that prepare corpora and train."""

import argparse
from collections.abc import Sequence
from typing import Any

from vlgbert.cli.main import print_result, print_summary, score_rows
from vlgbert.cli.process import keep_freed_memory
from vlgbert.cli.reader_flags import add_reader_flags

_OVERWRITE = "Replace a finished result."
_SHOWN = {
    "eval_uas": "UAS",
    "eval_las": "LAS",
    "eval_upos": "UPOS",
    "eval_lemmas": "Lemmas",
    "eval_alignment_accuracy": "Matching (chance is 50%)",
    **{f"eval_recall_at_{k}": f"Own picture in the first {k}" for k in (1, 5, 10)},
}


def prepare(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--output_dir", required=True)
    add(
        "--train_file", nargs="+", help="Text, CSV, JSON Lines, Parquet or CoNLL-U: files, folders or globs; also gzip."
    )
    add("--dataset_name", nargs="+", help="Hub datasets, each as name[:config][@revision].")
    add("--split", help="Their split (train).")
    add("--streaming", action="store_true", help="Parse Hub datasets as they arrive, without storing their text.")
    add_reader_flags(parser)
    add("--wrapped", action="store_true", help="Blank lines end paragraphs. By default each line is one.")
    add("--spacy_model", help="Any spaCy pipeline with a parser (en_core_web_sm).")
    add("--max_words", type=int, help="Leave out, and count, longer sentences (256).")
    add("--shard_size", type=int, help="Characters in each shard (2,000,000).")
    add("--max_shards", type=int, help="Stop after this many shards.")
    add("--num_proc", type=int, help="Parsing processes (1).")
    add("--num_machines", type=int, help="Machines that share the work and --output_dir (1).")
    add("--machine_index", type=int, help="Which of them this is, from 0.")
    add("--overwrite", action="store_true", help=_OVERWRITE)
    flags = vars(parser.parse_args(arguments))
    from vlgbert.syntax.prepare import prepare

    manifest = prepare(**flags)
    print_result(manifest and {name: manifest[name] for name in ("sentences", "words", "overlong_sentences", "scheme")})


def _given_flags(plain: argparse.ArgumentParser, classes: Sequence[type], arguments: Sequence[str]) -> dict[str, Any]:
    """Only the flags on the command line, so that the recipe can fill in the others."""
    from transformers import HfArgumentParser

    parser = HfArgumentParser(
        classes,
        prog=plain.prog,
        usage="%(prog)s --output_dir D [--recipe R] [flags]",
        description=f"{plain.description} Defaults come from the recipe.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--recipe",
        help="paper, base (the default), laptop, accurate, multilingual, visualbert, videobert, or a TOML file.",
    )
    for action in parser._actions:
        action.default = argparse.SUPPRESS
        action.required = action.dest == "output_dir"
    return vars(parser.parse_args(arguments))


def pretrain(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    from vlgbert.pretraining.pretrain import SETTINGS, pretrain

    keep_freed_memory()
    flags = _given_flags(parser, SETTINGS, arguments)
    print_result(results := pretrain(**flags))
    if not flags.get("dry_run"):
        rows = {"Steps": f"{results['steps']:,} in {results['train_runtime']:,.0f} s"}
        rows.update({title: f"{results[name]:.1%}" for name, title in _SHOWN.items() if name in results})
        print_summary(f"Saved {flags['output_dir']}", rows)


def finetune(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    from vlgbert.classification.finetune import SETTINGS, finetune

    keep_freed_memory()
    flags = _given_flags(parser, SETTINGS, arguments)
    print_result(scores := finetune(**flags))
    rows = {
        "Scored on": "no rows; `vlgbert calibrate` scores and calibrates it on labelled rows that it has not learnt"
    }
    if scores["split"]:
        kind = "rows, each out of fold" if scores.get("estimate") == "out-of-fold" else f"{scores['split']} rows"
        rows = {"Scored on": f"{scores['rows']:,} {kind}", **score_rows(scores)}
    print_summary(f"Saved {flags['output_dir']}", rows)
