"""Staying close to the starting encoder."""

import copy

import torch
from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.pretraining.objective import PretrainingTerm, Setup
from vlgbert.training.cpu_kernels import cpu_kernels
from vlgbert.training.terms import Batch


class DistillationTerm(PretrainingTerm):
    """One minus the cosine between the two encoders' mean states. Single states stay free to hold syntax."""

    name = "distillation"

    def __init__(self, setup: Setup):
        super().__init__(setup)
        # Copied before any checkpoint is loaded, so that a resumed run has the same teacher.
        self._teacher = copy.deepcopy(setup.model.base_model).to(setup.args.device).eval().requires_grad_(False)
        self._args = setup.args

    def __getstate__(self) -> dict[str, object]:
        return {}  # A loader's workers get a copy of each term, and need no teacher.

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        with torch.no_grad(), cpu_kernels(self._teacher, self._args):
            target = self._teacher.encode(batch["input_ids"], None, None, batch["packing"]).last_hidden_state
        # Packing leaves padding at zero, so sums point the same way as means.
        return (
            1 - torch.cosine_similarity(output.last_hidden_state.float().sum(dim=1), target.float().sum(dim=1))
        ).sum()
