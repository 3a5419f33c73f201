"""Extract the visible text from a cell that holds HTML, such as a helpdesk's mail."""

import re

# This does not match a text that only mentions a tag, or uses one to stress a word.
_HTML = re.compile(
    r"\A<[a-z!?].*</(div|span|font|table|[uo]l|h\d|blockquote|style|pre)>|\A<(!doctype html|(html|p)[\s>])"
    r"|</(html|body|p)>|<a\s+href=[^<]*</a>|\S</div>\s*(<|\Z)|<br\s*/>|\S<br>|<br>\S",
    re.IGNORECASE | re.DOTALL,
)


def visible_text(text: str) -> str:
    """Return what a browser would show of HTML, line by line, and any other text as it is."""
    if "<" not in text or not _HTML.search(text):
        return text
    from inscriptis import get_text

    return "\n".join(filter(None, (" ".join(line.split()) for line in get_text(text).splitlines())))
