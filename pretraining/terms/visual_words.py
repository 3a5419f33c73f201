"""VideoBERT's masked visual words."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm, Setup
from vlgbert.training.terms import Batch, summed_cross_entropy


class VisualWordTerm(PretrainingTerm):
    """A clip whose features are held back leaves `[MASK]` in its place. Its state is scored against the input rows."""

    name = "visual_word"

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self._probability, self._width = setup.objective.mask_probability, setup.model.config.scene_size
        self._scene = setup.model.scene

    def __getstate__(self) -> dict[str, object]:
        return {"_probability": self._probability, "_width": self._width}  # A loader's workers need no module.

    @classmethod
    def applies_to(cls, model: PreTrainedModel) -> bool:
        return bool(model.config.visual_words)

    def prepare(self, forest: PretrainingExample, generator: np.random.Generator) -> None:
        chosen = [position for position in forest.seen if generator.random() < self._probability]
        forest.hidden = {position: forest.seen.pop(position) for position in chosen}

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        places = [(row, position) for row, forest in enumerate(rows) for position in forest.hidden]
        features = [vector for forest in rows for vector in forest.hidden.values()]
        return {
            "hidden_places": np.array(places, int).reshape(-1, 2),
            "hidden_features": np.array(features, np.float32).reshape(-1, self._width),
        }

    def count(self, batch: Batch) -> int:
        return len(batch["hidden_places"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        logits = output.last_hidden_state[tuple(batch["hidden_places"].T)] @ self._scene.rows.weight.T
        return summed_cross_entropy(logits, self._scene.visual_words(batch["hidden_features"]))
