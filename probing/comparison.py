"""Compare the models' probing results, and write the comparison as JSON, a Markdown page and plots."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vlgbert.hub import folders
from vlgbert.probing.attention import ALL_WORDS
from vlgbert.probing.measures import Difference, HeadScores, Outcome, add_holm_correction, paired_difference, score

_PANELS_PER_ROW = 4


class SeedSummary(TypedDict):
    """A score's mean and standard deviation over seeds. One seed has no deviation."""

    mean: float
    deviation: float | None
    by_seed: list[float]


def _summarise(values: Sequence[float]) -> SeedSummary:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return {"mean": float(np.mean(values)), "deviation": deviation, "by_seed": list(values)}


def compare(outcomes: Mapping[str, Sequence[Outcome]], pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    """Return the models' `scores` and `curves` over seeds, and the `differences` of each (model, reference) pair."""
    results: dict[str, Any] = {"scores": {}, "differences": {}, "curves": {}}
    for model, runs in outcomes.items():
        for name in runs[0]["measures"]:
            results["scores"].setdefault(name, {})[model] = _summarise([score(run["measures"][name]) for run in runs])
        for name, curve in runs[0]["curves"].items():
            points = {x: _summarise([run["curves"][name][x] for run in runs]) for x in curve}
            results["curves"].setdefault(name, {})[model] = points
        if "attention" in runs[0]:
            results.setdefault("attention", {})[model] = runs[0]["attention"]
    for name, by_model in results["scores"].items():
        results["differences"][name] = {
            " − ".join(pair): paired_difference(*([run["measures"][name] for run in outcomes[model]] for model in pair))
            for pair in pairs
            if set(pair) <= set(by_model)
        }
    add_holm_correction([difference for row in results["differences"].values() for difference in row.values()])
    return results


def markdown_table(rows: Mapping[str, Mapping[str, str]]) -> str:
    """Return a table of the cells by row and column. Names are escaped, and cells are Markdown already."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))

    def escape(name: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&!])", r"\\\1", " ".join(name.split()))

    lines = [["", *map(escape, columns)], ["---"] * (len(columns) + 1)]
    lines += [[escape(name), *(row.get(column, "") for column in columns)] for name, row in rows.items() if row]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def score_cell(summary: SeedSummary) -> str:
    mean = f"{100 * summary['mean']:.1f}"
    return mean if summary["deviation"] is None else f"{mean} ± {100 * summary['deviation']:.1f}"


def difference_cell(difference: Difference) -> str:
    low, high = (100 * end for end in difference["interval"])
    verdict = f"**{difference['verdict']}**" if difference["corrected_p"] < 0.05 else difference["verdict"]
    return f"{100 * difference['difference']:+.1f} [{low:+.1f}, {high:+.1f}] {verdict}"


def _attention_rows(by_model: Mapping[str, Mapping[str, HeadScores]]) -> dict[str, dict[str, str]]:
    rows: dict[str, dict[str, str]] = {}
    for model, by_relation in by_model.items():
        for relation, scores in by_relation.items():
            offset = f"{scores['offset']:+d}" if scores["offset"] else "the root"
            baseline = f"{100 * scores['offset_accuracy']:.1f} ({offset})"
            row = rows.setdefault(relation, {"Words": f"{scores['words']:,}", "Fixed offset": baseline})
            layer, head = np.unravel_index(np.argmax(scores["heads"]), np.shape(scores["heads"]))
            row[model] = f"{100 * scores['heads'][layer][head]:.1f} ({layer}-{head})"
    return rows


def markdown(results: dict[str, Any]) -> str:
    """Return the report as Markdown: tables of the scores, the differences and the sizes of the data."""

    def table(part: str, cell: Callable[..., str]) -> str:
        return markdown_table(
            {name: {key: cell(value) for key, value in row.items()} for name, row in results[part].items()}
        )

    sections = ["## Scores", "Times 100: the mean over seeds ± their standard deviation.", table("scores", score_cell)]
    if any(results["differences"].values()):
        note = (
            "Paired, with 95% intervals that cover both test items and seeds. "
            "A verdict is bold if it still holds after Holm's correction for all the differences in this table."
        )
        sections += ["## Differences", note, table("differences", difference_cell)]
    if "attention" in results:
        note = (
            "The share of words whose head gets most of their attention, in the best attention head for each relation. "
            "That head's layer and number, counted from 0, follow. `results.json` has every head."
        )
        sections += ["## Attention", note, markdown_table(_attention_rows(results["attention"]))]
    sizes = {
        task: {"Size": "; ".join(f"{n:,} {what}" for what, n in counts.items())}
        for task, counts in results["data"].items()
    }
    return "\n\n".join([*sections, "## Data", markdown_table(sizes)]) + "\n"


def _panels(titles: Sequence[str], height: float) -> tuple[Figure, list[Axes]]:
    """Return a figure with a titled panel for each of `titles`, each `height` inches high."""
    rows, columns = -(-len(titles) // _PANELS_PER_ROW), min(len(titles), _PANELS_PER_ROW)
    figure = Figure(figsize=(4 * columns + 1, height * rows + 0.5), layout="constrained")
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, fontsize="medium", parse_math=False)
    return figure, panels


def _means_and_deviations(summaries: Collection[SeedSummary]) -> tuple[list[float], list[float]]:
    return [100 * summary["mean"] for summary in summaries], [
        100 * (summary["deviation"] or 0) for summary in summaries
    ]


def plot_scores(scores: dict[str, dict[str, SeedSummary]], path: Path) -> None:
    """Plot each measure in a panel, with the models' means and standard deviations."""
    figure, panels = _panels(list(scores), 0.9 + 0.25 * max(map(len, scores.values())))
    for axes, by_model in zip(panels, scores.values(), strict=True):
        means, deviations = _means_and_deviations(by_model.values())
        axes.errorbar(means, range(len(means)), xerr=deviations, fmt="o", capsize=3)
        axes.set_yticks(range(len(means)), [model[-28:] for model in by_model], parse_math=False)
        axes.set_ylim(len(means) - 0.5, -0.5)
    figure.savefig(path, dpi=90)


def plot_curves(curves: dict[str, dict[str, dict[str, SeedSummary]]], path: Path) -> None:
    """Plot each curve in a panel, with a line for each model."""
    figure, panels = _panels(list(curves), 3)
    for axes, by_model in zip(panels, curves.values(), strict=True):
        lines = [
            axes.errorbar(list(points), *_means_and_deviations(points.values()), marker=".")
            for points in by_model.values()
        ]
        names = [model[-28:].replace("$", r"\$") for model in by_model]
        axes.legend(lines, names, frameon=False, fontsize="x-small")
    figure.savefig(path, dpi=90)


def plot_attention(by_model: Mapping[str, Mapping[str, HeadScores]], path: Path) -> None:
    """Plot a heat map of each model's attention heads, by their accuracy on all words."""
    figure, panels = _panels([model[-40:] for model in by_model], 3.4)
    for axes, by_relation in zip(panels, by_model.values(), strict=True):
        image = axes.imshow(100 * np.array(by_relation[ALL_WORDS]["heads"]), vmin=0, vmax=100, origin="lower")
        axes.set(xlabel="head", ylabel="layer")
        axes.locator_params(integer=True)
    figure.colorbar(image, ax=panels, label="syntactic heads found, in per cent")
    figure.savefig(path, dpi=90)


def write_report(results: dict[str, Any], folder: Path) -> None:
    """Write `results.json`, `results.md` and the plots to `folder`."""
    folders.write_json(folder / "results.json", results)
    (folder / "results.md").write_text(markdown(results), encoding="utf-8")
    plot_scores(results["scores"], folder / "scores.png")
    if results["curves"]:
        plot_curves(results["curves"], folder / "curves.png")
    if "attention" in results:
        plot_attention(results["attention"], folder / "attention.png")
