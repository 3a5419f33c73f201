"""Predict masked visual words, as VideoBERT does."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm, TermContext
from vlgbert.training.terms import Batch, summed_cross_entropy


class VisualWordTerm(PretrainingTerm):
    """The cross-entropy of each masked clip's visual word. The output layer is tied to the visual words' embeddings."""

    name = "visual_word"

    def __init__(self, context: TermContext):
        super().__init__(context)
        self._probability = context.objective.mask_probability
        self._feature_size = context.model.config.scene_size
        self._visual_embeddings = context.model.scene

    def __getstate__(self) -> dict[str, object]:
        # Data loader workers get a copy of each term, and do not need the embeddings.
        return {"_probability": self._probability, "_feature_size": self._feature_size}

    @classmethod
    def applies_to(cls, model: PreTrainedModel) -> bool:
        return bool(model.config.visual_words)

    def prepare(self, example: PretrainingExample, generator: np.random.Generator) -> None:
        """Withhold the features of random clips, which leaves `[MASK]` at their positions."""
        chosen = [position for position in example.visual_features if generator.random() < self._probability]
        example.masked_visual_features = {position: example.visual_features.pop(position) for position in chosen}

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        positions = [(row, position) for row, example in enumerate(rows) for position in example.masked_visual_features]
        features = [vector for example in rows for vector in example.masked_visual_features.values()]
        return {
            "masked_clip_positions": np.array(positions, int).reshape(-1, 2),
            "masked_clip_features": np.array(features, np.float32).reshape(-1, self._feature_size),
        }

    def count(self, batch: Batch) -> int:
        return len(batch["masked_clip_positions"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        hidden_states = output.last_hidden_state[tuple(batch["masked_clip_positions"].T)]
        logits = hidden_states @ self._visual_embeddings.rows.weight.T
        return summed_cross_entropy(logits, self._visual_embeddings.visual_words(batch["masked_clip_features"]))
