"""Pictures of a classifier's scores."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vlgbert.logs import visible

_MOST_ANNOTATED_CLASSES = 20


def confusion_figure(confusion: Sequence[Sequence[int]], labels: Sequence[str]) -> Figure:
    counts = np.array(confusion)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    side = min(4 + 0.3 * len(labels), 24)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the true class")
    names = [label if len(label) <= 24 else f"{label[:23]}…" for label in map(visible, labels)]
    # A label with two dollar signs is text, not a formula.
    axes.set_xticks(range(len(labels)), names, rotation=45, ha="right", parse_math=False)
    axes.set_yticks(range(len(labels)), names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true")
    if len(labels) <= _MOST_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    return figure


def _shares(across: str, up: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.4, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=across, ylabel=up, ylim=(0, 1.05))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def calibration_figure(bins: Sequence[Mapping[str, float]]) -> Figure:
    figure, axes = _shares("score", "share that is right")
    scores, accuracies, rows = (np.array([own[name] for own in bins]) for name in ("score", "accuracy", "rows"))
    axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1, label="honest")
    axes.scatter(scores, accuracies, 12 + 240 * rows / rows.max(), clip_on=False, label="this model; area is rows")
    axes.legend(frameon=False, markerscale=0.5, loc="lower right", fontsize="small")
    return figure


def coverage_figure(levels: Sequence[Mapping[str, float]]) -> Figure:
    figure, axes = _shares("share of answers that must be right", "rows answered")
    bars = axes.bar([f"{level['precision']:.0%}" for level in levels], [level["coverage"] for level in levels])
    axes.bar_label(bars, fmt="{:.0%}")
    return figure


def save(figure: Figure, target: Path | IO[bytes], dpi: int = 100) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(target, format="png", dpi=dpi)
