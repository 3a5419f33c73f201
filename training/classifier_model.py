"""The classifier that fine-tuning starts from, and the last touch to its head."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from transformers import AutoModelForSequenceClassification

from vlgbert.corpora.labels import LabelSpace
from vlgbert.errors import VLGBertError, say
from vlgbert.hub.loading import cap_length, load_bert_tokenizer, load_model, load_tokenizer, read_config
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification
from vlgbert.training.flags import flag
from vlgbert.training.runs import RunSettings


@dataclass
class FinetuneSettings(RunSettings):
    pooling: Literal["mean", "cls"] = flag("mean", "How a BERT's states become one vector.")
    max_seq_length: int = flag(256, "Pieces read of each text. Longer texts are cut, and counted.")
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


def load_classifier(name: str, space: LabelSpace, options: FinetuneSettings) -> tuple[Any, Any]:
    """Any BERT gets our classifier, so that a plain baseline has the same pooling. Other architectures keep theirs."""
    stored = read_config(name)
    task = {
        "id2label": dict(enumerate(space.names)),
        "label2id": {label: index for index, label in enumerate(space.names)},
        "problem_type": space.problem_type,
        "ignore_mismatched_sizes": True,
        "dtype": torch.float32,
    }
    if stored.get("model_type") in ("bert", "vlgbert"):
        tokenizer = load_bert_tokenizer(name)
        keeps_syntax = options.keep_syntax and bool(stored.get("syntax_head"))
        own = {"classifier_pooling": options.pooling, "classifier_keeps_syntax": keeps_syntax}
        model, _ = load_model(VLGBertForSequenceClassification, name, **task, **own, **options.dropout_config())
        model.bert.pooler.requires_grad_(options.pooling == "cls")
    else:
        say(f"{name} is not a BERT: it keeps its own pooling and dropout.")
        tokenizer = load_tokenizer(name, options.trust_remote_code)
        model, _ = load_model(
            AutoModelForSequenceClassification, name, trust_remote_code=options.trust_remote_code, **task
        )
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
        model.config.pad_token_id = tokenizer.pad_token_id
    own_limit = tokenizer.model_max_length if model.config.model_type != "vlgbert" else options.max_seq_length
    tokenizer.model_max_length = min(options.max_seq_length, own_limit)
    cap_length(tokenizer, model.config, model)
    # Saved with the tokenizer, so that `pipeline` too reads "[SEP]" in a text as text.
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    return model, tokenizer


def output_layer(model: Any) -> Any:
    encoder = set(model.base_model.modules())
    syntax = set(model.syntax.modules()) if getattr(model, "syntax", None) else set()
    layers = [
        layer for layer in model.modules() if isinstance(layer, torch.nn.Linear) and layer not in encoder | syntax
    ]
    if not layers or layers[-1].out_features != model.config.num_labels:
        raise VLGBertError(f"{model.name_or_path} does not end in a linear layer, so it cannot be calibrated.")
    return layers[-1]


@torch.no_grad()
def rescale_logits(layer: Any, scale: float, shift: float) -> None:
    """Fold `scale * logits + shift` into the weights, so that every way of running the model agrees."""
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.mul_(scale).add_(shift)
