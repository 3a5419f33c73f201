"""Finish labelling: fine-tune a classifier, and write the inbox with a label on each row."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vlgbert.classification.finetune import finetune
from vlgbert.corpora.columns import join_text
from vlgbert.corpora.examples import plain_form
from vlgbert.corpora.records import Record
from vlgbert.corpora.tasks import SINGLE_LABEL
from vlgbert.errors import VLGBertError
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.writers import write_beside_input, write_rows
from vlgbert.labelling.active_learning import ActiveLearner
from vlgbert.labelling.inbox import Inbox
from vlgbert.logs import progress

CLASSIFIER, TRAINING_FILE = "classifier", "train.jsonl"
_OUTPUT_COLUMNS = ["label", "labelled_by", "score", "guaranteed", "reason"]


def finish(
    learner: ActiveLearner, inbox: Inbox, output_file: Path, precision: float, **settings: Any
) -> dict[str, Any]:
    """Train a classifier beside `output_file`, label the inbox into that file, and return a summary.

    `settings` go to `finetune`.
    """
    if not learner.fit or not learner.labels:
        raise VLGBertError("Label some texts first. A classifier needs two classes.")
    folder, classes = output_file.parent, learner.fit.classes
    write_rows(_training_rows(learner, inbox), folder / TRAINING_FILE, [])
    scores = finetune(
        folder / CLASSIFIER,
        train_file=folder / TRAINING_FILE,
        classes_file=[{"name": name, "description": learner.store.classes[name]} for name in classes],  # type: ignore[arg-type]
        text_column=inbox.text_columns,
        label_column="label",
        sample_column="random_sample",
        problem_type=SINGLE_LABEL,
        minus_one="class",
        overwrite=True,
        **settings,
    )
    results = list(_labelled(learner, inbox, Predictor(folder / CLASSIFIER), precision))
    cells = (row for _, row in inbox.rows)
    write_beside_input(zip(cells, results, strict=True), inbox.table, output_file, _OUTPUT_COLUMNS)
    return {
        "classifier": str(folder / CLASSIFIER),
        "output_file": str(output_file),
        "rows": len(results),
        "by_person": sum(result["labelled_by"] == "person" for result in results),
        "by_model": sum(result["labelled_by"] == "model" for result in results),
        "precision": precision,
        "guaranteed": sum(bool(result.get("guaranteed")) for result in results),
        "scores": scores,
    }


def _training_rows(learner: ActiveLearner, inbox: Inbox) -> Iterator[Record]:
    """Yield each different text under the inbox's own columns, which the classifier will then look for."""
    cells = {
        plain_form(text): {column: join_text(inbox.table, line, row, [column]) for column in inbox.text_columns}
        for (line, row), text in zip(inbox.rows, inbox.texts, strict=True)
    }
    for index, text in enumerate(learner.texts):
        own_cells = cells.get(plain_form(text), {inbox.text_columns[0]: text})
        yield {**own_cells, "label": learner.answers.get(index), "random_sample": index < learner.sample_size}


def _labelled(learner: ActiveLearner, inbox: Inbox, predictor: Predictor, precision: float) -> Iterator[Record]:
    """Yield each row's values for the output columns."""
    by_person = learner.store.answers()
    is_open = [by_person.get(plain_form(text)) is None for text in inbox.texts]
    open_texts = [text for text, wanted in zip(inbox.texts, is_open, strict=True) if wanted]
    predictions = iter(list(progress(predictor.stream(open_texts, 1, precision=precision), "Predicting", "rows")))
    for text, wanted in zip(inbox.texts, is_open, strict=True):
        if not wanted:
            yield {"label": by_person[plain_form(text)], "labelled_by": "person"}
        elif (prediction := next(predictions))["top"]:
            is_guaranteed, reason = prediction["label"] is not None, prediction.get("reason")
            yield {**prediction["top"][0], "labelled_by": "model", "guaranteed": is_guaranteed, "reason": reason}
        else:
            yield {"label": None, "labelled_by": None, "reason": prediction["reason"]}
