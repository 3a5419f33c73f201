"""`vlgbert push`."""

import argparse
from collections.abc import Sequence


def push(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="The folder of a finished model or lookup table.")
    add("repo_id", metavar="REPO_ID", help="The repository on the Hub, such as user/name.")
    add("--private", action="store_true", help="Create the repository as private, and refuse an existing public one.")
    add("--space", action="store_true", help="Publish a classifier's live page as a Space.")
    add("--revision", "--hub_revision", help="The branch to push to (default: main).")
    flags = vars(parser.parse_args(arguments))
    from vlgbert.hub.publishing import push

    print(push(**flags))
