"""The classifier that fine-tuning starts from, and the last touch to its head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.configuration_vlgbert import BACKBONES, FORMAT_VERSION
from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list
from vlgbert.corpora.language import is_english_model, is_foreign
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.tasks import UNSEEN
from vlgbert.errors import VLGBertError
from vlgbert.hub.loading import check_loaded, load_model, load_own_tokenizer, load_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.torch_backend import TorchBackend, output_layer
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification
from vlgbert.training.flags import flag
from vlgbert.training.runs import RunSettings

# With this share of other languages among its training texts, a model answers in those languages too.
_FOREIGN_SHARE = 0.02


@dataclass
class FinetuneSettings(RunSettings):
    pooling: Literal["mean", "cls"] = flag("mean", "How the hidden states become one embedding.")
    max_seq_length: int = flag(256, "The most tokens in one window. A longer text is read in several.")
    class_weights: bool = flag(False, "Weigh each class by the inverse of its frequency.")
    keep_syntax: bool = flag(True, "Keep the syntax head, by a joint loss on the training texts' trees.")
    syntax_weight: float = flag(1.0, "The weight of the loss that keeps the syntax head.")
    visual_weight: float = flag(
        10.0, "The weight of the loss that keeps grounded words in place. 0 drops the visual head."
    )
    first_fit: bool = flag(True, "Fit a linear probe first, and keep it if fine-tuning is no better.")
    min_steps: int = flag(
        0, "Add epochs until a small file gets this many steps, or a third of them after a linear probe."
    )
    trust_remote_code: bool = flag(False, "Run the code that another architecture's checkpoint brings.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.visual_weight < math.inf:
            raise VLGBertError(f"--visual_weight must be at least 0, not {self.visual_weight}.")
        if self.max_seq_length < 5 or self.syntax_weight <= 0:
            raise VLGBertError(
                "--max_seq_length must be at least 5, and --syntax_weight above 0 (see --no_keep_syntax)."
            )


@dataclass(frozen=True)
class Start:
    """The model that training starts from.

    Args:
        kept_classes: Which rows of its output layer come from an earlier classifier.
        normalizes: Whether that classifier scaled its embeddings to a fixed length.
    """

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    kept_classes: torch.Tensor
    normalizes: bool


def is_english_only(start: StoredModel, language: str, texts: Sequence[Text]) -> bool:
    """Return whether a classifier of these texts will know no other language than English."""
    sample = [" ".join(as_list(text)) for text in texts[:: len(texts) // 1000 + 1]]
    has_others = start.config.get("english_only") is False or sum(map(is_foreign, sample)) > _FOREIGN_SHARE * len(
        sample
    )
    return is_english_model(language, start.config.get("vocab_size", 0)) and not has_others


def takes_our_head(stored: StoredModel) -> bool:
    """Return whether the model gets our classifier. Another's classifier keeps its head, unless that is BERT's."""
    is_foreign_classifier = stored.kind == "classifier" and not stored.is_ours and stored.backbone != "bert"
    return stored.backbone in BACKBONES and not is_foreign_classifier


def load_classifier(stored: StoredModel, schema: Schema, options: FinetuneSettings) -> Start:
    """Load a model with an output layer for the schema's classes. A plain backbone gets our classifier too."""
    name, settled = stored.name, schema.as_config()
    task = {key: settled[key] for key in ("id2label", "label2id", "problem_type")}
    task.update(ignore_mismatched_sizes=True, dtype=torch.float32)
    if takes_our_head(stored):
        tokenizer = load_own_tokenizer(stored)
        keeps_syntax = options.keep_syntax and "syntax" in stored.heads
        others = ["visual"] if options.visual_weight and "visual" in stored.heads else None
        own: dict[str, object] = {
            "classifier_pooling": options.pooling,
            "classifier_keeps_syntax": keeps_syntax,
            "extra_heads": others,
        }
        own["format_version"] = FORMAT_VERSION
        if options.first_fit:
            own["classifier_normalizes"] = True
        model, new = load_model(
            VLGBertForSequenceClassification, stored, **task, **own, **options.dropout_config(stored.backbone)
        )
        if pooler := getattr(model.base_model, "pooler", None):
            pooler.requires_grad_(options.pooling == "cls")
        if model.visual is not None:
            model.visual.requires_grad_(False)
    else:
        log.warning(f"{name} is a {stored.architecture} model: it keeps its own pooling and dropout.")
        tokenizer = load_tokenizer(stored, options.trust_remote_code)
        model, new = load_model(
            AutoModelForSequenceClassification, stored, trust_remote_code=options.trust_remote_code, **task
        )
    check_loaded(name, new, (f"{model.base_model_prefix}.", "syntax.", "visual."))
    model.config.update(settled)
    kept_classes = torch.zeros(len(schema.classes), dtype=torch.bool)
    reads_alike = stored.config.get("classifier_pooling") == options.pooling
    if "label" in stored.heads and (reads_alike or not options.first_fit):
        kept_classes = _carry_classes_over(model, stored, schema, options)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
        model.config.pad_token_id = tokenizer.pad_token_id
    tokenizer.model_max_length = stored.cap(options.max_seq_length)
    # Saved with the tokenizer, so that `pipeline` too reads "[SEP]" in a text as text.
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    return Start(model, tokenizer, kept_classes, bool(stored.config.get("classifier_normalizes")))


@torch.no_grad()
def _carry_classes_over(
    model: PreTrainedModel, earlier: StoredModel, schema: Schema, options: FinetuneSettings
) -> torch.Tensor:
    """Copy an earlier classifier's output rows to the classes of the same names, and return which classes got one."""
    old, head = output_layer(TorchBackend.load(earlier, "cpu", options.trust_remote_code).model), output_layer(model)
    is_alike = earlier.schema.problem_type == schema.problem_type and schema.task.has_classes
    sources = [earlier.schema.id_of(name) if is_alike else UNSEEN for name in schema.classes]
    for row, source in enumerate(sources):
        head.weight[row] = torch.randn(head.in_features) * 0.02 if source == UNSEEN else old.weight[source]
        if head.bias is not None:
            head.bias[..., row] = 0 if source == UNSEEN else old.bias.flatten()[source]
    new = [name for name, source in zip(schema.classes, sources, strict=True) if source == UNSEEN]
    gone = [name for index, name in enumerate(earlier.schema.classes) if index not in sources]
    if new or gone:
        log.warning(
            f"{earlier.name}: {len(sources) - len(new)} class(es) are kept by name. New: {new[:10]}. Gone: {gone[:10]}."
            + " Name those in --classes to keep them." * bool(gone and options.first_fit and is_alike)
        )
    return torch.tensor(sources) != UNSEEN


@torch.no_grad()
def rescale_logits(layer: torch.nn.Linear, scale: float, shift: float) -> None:
    """Fold `scale * logits + shift` into the weights, so that every way of running the model agrees."""
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.mul_(scale).add_(shift)
