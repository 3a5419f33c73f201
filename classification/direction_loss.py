"""Learn a few rows' labels from the direction of their embeddings alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from transformers import PreTrainedModel

from vlgbert.classification.linear_probe import Embeddings
from vlgbert.heads_vlgbert import FixedLength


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
