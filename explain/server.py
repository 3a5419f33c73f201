"""`vlgbert serve`: `POST /predict`, and the live page beside it."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from socket import AF_INET, AF_INET6, create_server
from typing import TYPE_CHECKING

from vlgbert.errors import VLGBertError
from vlgbert.inference.files import Model, as_predictor
from vlgbert.inference.predictor import Prediction, Predictor
from vlgbert.logs import log

if TYPE_CHECKING:
    from fastapi import FastAPI

MOST_REQUEST_BYTES, MOST_UPLOAD_BYTES, MOST_INPUTS = 2_000_000, 20_000_000, 1000
_OPTIONS: dict[str, tuple[type, ...]] = {"top_k": (int,), "min_score": (int, float), "precision": (int, float)}
_LOOPBACK = ["127.0.0.1", "localhost", "::1", "[::1]"]
# Whatever a release of Gradio links to, the browser asks no other host.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def answer(predictor: Predictor, body: bytes) -> list[Prediction]:
    """What `POST /predict` answers."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise VLGBertError(f"The body is not JSON: {error}") from error
    if not isinstance(request, dict) or not isinstance(request.get("inputs"), str | list):
        raise VLGBertError('The body must be like {"inputs": ["a text", "another"]}.')
    inputs = request.pop("inputs")
    texts = [inputs] if isinstance(inputs, str) else inputs
    if len(texts) > MOST_INPUTS:
        raise VLGBertError(f"{len(texts):,} inputs are over the limit of {MOST_INPUTS:,} for one request.")
    as_pair = predictor.stored.schema.text_pair
    for index, text in enumerate(texts):
        parts = text if as_pair and isinstance(text, list) else [text]
        if len(parts) != 1 + as_pair or not all(isinstance(part, str) for part in parts):
            raise VLGBertError(f"inputs[{index}] must be {'a list of two strings' if as_pair else 'a string'}.")
    for name, value in request.items():
        if type(value) not in _OPTIONS.get(name, ()):
            raise VLGBertError(
                f"Cannot use {name[:40]!r} as given. Beside inputs, the numbers {list(_OPTIONS)} are read."
            )
    return predictor.predict(texts, **request)


def build_app(predictor: Predictor, host: str = "127.0.0.1") -> "FastAPI":
    try:
        from vlgbert.explain.live import mount_page
    except ModuleNotFoundError as error:
        raise VLGBertError(f'Serving needs {error.name}. In a clone: pip install -e ".[serve]"') from error
    from fastapi import FastAPI, Request, Response
    from starlette.concurrency import run_in_threadpool
    from starlette.middleware.body_limit import RequestBodyLimitMiddleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    app = FastAPI(openapi_url=None)  # Its pages of documentation load from the network.

    def reply(content: object, status: int = 200) -> Response:
        return Response(json.dumps(content), status, media_type="application/json")

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > MOST_REQUEST_BYTES:
                return reply({"error": f"The body is over the limit of {MOST_REQUEST_BYTES:,} bytes."}, 413)
        try:
            return reply(await run_in_threadpool(answer, predictor, bytes(body)))
        except VLGBertError as error:
            return reply({"error": str(error)}, 400)

    @app.middleware("http")
    async def keep_local(request: Request, respond: Callable[[Request], Awaitable[Response]]) -> Response:
        response = await respond(request)
        response.headers["Content-Security-Policy"] = _POLICY
        return response

    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MOST_UPLOAD_BYTES + MOST_REQUEST_BYTES)
    if host in _LOOPBACK:  # Or a site could point its own name here, and read the answers.
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=_LOOPBACK)
    return mount_page(app, predictor, MOST_UPLOAD_BYTES)


def serve(
    model: Model,
    *,
    host: str = "127.0.0.1",
    port: int = 7860,
    device: str | None = None,
    trust_remote_code: bool = False,
    bf16: bool | None = None,
) -> None:
    """Serve a classifier or its export until interrupted. Port 0 takes any that is free."""
    try:
        listener = create_server((host, port), family=AF_INET6 if ":" in host else AF_INET)
    except (OSError, OverflowError) as error:
        raise VLGBertError(f"Cannot listen on {host}, port {port}: {error}. See --host and --port.") from error
    with listener:
        predictor = as_predictor(model, device, trust_remote_code, bf16)
        predictor.logits([])  # Refuses an encoder.
        app = build_app(predictor, host)
        import uvicorn

        if host not in _LOOPBACK:
            log.warning(f"Anyone who can reach {host} can use this model: the server asks for no password.")
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        log.info(f"Serving {Path(predictor.stored.name).name} at {address}, and POST {address}/predict. Ctrl-C stops.")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])
