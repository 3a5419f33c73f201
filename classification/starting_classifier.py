"""The classifier that fine-tuning starts from, and the last touch to its head."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.configuration_vlgbert import BACKBONES, FORMAT_VERSION
from vlgbert.corpora.labels.spellings import REGRESSION
from vlgbert.corpora.schema import UNSEEN, Schema
from vlgbert.errors import VLGBertError
from vlgbert.heads_vlgbert import Head
from vlgbert.hub.loading import check_loaded, load_model, load_own_tokenizer, load_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.torch_backend import TorchBackend
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification
from vlgbert.training.flags import flag
from vlgbert.training.runs import RunSettings


@dataclass
class FinetuneSettings(RunSettings):
    pooling: Literal["mean", "cls"] = flag("mean", "How the encoder's states become one vector.")
    max_seq_length: int = flag(256, "The most tokens in one window. A longer text is read in several.")
    class_weights: bool = flag(False, "Weigh each class by the inverse of its frequency.")
    keep_syntax: bool = flag(True, "Keep the syntax head, by a joint loss on the training texts' trees.")
    syntax_weight: float = flag(1.0, "Weight of that loss.")
    visual_weight: float = flag(10.0, "Weight of keeping grounded words as they are; 0 drops the visual head.")
    first_fit: bool = flag(
        True, "Start the head from a fit on frozen states, and keep that if fine-tuning is no better."
    )
    min_steps: int = flag(
        0, "Add epochs until a small file gets this many steps, or a third of them after a first fit."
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


def takes_our_head(stored: StoredModel) -> bool:
    """Someone else's classifier goes on with the head that it has, which only BERT's shares with ours."""
    is_foreign_classifier = stored.kind == "classifier" and not stored.is_ours and stored.backbone != "bert"
    return stored.backbone in BACKBONES and not is_foreign_classifier


def load_classifier(
    stored: StoredModel, schema: Schema, options: FinetuneSettings
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """A backbone gets our classifier, so that a plain baseline has the same pooling. Others keep theirs."""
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
    if options.first_fit:  # It tells the rows of an earlier classifier by their not being zero.
        for weights in output_layer(model).parameters():
            torch.nn.init.zeros_(weights)
    reads_alike = stored.config.get("classifier_pooling") == options.pooling
    if "label" in stored.heads and (reads_alike or not options.first_fit):
        _carry_classes_over(model, stored, schema, options)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
        model.config.pad_token_id = tokenizer.pad_token_id
    tokenizer.model_max_length = stored.cap(options.max_seq_length)
    # Saved with the tokenizer, so that `pipeline` too reads "[SEP]" in a text as text.
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    return model, tokenizer


@torch.no_grad()
def _carry_classes_over(
    model: PreTrainedModel, earlier: StoredModel, schema: Schema, options: FinetuneSettings
) -> None:
    """An earlier classifier's rows follow their classes' names, wherever those now stand. Other rows start anew."""
    old, head = output_layer(TorchBackend.load(earlier, "cpu", options.trust_remote_code).model), output_layer(model)
    is_alike = earlier.schema.problem_type == schema.problem_type != REGRESSION
    sources = [earlier.schema.id_of(name) if is_alike else UNSEEN for name in schema.classes]
    for row, source in enumerate(sources):
        head.weight[row] = (
            torch.randn(head.in_features) * 0.02 * (not options.first_fit) if source == UNSEEN else old.weight[source]
        )
        if head.bias is not None:
            head.bias[..., row] = 0 if source == UNSEEN else old.bias.flatten()[source]
    new = [name for name, source in zip(schema.classes, sources, strict=True) if source == UNSEEN]
    gone = [name for index, name in enumerate(earlier.schema.classes) if index not in sources]
    if new or gone:
        log.warning(
            f"{earlier.name}: {len(sources) - len(new)} class(es) are kept by name. New: {new[:10]}. Gone: {gone[:10]}."
            + " Name those in --classes to keep them." * bool(gone and options.first_fit and is_alike)
        )


def output_layer(model: PreTrainedModel) -> torch.nn.Linear:
    parts = [model.base_model, *(head for head in model.children() if isinstance(head, Head))]
    others = {layer for part in parts for layer in part.modules()}
    layers = [layer for layer in model.modules() if isinstance(layer, torch.nn.Linear) and layer not in others]
    if not layers or layers[-1].out_features != model.config.num_labels:
        raise VLGBertError(f"{model.name_or_path} does not end in a linear layer, so it cannot be calibrated.")
    return layers[-1]


@torch.no_grad()
def rescale_logits(layer: torch.nn.Linear, scale: float, shift: float) -> None:
    """Fold `scale * logits + shift` into the weights, so that every way of running the model agrees."""
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.mul_(scale).add_(shift)
