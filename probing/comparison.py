"""From each model's outcomes to a comparison: JSON, a Markdown page and plots."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vlgbert.hub import folders
from vlgbert.probing.measures import Difference, Outcome, correct_together, paired_difference, score

_PANELS_PER_ROW = 4


class Spread(TypedDict):
    mean: float
    deviation: float | None
    by_seed: list[float]


def _spread(values: Sequence[float]) -> Spread:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "deviation": deviation, "by_seed": list(values)}


def compare(outcomes: Mapping[str, Sequence[Outcome]], pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Each model's scores and curves over its seeds, and for each (model, reference) of `pairs` the differences."""
    results: dict[str, Any] = {"scores": {}, "differences": {}, "curves": {}}
    for model, runs in outcomes.items():
        for name in runs[0]["measures"]:
            results["scores"].setdefault(name, {})[model] = _spread([score(run["measures"][name]) for run in runs])
        for name, curve in runs[0]["curves"].items():
            points = {place: _spread([run["curves"][name][place] for run in runs]) for place in curve}
            results["curves"].setdefault(name, {})[model] = points
    for name, by_model in results["scores"].items():
        results["differences"][name] = {
            " − ".join(pair): paired_difference(*([run["measures"][name] for run in outcomes[model]] for model in pair))
            for pair in pairs
            if set(pair) <= set(by_model)
        }
    correct_together([found for row in results["differences"].values() for found in row.values()])
    return results


def _table(rows: Mapping[str, Mapping[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))

    def plain(name: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&!])", r"\\\1", " ".join(name.split()))

    lines = [["", *map(plain, columns)], ["---"] * (len(columns) + 1)]
    lines += [[plain(name), *(row.get(column, "") for column in columns)] for name, row in rows.items() if row]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _score_cell(spread: Spread) -> str:
    return f"{100 * spread['mean']:.1f}" + (
        "" if spread["deviation"] is None else f" ± {100 * spread['deviation']:.1f}"
    )


def _difference_cell(found: Difference) -> str:
    low, high = (100 * end for end in found["interval"])
    verdict = f"**{found['verdict']}**" if found["corrected_p"] < 0.05 else found["verdict"]
    return f"{100 * found['difference']:+.1f} [{low:+.1f}, {high:+.1f}] {verdict}"


def markdown(results: dict[str, Any]) -> str:
    def table(part: str, cell: Callable[..., str]) -> str:
        return _table({name: {key: cell(value) for key, value in row.items()} for name, row in results[part].items()})

    sections = ["## Scores", "Times 100: the mean over seeds ± their standard deviation.", table("scores", _score_cell)]
    if any(results["differences"].values()):
        note = (
            "Paired, with 95% intervals that cover both test items and seeds. "
            "A verdict is bold if it still holds after Holm's correction for all the differences in this table."
        )
        sections += ["## Differences", note, table("differences", _difference_cell)]
    sizes = {
        task: {"Size": "; ".join(f"{n:,} {what}" for what, n in counts.items())}
        for task, counts in results["data"].items()
    }
    return "\n\n".join([*sections, "## Data", _table(sizes)]) + "\n"


def _panels(titles: Sequence[str], height: float) -> tuple[Figure, list[Axes]]:
    rows, columns = -(-len(titles) // _PANELS_PER_ROW), min(len(titles), _PANELS_PER_ROW)
    figure = Figure(figsize=(4 * columns + 1, height * rows + 0.5), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, fontsize="medium", parse_math=False)
    return figure, panels


def _means_and_deviations(spreads: Collection[Spread]) -> tuple[list[float], list[float]]:
    return [100 * spread["mean"] for spread in spreads], [100 * (spread["deviation"] or 0) for spread in spreads]


def plot_scores(scores: dict[str, dict[str, Spread]], path: Path) -> None:
    figure, panels = _panels(list(scores), 0.9 + 0.25 * max(map(len, scores.values())))
    for axes, by_model in zip(panels, scores.values(), strict=True):
        means, deviations = _means_and_deviations(by_model.values())
        axes.errorbar(means, range(len(means)), xerr=deviations, fmt="o", capsize=3)
        axes.set_yticks(range(len(means)), [model[-28:] for model in by_model], parse_math=False)
        axes.set_ylim(len(means) - 0.5, -0.5)
    figure.savefig(path, dpi=90)


def plot_curves(curves: dict[str, dict[str, dict[str, Spread]]], path: Path) -> None:
    figure, panels = _panels(list(curves), 3)
    for axes, by_model in zip(panels, curves.values(), strict=True):
        lines = [
            axes.errorbar(list(points), *_means_and_deviations(points.values()), marker=".")
            for points in by_model.values()
        ]
        names = [model[-28:].replace("$", r"\$") for model in by_model]
        axes.legend(lines, names, frameon=False, fontsize="x-small")
    figure.savefig(path, dpi=90)


def write_report(results: dict[str, Any], folder: Path) -> None:
    folders.write_json(folder / "results.json", results)
    (folder / "results.md").write_text(markdown(results), encoding="utf-8")
    plot_scores(results["scores"], folder / "scores.png")
    if results["curves"]:
        plot_curves(results["curves"], folder / "curves.png")
