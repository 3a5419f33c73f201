"""Check each request's host, token and size before it reaches `POST /predict` or the page."""

import base64
import secrets
from collections.abc import Callable, Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# This stops the browser from contacting any other host, whatever Gradio links to.
_CONTENT_SECURITY_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_MAX_DISCARDED_BYTES = 200_000_000


def _host_name(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _offered_token(headers: Headers) -> bytes:
    """Return a program's bearer token, or the password that a browser asked its user for."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""


@dataclass
class Guard:
    """ASGI middleware that refuses a request with a JSON `error`.

    Args:
        hosts: The names that the server answers to, or None for any.
        body_limit: Returns the largest body, in bytes, that a request to a path may have.
    """

    app: ASGIApp
    hosts: Collection[str] | None
    token: str | None
    body_limit: Callable[[str], int]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] == "websocket":  # The page uses no WebSocket.
            return await send({"type": "websocket.close"})
        headers, limit = Headers(scope=scope), self.body_limit(scope["path"])
        too_large = 413, f"The body is over the limit of {limit:,} bytes."
        refusal = self._refusal(headers) or (too_large if int(headers.get("content-length", 0)) > limit else None)
        is_sending = headers.get("expect", "").lower() != "100-continue"
        read: list[Message] = []
        if not refusal and "transfer-encoding" in headers:  # Only reading a chunked body tells its size.
            read.append(await _read_body(receive, limit))
            refusal = too_large if len(read[0]["body"]) > limit else None
            is_sending = read[0].get("more_body", False)
        if refusal:
            if is_sending:  # A client that is cut off while it sends never reads the answer.
                await _discard_body(receive)
            challenge = {"WWW-Authenticate": 'Basic realm="vlgbert", charset="UTF-8"'} if refusal[0] == 401 else None
            return await JSONResponse({"error": refusal[1]}, refusal[0], challenge)(scope, receive, send)

        async def receive_again() -> Message:
            return read.pop() if read else await receive()

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY
            await send(message)

        return await self.app(scope, receive_again, send_with_policy)

    def _refusal(self, headers: Headers) -> tuple[int, str] | None:
        """Return the status and the message with which to refuse a request for its host, token or origin, or None."""
        host = _host_name(f"//{headers.get('host', '')}")
        if self.hosts is not None and host not in self.hosts:  # This prevents DNS rebinding.
            return 400, f"This server does not answer to the host {host!r}. If it should, start it with --public_host."
        if self.token is None:
            return None
        if not secrets.compare_digest(_offered_token(headers), self.token.encode()):
            return 401, "This server needs its token: as `Authorization: Bearer TOKEN`, or as the browser's password."
        # A browser adds the password to requests that other sites make, too.
        if "origin" in headers and _host_name(headers["origin"]) not in (host, *(self.hosts or ())):
            return 403, "This request comes from another site. If that is this server's name, give it as --public_host."
        return None


async def _read_body(receive: Receive, limit: int) -> Message:
    """Return the body as one message, which stops once it is over `limit`."""
    body = bytearray()
    while True:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body") or len(body) > limit:
            return {**message, "body": bytes(body)}


async def _discard_body(receive: Receive) -> None:
    size = 0
    while size < _MAX_DISCARDED_BYTES and (message := await receive()).get("more_body"):
        size += len(message.get("body", b""))
