"""`vlgbert export`, which may first train a shallower model."""

import random
from itertools import islice
from pathlib import Path

from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list
from vlgbert.corpora.tables import ReaderOptions, check_options
from vlgbert.errors import VLGBertError
from vlgbert.exporting.writing import MOST_CHECKED_TEXTS, check_texts, file_texts, load_source, write_export
from vlgbert.hub import folders
from vlgbert.inference.predictor import Predictor
from vlgbert.logs import log
from vlgbert.unused_flags import check_flags

_FEWEST_TEXTS, _MOST_TEXTS = 50, 200_000


def export(
    model: str | Path,
    output_dir: str | Path,
    *,
    int8: bool = False,
    check_file: str | Path | None = None,
    text_column: str | list[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    overwrite: bool = False,
    layers: int | None = None,
    train_file: str | Path | None = None,
    max_steps: int | None = None,
) -> dict[str, float]:
    """Write `model.onnx`, with the tokenizer and configuration, and return how far it is from its source.

    Args:
        int8: Quantise the matrix products.
        check_file: Compare on this file's first 1,000 texts, in place of built-in or held-out ones.
        layers: First distil the model into this many narrower layers, on the texts of `train_file`.
        max_steps: Of that training. By default five epochs, but from 200 to 1,500 steps.
    """
    if (layers is None) != (train_file is None) or max_steps is not None and (layers is None or max_steps < 1):
        raise VLGBertError("--layers and --train_file go together, and --max_steps, from 1, needs both.")
    check_flags({"text_column": text_column}, [(not (check_file or train_file), "without a file", "text_column")])
    options = ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    check_options([file for file in (check_file, train_file) if file], options)
    with folders.claimed(output_dir, overwrite, inputs=[model]):
        source, columns = load_source(model), as_list(text_column)
        checked = check_texts(source, check_file, columns, options)
        if layers is None or train_file is None:
            return write_export(source, output_dir, int8, checked)
        from vlgbert.exporting.distilling import distil

        if not source.stored.is_ours:
            raise VLGBertError(f"--layers needs a VLG-BERT, and {model} is a {source.stored.architecture}.")
        if not 0 < layers < (depth := source.config.num_hidden_layers):
            raise VLGBertError(f"{model} has {depth} layers, so --layers must be from 1 to {depth - 1}.")
        texts = _training_texts(source, train_file, columns, options)
        checked = checked if check_file else texts[: min(MOST_CHECKED_TEXTS, len(texts) // 10)]
        held_out = set(checked)
        if not (texts := [text for text in texts if text not in held_out]):
            raise VLGBertError(f"All the texts of {train_file} are in --check_file too. Leave that flag out.")
        log.info(f"Distilling {depth} layers into {layers} on {len(texts):,} texts; {len(checked):,} are held out.")
        return write_export(source, output_dir, int8, checked, distil(source, texts, layers, max_steps), texts)


def _training_texts(source: Predictor, file: str | Path, columns: list[str], options: ReaderOptions) -> list[Text]:
    read = list(islice(file_texts(source, file, columns, options), _MOST_TEXTS + 1))
    if len(read) > _MOST_TEXTS:
        log.warning(f"Only the first {_MOST_TEXTS:,} texts of {file} are read.")
    texts = [text for text in dict.fromkeys(read[:_MOST_TEXTS]) if "".join(text).strip()]
    if len(texts) < _FEWEST_TEXTS:
        raise VLGBertError(
            f"{file} has {len(texts)} different texts, and distilling needs {_FEWEST_TEXTS}; thousands are better. "
            "They need no labels."
        )
    return random.Random(0).sample(texts, len(texts))
