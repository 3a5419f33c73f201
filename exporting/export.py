"""`vlgbert export`: write a model as ONNX, optionally after distilling it into fewer layers or none."""

import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch

from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list, suffix
from vlgbert.corpora.formats import treebanks
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.corpora.tables import ReaderOptions, check_options
from vlgbert.errors import VLGBertError, needing_extra
from vlgbert.exporting.distilling import distil
from vlgbert.exporting.static import distil_static
from vlgbert.exporting.verifying import BUILT_IN_TEXTS
from vlgbert.exporting.writing import write_export
from vlgbert.hub import folders
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.streaming import open_for, row_texts
from vlgbert.logs import log
from vlgbert.syntax.conll2018 import read_passages
from vlgbert.unused_flags import check_flags

_MIN_TRAINING_TEXTS, _MAX_TRAINING_TEXTS = 50, 200_000
_MAX_CHECK_TEXTS = 1000
_MAX_ONNX_BYTES = 2**31


@takes_rows("check_file", "train_file")
def export(
    model: str | Path,
    output_dir: str | Path,
    *,
    int8: bool = False,
    plain: bool = False,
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
    """Write `model.onnx` with its tokenizer and configuration, and return how closely it matches the source model.

    Args:
        int8: Whether to quantise the matrix products.
        plain: Write only the classifier, in forms that need no custom code: a graph of standard operators, and weights
            for sentence-transformers.
        check_file: Compare the two on this file's first 1,000 texts, instead of on built-in or held-out texts.
        layers: First distil the model into this many narrower layers, on the texts of `train_file`. With 0, the
            student is a classifier of static embeddings.
        max_steps: The steps of distillation. The default depends on the number of texts.
    """
    if (layers is None) != (train_file is None):
        raise VLGBertError("--layers and --train_file go together: give both or neither.")
    if max_steps is not None and (layers is None or max_steps < 1):
        raise VLGBertError("--max_steps needs --layers and --train_file, and must be at least 1.")
    if layers == 0 and (int8 or plain):
        raise VLGBertError("--layers 0 takes neither --int8 nor --plain. Its graph is small and standard already.")
    check_flags({"text_column": text_column}, [(not (check_file or train_file), "without a file", "text_column")])
    options = ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    check_options([file for file in (check_file, train_file) if file], options)
    with folders.claimed(output_dir, overwrite, inputs=[model]):
        source, columns = _load_source(model), as_list(text_column)
        if (plain or layers == 0) and not source.classifies:
            raise VLGBertError(f"{'--plain' if plain else '--layers 0'} keeps only labels, and {model} has none.")
        check_texts = _check_texts(source, check_file, columns, options)
        if layers is None or train_file is None:
            return write_export(source, output_dir, check_texts, int8, plain)
        if not source.stored.is_ours:
            raise VLGBertError(f"--layers needs a VLG-BERT model, but {model} is a {source.stored.architecture} model.")
        if not 0 <= layers < (depth := source.config.num_hidden_layers):
            raise VLGBertError(f"{model} has {depth} layers, so --layers must be from 0 to {depth - 1}.")
        texts = _training_texts(source, train_file, columns, options)
        if not check_file:
            check_texts = texts[: min(_MAX_CHECK_TEXTS, len(texts) // 10)]
        held_out = set(check_texts)
        if not (texts := [text for text in texts if text not in held_out]):
            raise VLGBertError(f"All the texts of {train_file} are in --check_file too. Leave that flag out.")
        log.info(f"Distilling {depth} layers into {layers} on {len(texts):,} texts; {len(check_texts):,} are held out.")
        student = distil(source, texts, layers, max_steps) if layers else distil_static(source, texts, max_steps)
        return write_export(source, output_dir, check_texts, int8, plain, student, texts)


def _load_source(model: str | Path) -> Predictor:
    """Load the model in fp32 on the CPU, and refuse one that cannot be exported."""
    with needing_extra("onnx"):
        import onnxscript  # noqa: F401  # torch would ask for it only once the work is under way.

        import vlgbert.exporting.graph  # noqa: F401
    source = Predictor(model, device="cpu", bf16=False)
    source.model.float()
    if not source.classifies and not source.parses and "visual" not in source.stored.heads:
        raise VLGBertError(f"{model} has no classifier, syntax head or visual head, so there is nothing to export.")
    if torch.float32.itemsize * source.model.num_parameters() >= _MAX_ONNX_BYTES:
        raise VLGBertError(f"{model} has over 2 GB of weights, which is the limit for an export.")
    return source


def _file_texts(source: Predictor, file: str | Path, columns: list[str], options: ReaderOptions) -> Iterator[Text]:
    """Return the texts of a table, a text file or a treebank."""
    if suffix(file) in treebanks.SUFFIXES:
        return (text.strip() for text, _ in read_passages(file))
    return (row.text for row in row_texts(source, open_for(source, file, columns, **options), columns))


def _check_texts(source: Predictor, file: str | Path | None, columns: list[str], options: ReaderOptions) -> list[Text]:
    """Return the texts on which to compare the export with its source."""
    if file is None:
        return [(text, text[::-1]) if source.stored.schema.text_pair else text for text in BUILT_IN_TEXTS]
    if texts := list(islice(_file_texts(source, file, columns, options), _MAX_CHECK_TEXTS)):
        return texts
    raise VLGBertError(f"{file} holds no texts to check the export on.")


def _training_texts(source: Predictor, file: str | Path, columns: list[str], options: ReaderOptions) -> list[Text]:
    """Return the file's distinct, non-empty texts, shuffled."""
    texts = list(islice(_file_texts(source, file, columns, options), _MAX_TRAINING_TEXTS + 1))
    if len(texts) > _MAX_TRAINING_TEXTS:
        log.warning(f"Only the first {_MAX_TRAINING_TEXTS:,} texts of {file} are read.")
    texts = [text for text in dict.fromkeys(texts[:_MAX_TRAINING_TEXTS]) if "".join(text).strip()]
    if len(texts) < _MIN_TRAINING_TEXTS:
        raise VLGBertError(
            f"{file} has {len(texts)} different texts. Distilling needs at least {_MIN_TRAINING_TEXTS}, and thousands "
            "are better. They need no labels."
        )
    return random.Random(0).sample(texts, len(texts))
