"""What fine-tuning does differently when it has only a few rows to learn from."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from transformers import PreTrainedModel

from vlgbert.architectures_vlgbert import BACKBONES
from vlgbert.backbones_vlgbert import encoder_layers
from vlgbert.classification.linear_probe import Embeddings
from vlgbert.heads_vlgbert import FixedLength


def freeze_lower_layers(model: PreTrainedModel) -> None:
    """Freeze the embeddings and the lowest third of the layers, which a few rows cannot improve."""
    layers = encoder_layers(model)[1]
    for module in (model.base_model.embeddings, *layers[: len(layers) // 3]):
        module.requires_grad_(False)


def switch_off_dropout(model: PreTrainedModel) -> None:
    """Stop the hidden states' dropout, whose noise a short run cannot average out. The config keeps its rate."""
    attention = f".{BACKBONES[model.config.backbone].attention_module}."
    for name, module in model.named_modules():
        if isinstance(module, nn.Dropout) and attention not in name:
            module.p = 0


def typical_radius(embeddings: Embeddings) -> float:
    """Return the rows' mean distance from their centre, as the output layer sees them."""
    return FixedLength.length * float((embeddings.rows - embeddings.centre).norm(dim=1).mean())


@contextmanager
def on_sphere(model: PreTrainedModel, radius: float) -> Iterator[None]:
    """Within the block, scale each centred embedding to `radius`, so that the logits depend on its direction alone.

    The encoder then cannot lower its loss by pushing rows away from the centre. It has to remove from each embedding
    whatever does not tell the classes apart.
    """
    with model.centring.register_forward_hook(lambda _, __, centred: radius * nn.functional.normalize(centred)):
        yield
