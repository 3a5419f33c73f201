"""Plot the losses and scores of a pretraining run."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

_PANELS = {
    "Loss": (
        *("loss", "task_loss", "relation_loss", "tag_loss", "masked_word_loss", "eval_masked_word_loss"),
        *("distillation_loss", "visual_loss", "word_space_loss", "contrastive_loss", "eval_contrastive_loss"),
        *("visual_word_loss", "alignment_loss", "eval_alignment_loss"),
    ),
    "Violation, |A - M|² per word": ("violation",),
    "Multipliers, |λ|": ("multiplier_norm",),
    "Attachment": ("uas", "eval_uas", "eval_las"),
    "Tags and lemmas": ("eval_upos", "eval_xpos", "eval_feats", "eval_lemmas"),
    "Matching": ("alignment_accuracy", "eval_alignment_accuracy", "eval_recall_at_1", "eval_recall_at_10"),
}


def plot_pretraining(history: Sequence[dict[str, float]], path: Path) -> None:
    """Write a plot of the Trainer's log history, with a panel for each kind of figure that it holds."""
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    logged = {name for entry in history for name in entry}
    panels = {title: names for title, names in _PANELS.items() if logged.intersection(names)}
    for number, (title, names) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(min(2, len(panels)), math.ceil(len(panels) / 2), number)
        for name in names:
            if points := [(entry["step"], entry[name]) for entry in history if name in entry]:
                is_sparse = name.startswith("eval_") or len(points) == 1
                axes.plot(*zip(*points, strict=True), "o-" if is_sparse else "-", label=name)
        axes.set(title=title, xlabel="step")
        axes.legend(frameon=False, fontsize="x-small")
    figure.savefig(path, dpi=100)
