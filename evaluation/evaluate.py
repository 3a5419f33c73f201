"""`vlgbert evaluate`: a classifier's assessment on a labelled file, as data and as a page; or a parser's."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from vlgbert.corpora.files import as_list, suffix
from vlgbert.corpora.formats import treebanks
from vlgbert.evaluation.error_analysis import assess
from vlgbert.evaluation.treebank_scores import score_treebank
from vlgbert.inference.streaming import Model, as_predictor, labelled_for, open_for
from vlgbert.inference.writers import check_destination, text_output
from vlgbert.logs import log
from vlgbert.reports import score_plots
from vlgbert.reports.rendering import render
from vlgbert.unused_flags import check_flags

_MOST_PLOTTED_CLASSES = 30


class Evaluation(dict):
    """Plain data, which docs/evaluation.md describes. It shows itself in a notebook."""

    def to_html(self) -> str:
        return render([], evaluation=self)

    def _repr_html_(self) -> str:
        return render([], evaluation=self, page=False)

    def headline(self) -> dict[str, Any]:
        """Return the scores to show people: on a training file, those out of fold."""
        return self.get("out_of_fold") or self

    def is_in_sample(self) -> bool:
        """Return whether even those come from rows that the model has learnt."""
        return "out_of_fold" in self and not self["out_of_fold"]

    def pictures(self) -> dict[str, str]:
        """Each plot's title, and the plot as a data address."""
        figures, scores = {}, self.headline()
        if self.get("calibration"):
            figures["Are the scores honest?"] = score_plots.calibration_figure(self["calibration"])
            figures["How much can it answer?"] = score_plots.coverage_figure(self["coverage"])
        if 0 < len(scores.get("confusion", ())) <= _MOST_PLOTTED_CLASSES:
            figures["Confusion matrix"] = score_plots.confusion_figure(scores["confusion"], list(scores["per_class"]))
        return {title: _as_address(figure) for title, figure in figures.items()}


def _as_address(figure: Figure) -> str:
    score_plots.save(figure, picture := io.BytesIO(), dpi=150)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"


def evaluate(
    model: Model,
    file: str | Path,
    *,
    html: str | Path | None = None,
    text_column: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    trust_remote_code: bool = False,
    bf16: bool | None = None,
) -> dict[str, Any]:
    """Score a classifier on a labelled file, and find the rows whose label is probably wrong.

    On CoNLL-U, score its parser instead.

    Args:
        html: Also write one self-contained page here.
    """
    check_flags({"overwrite": overwrite}, [(not html, "without --html", "overwrite")])
    predictor = as_predictor(model, device, trust_remote_code, bf16)
    if suffix(file) in treebanks.SUFFIXES and not file_format:
        given = {
            "html": html,
            "text_column": text_column,
            "label_column": label_column,
            "sheet": sheet,
            "header": header,
        }
        check_flags(given, [(True, "on a treebank", " ".join(given))])
        return score_treebank(predictor, file)
    predictor.logits([])  # Refuses an encoder before the file is read.
    check_destination(html, overwrite, file, predictor.stored)
    table = open_for(
        predictor,
        file,
        [*as_list(text_column), *as_list(label_column)],
        needs_labels=True,
        sheet=sheet,
        header=header,
        file_format=file_format,
    )
    result = Evaluation(assess(predictor, labelled_for(predictor, table, text_column, label_column)))
    if html:
        with text_output(html) as page:
            page.write(result.to_html())
        log.info(f"Wrote {html}.")
    return result
