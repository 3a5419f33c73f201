"""`Predictor`: load a checkpoint once, then label or parse any number of texts."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModelForSequenceClassification

from vlgbert.corpora.columns import as_text
from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import MAX_RECORD_CHARS
from vlgbert.corpora.labels import MULTI_LABEL, REGRESSION
from vlgbert.errors import VLGBertError, say
from vlgbert.hub.loading import cap_length, choose_device, load_complete, load_tokenizer, read_config
from vlgbert.inference.backends import OnnxBackend, TorchBackend
from vlgbert.inference.encoding import encode_texts
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification, VLGBertForSyntaxPrediction
from vlgbert.parsing_vlgbert import parse_texts
from vlgbert.scoring_vlgbert import label_scores, problem_type

# Texts are sorted by length within a window, which bounds memory and keeps the output in order.
WINDOW = 1024


def windows(items: Iterable[Any], size: int = WINDOW) -> Iterator[list[Any]]:
    iterator = iter(items)
    while window := list(islice(iterator, size)):
        yield window


def checked(text: Any) -> Text:
    """A text or a pair of them, within the size limit. None and NaN are empty texts."""
    is_pair = isinstance(text, tuple | list)
    parts = list(map(as_text, text if is_pair else [text]))
    if is_pair and len(parts) != 2:
        raise VLGBertError(f"A text is a string or a pair of strings, not {len(parts)} of them.")
    if sum(map(len, parts)) > MAX_RECORD_CHARS:
        raise VLGBertError(f"A text is over the limit of {MAX_RECORD_CHARS:,} characters. Split it.")
    return (parts[0], parts[1]) if is_pair else parts[0]


class Predictor:
    """A pretrained or fine-tuned VLG-BERT, any other sequence classifier, or an export; from a folder or a Hub id.

    Attributes:
        tokenizer: Its tokenizer.
        config: Its configuration.
        classifies: Whether `predict` works.
        parses: Whether `parse` works.
    """

    def __init__(self, name_or_path: str | Path, *, device: str | None = None, trust_remote_code: bool = False):
        self._name = name = str(name_or_path)
        stored = read_config(name)
        self.classifies = any(kind.endswith("SequenceClassification") for kind in stored.get("architectures") or ())
        model_class: Any = VLGBertForSequenceClassification if self.classifies else VLGBertForSyntaxPrediction
        options = {}
        if stored.get("model_type") != "vlgbert":
            self._need_classifier()
            model_class, options = AutoModelForSequenceClassification, {"trust_remote_code": trust_remote_code}
        self.tokenizer = load_tokenizer(name, trust_remote_code)
        self._backend: OnnxBackend | TorchBackend
        if stored.get("exported"):
            self._backend = OnnxBackend(name, device)
            cap_length(self.tokenizer, self.config)
        else:
            self.model = load_complete(model_class, name, **options).to(choose_device(device)).eval()
            cap_length(self.tokenizer, self.config, self.model)

    @property
    def model(self) -> Any:
        """The PyTorch model, in evaluation mode."""
        if isinstance(self._backend, OnnxBackend):
            raise VLGBertError(f"{self._name} is an export, and this needs the PyTorch model that it was made from.")
        return self._backend.model

    @model.setter
    def model(self, model: Any) -> None:
        self._backend = TorchBackend(model)

    @property
    def config(self) -> Any:
        return self._backend.config

    @property
    def parses(self) -> bool:
        return self._backend.parses

    def _need_classifier(self) -> None:
        if not self.classifies:
            raise VLGBertError(f"{self._name} is not a classifier. Train one from it with `vlgbert finetune`.")

    @property
    def labels(self) -> list[str]:
        self._need_classifier()
        return [self.config.id2label[index] for index in range(self.config.num_labels)]

    def predict(self, texts: str | Iterable[Text], top_k: int | None = None) -> list[dict[str, Any]]:
        """For each text, or tuple of two, its `label` and `score`; with `top_k`, also the best labels as `top`.

        A multi-label model gives lists of the labels over one half. A regressor's value is its `score`.
        """
        return list(self.stream([texts] if isinstance(texts, str) else texts, top_k))

    def stream(self, texts: Iterable[Text], top_k: int | None = None) -> Iterator[dict[str, Any]]:
        """As `predict`, holding only one window of texts in memory."""
        labels, kind = self.labels, problem_type(self.config)
        if top_k is not None and (top_k < 1 or kind == REGRESSION):
            raise VLGBertError("--top_k must be at least 1, and needs a model with classes.")
        all_cut = 0
        for window in windows(map(checked, texts)):
            rows, cut = encode_texts(self.tokenizer, window)
            all_cut += cut
            for scores in label_scores(self._backend.logits(self.tokenizer, rows), self.config):
                ranked = [(labels[index], float(scores[index])) for index in np.argsort(-scores, kind="stable")]
                result: dict[str, Any] = {"label": ranked[0][0], "score": ranked[0][1]}
                if kind == MULTI_LABEL:
                    chosen = {label: score for label, score in ranked if score > 0.5}
                    result = {"label": list(chosen), "score": list(chosen.values())}
                if top_k:
                    result["top"] = [{"label": label, "score": score} for label, score in ranked[:top_k]]
                yield result
        if all_cut:
            say(
                f"{all_cut:,} text(s) are over the model's {self.tokenizer.model_max_length} pieces; "
                "only their start was read."
            )

    def parse(self, texts: str | Iterable[str | Sequence[str]]) -> list[list[dict[str, Any]]]:
        """For each raw text, or list of one sentence's words, its sentences as `dependency-parsing` gives them."""
        if not self.parses:
            raise VLGBertError(f"{self._name} has no syntax head, so it cannot parse.")
        given = [
            checked(text) if isinstance(text, str) else text for text in ([texts] if isinstance(texts, str) else texts)
        ]
        return parse_texts(self._backend.trees, self.tokenizer, self.config, given, self._backend.budget)
