"""Render results for a terminal, for a notebook, and as a self-contained HTML page."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from vlgbert.logs import visible
from vlgbert.reports import layout, terminal
from vlgbert.reports.headline import headline_scores
from vlgbert.reports.relation_names import plain_name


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
    environment.globals.update(layout=layout, headline_scores=headline_scores, plain_name=plain_name, name=_class_name)
    return environment


def _class_name(name: str) -> Markup:
    """Return a class's name as HTML that may wrap after an underscore or a slash, as it would at a space."""
    return Markup("<bdi>{}</bdi>").format(Markup("<wbr>").join(re.split("(?<=[_/])", visible(name))))


def render_part(template: str, **content: object) -> str:
    """Return one of the templates as HTML."""
    return _environment().get_template(template).render(**content)


def render(
    explanations: Sequence["Explanation"],
    overview: "Overview | None" = None,
    page: bool = True,
    evaluation: Mapping[str, object] | None = None,
    matches: Mapping[str, object] | None = None,
    is_live: bool = False,
) -> str:
    """Return the results as HTML: a whole page, or without `page` a fragment for a notebook or the live page.

    Args:
        is_live: Make each label a button, for a page that can explain another.
    """
    results = {"explanations": explanations, "overview": overview, "evaluation": evaluation, "matches": matches}
    return render_part("page.html" if page else "report.html", **results, is_live=is_live)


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
