"""Distil from the starting encoder, so that pretraining does not make the model forget what it knew."""

import copy

import torch
from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.pooling_vlgbert import background_embeddings, centred, pool
from vlgbert.pretraining.objective import PretrainingTerm, TermContext
from vlgbert.training.cpu_kernels import cpu_kernels
from vlgbert.training.terms import Batch


class DistillationTerm(PretrainingTerm):
    """The cosine distance between the centred embeddings of the student and the teacher.

    Only the embeddings are compared, so each token's hidden state is free to learn syntax.
    """

    name = "distillation"

    def __init__(self, context: TermContext):
        super().__init__(context)
        # The teacher is copied before any checkpoint is loaded, so that a resumed run has the same teacher.
        self._teacher = copy.deepcopy(context.model.base_model).to(context.args.device).eval().requires_grad_(False)
        self._centre = background_embeddings(self._teacher, context.tokenizer).mean(dim=0)
        self._args = context.args

    def __getstate__(self) -> dict[str, object]:
        return {}  # Data loader workers get a copy of each term, and do not need the teacher.

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        with torch.no_grad(), cpu_kernels(self._teacher, self._args):
            target = self._teacher.encode(batch["input_ids"], None, None, batch["packing"]).last_hidden_state
        student, teacher = (
            centred(pool(states.float(), batch["attention_mask"], self._teacher.config), self._centre)
            for states in (output.last_hidden_state, target)
        )
        return (1 - (student * teacher).sum(dim=1)).sum()
