"""`Predictor`: load a checkpoint once, then label, parse or embed any number of texts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeGuard, cast

import numpy as np

from vlgbert.corpora.columns import as_text
from vlgbert.corpora.examples import Text, text_length
from vlgbert.corpora.files import MAX_RECORD_CHARS, as_list, chunks
from vlgbert.corpora.labels.structures import is_structure
from vlgbert.corpora.language import is_english_model, is_foreign
from vlgbert.corpora.markup import visible_text
from vlgbert.corpora.tasks import Task
from vlgbert.errors import VLGBertError
from vlgbert.hub import format_1
from vlgbert.hub.labelled_rows import LabelledRows
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.confidence import Abstention, Calibration, check_thresholds
from vlgbert.inference.encoding import SharedTokenizer, encode_texts, encode_whole, in_batches, run_in_windows
from vlgbert.inference.onnx_backend import ExportTokenizer, OnnxBackend
from vlgbert.logs import log
from vlgbert.parsing_vlgbert import ParsedSentence
from vlgbert.reading_vlgbert import parse_texts
from vlgbert.windows_vlgbert import NOTHING_TO_READ, Windows

# An export runs without torch and transformers, so whatever needs them is imported on first use.
if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

    from vlgbert.inference.torch_backend import TorchBackend

# `label` and `score`; `top` with `top_k`; and `reason` where the label is None.
Prediction = dict[str, Any]
Space = Literal["text", "visual"]
NOT_ENGLISH = "the text is not in English, the only language that this model reads"
_MAX_CACHED_PRECISIONS = 100


class TextLogits(NamedTuple):
    """One text's logits. If the model cannot read the text, they are meaningless and `reason` says why."""

    logits: np.ndarray
    reason: str | None


def checked(text: object) -> Text:
    """Return the input as a string or a pair of strings, within the size limit. None and NaN become empty texts."""
    if isinstance(text, Mapping) and "text" in text:  # As pipelines take it.
        text = (text["text"], text["text_pair"]) if "text_pair" in text else text["text"]
    items = list(text) if isinstance(text, tuple | list) else [text]
    if isinstance(text, tuple | list) and len(items) != 2:
        raise VLGBertError(f"A text is a string or a pair of strings, not {len(items)} of them.")
    if wrong_types := [type(part).__name__ for part in items if is_structure(part)]:
        raise VLGBertError(f"A text is a string or a pair of strings, not a {wrong_types[0]}.")
    parts = list(map(as_text, items))
    if sum(map(len, parts)) > MAX_RECORD_CHARS:
        raise VLGBertError(f"A text is over the limit of {MAX_RECORD_CHARS:,} characters. Split it.")
    return (parts[0], parts[1]) if len(parts) == 2 else parts[0]


def as_read(text: object) -> Text:
    """Return a checked text as a table's reader would give it, with any HTML reduced to its visible text."""
    valid = checked(text)
    return visible_text(valid) if isinstance(valid, str) else (visible_text(valid[0]), visible_text(valid[1]))


def each_text(texts: object) -> Iterable[object]:
    """Return the texts to iterate over, given one or several. A table is refused, as it would give column names."""
    if hasattr(texts, "columns") or isinstance(texts, Mapping) and not isinstance(texts.get("text"), str):
        raise VLGBertError(f"Give the texts, not a {type(texts).__name__}: for example table['text'].")
    return texts if _is_several(texts) else [texts]


def _prediction(logits: np.ndarray, labels: Sequence[str], task: Task, top_k: int | None) -> Prediction:
    """Return the `label` and `score` for one row of logits, and with `top_k` the best labels as `top`."""
    scores = task.scores(logits)
    ranked = [(labels[index], float(scores[index])) for index in np.argsort(-scores, kind="stable")]
    result = task.prediction(ranked)
    if top_k:
        result["top"] = [{"label": label, "score": score} for label, score in ranked[:top_k]]
    return result


class Predictor:
    """Runs a VLG-BERT model, any other sequence classifier or an export, from a folder or a Hub id.

    Several threads may call it at once.

    Args:
        bf16: Whether labels and trees are computed in bfloat16. By default they are where the device has it natively.

    Attributes:
        classifies: Whether `predict` works.
        parses: Whether `parse` works.
    """

    def __init__(
        self,
        name_or_path: str | Path,
        *,
        device: str | None = None,
        trust_remote_code: bool = False,
        bf16: bool | None = None,
    ):
        self.stored = stored = StoredModel(name_or_path)
        self._trust_remote_code = trust_remote_code
        self.classifies = "label" in stored.heads
        if not stored.is_ours:
            self._need_classifier()
        self._backend: OnnxBackend | TorchBackend
        if stored.kind == "export":
            if bf16:
                raise VLGBertError(f"{stored.name} is an export, whose precision is fixed. Leave --bf16 out.")
            self._backend, self.shared_tokenizer = OnnxBackend(stored, device), SharedTokenizer(ExportTokenizer(stored))
        else:
            from vlgbert.inference import torch_backend

            self.shared_tokenizer = SharedTokenizer(self.tokenizer)
            self._backend = torch_backend.TorchBackend.load(stored, device, trust_remote_code, bf16)
        # Read with the weights, since the folder may be replaced while a server runs.
        self._calibration = Calibration.load(stored)
        self._abstentions: dict[float, Abstention] = {}

    @cached_property
    def windows(self) -> Windows:
        """The settings by which a long text is split into windows, and their logits are pooled."""
        if settings := self.stored.config.get("text_windows"):
            return Windows(**settings)
        longest = self.shared_tokenizer.model_max_length
        return Windows.of(self.shared_tokenizer, longest, format_1.pooling(self.stored))

    @cached_property
    def labelled_rows(self) -> LabelledRows | None:
        """The training rows that the model's folder keeps for explanations. They must not be shown to visitors."""
        return LabelledRows.load(self.stored)

    @cached_property
    def is_english_only(self) -> bool:
        """Whether a text in another language gets no label."""
        if (stated := self.stored.config.get("english_only")) is not None:
            return stated
        return is_english_model(self.stored.manifest.get("language"), self.stored.config.get("vocab_size", 0))

    @cached_property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        from vlgbert.hub.loading import load_tokenizer

        tokenizer = load_tokenizer(self.stored, self._trust_remote_code)
        tokenizer.model_max_length = self.stored.longest_input
        return tokenizer

    @property
    def model(self) -> "PreTrainedModel":
        """The PyTorch model, in evaluation mode."""
        if isinstance(self._backend, OnnxBackend):
            raise VLGBertError(
                f"{self.stored.name} is an export, and this needs the PyTorch model that it was made from."
            )
        return self._backend.model

    @property
    def config(self) -> "PreTrainedConfig":
        if not isinstance(self._backend, OnnxBackend):
            return self.model.config
        from vlgbert.hub.loading import load_config

        return load_config(self.stored)

    @property
    def parses(self) -> bool:
        return self._backend.parses

    def _need_classifier(self) -> None:
        if not self.classifies:
            raise VLGBertError(f"{self.stored.name} is not a classifier. Train one from it with `vlgbert finetune`.")

    @property
    def labels(self) -> list[str]:
        """The class names, in the order of the logits."""
        self._need_classifier()
        if isinstance(self._backend, OnnxBackend):
            return list(self.stored.schema.classes)
        return [self.config.id2label[index] for index in range(self.config.num_labels)]

    def predict(
        self,
        texts: str | Iterable[Text],
        top_k: int | None = None,
        *,
        min_score: float | None = None,
        precision: float | None = None,
    ) -> list[Prediction]:
        """Return the `label` and `score` of each text or pair, and with `top_k` the best labels as `top`.

        A multi-label model gives lists of the labels with a probability over 0.5. A regressor's value is its `score`.
        Where the label is None, `reason` says why. A text that the model cannot read has no score either.

        Args:
            min_score: The label is None where the answer is less likely than this.
            precision: Abstain on uncertain texts, so that with 90% confidence this share of the answers is right.
        """
        return list(self.stream(texts, top_k, min_score=min_score, precision=precision))

    def stream(
        self,
        texts: str | Iterable[Text],
        top_k: int | None = None,
        *,
        min_score: float | None = None,
        precision: float | None = None,
    ) -> Iterator[Prediction]:
        """Yield what `predict` returns, in the same order, holding only one chunk of texts in memory."""
        return self.decide(self.read(texts), top_k, min_score=min_score, precision=precision)

    def decide(
        self,
        outputs: Iterable[TextLogits],
        top_k: int | None = None,
        *,
        min_score: float | None = None,
        precision: float | None = None,
    ) -> Iterator[Prediction]:
        """Yield the prediction for each output of `read`."""
        labels, task = self.labels, self.stored.schema.task
        if top_k is not None and (top_k < 1 or not task.has_classes):
            raise VLGBertError("--top_k must be at least 1, and needs a model with classes.")
        rule = self.abstention(min_score, precision)
        reasons: Counter[str | None] = Counter()
        for logits, reason in outputs:
            if reason:
                result: Prediction = {"label": None, "score": None, "reason": reason, **({"top": []} if top_k else {})}
            else:
                result = _prediction(logits, labels, task, top_k)
                if rule and (reason := rule.reason(logits, task)):
                    result.update(label=None, reason=reason)
            reasons[reason] += 1
            yield result
        for reason, count in reasons.items():
            if reason:
                log.info(
                    f"{count:,} of {reasons.total():,} rows ({count / reasons.total():.0%}) have no label: {reason}."
                )

    def abstention(self, min_score: float | None = None, precision: float | None = None) -> Abstention | None:
        """Return the rule that `min_score` or `precision` asks for, if either is given."""
        check_thresholds(self.stored.schema.task, min_score, precision)
        if precision is None:
            return None if min_score is None else Abstention(min_score)
        rule = self._abstentions.get(precision) or self._calibration.abstention(precision)
        if len(self._abstentions) < _MAX_CACHED_PRECISIONS:
            self._abstentions[precision] = rule
        return rule

    def logits(self, texts: str | Iterable[Text]) -> Iterator[np.ndarray]:
        """Yield each text's logits, in the order of `labels`."""
        self._need_classifier()
        return (result.logits for result in self.read(texts))

    def read(self, texts: str | Iterable[Text]) -> Iterator[TextLogits]:
        """Yield each text's logits, with the reason if the model cannot read that text."""
        self._need_classifier()
        run = partial(in_batches, self._backend.logits, self.shared_tokenizer, budget=self._backend.budget)
        for chunk in chunks(map(as_read, each_text(texts)), text_length):
            rows = encode_whole(self.shared_tokenizer, chunk)
            for text, row, logits in zip(chunk, rows, run_in_windows(run, rows, self.windows), strict=True):
                yield TextLogits(self.windows.pool(logits), self.reason_not_to_read(text, row["input_ids"]))

    def reason_not_to_read(self, text: Text, input_ids: Sequence[int] | None = None) -> str | None:
        """Return why the model cannot read this text, or None if it can."""
        if self.is_english_only and is_foreign(" ".join(as_list(text))):
            return NOT_ENGLISH
        ids = input_ids or encode_whole(self.shared_tokenizer, [text])[0]["input_ids"]
        return None if self.windows.is_readable(ids, self.shared_tokenizer) else NOTHING_TO_READ

    def embed(self, texts: str | Iterable[Text], space: Space = "text") -> np.ndarray:
        """Return an array with one embedding for each text.

        Args:
            space: `"text"` is the last hidden states, pooled as the backbone pools them. `"visual"` is the visual
                head's output for their mean, which is a direction in the vision model's space.
        """
        width = self.width(space)
        return np.array(list(self.vectors(texts, space)), dtype=np.float32).reshape(-1, width)

    def width(self, space: Space = "text") -> int:
        """Return the size of the embeddings in `space`."""
        if space == "text":
            return self.model.config.hidden_size
        if space != "visual" or space not in self.stored.heads:
            raise VLGBertError(f"{self.stored.name} has no {space} head, so its only space is text.")
        return self.stored.config["visual_size"]

    def vectors(self, texts: str | Iterable[Text], space: Space = "text") -> Iterator[np.ndarray]:
        """Yield the rows of `embed` one at a time."""
        self.width(space)
        run = self._backend.visual if space == "visual" else cast("TorchBackend", self._backend).vectors
        return self._run_truncated(run, texts)

    def _run_truncated(
        self, run: Callable[[dict[str, np.ndarray]], np.ndarray], texts: str | Iterable[Text]
    ) -> Iterator[np.ndarray]:
        """Yield the output of `run` for each text, truncated to the model's length as in sentence-transformers."""
        total_truncated = 0
        for chunk in chunks(map(checked, each_text(texts)), text_length):
            rows, truncated = encode_texts(self.shared_tokenizer, chunk)
            total_truncated += truncated
            yield from in_batches(run, self.shared_tokenizer, rows, self._backend.budget)
        if total_truncated:
            log.warning(
                f"{total_truncated:,} text(s) are over the model's {self.shared_tokenizer.model_max_length} tokens; "
                "only their start was embedded."
            )

    def parse(self, texts: str | Iterable[str | Sequence[str]]) -> list[list[ParsedSentence]]:
        """Return the parsed sentences of each input, as the `dependency-parsing` pipeline gives them.

        An input is a raw text, or the list of one sentence's words.
        """
        if not self.parses:
            raise VLGBertError(f"{self.stored.name} has no syntax head, so it cannot parse.")
        inputs = [list(map(_one_text, text)) if _is_several(text) else _one_text(text) for text in each_text(texts)]
        config = self.stored if isinstance(self._backend, OnnxBackend) else self.config
        return parse_texts(self._backend.trees, self.shared_tokenizer, config, inputs, self._backend.budget)


def _is_several(text: object) -> TypeGuard[Iterable[object]]:
    return isinstance(text, Iterable) and not isinstance(text, str | bytes | Mapping)


def _one_text(text: object) -> str:
    if isinstance(valid := checked(text), str):
        return valid
    raise VLGBertError("Parsing takes texts, or lists of words, and no pairs.")
