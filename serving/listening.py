"""Open a server's port, and check that the packages for serving are installed."""

from collections.abc import Iterator
from contextlib import contextmanager
from socket import AF_INET, AF_INET6, create_server, socket

from vlgbert.errors import VLGBertError

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def listen(host: str, port: int) -> tuple[socket, str]:
    """Return a listening socket and its address. Opening it first reports a port in use before any long work."""
    try:
        listener = create_server((host, port), family=AF_INET6 if ":" in host else AF_INET)
    except (OSError, OverflowError) as error:
        raise VLGBertError(f"Cannot listen on {host}, port {port}: {error}. See --port.") from error
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


@contextmanager
def needing_serve_extra() -> Iterator[None]:
    """Turn a missing package into an error that says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise VLGBertError(f'Serving needs {error.name}. In a clone: pip install -e ".[serve]"') from error
