"""Label a visitor's table, and keep its name and its content out of the server's log."""

import logging
from contextvars import ContextVar
from pathlib import Path

from vlgbert.errors import VLGBertError
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.streaming import predict
from vlgbert.logs import log

_KEPT_EXTENSIONS = (".xlsx", ".tsv", ".jsonl")
# While a thread labels an upload, its log records are collected here and not logged.
_upload_records: ContextVar[list[logging.LogRecord] | None] = ContextVar("upload_records", default=None)


def _divert_upload_records(record: logging.LogRecord) -> bool:
    records = _upload_records.get()
    if records is not None:
        records.append(record)
    return records is None


log.addFilter(_divert_upload_records)


def label_upload(
    predictor: Predictor, upload: Path, folder: Path, text_column: str | None, min_score: float | None
) -> tuple[Path, list[str]]:
    """Write a labelled copy of the upload into `folder`, and return its path and the warnings for the visitor.

    The readers' messages name the file and may quote its cells, so they go to the visitor alone, without the
    server's paths.
    """
    output = folder / f"{upload.stem}-labelled{upload.suffix if upload.suffix in _KEPT_EXTENSIONS else '.csv'}"

    def without_paths(message: str) -> str:
        return message.replace(str(upload), upload.name).replace(str(output), output.name)

    records: list[logging.LogRecord] = []
    token = _upload_records.set(records)
    try:
        predict(predictor, upload, output_file=output, keep_columns=True, text_column=text_column, min_score=min_score)
    except VLGBertError as error:
        raise VLGBertError(without_paths(str(error))) from error
    finally:
        _upload_records.reset(token)
    log.info("Labelled an uploaded table.")
    return output, [without_paths(record.getMessage()) for record in records if record.levelno >= logging.WARNING]
