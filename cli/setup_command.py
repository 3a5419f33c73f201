"""`vlgbert setup`, which installs the resources that pip does not."""

import argparse
from collections.abc import Sequence

from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE
from vlgbert.workflows.installing import set_up


def setup(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("--recipe", help="Also download this recipe's models and datasets, and build its lookup table.")
    add("--spacy_model", help=f"The spaCy pipeline to install (default: {DEFAULT_PIPELINE}).")
    add("--skip_datasets", action="store_true", help="Do not download the recipe's datasets.")
    set_up(**vars(parser.parse_args(arguments)))
