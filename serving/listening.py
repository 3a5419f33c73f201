"""Open a server's port."""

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
