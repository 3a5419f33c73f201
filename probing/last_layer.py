"""Fine-tune a copy of an encoder's last layer on the cached output of the layers below it."""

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
    """A copy of the model without its lower layers. It still builds its own masks, so any architecture can run."""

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
                _feed_forward_first_token_only(stacks[0][0])
        if not stacks or not self._matches_whole_model():
            raise VLGBertError(f"The last layer of {encoder.name} does not run alone. Pass --piqa_probes linear mlp.")

    def _swap_input(self, _: nn.Module, args: tuple, kwargs: dict[str, Tensor]) -> tuple[tuple, dict[str, Tensor]]:
        """Give the last layer the cached hidden states in place of the embeddings. This is a forward pre-hook."""
        if args:
            return (self._layer_input, *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": self._layer_input}

    @torch.no_grad()
    def _matches_whole_model(self) -> bool:
        """Return whether the last layer alone reproduces the whole model's output on a sample text."""
        rows = self._encoder.encode(["a short text, to compare the two ways"])
        inputs = self._encoder.inputs(rows)
        whole = self._encoder.model(**inputs, output_hidden_states=True)
        try:
            pooled = self(rows, [whole.hidden_states[-2][0].cpu().numpy()])
        except (IndexError, RuntimeError, TypeError):
            return False
        return torch.allclose(pooled, self._pooled(whole.last_hidden_state, inputs["attention_mask"]), atol=1e-2)

    def _pooled(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        if self._pooling == "cls":
            return hidden_states[:, 0]
        return (hidden_states * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)

    def forward(self, rows: Sequence[Encoded], layer_inputs: Sequence[np.ndarray]) -> Tensor:
        """Return the pooled output [rows, width], given each row's hidden states [tokens, width] of the layer below."""
        inputs = self._encoder.inputs(rows)
        padded = nn.utils.rnn.pad_sequence(
            [torch.tensor(hidden_states) for hidden_states in layer_inputs], batch_first=True
        )
        self._layer_input = padded.to(self.model.device).float()
        return self._pooled(self.model(**inputs).last_hidden_state, inputs["attention_mask"])


def _feed_forward_first_token_only(layer: BertLayer) -> None:
    """Skip all tokens but the first after attention. They no longer interact, and that is 3/4 of the layer's work."""
    if type(layer).__name__ in _BERT_LAYOUT and not layer.chunk_size_feed_forward:
        layer.attention.output.register_forward_pre_hook(lambda _, inputs: tuple(tensor[:, :1] for tensor in inputs))
