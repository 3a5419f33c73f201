"""The classifier that fine-tuning starts from, and the last touch to its head."""

from dataclasses import dataclass
from typing import Literal

import torch
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.corpora.schema import Schema
from vlgbert.errors import VLGBertError
from vlgbert.hub.loading import load_bert_tokenizer, load_model, load_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification
from vlgbert.training.flags import flag
from vlgbert.training.runs import RunSettings


@dataclass
class FinetuneSettings(RunSettings):
    pooling: Literal["mean", "cls"] = flag("mean", "How a BERT's states become one vector.")
    max_seq_length: int = flag(256, "Tokens read of each text. Longer texts are cut, and counted.")
    class_weights: bool = flag(False, "Weigh each class by the inverse of its frequency.")
    keep_syntax: bool = flag(True, "Keep the syntax head, by a joint loss on the training texts' trees.")
    syntax_weight: float = flag(1.0, "Weight of that loss.")
    min_steps: int = flag(
        0, "Add epochs, up to 20, until a small file gets this many steps. Off if you set the length."
    )
    trust_remote_code: bool = flag(False, "Run the code that another architecture's checkpoint brings.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_seq_length < 5 or self.syntax_weight <= 0:
            raise VLGBertError(
                "--max_seq_length must be at least 5, and --syntax_weight above 0 (see --no_keep_syntax)."
            )


def load_classifier(
    stored: StoredModel, schema: Schema, options: FinetuneSettings
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Any BERT gets our classifier, so that a plain baseline has the same pooling. Other architectures keep theirs."""
    name, settled = stored.name, schema.as_config()
    task = {key: settled[key] for key in ("id2label", "label2id", "problem_type")}
    task.update(ignore_mismatched_sizes=True, dtype=torch.float32)
    if stored.is_bert:
        tokenizer = load_bert_tokenizer(name)
        keeps_syntax = options.keep_syntax and "syntax" in stored.heads
        own = {"classifier_pooling": options.pooling, "classifier_keeps_syntax": keeps_syntax}
        model, _ = load_model(VLGBertForSequenceClassification, name, **task, **own, **options.dropout_config())
        model.bert.pooler.requires_grad_(options.pooling == "cls")
    else:
        log.warning(f"{name} is not a BERT: it keeps its own pooling and dropout.")
        tokenizer = load_tokenizer(name, options.trust_remote_code)
        model, _ = load_model(
            AutoModelForSequenceClassification, name, trust_remote_code=options.trust_remote_code, **task
        )
    model.config.update(settled)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
        model.config.pad_token_id = tokenizer.pad_token_id
    tokenizer.model_max_length = stored.cap(options.max_seq_length)
    # Saved with the tokenizer, so that `pipeline` too reads "[SEP]" in a text as text.
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    return model, tokenizer


def output_layer(model: PreTrainedModel) -> torch.nn.Linear:
    encoder = set(model.base_model.modules())
    syntax = set(model.syntax.modules()) if getattr(model, "syntax", None) else set()
    layers = [
        layer for layer in model.modules() if isinstance(layer, torch.nn.Linear) and layer not in encoder | syntax
    ]
    if not layers or layers[-1].out_features != model.config.num_labels:
        raise VLGBertError(f"{model.name_or_path} does not end in a linear layer, so it cannot be calibrated.")
    return layers[-1]


@torch.no_grad()
def rescale_logits(layer: torch.nn.Linear, scale: float, shift: float) -> None:
    """Fold `scale * logits + shift` into the weights, so that every way of running the model agrees."""
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.mul_(scale).add_(shift)
