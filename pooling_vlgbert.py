"""Turn a text's hidden states into one embedding, and centre it."""

import json
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

# Texts on unrelated subjects. What their embeddings share is what all of an encoder's embeddings share.
BACKGROUND_TEXTS = (
    "The river froze early that winter.",
    "Could you send me the figures by Friday?",
    "She scored twice in the second half.",
    "Stir in the butter and leave it to cool.",
    "The court will hear the appeal in March.",
    "Nobody laughed at his joke.",
    "Cells divide faster when they are warm.",
    "Rents have doubled in ten years.",
    "The second act ends with a duet.",
    "My tyre is flat again",
    "Who built this temple, and why?",
    "Restart the server after each update.",
    "We loved every minute of the trip!",
    "a pair of grey woollen socks",
    "Voters in the north stayed at home.",
    "Take two tablets before going to bed.",
)


def mean_pool(hidden_states: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Return the mean of each input's hidden states, without its padding."""
    if attention_mask is None:
        return hidden_states.mean(dim=1)
    weights = attention_mask.unsqueeze(-1).to(hidden_states.dtype)
    return (hidden_states * weights).sum(dim=1) / weights.sum(dim=1)


def pool(hidden_states: Tensor, attention_mask: Tensor | None, config: object) -> Tensor:
    """Return each input's embedding, pooled as the backbone was trained to be."""
    if getattr(config, "embedding_pooling", "mean") == "cls":
        return hidden_states[:, 0]
    return mean_pool(hidden_states, attention_mask)


@torch.no_grad()
def background_embeddings(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> Tensor:
    """Return the unit embeddings of a few unrelated texts, from a model in evaluation mode.

    Some encoders give any two texts a cosine of about 0.8, so a cosine says little until their mean is taken off.
    """
    rows = tokenizer(list(BACKGROUND_TEXTS), truncation=True, max_length=model.config.positions)["input_ids"]
    ids = nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=-1).to(model.device)
    hidden_states = model.base_model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0).last_hidden_state
    return nn.functional.normalize(pool(hidden_states.float(), ids >= 0, model.config))


def centred(vectors: Tensor, centre: Tensor) -> Tensor:
    """Return the direction of each vector as seen from `centre`, which is a mean of unit vectors."""
    return nn.functional.normalize(nn.functional.normalize(vectors, dim=-1) - centre, dim=-1)


class Centring(nn.Module):
    """Move the training texts' mean to the origin, so that the next layer's sums keep their digits in low precision."""

    def __init__(self, width: int):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors + self.bias


class FirstTokenPooling(nn.Module):
    """A sentence-transformers module. Without it, that library would average a first-token model's hidden states."""

    def forward(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        return {**features, "sentence_embedding": features["token_embeddings"][:, 0]}

    @classmethod
    def load(cls, _folder: str) -> Self:
        return cls()

    def save(self, _folder: str, **_: object) -> None:
        """Save nothing, since the module has no settings."""

    @classmethod
    def list_in(cls, folder: str | Path) -> None:
        """Write the list of modules by which sentence-transformers loads the model in `folder`."""
        types = ("sentence_transformers.models.Transformer", f"pooling_vlgbert.{cls.__name__}")
        modules = [{"idx": index, "name": str(index), "path": "", "type": name} for index, name in enumerate(types)]
        Path(folder, "modules.json").write_text(json.dumps(modules, indent=2), encoding="utf-8")
