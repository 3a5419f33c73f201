"""`vlgbert serve`."""

import argparse
from collections.abc import Sequence

from vlgbert.cli.use import _BF16, _DEVICE, _REMOTE_CODE


def serve(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="A classifier or its export: a folder or a Hub id.")
    add("--host", help="The address to listen on (127.0.0.1, which only this machine reaches).")
    add("--port", type=int, help="7860 by default; 0 takes any that is free.")
    add(
        "--public_host",
        action="append",
        metavar="NAME",
        help="The host name that visitors use, as behind a reverse proxy. Repeat the flag for several.",
    )
    add("--token", help="Require this secret of every request. VLGBERT_TOKEN sets it too, and keeps it out of `ps`.")
    add("--bf16", **_BF16)
    add("--device", help=_DEVICE)
    add("--trust_remote_code", action="store_true", help=_REMOTE_CODE)
    flags = vars(parser.parse_args(arguments))
    from vlgbert.serving.server import serve

    serve(**flags)
