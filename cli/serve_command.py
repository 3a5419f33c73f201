"""`vlgbert serve`."""

import argparse
from collections.abc import Sequence

from vlgbert.cli.shared_flags import add_bf16_flag, add_device_flag, add_remote_code_flag


def serve(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="The folder or Hub id of a classifier, or of its export.")
    add("--host", help="The address to listen on (default: 127.0.0.1, which only this machine can reach).")
    add("--port", type=int, help="The port to listen on (default: 7860). 0 picks a free one.")
    add(
        "--public_host",
        action="append",
        metavar="NAME",
        help="The host name that visitors use, as behind a reverse proxy. Repeat the flag for several.",
    )
    add("--token", help="A secret that every request must carry. Set VLGBERT_TOKEN instead to hide it from `ps`.")
    add_bf16_flag(parser)
    add_device_flag(parser)
    add_remote_code_flag(parser)
    flags = vars(parser.parse_args(arguments))
    from vlgbert.serving.server import serve

    serve(**flags)
