"""`vlgbert serve`: `POST /predict`, and the live page beside it."""

import json
import os
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list
from vlgbert.errors import VLGBertError, needing_extra
from vlgbert.hub.scratch import scratch_folder
from vlgbert.inference.predictor import Predictor, checked
from vlgbert.inference.streaming import Model, as_predictor
from vlgbert.logs import log
from vlgbert.serving.batching import Batcher
from vlgbert.serving.listening import LOOPBACK, listen

if TYPE_CHECKING:
    from fastapi import FastAPI

MAX_REQUEST_BYTES, MAX_UPLOAD_BYTES, MAX_INPUTS = 2_000_000, 20_000_000, 1000
_OPTIONS: dict[str, tuple[type, ...]] = {"top_k": (int,), "min_score": (int, float), "precision": (int, float)}
_HOST_NAME = re.compile(r"(?P<name>[a-z0-9_.-]+)(?::\d+)?|\[(?P<address>[0-9a-f:.]+)\](?::\d+)?")


def _read_request(predictor: Predictor, body: bytes) -> tuple[list[Text], dict[str, Any]]:
    """Check the body of a `POST /predict` request, and return its texts and its options."""
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise VLGBertError(f"The body is not JSON: {error}") from error
    if not isinstance(request, dict) or not isinstance(request.get("inputs"), str | list):
        raise VLGBertError('The body must be like {"inputs": ["a text", "another"]}.')
    inputs = request.pop("inputs")
    texts = [inputs] if isinstance(inputs, str) else inputs
    if len(texts) > MAX_INPUTS:
        raise VLGBertError(f"{len(texts):,} inputs are over the limit of {MAX_INPUTS:,} for one request.")
    as_pair = predictor.stored.schema.text_pair
    for index, text in enumerate(texts):
        parts = text if as_pair and isinstance(text, list) else [text]
        if len(parts) != 1 + as_pair or not all(isinstance(part, str) for part in parts):
            raise VLGBertError(f"inputs[{index}] must be {'a list of two strings' if as_pair else 'a string'}.")
    for name, value in request.items():
        if type(value) not in _OPTIONS.get(name, ()):
            raise VLGBertError(
                f"Cannot use {name[:40]!r} as given. Beside inputs, the body may have the numbers {list(_OPTIONS)}."
            )
    predictor.predict([], **request)  # Refuses a bad option before any text is read.
    return list(map(checked, texts)), request


def build_app(
    predictor: Predictor, hosts: Collection[str] | None, token: str | None, on_shutdown: Callable[[], None]
) -> "FastAPI":
    """Return the web app: `POST /predict` and the live page, behind a `Guard`."""
    with needing_extra("serve"):
        from vlgbert.serving.page import mount_page
    from fastapi import FastAPI, Request, Response

    from vlgbert.serving.guard import Guard

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        on_shutdown()

    app = FastAPI(openapi_url=None, lifespan=lifespan)  # FastAPI's documentation pages load remote scripts.

    def reply(content: object, status: int = 200) -> Response:
        return Response(json.dumps(content), status, media_type="application/json")

    batcher = Batcher(predictor)

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        try:
            texts, options = _read_request(predictor, await request.body())
            return reply(await batcher.predict(texts, **options))
        except VLGBertError as error:
            return reply({"error": str(error)}, 400)

    app.add_middleware(Guard, hosts=hosts, token=token, body_limit=_body_limit)
    return mount_page(app, predictor, MAX_UPLOAD_BYTES)


def _body_limit(path: str) -> int:
    return MAX_REQUEST_BYTES + (0 if path == "/predict" else MAX_UPLOAD_BYTES)


def _allowed_hosts(host: str, public_hosts: Sequence[str]) -> set[str] | None:
    """Return the host names that the server answers to, or None for any name."""
    names = {*LOOPBACK, host.lower()}
    for public_host in public_hosts:
        if not (match := _HOST_NAME.fullmatch(public_host.lower())):
            raise VLGBertError(
                f"--public_host takes a host's name alone, such as models.example.com, not {public_host!r}."
            )
        names.add(match["name"] or match["address"])
    return names if public_hosts or host in LOOPBACK else None


@contextmanager
def _private_uploads() -> Iterator[None]:
    """Have Gradio keep its files in a scratch folder. It would never remove those that a killed server left."""
    chosen = os.environ.get("GRADIO_TEMP_DIR")
    with scratch_folder(chosen) as folder:
        os.environ["GRADIO_TEMP_DIR"] = str(folder)  # Gradio has no argument for it.
        try:
            yield
        finally:
            del os.environ["GRADIO_TEMP_DIR"]
            os.environ.update({} if chosen is None else {"GRADIO_TEMP_DIR": chosen})


def serve(
    model: Model,
    *,
    host: str = "127.0.0.1",
    port: int = 7860,
    public_host: str | Sequence[str] | None = None,
    token: str | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
    bf16: bool | None = None,
) -> None:
    """Serve a classifier or its export until interrupted.

    Args:
        port: The port to listen on, or 0 for any free one.
        public_host: The host names that visitors use, as behind a reverse proxy.
        token: A secret that every request must include. The default is the environment variable `VLGBERT_TOKEN`.
    """
    hosts = _allowed_hosts(host, as_list(public_host))
    token = os.environ.get("VLGBERT_TOKEN") if token is None else token
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise VLGBertError("--token or VLGBERT_TOKEN is empty, or has a space or a character outside ASCII.")
    listener, address = listen(host, port)
    with listener, ExitStack() as uploads:
        predictor = as_predictor(model, device, trust_remote_code, bf16)
        predictor.logits([])  # Refuses an encoder.
        if predictor.parses:  # An export of format 1 loads its tags on first use, when its folder may have changed.
            predictor.parse(["It works."])
        uploads.enter_context(_private_uploads())
        # After SIGTERM, uvicorn ends the process itself, so the uploads must go while it shuts down.
        app = build_app(predictor, hosts, token, on_shutdown=uploads.close)
        import uvicorn

        if token is None and (public_host or host not in LOOPBACK):
            log.warning("Anyone who can reach this server can use the model. --token makes it ask for a secret.")
        log.info(f"Serving {Path(predictor.stored.name).name} at {address}, and POST {address}/predict. Ctrl-C stops.")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])
