"""Arms that label and parse: the stock pipeline, spaCy, and ours from PyTorch and ONNX."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers

import vlgbert
from benchmarks.ag_news import rows
from benchmarks.common import DATA
from benchmarks.speed.models import exported
from benchmarks.speed.rounds import Round, Setting, clock
from vlgbert.hub.folders import read_json
from vlgbert.hub.loading import load_model, load_tokenizer
from vlgbert.syntax.conll2018 import read_passages
from vlgbert.syntax.spacy_trees import DEFAULT_PIPELINE

_STATIC_ROUND = 20  # The static student gets this many times the texts, or its round would be too short to time.
_DEV = DATA / "ud_ewt/dev.conllu"


def _stock_classifier(setting: Setting) -> Any:
    return load_model(transformers.AutoModelForSequenceClassification, setting.backbone, num_labels=4)[0].eval()


def source(setting: Setting, form: str, parses: bool = False) -> Path:
    """The classifier or the parser, as `pytorch` or in one of the forms that `exported` takes."""
    model = setting.parser if parses else setting.classifier
    return model if form.startswith("pytorch") else exported(model, form, None if parses else "ag_news")[0]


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


def our_labels(setting: Setting, form: str) -> Round:
    texts = rows("test")[0][: setting.texts * (_STATIC_ROUND if form == "0 layers" else 1)]
    return _timed(_predictor(setting, form).predict, texts, len(texts))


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
    return {"stock pipeline": stock_pipeline} | {form: partial(our_labels, form=form) for form in forms}


def parsing_arms(forms: Sequence[str]) -> dict[str, Any]:
    on_cpu = {"spacy with tags and lemmas": partial(spacy_parser, exclude=["ner"])}
    return (on_cpu if "int8" in forms else {}) | {form: partial(our_parser, form=form) for form in forms}


def qualities(setting: Setting, forms: Sequence[str], parses: bool, count: int) -> dict[str, Any]:
    """Each form's scores on EWT dev, or its accuracy on the first `count` AG News test rows, and its export's facts."""
    texts, labels = (column[:count] for column in rows("test"))

    def quality(form: str) -> dict[str, Any]:
        predictor, record = _predictor(setting, form, parses), source(setting, form, parses).with_suffix(".json")
        facts = {"export": read_json(record)} if record.exists() else {}
        if parses:
            return {**facts, **vlgbert.evaluate(predictor, _DEV)}
        predicted = np.array([row["label"] for row in predictor.predict(texts)])
        return {**facts, "texts": len(texts), "accuracy": float(np.mean(predicted == labels))}

    # Where there is bfloat16, it is the default.
    return {form: quality(form) for form in (forms[1:] if "pytorch, bfloat16" in forms else forms)}
