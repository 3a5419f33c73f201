"""`vlgbert prepare`, `pretrain` and `finetune`."""

import argparse
from collections.abc import Sequence

from vlgbert.cli.printing import print_result, print_summary, score_rows
from vlgbert.cli.process import keep_freed_memory
from vlgbert.cli.shared_flags import WRAPPED_HELP, add_overwrite_flag, add_reader_flags
from vlgbert.cli.training_flags import CommandHelp, exit_with_trial_command, parse_training_flags

_COMMON_FLAGS = {
    "--num_train_epochs": "N",
    "--learning_rate": "RATE",
    "--per_device_train_batch_size": "N",
    "--overwrite": "",
    "--push_to_hub": "",
}
_PRETRAIN_HELP = CommandHelp(
    script="run_pretraining.py",
    main_flags={
        "--train_file": "FILE ...",
        "--validation_file": "FILE ...",
        "--dataset_name": "NAME ...",
        "--model_name_or_path": "MODEL",
        "--grounding": "TABLE",
        "--dry_run": "",
        **_COMMON_FLAGS,
    },
    example="--recipe laptop --train_file train.conllu --validation_file dev.conllu --output_dir runs/parser",
    trial="--recipe laptop --built_in_text --num_train_epochs 1 --output_dir runs/encoder",
    default_recipe="base",
)
_FINETUNE_HELP = CommandHelp(
    script="run_classification.py",
    main_flags={
        "--train_file": "FILE",
        "--test_file": "FILE",
        "--dataset_name": "NAME",
        "--text_column": "NAME ...",
        "--label_column": "NAME ...",
        "--classes": "NAME ...",
        "--model_name_or_path": "MODEL",
        **_COMMON_FLAGS,
    },
    example="--train_file tickets.csv --output_dir runs/tickets",
    trial="--classes sport politics science --output_dir runs/topics",
    default_recipe="laptop, or base for a large --model_name_or_path",
)
_PRETRAINING_SCORE_TITLES = {
    "eval_uas": "UAS",
    "eval_las": "LAS",
    "eval_upos": "UPOS",
    "eval_lemmas": "Lemmas",
    "eval_alignment_accuracy": "Matching (chance is 50%)",
    **{f"eval_recall_at_{k}": f"Text-to-picture recall at {k}" for k in (1, 5, 10)},
}


def prepare(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--output_dir", required=True, help="The folder to write the corpus to.")
    add(
        "--train_file",
        nargs="+",
        help="Raw text, CSV, JSON Lines, Parquet or CoNLL-U, as files, folders or globs. Files may be gzipped.",
    )
    add("--dataset_name", nargs="+", help="Hub datasets, each as name[:config][@revision].")
    add("--split", help="The datasets' split (default: train).")
    add("--streaming", action="store_true", help="Parse Hub datasets while they download, without storing their text.")
    add_reader_flags(parser)
    add("--wrapped", action="store_true", help=WRAPPED_HELP)
    add("--spacy_model", help="Any spaCy pipeline that has a parser (default: en_core_web_sm).")
    add("--max_words", type=int, help="Sentences with more words are left out, and counted (default: 256).")
    add("--shard_size", type=int, help="The number of characters in each shard (default: 2,000,000).")
    add("--max_shards", type=int, help="Stop after this many shards.")
    add("--num_proc", type=int, help="The number of parsing processes (default: 1).")
    add("--num_machines", type=int, help="The number of machines that share the work and --output_dir (default: 1).")
    add("--machine_index", type=int, help="The index of this machine among them, from 0.")
    add_overwrite_flag(parser)
    flags = vars(parser.parse_args(arguments))
    from vlgbert.syntax.prepare import prepare

    manifest = prepare(**flags)
    print_result(manifest and {name: manifest[name] for name in ("sentences", "words", "overlong_sentences", "scheme")})


def pretrain(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    if not arguments:
        exit_with_trial_command(parser.prog, _PRETRAIN_HELP)
    from vlgbert.pretraining.pretrain import pretrain
    from vlgbert.pretraining.pretrain_settings import SETTINGS
    from vlgbert.pretraining.terms import extra_weight_flags

    flags = parse_training_flags(parser, arguments, _PRETRAIN_HELP, SETTINGS, extra_weight_flags())
    keep_freed_memory()
    results = pretrain(**flags)
    print_result(results)
    if not flags.get("dry_run"):
        scores = {title: f"{results[name]:.1%}" for name, title in _PRETRAINING_SCORE_TITLES.items() if name in results}
        steps = f"{results['steps']:,} in {results['train_runtime']:,.0f} s"
        print_summary(f"Saved {flags['output_dir']}", {"Steps": steps, **scores})


def finetune(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    if not arguments:
        exit_with_trial_command(parser.prog, _FINETUNE_HELP)
    from vlgbert.classification.finetune import SETTINGS, finetune

    flags = parse_training_flags(parser, arguments, _FINETUNE_HELP, SETTINGS)
    keep_freed_memory()
    scores = finetune(**flags)
    print_result(scores)
    if scores["split"]:
        kind = "rows, each out of fold" if scores.get("estimate") == "out-of-fold" else f"{scores['split']} rows"
        rows = {"Scored on": f"{scores['rows']:,} {kind}", **score_rows(scores)}
    else:
        rows = {"Scored on": "no rows. Run `vlgbert calibrate` on new labelled rows to score and calibrate it."}
    print_summary(f"Saved {flags['output_dir']}", rows)
