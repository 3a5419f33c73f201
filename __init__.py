"""VLG-BERT. These names are the public surface; each is imported on first use."""

import importlib
from typing import Any

from vlgbert.telemetry import disable_telemetry

disable_telemetry()

_NAMES_BY_MODULE = {
    "configuration_vlgbert": ["VLGBertConfig"],
    "tokenization_vlgbert": ["VLGBertTokenizer"],
    "modeling_vlgbert": [
        "VLGBertModel",
        "VLGBertForSyntaxPrediction",
        "VLGBertForSequenceClassification",
        "VLGBertForTokenClassification",
        "VLGBertForMaskedLM",
    ],
    "errors": ["VLGBertError"],
    "grounding.build": ["ground"],
    "grounding.table": ["LookupTable"],
    "grounding.inspection": ["lookup", "coverage"],
    "syntax.prepare": ["prepare"],
    "syntax.spacy_trees": ["to_doc"],
    "syntax.shards": ["Corpus"],
    "pretraining.objective": ["Objective"],
    "pretraining.trainer": ["AugmentedLagrangianTrainer"],
    "pretraining.pretrain": ["pretrain"],
    "classification.finetune": ["finetune"],
    "classification.calibration": ["calibrate"],
    "inference.predictor": ["Predictor"],
    "inference.files": ["predict", "parse", "embed"],
    "training.exporting": ["export"],
    "explain.methods": ["explain_texts", "attention_maps"],
    "explain.files": ["explain_file"],
    "explain.evaluation": ["evaluate"],
    "explain.matches": ["match"],
    "explain.server": ["serve"],
    "probing.suite": ["probe"],
    "hub.publishing": ["push"],
    "cli.resources": ["set_up"],
    "cli.demo": ["run_demo"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
