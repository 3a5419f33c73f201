"""Compute the scores of the attention head that is held to the tree, and make attention maps word-level."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.models.modernbert.modeling_modernbert import apply_rotary_pos_emb

from .architectures_vlgbert import BACKBONES
from .backbones_vlgbert import encoder_layers
from .relevance_vlgbert import HOOKS_LOCK


def tree_head_logits(encoder: PreTrainedModel, layer_input: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Return [batch, tokens, tokens] in fp32, whose softmax is the attention of the head in `config.tree_attention`.

    The encoder's fast attention never builds a map, so this computes that head's queries and keys again.

    Args:
        layer_input: [batch, tokens, width], the hidden states that enter the head's layer.
    """
    config, backbone = encoder.config, BACKBONES[encoder.config.backbone]
    layer_index, head = config.tree_attention
    layer, width = encoder_layers(encoder)[1][layer_index], config.hidden_size // config.num_attention_heads
    attention = layer.get_submodule(backbone.attention_module)

    def project(linear: nn.Linear, states: Tensor, first_row: int = 0) -> Tensor:
        rows = slice(first_row + head * width, first_row + (head + 1) * width)
        return nn.functional.linear(states, linear.weight[rows], None if linear.bias is None else linear.bias[rows])

    positions = torch.arange(layer_input.shape[1], device=layer_input.device)
    is_hidden = positions < 0 if attention_mask is None else attention_mask[:, None, :] == 0
    if backbone.fused_attention_module:
        fused, states = attention.get_submodule(backbone.fused_attention_module), layer.attn_norm(layer_input)
        rotation = encoder.rotary_emb(states, positions[None], config.layer_types[layer_index])
        unrotated = (project(fused, states, first_row)[:, None] for first_row in (0, config.hidden_size))
        queries, keys = (part[:, 0] for part in apply_rotary_pos_emb(*unrotated, *rotation))
    else:
        queries, keys = (
            project(attention.get_submodule(name), layer_input) for name in backbone.attention_score_modules[:2]
        )
    with torch.autocast(layer_input.device.type, enabled=False):
        logits = queries.float() @ keys.float().transpose(1, 2) * width**-0.5
    if backbone.has_position_bias:
        logits = logits + encoder.encoder.compute_position_bias(layer_input[:1])[:, head]
    return logits.masked_fill(is_hidden, float("-inf"))


def with_attention_maps(model: PreTrainedModel) -> PreTrainedModel:
    """Return a copy that shares the model's weights and has eager attention, since only that kind returns its maps."""
    with HOOKS_LOCK:
        network = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    network.set_attn_implementation("eager")
    return network


def word_attention(attention: Tensor, token_indices: Sequence[Sequence[int]]) -> Tensor:
    """Return [..., words, 1 + words] from a map [..., tokens, tokens]. The first column is that of `[CLS]`, the root.

    As in Clark et al. (2019), attention from a word is the mean over its tokens, and attention to it is their sum.
    """
    members = attention.new_zeros(1 + len(token_indices), attention.shape[-1])
    for row, tokens in enumerate([[0], *token_indices]):
        members[row, list(tokens)] = 1
    return members[1:] / members[1:].sum(dim=1, keepdim=True).clamp(min=1) @ attention @ members.T
