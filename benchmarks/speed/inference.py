"""Arms that label and parse: the stock pipeline, a plain int8 export, spaCy, and ours from PyTorch and ONNX."""

import json
import re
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
from benchmarks.common import vlgbert as run_command
from benchmarks.speed.rounds import Round, Setting, clock
from vlgbert.hub import folders
from vlgbert.hub.loading import load_model, load_tokenizer
from vlgbert.syntax.conll2018 import read_passages
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE

_PLAIN_BATCH = 32
_DEV = DATA / "ud_ewt/dev.conllu"


def _stock_classifier(setting: Setting) -> Any:
    return load_model(transformers.AutoModelForSequenceClassification, setting.backbone, num_labels=4)[0].eval()


def source(setting: Setting, form: str, parses: bool = False) -> Path:
    """The classifier or the parser as `pytorch`, or exported as `fp32`, `int8` or `int8, N layers`."""
    model = setting.parser if parses else setting.classifier
    folder = (
        model
        if form.startswith("pytorch")
        else setting.folder / f"{model.name}-{form.replace(',', '').replace(' ', '-')}"
    )
    if not folders.is_finished(folder):
        texts = DATA / ("ud_ewt/train.conllu" if parses else "ag_news/train.csv")
        layers = re.search(r"(\d+) layers", form)
        distilling: dict[str, Any] = {"layers": int(layers[1]), "train_file": texts} if layers else {}
        vlgbert.export(model, folder, int8=form.startswith("int8"), **distilling)
    return folder


def _predictor(setting: Setting, form: str, parses: bool = False) -> Any:
    return vlgbert.Predictor(source(setting, form, parses), bf16=form.endswith("bfloat16"))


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
    return _labelling(setting, _predictor(setting, form).predict)


def our_command(setting: Setting, form: str) -> Round:
    """A process of its own, start-up included, on eight copies of the texts."""
    texts, file = rows("test")[0][: setting.texts] * 8, setting.folder / "texts.jsonl"
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
    arguments = [
        "predict",
        source(setting, form),
        file,
        "--output_file",
        setting.folder / "labels.jsonl",
        "--overwrite",
    ]
    return lambda warming: 0 if warming else len(texts) / run_command(*arguments).seconds


def _parsing(setting: Setting, work: Callable[[list[str]], Any]) -> Round:
    """From raw text. Words are counted as the treebank has them, so that all arms do the same amount."""
    every = list(read_passages(_DEV))
    texts, trees = zip(*every[:: max(1, len(every) // setting.paragraphs)], strict=True)
    return _timed(work, list(texts), sum(len(tree["words"]) for passage in trees for tree in passage))


def spacy_parser(setting: Setting, **options: list[str]) -> Round:
    import spacy

    parser = spacy.load(DEFAULT_PIPELINE, **options)
    return _parsing(setting, lambda texts: list(parser.pipe(texts)))


def our_parser(setting: Setting, form: str) -> Round:
    return _parsing(setting, _predictor(setting, form, parses=True).parse)


def labelling_arms(forms: Sequence[str]) -> dict[str, Any]:
    arms: dict[str, Any] = {"stock pipeline": stock_pipeline, **({"plain int8": plain_int8} if "int8" in forms else {})}
    arms |= {form: partial(our_labels, form=form) for form in forms}
    return arms | {f"{form}, as a command": partial(our_command, form=form) for form in forms if "layers" in form}


def parsing_arms(forms: Sequence[str]) -> dict[str, Any]:
    on_cpu = {
        "spacy": partial(spacy_parser, enable=["tok2vec", "parser"]),
        "spacy with tags and lemmas": partial(spacy_parser, exclude=["ner"]),
    }
    return (on_cpu if "int8" in forms else {}) | {form: partial(our_parser, form=form) for form in forms}


def losses(setting: Setting, forms: Sequence[str], parser_forms: Sequence[str], count: int) -> dict[str, Any]:
    """Accuracy on the first `count` AG News test rows, and scores on EWT dev. Exporting checks `fp32` itself."""
    texts, labels = (column[:count] for column in rows("test"))

    def accuracy(form: str) -> float:
        return float(np.mean(np.array([row["label"] for row in _predictor(setting, form).predict(texts)]) == labels))

    def scores(form: str) -> dict[str, Any]:
        return vlgbert.evaluate(_predictor(setting, form, parses=True), _DEV)

    return {
        "texts": len(texts),
        "accuracy": {form: accuracy(form) for form in forms if form != "fp32"},
        "treebank": {form: scores(form) for form in parser_forms if form != "fp32"},
    }
