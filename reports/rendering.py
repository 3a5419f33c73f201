"""Results that show themselves: in a terminal, in a notebook, and as one self-contained page."""

from collections.abc import Mapping, Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from vlgbert.logs import visible
from vlgbert.reports import layout, terminal


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("vlgbert.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.globals.update(layout=layout)
    return environment


def render(
    explanations: Sequence["Explanation"],
    overview: "Overview | None" = None,
    page: bool = True,
    evaluation: Mapping[str, object] | None = None,
    matches: Mapping[str, object] | None = None,
) -> str:
    template = _environment().get_template("page.html" if page else "report.html")
    return template.render(explanations=explanations, overview=overview, evaluation=evaluation, matches=matches)


class Explanation(dict):
    """The plain data of `pipeline("text-explanation")`. `print` gives the terminal view."""

    def to_html(self) -> str:
        return render([self])

    def _repr_html_(self) -> str:
        return render([self], page=False)

    def __str__(self) -> str:
        return terminal.explanation_view(self)


class Overview(dict):
    """`rows`, `accuracy`, `labels`, `confusion`, `typical_phrases`, and the most confident `errors`, explained."""

    def to_html(self) -> str:
        return render(self["errors"], self)

    def _repr_html_(self) -> str:
        return render(self["errors"], self, page=False)

    def __str__(self) -> str:
        return terminal.overview_view(self)
