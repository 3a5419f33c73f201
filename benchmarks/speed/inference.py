"""Arms that label and parse: the stock pipeline, a plain int8 export, spaCy, and ours from PyTorch and ONNX."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import vlgbert
from benchmarks.ag_news import rows
from benchmarks.common import DATA
from benchmarks.parser import paragraphs
from benchmarks.speed.rounds import Round, Setting, clock
from vlgbert.corpora.treebanks import read_treebank
from vlgbert.hub import folders
from vlgbert.hub.loading import load_model, load_tokenizer
from vlgbert.parsing_vlgbert import Tree
from vlgbert.syntax.scoring import attachment_scores, count_attachments
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE

_PLAIN_BATCH = 32
_DEV = DATA / "ud_ewt/dev.conllu"


def _stock_classifier(setting: Setting) -> Any:
    return load_model(transformers.AutoModelForSequenceClassification, setting.backbone, num_labels=4)[0].eval()


def source(setting: Setting, form: str) -> Path:
    """The classifier as `pytorch`, or exported as `fp32` or `int8`."""
    folder = setting.classifier if form == "pytorch" else setting.folder / form
    if not folders.is_finished(folder):
        vlgbert.export(setting.classifier, folder, int8=form == "int8")
    return folder


def _timed(work: Callable[[list[str]], Any], texts: list[str], amount: int) -> Round:
    def one_round(warming: bool) -> float:
        started = clock()
        work(texts[:8] if warming else texts)
        return amount / (clock() - started)

    return one_round


def _labelling(setting: Setting, work: Callable[[list[str]], Any]) -> Round:
    return _timed(work, rows("test")[0][: setting.texts], setting.texts)


def stock_pipeline(setting: Setting) -> Round:
    parts = {"model": _stock_classifier(setting), "tokenizer": load_tokenizer(setting.backbone)}
    return _labelling(setting, partial(transformers.pipeline("text-classification", **parts), truncation=True))


def write_plain_int8(setting: Setting) -> Path:
    """The stock classifier through torch's exporter and ONNX Runtime's quantiser, with their defaults."""
    from onnxruntime.quantization import quantize_dynamic

    path = setting.folder / "plain-int8.onnx"
    if not path.exists():
        example = dict(load_tokenizer(setting.backbone)(["a dog", "two old dogs"], padding=True, return_tensors="pt"))
        axes = {name: {0: "batch", 1: "pieces"} for name in example}
        program = torch.onnx.export(_stock_classifier(setting), kwargs=example, dynamic_shapes=axes, verbose=False)
        assert program is not None
        graph = program.model_proto
        del graph.graph.value_info[:]  # The quantiser transposes a weight, and trips over its recorded shape.
        with folders.replacing(path) as scratch:
            quantize_dynamic(graph, scratch)
    return path


def plain_int8(setting: Setting) -> Round:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session, tokenizer = (
        onnxruntime.InferenceSession(write_plain_int8(setting), options),
        load_tokenizer(setting.backbone),
    )

    def work(texts: list[str]) -> None:
        encoded = sorted((tokenizer(text, truncation=True) for text in texts), key=lambda row: len(row["input_ids"]))
        for start in range(0, len(encoded), _PLAIN_BATCH):
            session.run(None, dict(tokenizer.pad(encoded[start : start + _PLAIN_BATCH], return_tensors="np")))

    return _labelling(setting, work)


def our_labels(setting: Setting, form: str) -> Round:
    return _labelling(setting, vlgbert.Predictor(source(setting, form)).predict)


def _parsing(setting: Setting, work: Callable[[list[str]], Any]) -> Round:
    """From raw text. Words are counted as the treebank has them, so that all arms do the same amount."""
    every = list(paragraphs(_DEV))
    texts, trees = zip(*every[:: max(1, len(every) // setting.paragraphs)], strict=True)
    return _timed(work, list(texts), sum(len(tree["words"]) for own in trees for tree in own))


def spacy_parser(setting: Setting) -> Round:
    import spacy

    parser = spacy.load(DEFAULT_PIPELINE, enable=["tok2vec", "parser"])
    return _parsing(setting, lambda texts: list(parser.pipe(texts)))


def our_parser(setting: Setting, form: str) -> Round:
    return _parsing(setting, vlgbert.Predictor(source(setting, form)).parse)


def labelling_arms(forms: Sequence[str]) -> dict[str, Any]:
    plain = {"plain int8": plain_int8} if "int8" in forms else {}
    return {"stock pipeline": stock_pipeline, **plain, **{form: partial(our_labels, form=form) for form in forms}}


def parsing_arms(forms: Sequence[str]) -> dict[str, Any]:
    on_cpu = {"spacy": spacy_parser} if "int8" in forms else {}
    return {**on_cpu, **{form: partial(our_parser, form=form) for form in forms}}


def int8_losses(setting: Setting, count: int) -> dict[str, Any]:
    """Accuracy on the first `count` AG News test rows and UAS on as many EWT dev sentences, before and after."""
    import spacy

    texts, labels = (column[:count] for column in rows("test"))
    gold = list(read_treebank(_DEV))[:count]
    results: dict[str, Any] = {"texts": len(texts), "sentences": len(gold)}
    for form in ("pytorch", "int8"):
        predictor = vlgbert.Predictor(source(setting, form))
        parsed = predictor.parse([sentence["words"] for sentence in gold])
        trees = [Tree(tree["heads"], tree["relations"]) for (tree,) in parsed]
        accuracy = np.mean(np.array([row["label"] for row in predictor.predict(texts)]) == labels)
        results[form] = {"accuracy": float(accuracy), **attachment_scores(*count_attachments(gold, trees))}
    # No treebank in spaCy's scheme is public, so its score is its makers' own, on OntoNotes.
    return {**results, "spacy_published_uas": spacy.load(DEFAULT_PIPELINE).meta["performance"]["dep_uas"]}
