"""`vlgbert calibrate`: set a finished classifier's temperature and its `--precision` thresholds from checked rows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save_file

from vlgbert.corpora.examples import Examples
from vlgbert.corpora.files import warn_about_lines
from vlgbert.corpora.formats.in_memory import takes_rows
from vlgbert.corpora.splits import check_labels, first_copies
from vlgbert.corpora.tables import ReaderOptions
from vlgbert.errors import VLGBertError, needing_extra
from vlgbert.evaluation.error_analysis import coverage_table
from vlgbert.evaluation.metrics import Metrics, fit_temperature, score
from vlgbert.hub import folders
from vlgbert.hub.training_rows import TRAINING_ROWS_FILE, TrainingRows
from vlgbert.inference.confidence import CALIBRATION_FILE, Calibration
from vlgbert.inference.onnx_backend import GRAPH_FILE
from vlgbert.inference.predictor import Predictor, TextLogits
from vlgbert.inference.streaming import read_labelled
from vlgbert.inference.torch_backend import output_layer
from vlgbert.logs import log, progress

_WEIGHTS_FILE = "model.safetensors"


@takes_rows("file")
def calibrate(
    model: str | Path,
    file: str | Path,
    *,
    text_column: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    file_format: str | None = None,
    device: str | None = None,
    trust_remote_code: bool = False,
) -> Metrics:
    """Calibrate a classifier or an export in its own folder, on labelled rows that it was not trained on.

    These rows replace those behind its `precision` guarantee, so they should be a random sample of the texts that
    it will meet. No predicted label changes. Returns their scores, the `temperature`, and the `coverage` table.
    """
    folders.recover(model)
    if not folders.is_finished(model):
        raise VLGBertError(
            f"{model} is not a folder that vlgbert wrote, and calibrating changes a model in its folder. "
            "For a model on the Hub, first run `hf download` with --local_dir."
        )
    predictor = Predictor(model, device=device, trust_remote_code=trust_remote_code)
    predictor.logits([])  # Refuses an encoder before the file is read.
    if not predictor.stored.schema.task.has_classes:
        raise VLGBertError(f"{model} is a regressor, which has no probabilities to calibrate.")
    options = ReaderOptions(sheet=sheet, header=header, file_format=file_format)
    examples = read_labelled(predictor, file, text_column, label_column, options)
    schema, training_rows = examples.schema, TrainingRows.load(predictor.stored)
    check_labels(examples, schema)
    outputs = list(progress(predictor.read(examples.texts), "Predicting", "rows", len(examples)))
    usable = _usable_rows(examples, outputs, training_rows, model)
    logits = np.array([output.logits for output in outputs], float)[usable]
    targets = np.array([schema.target(label) for label in examples.labels])[usable]
    temperature = fit_temperature(logits, targets, schema.task)
    logits /= temperature
    is_cosine = bool(predictor.stored.config.get("classifier_normalizes"))
    calibration = Calibration.of(logits, targets, schema.task, is_cosine)
    _store(predictor, calibration, training_rows, temperature)
    return {**score(logits, targets, schema), "temperature": temperature, "coverage": coverage_table(calibration)}


def _usable_rows(
    examples: Examples, outputs: Sequence[TextLogits], training_rows: TrainingRows, model: str | Path
) -> np.ndarray:
    """Return a mask of the rows that can calibrate the model, and warn of the others."""
    left_out = {
        "the model has learnt them": training_rows.contains(examples.texts),
        "the model cannot read them": np.array([bool(output.reason) for output in outputs]),
        "they repeat an earlier row's text": ~np.array(first_copies(examples.texts)),
    }
    usable = np.ones(len(examples), bool)
    for reason, rows in left_out.items():
        if not (usable & ~rows).any():
            raise VLGBertError(f"No row of {examples.source} can calibrate {model}: {reason}. Label other texts.")
        warn_about_lines(
            examples.source, f"are left out, because {reason}", list(compress(examples.lines, usable & rows))
        )
        usable &= ~rows
    if not training_rows.is_complete:
        log.warning(f"{model} does not list the rows that it learnt. The guarantee holds only if these are new to it.")
    return usable


def _store(predictor: Predictor, calibration: Calibration, training_rows: TrainingRows, temperature: float) -> None:
    """Fold the temperature into the stored weights or graph, and update the folder's other files in one step."""
    stored, rows = predictor.stored, len(calibration.scores)
    with folders.updating(stored.name) as scratch:
        stored.check_unchanged(folders.MANIFEST)
        if stored.kind == "export":
            _scale_graph(scratch / GRAPH_FILE, 1 / temperature)
            if (plain := scratch / folders.OUTPUT_LAYER_FOLDER / _WEIGHTS_FILE).exists():
                _scale_weights(plain, "linear.", 1 / temperature)
        else:
            layer = output_layer(predictor.model)
            name = next(name for name, module in predictor.model.named_modules() if module is layer)
            _scale_weights(scratch / _WEIGHTS_FILE, f"{name}.", 1 / temperature)
        if (scratch / TRAINING_ROWS_FILE).exists():
            scaled = {digest: logits / temperature for digest, logits in training_rows.out_of_fold.items()}
            replace(training_rows, out_of_fold=scaled).save(scratch)
        folders.write_json(scratch / CALIBRATION_FILE, calibration.as_json("checked"))
        overall = stored.manifest.get("temperature", 1) * temperature
        files = sorted({*stored.manifest["files"], CALIBRATION_FILE})
        manifest = {**stored.manifest, "temperature": overall, "checked_rows": rows, "files": files}
        folders.write_json(scratch / folders.MANIFEST, manifest)
        _update_card(scratch / folders.CARD, f"temperature {overall:.3f}, fitted on {rows:,} checked rows.")


def _scale_weights(path: Path, prefix: str, scale: float) -> None:
    """Multiply the stored weights whose names begin with `prefix`. No code or configuration changes."""
    tensors = {
        name: tensor * scale if name.startswith(prefix) else tensor.clone() for name, tensor in load_file(path).items()
    }
    save_file(tensors, path, {"format": "pt"})


def _scale_graph(path: Path, scale: float) -> None:
    """Multiply a stored graph's logits by `scale`."""
    with needing_extra("onnx"):
        import onnx

    model, name = onnx.load(path), "logit_scale"
    graph = model.graph
    if stored := next((tensor for tensor in graph.initializer if tensor.name == name), None):
        scale *= onnx.numpy_helper.to_array(stored).item()
        graph.initializer.remove(stored)
    else:
        for node in graph.node:
            node.output[:] = ["unscaled_logits" if output == "logits" else output for output in node.output]
        graph.node.append(onnx.helper.make_node("Mul", ["unscaled_logits", name], ["logits"]))
    graph.initializer.append(onnx.helper.make_tensor(name, onnx.TensorProto.FLOAT, [], [scale]))
    onnx.save(model, path)


def _update_card(card: Path, calibration: str) -> None:
    """Rewrite only the line on calibration, since the user may have edited the rest."""
    if card.exists():
        line = f"- **Calibration:** {calibration}"
        text, count = re.subn(r"(?m)^- \*\*Calibration:\*\*.*$", line, card.read_text(encoding="utf-8"))
        card.write_text(text if count else f"{text}\n{line}\n", encoding="utf-8")
