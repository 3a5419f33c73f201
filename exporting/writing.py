"""Write a model as ONNX, and check what was written against its source."""

import copy
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from vlgbert import windows_vlgbert
from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import suffix
from vlgbert.corpora.formats import treebanks
from vlgbert.corpora.tables import ReaderOptions
from vlgbert.errors import VLGBertError, first_line
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name, write_card
from vlgbert.hub.training_rows import TrainingRows
from vlgbert.inference.confidence import CALIBRATION_FILE, Calibration
from vlgbert.inference.encoding import encode_texts, first_text, padded_inputs
from vlgbert.inference.onnx_backend import GRAPH_FILE, needing_onnx
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.streaming import open_for, row_texts
from vlgbert.inference.torch_backend import on_device
from vlgbert.logs import log
from vlgbert.syntax.conll2018 import read_passages
from vlgbert.tags_vlgbert import FIELDS

KIND = "export"
MOST_CHECKED_TEXTS = 1000
_FP32_TOLERANCE = 1e-3
_LEAST_AGREEMENT, _LEAST_SHALLOW_AGREEMENT = 0.95, 0.9
_MOST_BYTES = 2**31  # Of one ONNX file.
_BUILT_IN_TEXTS = (
    "Thanks!",
    "The old dog doesn't like bananas.",
    "Shares in the airline fell 4.5% on Tuesday, after it warned that fuel would cost more than it had planned.",
    "My parcel never arrived. Could someone please call me back, or refund the order?",
    "A late goal gave the visitors their first away win since March, and the coach was carried off by his players.",
    "Researchers who study the moons of Saturn say that water may lie under the ice.",
    "The café's crème brûlée was wonderful, although we waited an hour for a table.",
    "Ministers met in Geneva to end the dispute, but the talks broke down. " * 8,
)


def load_source(model: str | Path) -> Predictor:
    with needing_onnx():
        import onnxscript  # noqa: F401  # torch would ask for it only once the work is under way.

        import vlgbert.exporting.graph  # noqa: F401
    source = Predictor(model, device="cpu", bf16=False)
    source.model.float()
    if not source.classifies and not source.parses and "visual" not in source.stored.heads:
        raise VLGBertError(
            f"{model} has neither a classifier nor a syntax or visual head, so there is nothing to export."
        )
    if 4 * source.model.num_parameters() >= _MOST_BYTES:
        raise VLGBertError(f"{model} is over the limit of 2 GB of weights for an export.")
    return source


def write_export(
    source: Predictor,
    output_dir: str | Path,
    int8: bool,
    texts: list[Text],
    student: PreTrainedModel | None = None,
    taught: Sequence[Text] = (),
) -> dict[str, float]:
    """Write the source, or a `student` distilled on the `taught` texts, and compare it with the source on `texts`."""
    from vlgbert.exporting.graph import write_graph

    name, model = source.stored.name, student or copy.deepcopy(source.model)
    config = copy.deepcopy(model.config)
    log.info("Exporting; this takes about half a minute for each six layers.")
    with folders.staged(output_dir) as scratch:
        try:
            write_graph(model, _example(source), scratch / GRAPH_FILE, int8)
        except torch.onnx.OnnxExporterError as error:
            raise VLGBertError(f"PyTorch cannot export {name}: {first_line(error.__cause__ or error)}") from error
        _write_settings(source, config, scratch, int8)
        if source.classifies:
            _write_evidence(source, scratch, not (int8 or student), taught)
        exported = Predictor(scratch)
        check = _compare(source, exported, texts)
        _judge(check, int8, student is not None)
        facts = {"int8": int8, "check": check, "classifies": source.classifies, "parses": source.parses}
        if student:
            check["times_as_fast"] = round(_seconds(source, texts) / _seconds(exported, texts), 2)
            facts["layers"] = config.num_hidden_layers
        names = {"name": Path(output_dir).resolve().name, "base_model": public_name(name)}
        facts["language"] = source.stored.manifest.get("language", "en")
        folders.finish(scratch, KIND, **names, **facts, license=source.stored.license or "other")
        write_card(scratch)
    return {"megabytes": round((Path(output_dir) / GRAPH_FILE).stat().st_size / 1e6, 1), **check}


def file_texts(source: Predictor, file: str | Path, text_column: list[str], options: ReaderOptions) -> Iterator[Text]:
    if suffix(file) in treebanks.SUFFIXES:
        return (text.strip() for text, _ in read_passages(file))
    return (row.text for row in row_texts(source, open_for(source, file, text_column, **options), text_column))


def check_texts(
    source: Predictor, file: str | Path | None, text_column: list[str], options: ReaderOptions
) -> list[Text]:
    if file is None:
        return [(text, text[::-1]) if source.stored.schema.text_pair else text for text in _BUILT_IN_TEXTS]
    if texts := list(islice(file_texts(source, file, text_column, options), MOST_CHECKED_TEXTS)):
        return texts
    raise VLGBertError(f"{file} holds no texts to check the export on.")


def _seconds(predictor: Predictor, texts: list[Text]) -> float:
    started = time.perf_counter()
    if predictor.classifies:
        predictor.predict(texts)
    elif predictor.parses:
        predictor.parse(map(first_text, texts))
    else:
        predictor.embed(texts, "visual")
    return time.perf_counter() - started


def _example(source: Predictor) -> dict[str, torch.Tensor]:
    rows, _ = encode_texts(source.tokenizer, _BUILT_IN_TEXTS[:3])
    inputs = padded_inputs(source.tokenizer, rows)
    if source.parses:
        inputs["word_positions"] = np.array([[1, 2], [1, 0], [1, 2]])
    return on_device(inputs, source.model)


def _write_settings(source: Predictor, config: PreTrainedConfig, folder: Path, int8: bool) -> None:
    config.exported = {"int8": int8}
    for name in ("auto_map", "custom_pipelines"):  # They name PyTorch code, which the folder lacks.
        vars(config).pop(name, None)
    if source.classifies:
        config.text_windows, config.english_only = asdict(source.windows), source.is_english_only
        shutil.copy(windows_vlgbert.__file__, folder)  # For those who run the graph without this package.
    config.to_json_file(folder / "config.json")
    # Stored in tokenizer.json, for those who use it without transformers.
    source.tokenizer.backend_tokenizer.enable_truncation(source.tokenizer.model_max_length)
    source.tokenizer.save_pretrained(folder)


def _write_evidence(source: Predictor, folder: Path, is_exact: bool, taught: Sequence[Text]) -> None:
    """Write which rows were learnt. The source's calibration holds only for an export that computes the same."""
    learnt, calibration = TrainingRows.load(source.stored), Calibration.load(source.stored)
    (learnt if is_exact else learnt.inherited(taught)).save(folder)
    if is_exact and len(calibration.scores):
        folders.write_json(folder / CALIBRATION_FILE, calibration.as_json("exported"))
    elif source.stored.schema.task.has_classes:
        log.info("For --precision, give this export checked rows of its own with `vlgbert calibrate`.")


def _compare_labels(source: Predictor, exported: Predictor, texts: list[Text]) -> dict[str, float]:
    task, logits = source.stored.schema.task, [np.array(list(each.logits(texts))) for each in (source, exported)]
    ours, theirs = map(task.scores, logits)
    if not task.has_classes:
        return {"largest_relative_difference": float(np.abs(ours - theirs).max() / max(1, np.abs(ours).max()))}
    same = task.are_right(logits[1], task.decide(logits[0]))
    return {"largest_score_difference": float(np.abs(ours - theirs).max()), "same_labels": float(same.mean())}


def _compare(source: Predictor, exported: Predictor, texts: list[Text]) -> dict[str, float]:
    check: dict[str, float] = {"texts": len(texts)}
    both = source, exported
    if source.classifies:
        check.update(_compare_labels(source, exported, texts))
    if "visual" in source.stored.heads:
        ours, theirs = (each.embed(texts, "visual") for each in both)
        check["largest_visual_difference"] = float(np.abs(ours - theirs).max())
    if source.parses:
        words = [sentence["words"] for parsed in source.parse(map(first_text, texts)) for sentence in parsed]
        trees = [[sentence for (sentence,) in each.parse(words)] for each in both]
        heads, relations, confidences = (
            np.array([[value for tree in own for value in part(tree)] for own in trees])
            for part in map(itemgetter, ("heads", "relations", "confidences"))
        )
        if heads.size:
            same = heads[0] == heads[1]
            check["same_heads"] = float(same.mean())
            check["same_relations"] = float((relations[0] == relations[1]).mean())
            pairs = zip(*trees, strict=True)
            tags = [np.equal(a.get(name), b.get(name)) for a, b in pairs for name in FIELDS if name in a]
            check.update({"same_tags": float(np.concatenate(tags).mean())} if tags else {})
            check["largest_arc_difference"] = float(np.abs(confidences[0] - confidences[1])[same].max(initial=0))
    return check


def _judge(check: dict[str, float], int8: bool, is_shallower: bool) -> None:
    differences = [value for name, value in check.items() if name.startswith("largest")]
    agreement = min((value for name, value in check.items() if name.startswith("same")), default=1)
    if not np.isfinite(differences).all() or (
        not (int8 or is_shallower) and (max(differences, default=0) > _FP32_TOLERANCE or agreement < _LEAST_AGREEMENT)
    ):
        raise VLGBertError(f"The export does not match its source, so nothing was written: {check}")
    if is_shallower:
        main = check.get("same_labels", check.get("same_heads", 1))
        if main < _LEAST_SHALLOW_AGREEMENT:
            log.warning(f"It agrees with its source on only {main:.0%}. Give it more texts, layers or --max_steps.")
    elif agreement < _LEAST_AGREEMENT:
        log.warning(f"int8 agrees with its source on only {agreement:.0%}. Try your own texts with --check_file.")
