"""Predict the dependency relation of each gold arc."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from vlgbert.parsing_vlgbert import pad
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import Objective, PretrainingTerm
from vlgbert.training.terms import IGNORED, Batch, summed_cross_entropy


class RelationTerm(PretrainingTerm):
    """The relations' cross-entropy. Like Eq. 4, it is scaled by --syntax_weight and averaged over the parsed words."""

    name, head = "relation", "syntax"

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return objective.syntax_weight * objective.relation_weight

    @classmethod
    def applies_to(cls, model: PreTrainedModel) -> bool:
        return bool(model.config.syntax_relations)

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        return {"relations": pad([example.relations for example in rows], IGNORED)}

    def count(self, batch: Batch) -> Tensor:
        return (batch["heads"] != IGNORED).sum()

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        return summed_cross_entropy(output.relation_logits, batch["relations"])
