"""What VisualBERT and VideoBERT add to BERT: a way in for what a text shows, and the question whether the two match."""

import torch
from torch import Tensor, nn

from .configuration_vlgbert import VLGBertConfig
from .heads_vlgbert import Head, HeadInputs, mean_state

_COSINE_SCALE = 5


class SceneEmbeddings(Head):
    """A vision model's features as input embeddings: projected, or through the nearest of `visual_words` centroids.

    Visual words have rows of their own, so the encoder and its vocabulary stay those of a text model.
    """

    name = "scene"
    centre: Tensor
    spread: Tensor
    centroids: Tensor

    def __init__(self, config: VLGBertConfig):
        super().__init__()
        width, count = config.scene_size, config.visual_words
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("centroids", torch.zeros(count, width) if count else None)
        self.rows = nn.Embedding(count, config.hidden_size) if count else nn.Linear(width, config.hidden_size)

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread

    def visual_words(self, features: Tensor) -> Tensor:
        """Centroids have length 1, so the nearest has the largest product."""
        with torch.autocast(features.device.type, enabled=False):
            return (self.standardised(features) @ self.centroids.T).argmax(dim=-1)

    def forward(self, features: Tensor) -> Tensor:
        return self.rows(self.standardised(features) if self.centroids is None else self.visual_words(features))

    def read(self, given: HeadInputs) -> dict[str, Tensor]:
        return {}


class AlignmentHead(Head):
    """The logit that an input's two segments belong together.

    BERT reads it from `[CLS]` alone, which stays at chance until attention has learnt to compare. The cosine of the
    segments' mean states compares from the first step, so it is added. Visual words start from nothing, and their
    states are mostly what all tokens share, so there the cosine is of the input rows.
    """

    name = "alignment"

    def __init__(self, config: VLGBertConfig):
        super().__init__()
        self.dense, self.decision = nn.Linear(config.hidden_size, config.hidden_size), nn.Linear(config.hidden_size, 1)
        self._compares_rows = bool(config.visual_words)

    def read(self, given: HeadInputs) -> dict[str, Tensor]:
        logits = self.decision(self.dense(given.states[:, 0]).tanh())[:, 0]
        if (second := given.token_type_ids) is not None:
            first = (1 if given.attention_mask is None else given.attention_mask) - second
            vectors = given.states
            if self._compares_rows and given.inputs_embeds is not None:  # Without `[CLS]` and either `[SEP]`.
                vectors = given.inputs_embeds
                first, second = first * first.roll(1, 1) * first.roll(-1, 1), second * second.roll(-1, 1)
            means = (mean_state(vectors, mask + 1e-6) for mask in (first, second))
            logits = logits + _COSINE_SCALE * torch.cosine_similarity(*means)
        return {"alignment_logits": logits}
