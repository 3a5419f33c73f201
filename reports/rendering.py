"""Render results for a terminal, for a notebook, and as a self-contained HTML page."""

from collections.abc import Mapping, Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from vlgbert.logs import visible
from vlgbert.reports import layout, terminal
from vlgbert.reports.headline import headline_scores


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
    environment.globals.update(layout=layout, headline_scores=headline_scores)
    return environment


def render(
    explanations: Sequence["Explanation"],
    overview: "Overview | None" = None,
    page: bool = True,
    evaluation: Mapping[str, object] | None = None,
    matches: Mapping[str, object] | None = None,
) -> str:
    """Return the results as HTML: a whole page, or without `page` a fragment for a notebook or the live page."""
    template = _environment().get_template("page.html" if page else "report.html")
    return template.render(explanations=explanations, overview=overview, evaluation=evaluation, matches=matches)


class Explanation(dict):
    """One result of `pipeline("text-explanation")`, which displays itself in a notebook and under `print`."""

    def to_html(self) -> str:
        return render([self])

    def _repr_html_(self) -> str:
        return render([self], page=False)

    def __str__(self) -> str:
        return terminal.explanation_view(self)


class Overview(dict):
    """A labelled file's `headline_scores`, each class's `typical_phrases`, and the most confident `errors`."""

    def to_html(self) -> str:
        return render(self["errors"], self)

    def _repr_html_(self) -> str:
        return render(self["errors"], self, page=False)

    def __str__(self) -> str:
        return terminal.overview_view(self)
