"""`vlgbert export`: write a model as ONNX, and check what was written against its source."""

import copy
import shutil
from itertools import islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch

from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list
from vlgbert.corpora.labels import REGRESSION
from vlgbert.errors import VLGBertError, first_line
from vlgbert.hub import folders
from vlgbert.hub.cards import public_name, write_card
from vlgbert.hub.stored import stored_file
from vlgbert.inference.confidence import CALIBRATION_FILE
from vlgbert.inference.encoding import encode_texts, padded_inputs
from vlgbert.inference.files import open_for, row_texts
from vlgbert.inference.onnx_backend import GRAPH_FILE, needing_onnx
from vlgbert.inference.predictor import Predictor
from vlgbert.inference.torch_backend import on_device
from vlgbert.logs import log
from vlgbert.tags_vlgbert import FIELDS

KIND = "export"
_MOST_CHECKED_ROWS = 1000
_FP32_TOLERANCE = 1e-3
_LEAST_AGREEMENT = 0.95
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


def export(
    model: str | Path,
    output_dir: str | Path,
    *,
    int8: bool = False,
    check_file: str | Path | None = None,
    text_column: str | list[str] | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Write `model.onnx`, with the tokenizer and configuration, and return how far it is from its source.

    Args:
        int8: Quantise the matrix products.
        check_file: Compare on this file's first 1,000 texts, in place of a few built-in ones.
    """
    with folders.claimed(output_dir, overwrite, inputs=[model]):
        return _export(model, output_dir, int8, check_file, as_list(text_column))


def _export(
    model: str | Path, output_dir: str | Path, int8: bool, check_file: str | Path | None, text_column: list[str]
) -> dict[str, float]:
    with needing_onnx():
        import onnxscript  # noqa: F401  # torch would ask for it only once the work is under way.

        from vlgbert.inference.onnx_graph import write_graph
    source = Predictor(model, device="cpu", bf16=False)
    source.model.float()
    if not source.classifies and not source.parses and "visual" not in source.stored.heads:
        raise VLGBertError(
            f"{model} has neither a classifier nor a syntax or visual head, so there is nothing to export."
        )
    if 4 * source.model.num_parameters() >= _MOST_BYTES:
        raise VLGBertError(f"{model} is over the limit of 2 GB of weights for an export.")
    texts = _check_texts(source, check_file, text_column)
    log.info("Exporting; this takes about half a minute for each six layers.")
    with folders.staged(output_dir) as scratch:
        try:
            write_graph(copy.deepcopy(source.model), _example(source), scratch / GRAPH_FILE, int8)
        except torch.onnx.OnnxExporterError as error:
            raise VLGBertError(f"PyTorch cannot export {model}: {first_line(error.__cause__ or error)}") from error
        _write_settings(source, scratch, int8)
        check = _compare(source, Predictor(scratch), texts)
        _judge(check, int8)
        facts = {"int8": int8, "check": check, "classifies": source.classifies, "parses": source.parses}
        names = {"name": Path(output_dir).resolve().name, "base_model": public_name(model)}
        facts["language"] = source.stored.manifest.get("language", "en")
        folders.finish(scratch, KIND, **names, **facts, license=source.stored.license or "other")
        write_card(scratch)
    return {"megabytes": round((Path(output_dir) / GRAPH_FILE).stat().st_size / 1e6, 1), **check}


def _check_texts(source: Predictor, file: str | Path | None, text_column: str | list[str] | None) -> list[Text]:
    if file is None:
        return [(text, text[::-1]) if source.stored.schema.text_pair else text for text in _BUILT_IN_TEXTS]
    rows = row_texts(source, open_for(source, file, as_list(text_column)), text_column)
    if texts := [text for text, _ in islice(rows, _MOST_CHECKED_ROWS)]:
        return texts
    raise VLGBertError(f"{file} holds no texts to check the export on.")


def _example(source: Predictor) -> dict[str, torch.Tensor]:
    rows, _ = encode_texts(source.tokenizer, _BUILT_IN_TEXTS[:3])
    inputs = padded_inputs(source.tokenizer, rows)
    if source.parses:
        inputs["word_positions"] = np.array([[1, 2], [1, 0], [1, 2]])
    return on_device(inputs, source.model)


def _write_settings(source: Predictor, folder: Path, int8: bool) -> None:
    config = copy.deepcopy(source.config)
    config.exported = {"int8": int8}
    for name in ("auto_map", "custom_pipelines"):  # They name PyTorch code, which the folder lacks.
        vars(config).pop(name, None)
    config.to_json_file(folder / "config.json")
    # Stored in tokenizer.json, for those who use it without transformers.
    source.tokenizer.backend_tokenizer.enable_truncation(source.tokenizer.model_max_length)
    source.tokenizer.save_pretrained(folder)
    if calibration := stored_file(source.stored.name, CALIBRATION_FILE):
        shutil.copyfile(calibration, folder / CALIBRATION_FILE)


def _compare_labels(source: Predictor, exported: Predictor, texts: list[Text]) -> dict[str, float]:
    if source.stored.schema.problem_type == REGRESSION:
        ours, theirs = (np.array([row["score"] for row in each.predict(texts)]) for each in (source, exported))
        return {"largest_relative_difference": float(np.abs(ours - theirs).max() / max(1, np.abs(ours).max()))}
    rows = [each.predict(texts, top_k=len(source.labels)) for each in (source, exported)]
    ours, theirs = (
        np.array([[top["score"] for top in sorted(row["top"], key=lambda top: top["label"])] for row in own])
        for own in rows
    )
    same = [sorted(as_list(a["label"])) == sorted(as_list(b["label"])) for a, b in zip(*rows, strict=True)]
    return {"largest_score_difference": float(np.abs(ours - theirs).max()), "same_labels": float(np.mean(same))}


def _compare(source: Predictor, exported: Predictor, texts: list[Text]) -> dict[str, float]:
    check: dict[str, float] = {"texts": len(texts)}
    both = source, exported
    if source.classifies:
        check.update(_compare_labels(source, exported, texts))
    if "visual" in source.stored.heads:
        ours, theirs = (each.embed(texts, "visual") for each in both)
        check["largest_visual_difference"] = float(np.abs(ours - theirs).max())
    if source.parses:
        plain = [text if isinstance(text, str) else text[0] for text in texts]
        words = [sentence["words"] for parsed in source.parse(plain) for sentence in parsed]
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


def _judge(check: dict[str, float], int8: bool) -> None:
    differences = [value for name, value in check.items() if name.startswith("largest")]
    agreement = min((value for name, value in check.items() if name.startswith("same")), default=1)
    if not np.isfinite(differences).all() or (
        not int8 and (max(differences, default=0) > _FP32_TOLERANCE or agreement < _LEAST_AGREEMENT)
    ):
        raise VLGBertError(f"The export does not match its source, so nothing was written: {check}")
    if agreement < _LEAST_AGREEMENT:
        log.warning(f"int8 agrees with its source on only {agreement:.0%}. Try your own texts with --check_file.")
