"""`vlgbert predict`, `parse` and `embed`: stream a file through a model."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, tee
from pathlib import Path
from typing import NamedTuple, Unpack

from vlgbert.corpora import documents, tables
from vlgbert.corpora.columns import KNOWN_NAMES, find_text_columns
from vlgbert.corpora.examples import Examples, Text, read_like, text_of
from vlgbert.corpora.files import STANDARD_INPUT, as_list, chunks, read_lines, suffix
from vlgbert.corpora.formats import treebanks
from vlgbert.corpora.formats.hub_datasets import hub_table, load_hub_dataset
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.corpora.records import Record, Table
from vlgbert.errors import VLGBertError
from vlgbert.inference.predictor import Predictor, Space
from vlgbert.inference.writers import check_destination, text_output, write_beside_input, write_rows, write_vectors
from vlgbert.logs import log, progress
from vlgbert.parsing_vlgbert import ParsedSentence
from vlgbert.unused_flags import Rule, changed_arguments, check_flags

_COST_PER_CHAR = 3  # Parsed text takes more memory than its characters, so fewer of them fit in a chunk.
Model = str | Path | Predictor


class RowText(NamedTuple):
    """A row's text, with all its cells and the line that it starts on."""

    text: Text
    cells: Record
    line: int


def as_predictor(
    model: Model, device: str | None = None, trust_remote_code: bool = False, bf16: bool | None = None
) -> Predictor:
    """Load a model by name, or return it unchanged if it is loaded already."""
    if isinstance(model, Predictor):
        return model
    return Predictor(model, device=device, trust_remote_code=trust_remote_code, bf16=bf16)


def overwrite_rule(output_file: str | Path | None) -> Rule:
    """Return the rule that refuses --overwrite where no file is written."""
    return not output_file, "without --output_file", "overwrite"


def named_only(columns: Sequence[str]) -> list[str]:
    """Return the columns that have names. A number is a position in a headerless file, and fits no other file."""
    return [name for name in columns if not name.isdecimal()]


def columns_for(predictor: Predictor, table: Table, text_column: str | Sequence[str] | None) -> list[str]:
    """Return the text columns that the user named, or else those of the training file if this table has them."""
    trained = named_only(predictor.stored.schema.text_columns)
    return as_list(text_column) or (trained if table.has(trained) else [])


def open_for(
    predictor: Predictor,
    file: str | Path,
    named: Sequence[str],
    needs_labels: bool = False,
    **options: Unpack[tables.ReaderOptions],
) -> Table:
    """Open a file for a model. The `named` columns and those of the training file help to find the header."""
    tables.check_options([file], options)
    known = [*KNOWN_NAMES, *named_only(predictor.stored.schema.text_columns)]
    return tables.open_table(file, known, named=named, needs_labels=needs_labels, **options)


def row_texts(predictor: Predictor, table: Table, text_column: str | Sequence[str] | None) -> Iterator[RowText]:
    """Return an iterator over each row's text. The text columns are chosen and checked at once."""
    if not table.sample:
        log.warning(f"{table.source} holds no rows.")
        return iter(())
    columns = find_text_columns(table, columns_for(predictor, table, text_column))
    log.info(f"{table.source}: text from {columns}.")
    as_pair = predictor.stored.schema.text_pair
    return (RowText(text_of(table, line, row, columns, as_pair), row, line) for line, row in table.rows)


def labelled_for(
    predictor: Predictor,
    table: Table,
    text_column: str | Sequence[str] | None,
    label_column: str | Sequence[str] | None,
) -> Examples:
    """Return a table's labelled rows, read as the model's training file was."""
    trained = predictor.stored.schema
    label_columns = list(map(table.column, as_list(label_column))) or named_only(trained.label_columns)
    schema = replace(trained, text_columns=(), label_columns=label_columns)
    if examples := read_like(table, schema, columns_for(predictor, table, text_column)):
        return examples
    raise VLGBertError(
        f"{table.source} has no labelled row. If its labels are in {table.columns}, pass --label_column."
    )


def read_labelled(
    predictor: Predictor,
    file: str | Path,
    text_column: str | Sequence[str] | None,
    label_column: str | Sequence[str] | None,
    options: tables.ReaderOptions,
) -> Examples:
    """Open a file that must have labels, and return its labelled rows."""
    table = open_for(predictor, file, [*as_list(text_column), *as_list(label_column)], needs_labels=True, **options)
    return labelled_for(predictor, table, text_column, label_column)


@takes_rows("file")
def predict(
    model: Model,
    file: str | Path | None = None,
    *,
    dataset_name: str | None = None,
    dataset_config_name: str | None = None,
    split: str = "test",
    output_file: str | Path | None = None,
    text_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    keep_columns: bool = False,
    top_k: int | None = None,
    min_score: float | None = None,
    precision: float | None = None,
    overwrite: bool = False,
    device: str | None = None,
    trust_remote_code: bool = False,
    bf16: bool | None = None,
) -> None:
    """Label each row of a file, of standard input or of a Hub dataset, in order.

    The results go to standard output as JSON Lines, or to `output_file` as JSON Lines, CSV, TSV or xlsx.
    With `keep_columns`, an input column called like an output one gets the prefix `input_`.
    `min_score` and `precision` are those of `Predictor.predict`.
    """
    if file and dataset_name:
        raise VLGBertError("Give a file or --dataset_name, not both.")
    dataset_flags = changed_arguments(predict, dataset_config_name=dataset_config_name, split=split)
    rules = [(not dataset_name, "without --dataset_name", "dataset_config_name split"), overwrite_rule(output_file)]
    check_flags({**dataset_flags, "overwrite": overwrite}, rules)
    predictor = as_predictor(model, device, trust_remote_code, bf16)
    source = file or dataset_name or STANDARD_INPUT
    check_destination(output_file, overwrite, source, predictor.stored, (".jsonl", ".json", ".csv", ".tsv", ".xlsx"))
    ranks = range(1, min(top_k or 0, len(predictor.labels)) + 1)
    options = tables.ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    if dataset_name:
        tables.check_options([], options)
        table = hub_table(dataset_name, load_hub_dataset(dataset_name, dataset_config_name), split)
    else:
        table = open_for(predictor, file or STANDARD_INPUT, as_list(text_column), **options)
    is_flat = output_file is not None and not suffix(output_file).startswith(".json")
    if is_flat:
        top_columns = [f"{name}_{rank}" for rank in ranks for name in ("label", "score")]
    else:
        top_columns = ["top"] if top_k else []
    output_columns = ["label", "score", *top_columns, "reason"]

    def results() -> Iterator[tuple[Record, Record]]:
        for_model, for_output = tee(row_texts(predictor, table, text_column))
        predictions = predictor.stream((row.text for row in for_model), top_k, min_score=min_score, precision=precision)
        for prediction, row in zip(progress(predictions, "Predicting", "rows"), for_output, strict=True):
            for rank, ranked in enumerate(prediction.pop("top", ()) if is_flat else (), start=1):
                prediction.update({f"{name}_{rank}": value for name, value in ranked.items()})
            yield row.cells, prediction

    if keep_columns:
        write_beside_input(results(), table, output_file, output_columns)
    else:
        write_rows((prediction for _, prediction in results()), output_file, output_columns)


@takes_rows("file")
def embed(
    model: Model,
    file: str | Path,
    *,
    output_file: str | Path,
    space: Space = "text",
    text_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> None:
    """Write the embeddings of a file's rows, in order, as one float32 array in numpy's format."""
    predictor = as_predictor(model, device=device, trust_remote_code=trust_remote_code)
    width = predictor.width(space)
    check_destination(output_file, overwrite, file, predictor.stored, (".npy",))
    table = open_for(predictor, file, as_list(text_column), sheet=sheet, header=header, file_format=file_format)
    vectors = predictor.vectors((row.text for row in row_texts(predictor, table, text_column)), space)
    rows = write_vectors(progress(vectors, "Embedding", "rows"), output_file, width)
    log.info(f"Wrote {rows:,} vectors of {width} numbers to {output_file}.")


@takes_rows("file")
def parse(
    model: Model,
    file: str | Path = STANDARD_INPUT,
    *,
    output_file: str | Path | None = None,
    text_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    wrapped: bool = False,
    tokenized: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    bf16: bool | None = None,
) -> None:
    """Parse raw text, a table's texts or CoNLL-U, and write CoNLL-U. A treebank keeps its tokens and filled columns.

    Args:
        wrapped: Blank lines end paragraphs. By default each line is one.
        tokenized: Each line is one sentence, with spaces between its words.
    """
    check_flags({"overwrite": overwrite}, [overwrite_rule(output_file)])
    predictor = as_predictor(model, device, bf16=bf16)
    check_destination(output_file, overwrite, file, predictor.stored)
    predictor.parse([])  # Refuses a model without the head before any input is read.
    scheme = predictor.stored.config.get("syntax_scheme")
    source = _read_for_parsing(
        file, as_list(text_column), wrapped, tokenized, sheet=sheet, header=header, file_format=file_format
    )
    with text_output(output_file) as stream:
        for block, sentence in progress(_parsed(predictor, source, tokenized, file), "Parsing", "sentences"):
            stream.write(treebanks.format_block(block, sentence, scheme))


def _read_for_parsing(
    file: str | Path, text_column: list[str], wrapped: bool, tokenized: bool, **options: Unpack[tables.ReaderOptions]
) -> Iterator[str | treebanks.Block]:
    """Return an iterator over a file's paragraphs, or over its sentence blocks if it holds CoNLL-U."""
    tables.check_options([file], options)
    is_table = tables.file_extension(file, options.get("file_format")) in tables.SUFFIXES
    check_flags({"text_column": text_column or None}, [(not is_table, "unless the file is a table", "text_column")])
    if is_table or options.get("file_format") or options.get("header"):
        return documents.file_paragraphs(file, text_column, wrapped, **options)
    lines = read_lines(file)
    first = list(islice(lines, 50))
    if suffix(file) in treebanks.SUFFIXES or any(line.startswith("1\t") and line.count("\t") == 9 for line in first):
        check_flags({"wrapped": wrapped, "tokenized": tokenized}, [(True, "on CoNLL-U", "wrapped tokenized")])
        return treebanks.read_blocks(file, chain(first, lines))
    return documents.paragraphs(chain(first, lines), str(file), wrapped)


def _parsed(
    predictor: Predictor, source: Iterator[str | treebanks.Block], tokenized: bool, file: str | Path
) -> Iterator[tuple[treebanks.Block, ParsedSentence]]:
    """Yield each sentence's CoNLL-U block with its predicted tree."""
    new_ids, unused_ids = treebanks.unused_sentence_ids(), treebanks.unused_sentence_ids(file)
    for window in chunks(source, lambda item: _COST_PER_CHAR * len(item if isinstance(item, str) else item.spelt()[0])):
        inputs = [(item.split() if tokenized else item) if isinstance(item, str) else item.words for item in window]
        for item, sentences in zip(window, predictor.parse(inputs), strict=True):
            for sentence in sentences:
                if not isinstance(item, str):
                    yield treebanks.with_metadata(item, unused_ids), sentence
                    continue
                sentence["offsets"] = sentence["offsets"] or [word.span() for word in re.finditer(r"\S+", item)]
                yield treebanks.block_from_text(item, sentence, new_ids), sentence
