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
    "grounding.ground": ["ground"],
    "grounding.sources": ["VisionSource"],
    "grounding.table": ["LookupTable"],
    "grounding.inspection": ["lookup", "coverage"],
    "syntax.prepare": ["prepare"],
    "syntax.spacy_trees": ["to_doc"],
    "syntax.shards": ["Corpus"],
    "pretraining.objective": ["Objective"],
    "pretraining.lagrangian_trainer": ["AugmentedLagrangianTrainer"],
    "pretraining.pretrain": ["pretrain"],
    "classification.finetune": ["finetune"],
    "classification.estimator": ["VLGBertClassifier"],
    "labelling.discover": ["discover"],
    "labelling.suggest": ["suggest"],
    "evaluation.calibrate": ["calibrate"],
    "inference.predictor": ["Predictor"],
    "inference.streaming": ["predict", "parse", "embed"],
    "exporting.export": ["export"],
    "explain.methods": ["explain_texts"],
    "explain.attention_maps": ["attention_maps"],
    "explain.explain_file": ["explain_file"],
    "evaluation.evaluate": ["evaluate"],
    "multimodal.match": ["match"],
    "serving.server": ["serve"],
    "serving.label_server": ["label"],
    "probing.ablation": ["ablate"],
    "probing.suite": ["probe"],
    "hub.publishing": ["push"],
    "workflows.installing": ["set_up"],
    "workflows.demo_stages": ["run_demo"],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
