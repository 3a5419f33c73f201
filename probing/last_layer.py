"""A trainable copy of an encoder's last layer, which runs on the cached output of the layers below it."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vlgbert.errors import VLGBertError
from vlgbert.inference.encoding import Encoded
from vlgbert.probing.encoder import Encoder


class LastLayer(nn.Module):
    """The model with its other layers taken out. It still makes its own masks, so no architecture is special."""

    def __init__(self, encoder: Encoder):
        super().__init__()
        self._encoder = encoder
        self.model = copy.deepcopy(encoder.model)
        depth = getattr(self.model.config, "num_hidden_layers", None)
        stacks = [part for part in self.model.modules() if isinstance(part, nn.ModuleList) and len(part) == depth]
        if stacks:
            del stacks[0][:-1]
            stacks[0][0].requires_grad_(True).register_forward_pre_hook(self._swap_input, with_kwargs=True)
        if not stacks or not self._matches_whole_model():
            raise VLGBertError(f"The last layer of {encoder.name} does not run alone. Pass --piqa_probes linear mlp.")

    def _swap_input(self, _: Any, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
        return ((self._below, *args[1:]), kwargs) if args else (args, {**kwargs, "hidden_states": self._below})

    @torch.no_grad()
    def _matches_whole_model(self) -> bool:
        rows = self._encoder.encode(["a short text, to compare the two ways"])
        whole = self._encoder.model(**self._encoder.inputs(rows), output_hidden_states=True)
        try:
            own = self(rows, [whole.hidden_states[-2][0].cpu().numpy()])[0]
        except (IndexError, RuntimeError, TypeError):
            return False
        return torch.allclose(own, whole.last_hidden_state, atol=1e-2)

    def forward(self, rows: Sequence[Encoded], below: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """The last states [rows, pieces, width] and the attention mask, from each row's [pieces, width] below."""
        inputs = self._encoder.inputs(rows)
        padded = nn.utils.rnn.pad_sequence([torch.tensor(states) for states in below], batch_first=True)
        self._below = padded.to(self.model.device).float()
        return self.model(**inputs).last_hidden_state, inputs["attention_mask"]
