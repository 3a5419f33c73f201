"""Write an export's folder: the ONNX graph, the configuration, the tokenizer, the calibration and the card."""

import copy
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from vlgbert import windows_vlgbert
from vlgbert.corpora.examples import Text
from vlgbert.errors import VLGBertError, first_line
from vlgbert.exporting.plain import stock_tokenizer, without_heads, write_stock_weights
from vlgbert.exporting.static import StaticClassifier
from vlgbert.exporting.verifying import BUILT_IN_TEXTS, check_agreement, compare, speedup
from vlgbert.heads_vlgbert import has_head
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name, write_card
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.confidence import CALIBRATION_FILE, Calibration
from vlgbert.inference.encoding import encode_texts, padded_inputs
from vlgbert.inference.onnx_backend import GRAPH_FILE
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.torch_backend import on_device
from vlgbert.logs import log

KIND = "export"


def write_export(
    source: Predictor,
    output_dir: str | Path,
    check_texts: list[Text],
    int8: bool,
    plain: bool,
    student: PreTrainedModel | StaticClassifier | None = None,
    training_texts: Sequence[Text] = (),
) -> dict[str, float]:
    """Export the source, or a `student` distilled from it on `training_texts`.

    Returns:
        The graph's size, and how the export compares with the source on `check_texts`.
    """
    name = source.stored.name
    log.info("Exporting. This takes about half a minute for every six layers.")
    with folders.staged(output_dir) as scratch:
        try:
            config = _write_model(source, student or source.model, scratch, int8, plain)
        except torch.onnx.OnnxExporterError as error:
            raise VLGBertError(f"PyTorch cannot export {name}: {first_line(error.__cause__ or error)}") from error
        _write_config_and_tokenizer(source, config, scratch, int8, plain)
        if source.classifies:
            _write_rows_and_calibration(source, scratch, not (int8 or student), training_texts)

        exported = Predictor(scratch)
        comparison = compare(source, exported, check_texts)
        check_agreement(comparison, int8, is_distilled=student is not None)
        facts = {"int8": int8, "check": comparison, "classifies": source.classifies, "parses": exported.parses}
        if student:
            comparison["times_as_fast"] = speedup(source, exported, check_texts)
            facts["layers"] = config.num_hidden_layers
        if plain:
            facts["plain"] = {"longest": source.windows.longest, "max_length": source.tokenizer.model_max_length}
        names = {"name": Path(output_dir).resolve().name, "base_model": public_name(name)}
        facts["language"] = source.stored.manifest.get("language", "en")
        folders.finish(scratch, KIND, **names, **facts, license=source.stored.license or "other")
        write_card(scratch)
    return {"megabytes": round((Path(output_dir) / GRAPH_FILE).stat().st_size / 1e6, 1), **comparison}


def _write_model(
    source: Predictor, model: PreTrainedModel | StaticClassifier, folder: Path, int8: bool, plain: bool
) -> PreTrainedConfig:
    """Write the graph, and a plain export's weights. Return the configuration that describes them."""
    from vlgbert.exporting.graph import write_graph, write_static_graph  # They need the `onnx` extra.

    if isinstance(model, StaticClassifier):
        write_static_graph(model, _example_inputs(source, with_words=False), folder / GRAPH_FILE)
        config = without_heads(source.model).config
        config.update({"num_hidden_layers": 0, "tree_attention": None})
        vars(config).pop("layer_types", None)
        return config
    model = without_heads(model) if plain else copy.deepcopy(model)
    config = copy.deepcopy(model.config)
    if plain and source.stored.is_ours:
        write_stock_weights(model, source.tokenizer, folder)
    write_graph(model, _example_inputs(source, has_head(model, "syntax")), folder / GRAPH_FILE, int8, plain)
    return config


def _example_inputs(source: Predictor, with_words: bool) -> dict[str, torch.Tensor]:
    """Return the batch on which the exporter traces the model."""
    rows, _ = encode_texts(source.tokenizer, BUILT_IN_TEXTS[:3])
    inputs = padded_inputs(source.tokenizer, rows)
    if with_words:
        inputs["word_positions"] = np.array([[1, 2], [1, 0], [1, 2]])
    return on_device(inputs, source.model)


def _write_config_and_tokenizer(
    source: Predictor, config: PreTrainedConfig, folder: Path, int8: bool, plain: bool
) -> None:
    config.exported = {"int8": int8}
    for name in ("auto_map", "custom_pipelines"):  # These point to PyTorch code, which an export lacks.
        vars(config).pop(name, None)
    if source.classifies:
        config.text_windows, config.english_only = asdict(source.windows), source.is_english_only
        if not plain:
            shutil.copy(windows_vlgbert.__file__, folder)  # For users who run the graph without this package.
    config.to_json_file(folder / "config.json")
    # This stores the length limit in tokenizer.json, for users who load that file without transformers.
    source.tokenizer.backend_tokenizer.enable_truncation(source.tokenizer.model_max_length)
    (stock_tokenizer(source.tokenizer) if plain else source.tokenizer).save_pretrained(folder)


def _write_rows_and_calibration(
    source: Predictor, folder: Path, is_exact: bool, training_texts: Sequence[Text]
) -> None:
    """Record the rows that the model was trained on, and copy the calibration if the export's logits are the same."""
    training_rows, calibration = TrainingRows.load(source.stored), Calibration.load(source.stored)
    (training_rows if is_exact else training_rows.inherited(training_texts)).save(folder)
    if is_exact and len(calibration.scores):
        folders.write_json(folder / CALIBRATION_FILE, calibration.as_json("exported"))
    elif source.stored.schema.task.has_classes:
        log.info("To use --precision with this export, first run `vlgbert calibrate` on it with labelled rows.")
