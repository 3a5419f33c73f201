"""The picture that a pretraining run leaves beside its model."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

_PANELS = {
    "Loss": (
        *("loss", "task_loss", "relation_loss", "masked_word_loss", "eval_masked_word_loss"),
        *("distillation_loss", "visual_loss", "word_space_loss"),
    ),
    "Violation, |A - M|² per word": ("violation",),
    "Multipliers, |λ|": ("multiplier_norm",),
    "Attachment": ("uas", "eval_uas", "eval_las"),
}


def plot_pretraining(history: Sequence[dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(2, 2).flat, _PANELS.items(), strict=True):
        for name in names:
            if points := [(entry["step"], entry[name]) for entry in history if name in entry]:
                is_sparse = name.startswith("eval_") or len(points) == 1
                axes.plot(*zip(*points, strict=True), "o-" if is_sparse else "-", label=name)
        axes.set(title=title, xlabel="step")
        if axes.lines:
            axes.legend(frameon=False)
    figure.savefig(path, dpi=100)
