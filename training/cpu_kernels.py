"""What a CPU step's profile showed beside the matrix products: attention over padding, dropout, and page faults."""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_ATTENTION = "vlgbert_per_input"
_LOTS = 2**16


def _attend_per_input(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """In packed rows, attend within each input alone, where a mask would still pay for the whole row."""
    positions = kwargs.get("position_ids")
    if positions is None:
        return sdpa_attention_forward(module, query, key, value, mask, **kwargs)
    starts = (positions.flatten() == 0).nonzero()[:, 0]
    lengths = starts.diff(append=starts.new_tensor([positions.numel()])).tolist()
    inputs = zip(*(part.transpose(1, 2).flatten(0, 1).split(lengths) for part in (query, key, value)), strict=True)
    attended = []
    for queries, keys, values in inputs:
        scores = torch.bmm(queries.transpose(0, 1), keys.permute(1, 2, 0)) * kwargs["scaling"]
        weights = nn.functional.dropout(scores.softmax(dim=-1), kwargs["dropout"])
        attended.append(torch.bmm(weights, values.transpose(0, 1)).transpose(0, 1))
    return torch.cat(attended).unflatten(0, positions.shape), None


class _ThriftyDropout(nn.Dropout):
    """Cuts four lots from each 64-bit random number. torch's own draws one for every entry, on a single thread."""

    def forward(self, states: Tensor) -> Tensor:
        dropped = min(round(self.p * _LOTS), _LOTS - 1)
        if not self.training or not dropped:
            return states
        numbers = torch.empty(-(-states.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        lots = numbers.view(torch.int16)[: states.numel()].view(states.shape)
        return states * (lots >= dropped - _LOTS // 2).to(states.dtype).mul_(_LOTS / (_LOTS - dropped))


def attends_per_input(model: Any, args: Any) -> bool:
    """Whether `cpu_kernels` will replace this model's attention, so that long packed rows cost nothing."""
    is_stock = model.config.model_type == "vlgbert" and model.config._attn_implementation == "sdpa"
    return is_stock and _is_plain_cpu(args)


def _is_plain_cpu(args: Any) -> bool:
    return args.device.type == "cpu" and not args.torch_compile


@contextmanager
def cpu_kernels(model: Any, args: Any) -> Iterator[None]:
    """Within the block, change how `model` computes on a CPU, and not what."""
    attention = model.config._attn_implementation
    dropouts = [module for module in model.modules() if type(module) is nn.Dropout and _is_plain_cpu(args)]
    if attends_per_input(model, args):
        AttentionInterface.register(_ATTENTION, _attend_per_input)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        model.config._attn_implementation = _ATTENTION
    for dropout in dropouts:
        dropout.__class__ = _ThriftyDropout
    try:
        yield
    finally:
        for dropout in dropouts:
            dropout.__class__ = nn.Dropout
        if model.config._attn_implementation == _ATTENTION:
            model.config._attn_implementation = attention


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Mapping the embedding gradient anew costs a seventh of each CPU step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
