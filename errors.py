"""The exception for a user's mistakes, and helpers that describe other libraries' errors."""

from collections.abc import Iterator
from contextlib import contextmanager

_ADVICE = {
    401: "The token is missing or invalid, or the name is wrong. See `hf auth login`.",
    402: "The account needs a paid plan for this, as it does for a Gradio Space.",
    403: "The token has no permission for this, or the repository is gated.",
    404: "The repository or its revision does not exist, or it is private.",
    429: "There were too many requests. Try again later.",
}
_OUTAGE = "The Hub is having trouble. Try again later."
_MOST_QUOTED_CHARS = 300


class VLGBertError(ValueError):
    """Raised for bad input or a missing resource. The message gives the cause and the fix, without a traceback."""


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Turn a missing package into an error that names the optional dependencies to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise VLGBertError(f'This needs the package {error.name}. In a clone: pip install -e ".[{extra}]"') from error


def first_line(error: BaseException) -> str:
    """Return the first non-empty line of an error's message, or else the name of its class."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)


def hub_failure(error: BaseException) -> str | None:
    """Return why a request to the Hub failed, or None if neither the Hub nor the network caused the error.

    Libraries wrap the original error in their own, so the whole chain of causes is searched.
    """
    from huggingface_hub import errors

    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for link in chain:
        if isinstance(link, errors.OfflineModeIsEnabled):
            return "HF_HUB_OFFLINE is set, so the Hub was not asked."
        if status := getattr(getattr(link, "response", None), "status_code", None):
            detail = " ".join((getattr(link, "server_message", None) or "").split())[:_MOST_QUOTED_CHARS]
            advice = _OUTAGE if status >= 500 else _ADVICE.get(status, "")
            return f"The Hub answered {status}{f' ({detail})' if detail else ''}. {advice}".rstrip()
        if isinstance(link, errors.HTTPError):  # The HTTP library's base class. Here, no response arrived.
            return f"The Hub cannot be reached ({first_line(link)}). Check the network, or try again later."
    return None
