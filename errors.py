"""The one error for a user's mistakes."""


class VLGBertError(ValueError):
    """Bad input or a missing resource. The message names the cause and the fix, so no traceback is needed."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error."""
    return next((line.strip() for line in str(error).splitlines() if line.strip()), type(error).__name__)
