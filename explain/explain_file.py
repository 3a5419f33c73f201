"""`vlgbert explain` on a file: each row's explanation, or an overview where the rows have labels."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from vlgbert.corpora.columns import has_label_column
from vlgbert.corpora.files import as_list
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.errors import VLGBertError
from vlgbert.explain.methods import check_request, explain_one, with_similar_rows
from vlgbert.explain.overview import build_overview
from vlgbert.inference.streaming import Model, as_predictor, labelled_for, open_for, row_texts
from vlgbert.logs import log, progress
from vlgbert.reports.rendering import Explanation, Overview


@takes_rows("file")
def explain_file(
    model: Model,
    file: str | Path,
    *,
    label: str | int | None = None,
    method: str = "relevance",
    steps: int = 20,
    overview: bool | None = None,
    max_rows: int = 300,
    text_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
) -> list[Explanation] | Overview:
    """Explain a file's first `max_rows` rows, or return an overview if the file has labels.

    An overview takes its typical phrases from `max_rows` rows. `overview` forces or prevents one. The other arguments
    are those of `explain_texts` and `predict`.
    """
    if max_rows < 1:
        raise VLGBertError("--max_rows must be at least 1.")
    predictor = as_predictor(model)
    check_request(predictor, label, method, steps)
    table = open_for(
        predictor,
        file,
        [*as_list(text_column), *as_list(label_column)],
        sheet=sheet,
        header=header,
        file_format=file_format,
    )
    explain = with_similar_rows(predictor, partial(explain_one, predictor, label=label, method=method, steps=steps))
    can_summarise = predictor.stored.schema.task.is_exclusive and label is None
    if (overview or label_column) and not can_summarise:
        raise VLGBertError("An overview needs a single-label classifier, and no --label.")
    if overview is None:
        overview = can_summarise and (bool(label_column) or has_label_column(table))
    if overview:
        return build_overview(predictor, labelled_for(predictor, table, text_column, label_column), explain, max_rows)
    rows = list(islice(row_texts(predictor, table, text_column), max_rows + 1))
    if len(rows) > max_rows:
        log.warning(f"{table.source}: explaining the first {max_rows:,} rows only; see --max_rows.")
    return [Explanation(explain(row.text), line=row.line) for row in progress(rows[:max_rows], "Explaining", "rows")]
