"""`vlgbert evaluate`: score a classifier on a labelled file, or a parser on a treebank."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from vlgbert.corpora.files import suffix
from vlgbert.corpora.formats import treebanks
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.corpora.tables import ReaderOptions
from vlgbert.evaluation.error_analysis import assess
from vlgbert.evaluation.treebank_scores import score_treebank
from vlgbert.inference.streaming import Model, as_predictor, read_labelled
from vlgbert.inference.writers import check_destination, text_output
from vlgbert.logs import log
from vlgbert.reports import score_plots
from vlgbert.reports.rendering import render
from vlgbert.unused_flags import check_flags


class Evaluation(dict):
    """The result that docs/evaluation.md describes. It is a dict that displays itself in a notebook."""

    def to_html(self) -> str:
        return render([], evaluation=self)

    def _repr_html_(self) -> str:
        return render([], evaluation=self, page=False)

    def plots(self) -> dict[str, str]:
        """Return the page's plots as data URLs, by title. A regressor has none."""
        if not self.get("calibration"):
            return {}
        return {
            "Calibration": _data_url(score_plots.calibration_figure(self["calibration"])),
            "Coverage": _data_url(score_plots.coverage_figure(self["coverage"])),
        }


def _data_url(figure: Figure) -> str:
    score_plots.save(figure, picture := io.BytesIO(), dpi=150)
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"


@takes_rows("file")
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
        table_flags = {
            "html": html,
            "text_column": text_column,
            "label_column": label_column,
            "sheet": sheet,
            "header": header,
        }
        check_flags(table_flags, [(True, "on a treebank", " ".join(table_flags))])
        return score_treebank(predictor, file)
    predictor.logits([])  # Refuses an encoder before the file is read.
    check_destination(html, overwrite, file, predictor.stored)
    options = ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    result = Evaluation(assess(predictor, read_labelled(predictor, file, text_column, label_column, options)))
    if html:
        with text_output(html) as page:
            page.write(result.to_html())
        log.info(f"Wrote {html}.")
    return result
