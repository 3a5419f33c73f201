"""`vlgbert ablate`."""

import argparse
from collections.abc import Sequence

from vlgbert.cli.process import keep_freed_memory
from vlgbert.cli.shared_flags import add_overwrite_flag, add_reader_flags


def ablate(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--train_file", required=True, metavar="FILE", help="The labelled texts, in any format that finetune reads.")
    add("--test_file", required=True, metavar="FILE", help="Other labelled texts, on which the arms are compared.")
    add("--output_dir", help="A folder to write the results to. The table is printed in any case.")
    add("--seeds", type=int, nargs="+", help="Each arm is trained once with each seed (default: 0 1 2).")
    add(
        "--arms",
        nargs="+",
        choices=["backbone", "syntax", "grounding", "both", "text"],
        help="The arms to compare (default: all). text is both, with definitions in the place of the vision model.",
    )
    add("--recipe", help="The recipe, which names the backbone (default: laptop).")
    add("--grounding", help="A lookup table, or a vision model to build one from (default: the standard table).")
    add("--label_column", nargs="+", help="The label columns, if they are not obvious.")
    add("--max_train_samples", type=int, help="Train on so many rows, which each seed draws anew.")
    add("--num_train_epochs", type=float, help="As in finetune. With 0, the linear probes are compared.")
    add_reader_flags(parser)
    add_overwrite_flag(parser)
    flags = vars(parser.parse_args(arguments))
    from vlgbert.probing.ablation import ablate, markdown

    keep_freed_memory()
    print(markdown(ablate(**flags)), end="")
