"""Plot a classifier's confusion matrix, calibration and coverage."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from vlgbert.logs import visible

_MAX_ANNOTATED_CLASSES = 20


def confusion_figure(confusion: Sequence[Sequence[int]], labels: Sequence[str]) -> Figure:
    """Return a heat map of the confusion matrix, coloured by each cell's share of its true class."""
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
    if len(labels) <= _MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    return figure


def _percent_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.4, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, 1.05))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def calibration_figure(bins: Sequence[Mapping[str, float]]) -> Figure:
    """Return a reliability diagram: the accuracy in each bin of scores."""
    figure, axes = _percent_axes("score", "accuracy")
    scores, accuracies, rows = (
        np.array([score_bin[name] for score_bin in bins]) for name in ("score", "accuracy", "rows")
    )
    axes.plot([0, 1], [0, 1], "--", color="grey", linewidth=1, label="perfectly calibrated")
    axes.scatter(scores, accuracies, 12 + 240 * rows / rows.max(), clip_on=False, label="this model (area shows rows)")
    axes.legend(frameon=False, markerscale=0.5, loc="lower right", fontsize="small")
    return figure


def coverage_figure(levels: Sequence[Mapping[str, float]]) -> Figure:
    """Return a bar chart of the share of rows that are answered at each guaranteed precision."""
    figure, axes = _percent_axes("guaranteed precision", "rows answered")
    bars = axes.bar([f"{level['precision']:.0%}" for level in levels], [level["coverage"] for level in levels])
    axes.bar_label(bars, fmt="{:.0%}")
    return figure


def save(figure: Figure, target: Path | IO[bytes], dpi: int = 100) -> None:
    """Write a figure as PNG, without warning of characters that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(target, format="png", dpi=dpi)
