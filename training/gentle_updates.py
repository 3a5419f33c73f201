"""Freeze layers and turn off dropout, so that a short run changes a pretrained encoder less."""

from torch import nn
from transformers import PreTrainedModel

from vlgbert.architectures_vlgbert import BACKBONES
from vlgbert.backbones_vlgbert import encoder_layers


def freeze_lower_layers(model: PreTrainedModel) -> None:
    """Freeze the embeddings and the lowest third of the layers."""
    layers = encoder_layers(model)[1]
    for module in (model.base_model.embeddings, *layers[: len(layers) // 3]):
        module.requires_grad_(False)


def switch_off_dropout(model: PreTrainedModel) -> None:
    """Stop the hidden states' dropout, whose noise a short run cannot average out. The config keeps its rate."""
    attention = f".{BACKBONES[model.config.backbone].attention_module}."
    for name, module in model.named_modules():
        if isinstance(module, nn.Dropout) and attention not in name:
            module.p = 0
