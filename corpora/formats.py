"""Numbers that keep how a spreadsheet showed them, such as 02134 or 25%, on their way to the output."""

import re


class Formatted:
    number_format: str


class _Int(int, Formatted):
    pass


class _Float(float, Formatted):
    pass


def formatted(value: object, number_format: str | None) -> object:
    if isinstance(value, bool) or not isinstance(value, int | float) or number_format in (None, "General"):
        return value
    number = _Int(value) if isinstance(value, int) else _Float(value)
    number.number_format = str(number_format)
    return number


def as_shown(value: object) -> object:
    """For a file without formats: leading zeros and percentages as text, and anything else as it is."""
    if not isinstance(value, _Int | _Float):
        return value
    if re.fullmatch("0+", value.number_format) and value == int(value):
        return f"{int(value):0{len(value.number_format)}}"
    return f"{100 * value:.12g}%" if value.number_format.endswith("%") else value
