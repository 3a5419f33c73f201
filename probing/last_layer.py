"""A trainable copy of an encoder's last layer, which runs on the cached output of the layers below it."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from transformers.models.bert.modeling_bert import BertLayer

from vlgbert.errors import VLGBertError
from vlgbert.inference.encoding import Encoded
from vlgbert.probing.encoder import Encoder

_BERT_LAYOUT = ("BertLayer", "VisualBertLayer", "RobertaLayer", "XLMRobertaLayer", "ElectraLayer")


class LastLayer(nn.Module):
    """The model with its other layers taken out. It still makes its own masks, so any architecture can run."""

    def __init__(self, encoder: Encoder, pooling: str):
        super().__init__()
        self._encoder, self._pooling = encoder, pooling
        self.model = copy.deepcopy(encoder.model)
        depth = getattr(self.model.config, "num_hidden_layers", None)
        stacks = [part for part in self.model.modules() if isinstance(part, nn.ModuleList) and len(part) == depth]
        if stacks:
            del stacks[0][:-1]
            stacks[0][0].requires_grad_(True).register_forward_pre_hook(self._swap_input, with_kwargs=True)
            if pooling == "cls":
                _skip_other_pieces(stacks[0][0])
        if not stacks or not self._matches_whole_model():
            raise VLGBertError(f"The last layer of {encoder.name} does not run alone. Pass --piqa_probes linear mlp.")

    def _swap_input(self, _: nn.Module, args: tuple, kwargs: dict[str, Tensor]) -> tuple[tuple, dict[str, Tensor]]:
        return ((self._below, *args[1:]), kwargs) if args else (args, {**kwargs, "hidden_states": self._below})

    @torch.no_grad()
    def _matches_whole_model(self) -> bool:
        rows = self._encoder.encode(["a short text, to compare the two ways"])
        inputs = self._encoder.inputs(rows)
        whole = self._encoder.model(**inputs, output_hidden_states=True)
        try:
            own = self(rows, [whole.hidden_states[-2][0].cpu().numpy()])
        except (IndexError, RuntimeError, TypeError):
            return False
        return torch.allclose(own, self._pooled(whole.last_hidden_state, inputs["attention_mask"]), atol=1e-2)

    def _pooled(self, states: Tensor, mask: Tensor) -> Tensor:
        if self._pooling == "cls":
            return states[:, 0]
        return (states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)

    def forward(self, rows: Sequence[Encoded], below: Sequence[np.ndarray]) -> Tensor:
        """The pooled last states [rows, width], from each row's [pieces, width] below."""
        inputs = self._encoder.inputs(rows)
        padded = nn.utils.rnn.pad_sequence([torch.tensor(states) for states in below], batch_first=True)
        self._below = padded.to(self.model.device).float()
        return self._pooled(self.model(**inputs).last_hidden_state, inputs["attention_mask"])


def _skip_other_pieces(layer: BertLayer) -> None:
    """After attention, pieces no longer meet, and three quarters of a BERT layer's work still lies ahead."""
    if type(layer).__name__ in _BERT_LAYOUT and not layer.chunk_size_feed_forward:
        layer.attention.output.register_forward_pre_hook(lambda _, inputs: tuple(states[:, :1] for states in inputs))
