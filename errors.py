"""The one error for a user's mistakes, and the causes that other libraries' errors give it."""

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
    """Bad input or a missing resource. The message names the cause and the fix, so no traceback is needed."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)


def hub_failure(error: BaseException) -> str | None:
    """Return why the Hub failed, or None if neither it nor the network is to blame. Libraries wrap that cause."""
    from huggingface_hub import errors

    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for link in chain:
        if isinstance(link, errors.OfflineModeIsEnabled):
            return "HF_HUB_OFFLINE is set, so the Hub was not asked."
        if status := getattr(getattr(link, "response", None), "status_code", None):
            said = " ".join((getattr(link, "server_message", None) or "").split())[:_MOST_QUOTED_CHARS]
            advice = _OUTAGE if status >= 500 else _ADVICE.get(status, "")
            return f"The Hub answered {status}{f' ({said})' if said else ''}. {advice}".rstrip()
        if isinstance(link, errors.HTTPError):  # The HTTP library's own base class. With no response, none came.
            return f"The Hub cannot be reached ({first_line(link)}). Check the network, or try again later."
    return None
