"""The settings of `finetune`, and the classifier that it starts from."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.architectures_vlgbert import BACKBONES
from vlgbert.configuration_vlgbert import FORMAT_VERSION
from vlgbert.corpora.examples import Text
from vlgbert.corpora.files import as_list
from vlgbert.corpora.language import is_english_model, is_foreign
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.tasks import UNSEEN
from vlgbert.errors import VLGBertError
from vlgbert.heads_vlgbert import heads_of
from vlgbert.hub.loading import check_loaded, load_model, load_tokenizer, load_vlgbert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.torch_backend import TorchBackend, output_layer
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import HEADS, VLGBertForSequenceClassification
from vlgbert.pretraining.starting_model import GROUNDING_HELP
from vlgbert.training.flags import flag
from vlgbert.training.runs import RunSettings

# If more than this share of its training texts is not in English, a classifier also labels texts in other languages.
_FOREIGN_SHARE = 0.02
_TEXTS_FOR_LANGUAGE = 1000
_NEW_CLASS_WEIGHT_STD = 0.02


@dataclass
class FinetuneSettings(RunSettings):
    pooling: Literal["mean", "cls"] | None = flag(
        None, "How to pool the hidden states into one embedding; if unset, as the starting model does."
    )
    max_seq_length: int = flag(256, "The maximum tokens in one window. A longer text is read in several windows.")
    class_weights: bool = flag(False, "Make a rare class count as much as a common one.")
    keep_syntax: bool = flag(True, "Keep the syntax head, and train it on the training texts' trees too.")
    syntax_weight: float = flag(1.0, "The weight of the syntax head's loss. With 0, the encoder never learns trees.")
    grounding: str | None = flag(None, GROUNDING_HELP)
    visual_weight: float = flag(
        10.0, "The weight of the loss that keeps grounded words' embeddings as they are. 0 drops the visual head."
    )
    first_fit: bool = flag(True, "Fit a linear probe first, and keep it if fine-tuning is no better.")
    min_steps: int = flag(
        0, "Add epochs until a small file gets this many steps, or a third as many after a linear probe."
    )
    trust_remote_code: bool = flag(False, "Run the custom code in a checkpoint of another architecture.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.visual_weight < math.inf:
            raise VLGBertError(f"--visual_weight must be at least 0, not {self.visual_weight}.")
        if self.max_seq_length < 5:
            raise VLGBertError(f"--max_seq_length must be at least 5, not {self.max_seq_length}.")
        if not 0 <= self.syntax_weight < math.inf:
            raise VLGBertError(f"--syntax_weight must be at least 0, not {self.syntax_weight}.")


@dataclass(frozen=True)
class StartingClassifier:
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
    """Return whether a classifier trained on these texts will know only English."""
    sample = [" ".join(as_list(text)) for text in texts[:: len(texts) // _TEXTS_FOR_LANGUAGE + 1]]
    if start.config.get("english_only") is False or sum(map(is_foreign, sample)) > _FOREIGN_SHARE * len(sample):
        return False
    return is_english_model(language, start.config.get("vocab_size", 0))


def takes_our_head(stored: StoredModel) -> bool:
    """Return whether the model is loaded as a `VLGBertForSequenceClassification`.

    Every supported backbone is, except that a stock classifier other than BERT's keeps its own class and head.
    """
    is_foreign_classifier = stored.kind == "classifier" and not stored.is_ours and stored.backbone != "bert"
    return stored.backbone in BACKBONES and not is_foreign_classifier


def load_classifier(stored: StoredModel, schema: Schema, options: FinetuneSettings) -> StartingClassifier:
    """Load a model with an output layer for the schema's classes. A plain backbone gets our classifier too."""
    schema_config = schema.as_config()
    load_options = {key: schema_config[key] for key in ("id2label", "label2id", "problem_type")}
    load_options.update(ignore_mismatched_sizes=True, dtype=torch.float32)
    if takes_our_head(stored):
        tokenizer = load_vlgbert_tokenizer(stored)
        model, new_weights = load_model(
            VLGBertForSequenceClassification, stored, **load_options, **_classifier_config(stored, options)
        )
        _freeze_untrained_parts(model)
    else:
        log.warning(f"{stored.name} is a {stored.architecture} model, so it keeps its own pooling and dropout.")
        tokenizer = load_tokenizer(stored, options.trust_remote_code)
        model, new_weights = load_model(
            AutoModelForSequenceClassification, stored, trust_remote_code=options.trust_remote_code, **load_options
        )
    pretrained_parts = [model.base_model_prefix, *(head.name for head in heads_of(model))]
    check_loaded(stored.name, new_weights, tuple(f"{name}." for name in pretrained_parts))
    model.config.update(schema_config)

    kept_classes = torch.zeros(len(schema.classes), dtype=torch.bool)
    has_same_pooling = stored.config.get("classifier_pooling") == (options.pooling or stored.pooling)
    if "label" in stored.heads and (has_same_pooling or not options.first_fit):
        kept_classes = _copy_class_weights(model, stored, schema, options)

    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
        model.config.pad_token_id = tokenizer.pad_token_id
    tokenizer.model_max_length = stored.cap(options.max_seq_length)
    if tokenizer.model_max_length < (shortest := tokenizer.num_special_tokens_to_add(pair=schema.text_pair) + 2):
        raise VLGBertError(f"--max_seq_length must be at least {shortest} for this model.")
    # This is saved with the tokenizer, so that `pipeline` also reads "[SEP]" in a text as ordinary text.
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    return StartingClassifier(model, tokenizer, kept_classes, bool(stored.config.get("classifier_normalizes")))


def _classifier_config(stored: StoredModel, options: FinetuneSettings) -> dict[str, object]:
    """Return the configuration fields that make our classifier out of the stored model."""
    extra_heads = {head.name for head in HEADS if head.stays_on_classifier} & set(
        stored.config.get("extra_heads") or ()
    )
    if not options.visual_weight:
        extra_heads.discard("visual")
    config: dict[str, object] = {
        "embedding_pooling": stored.pooling,
        "classifier_pooling": options.pooling or stored.pooling,
        "classifier_keeps_syntax": options.keep_syntax and "syntax" in stored.heads,
        "tree_attention": stored.config.get("tree_attention") if options.keep_syntax else None,
        "extra_heads": sorted(extra_heads) or None,
        "format_version": FORMAT_VERSION,
        **BACKBONES[stored.backbone].dropout_config(options.dropout, options.attention_dropout),
    }
    if options.first_fit:
        config["classifier_normalizes"] = True
    return config


def _freeze_untrained_parts(model: PreTrainedModel) -> None:
    """Freeze what no loss of fine-tuning trains: a pooler that is not used, the centring, and the extra heads."""
    if pooler := getattr(model.base_model, "pooler", None):
        pooler.requires_grad_(model.config.classifier_pooling == "cls" and model.config.embedding_pooling != "cls")
    model.centring.requires_grad_(False)
    for name in model.config.extra_heads or ():
        model.get_submodule(name).requires_grad_(False)


@torch.no_grad()
def _copy_class_weights(
    model: PreTrainedModel, earlier: StoredModel, schema: Schema, options: FinetuneSettings
) -> torch.Tensor:
    """Copy an earlier classifier's output weights to the classes of the same names, and return a mask of those."""
    old_layer = output_layer(TorchBackend.load(earlier, "cpu", options.trust_remote_code).model)
    new_layer = output_layer(model)
    can_match_classes = earlier.schema.task is schema.task and schema.task.has_classes
    old_ids = [earlier.schema.id_of(name) if can_match_classes else UNSEEN for name in schema.classes]
    for new_id, old_id in enumerate(old_ids):
        if old_id == UNSEEN:
            new_layer.weight[new_id] = torch.randn(new_layer.in_features) * _NEW_CLASS_WEIGHT_STD
        else:
            new_layer.weight[new_id] = old_layer.weight[old_id]
        if new_layer.bias is not None:
            new_layer.bias[..., new_id] = 0 if old_id == UNSEEN else old_layer.bias.flatten()[old_id]

    added = [name for name, old_id in zip(schema.classes, old_ids, strict=True) if old_id == UNSEEN]
    removed = [name for old_id, name in enumerate(earlier.schema.classes) if old_id not in old_ids]
    if added or removed:
        message = f"{len(old_ids) - len(added)} of the classes of {earlier.name} are kept, matched by name."
        message += f" New: {added[:10]}. Gone: {removed[:10]}."
        if removed and options.first_fit and can_match_classes:
            message += " To keep those, name them in --classes."
        log.warning(message)
    return torch.tensor(old_ids) != UNSEEN


@torch.no_grad()
def rescale_logits(layer: torch.nn.Linear, scale: float, shift: float) -> None:
    """Fold `scale * logits + shift` into the weights, so that every way of running the model gives the same result."""
    layer.weight.mul_(scale)
    if layer.bias is not None:
        layer.bias.mul_(scale).add_(shift)
