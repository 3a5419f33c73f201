"""`vlgbert export`."""

import argparse
import logging
import warnings
from collections.abc import Sequence

from vlgbert.cli.printing import print_result
from vlgbert.cli.process import keep_freed_memory
from vlgbert.cli.shared_flags import add_overwrite_flag, add_reader_flags


def export(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="The model's folder or Hub id.")
    add("--output_dir", required=True, help="The folder to write the export to.")
    add("--int8", action="store_true", help="Quantise the matrix products, which is about twice as fast on a CPU.")
    add("--plain", action="store_true", help="Write only the classifier, for tools that run no custom code.")
    add("--check_file", help="Compare the export with the model on this file's first 1,000 texts, not built-in ones.")
    add(
        "--layers",
        type=int,
        help="First distil the model into this many narrower layers, or with 0 into static embeddings.",
    )
    add("--train_file", help="The texts to distil on, labelled or not. A tenth is held out for the comparison.")
    add("--max_steps", type=int, help="The steps of distillation (default: by the number of texts).")
    add_reader_flags(parser)
    add_overwrite_flag(parser)
    flags = vars(parser.parse_args(arguments))
    keep_freed_memory()
    from vlgbert.exporting.export import export

    # The warnings of the exporter and the quantiser are meant for their developers. We check the export ourselves.
    for name in ("", "torch.onnx", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        print_result(export(**flags))
