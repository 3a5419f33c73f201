"""Write a classifier's weights as a sentence-transformers model of stock modules, whose embedding is the logits."""

import copy
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import AutoConfig, AutoModel, PreTrainedModel, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from vlgbert.heads_vlgbert import FixedLength, heads_of
from vlgbert.hub.folders import OUTPUT_LAYER_FOLDER, write_json

# Settings that describe our classifier, and not its encoder.
_NOT_THE_ENCODER_S = {"model_type", "architectures", "id2label", "label2id", "problem_type", "_name_or_path"}


def without_heads(model: PreTrainedModel) -> PreTrainedModel:
    """Return a copy of a classifier that gives only labels, and whose configuration says so."""
    model = copy.deepcopy(model)
    heads = heads_of(model)
    for head in heads:
        setattr(model, head.name, None)
    if heads:
        model.config.extra_heads = None
    for head in heads:
        head.record_in(model.config, is_present=False)
    return model


def stock_tokenizer(tokenizer: PreTrainedTokenizerBase) -> PreTrainedTokenizerBase:
    """Return the same tokenizer in transformers' generic class. Its prefix and its splits are in `tokenizer.json`."""
    return PreTrainedTokenizerFast(
        tokenizer_object=copy.deepcopy(tokenizer.backend_tokenizer),
        model_max_length=tokenizer.model_max_length,
        model_input_names=tokenizer.model_input_names,
        split_special_tokens=True,  # "[SEP]" in a user's text is read as ordinary text.
        **tokenizer.special_tokens_map,
    )


def _stock_encoder(model: PreTrainedModel) -> PreTrainedModel:
    ours = model.config.to_dict()
    names = set(AutoConfig.for_model(model.config.backbone).to_dict()) - _NOT_THE_ENCODER_S
    encoder = AutoModel.from_config(
        AutoConfig.for_model(model.config.backbone, **{name: ours[name] for name in names & set(ours)})
    )
    encoder.load_state_dict(model.base_model.state_dict())
    return encoder


def _write_dense(folder: Path, weight: Tensor, bias: Tensor, activation: str) -> None:
    folder.mkdir()
    sizes = {"in_features": weight.shape[1], "out_features": weight.shape[0]}
    write_json(folder / "config.json", {**sizes, "bias": True, "activation_function": f"torch.nn.{activation}"})
    save_file({"linear.weight": weight, "linear.bias": bias}, folder / "model.safetensors")


@torch.no_grad()
def write_stock_weights(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Write `modules.json` and a subfolder for each module.

    transformers' own classifiers would not do, since they read the first token and cannot normalise it.
    """
    config, modules = model.config, {"encoder": "Transformer", "pooling": "Pooling"}
    _stock_encoder(model).save_pretrained(folder / "encoder")
    stock_tokenizer(tokenizer).save_pretrained(folder / "encoder")
    write_json(folder / "encoder/sentence_bert_config.json", {"max_seq_length": tokenizer.model_max_length})
    (folder / "pooling").mkdir()
    pooling = {"word_embedding_dimension": config.hidden_size, "pooling_mode": config.classifier_pooling}
    write_json(folder / "pooling/config.json", pooling)
    pooler = getattr(model.base_model, "pooler", None)
    if pooler and config.classifier_pooling == "cls" and config.embedding_pooling != "cls":
        modules["pooler"] = "Dense"
        _write_dense(folder / "pooler", pooler.dense.weight, pooler.dense.bias, "Tanh")
    weight = model.classifier.weight
    if config.classifier_normalizes:
        modules["normalize"], weight = "Normalize", weight * FixedLength.length
    modules[OUTPUT_LAYER_FOLDER] = "Dense"
    bias = model.classifier(model.centring(torch.zeros(1, config.hidden_size)))[0]
    _write_dense(folder / OUTPUT_LAYER_FOLDER, weight, bias, "Identity")
    listed = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(modules.items())
    ]
    write_json(folder / "modules.json", listed)
