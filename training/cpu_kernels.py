"""What a CPU step's profile showed beside the matrix products: attention over padding, and dropout."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel, TrainingArguments
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_ATTENTION = "vlgbert_per_input"
_LEVELS = 2**16
_SHORT_ROW = 48  # Up to here, the mask wastes less than a loop over the inputs would.


@torch.autocast("cpu", enabled=False)
def _attend_per_input(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    *,
    scaling: float,
    dropout: float,
    position_ids: Tensor | None = None,
    **kwargs: object,
) -> tuple[Tensor, None]:
    """In packed rows, attend within each input alone, where a mask would still pay for the whole row."""
    # In bfloat16 each new shape compiles a kernel, which costs more than these small products do.
    query, key, value = query.float(), key.float(), value.float()
    if position_ids is None or position_ids.shape[1] <= _SHORT_ROW:
        return sdpa_attention_forward(module, query, key, value, mask, scaling=scaling, dropout=dropout, **kwargs)
    is_first = position_ids.flatten() == position_ids[0, 0]
    is_first[1:] = is_first[1:] & ~(is_first[:-1] & is_first.roll(-1)[1:])  # A run of empty slots is one input.
    starts = is_first.nonzero()[:, 0]
    lengths = starts.diff(append=starts.new_tensor([position_ids.numel()])).tolist()
    inputs = zip(*(part.transpose(1, 2).flatten(0, 1).split(lengths) for part in (query, key, value)), strict=True)
    attended = []
    for queries, keys, values in inputs:
        scores = torch.bmm(queries.transpose(0, 1), keys.permute(1, 2, 0)) * scaling
        weights = nn.functional.dropout(scores.softmax(dim=-1), dropout)
        attended.append(torch.bmm(weights, values.transpose(0, 1)).transpose(0, 1))
    return torch.cat(attended).unflatten(0, position_ids.shape), None


class _ThriftyDropout(nn.Dropout):
    """Takes four mask values from each 64-bit random number. torch's own draws one number for each value."""

    def forward(self, states: Tensor) -> Tensor:
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        if not self.training or not dropped:
            return states
        numbers = torch.empty(-(-states.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: states.numel()].view(states.shape)
        return states * (draws >= dropped - _LEVELS // 2).to(states.dtype).mul_(_LEVELS / (_LEVELS - dropped))


def attends_per_input(model: PreTrainedModel, args: TrainingArguments) -> bool:
    """Whether `cpu_kernels` will replace this model's attention, so that long packed rows cost nothing."""
    gets_positions = getattr(model.config, "backbone", None) in ("bert", "roberta", "xlm-roberta")
    is_stock = gets_positions and model.config._attn_implementation == "sdpa"
    return is_stock and _is_plain_cpu(args)


def slot_multiple(args: TrainingArguments) -> int:
    """In bfloat16 a CPU compiles kernels for each new number of slots, so that number should take few values."""
    return 32 if args.bf16 and args.device.type == "cpu" else 1


def _is_plain_cpu(args: TrainingArguments) -> bool:
    return args.device.type == "cpu" and not args.torch_compile


@contextmanager
def cpu_kernels(model: PreTrainedModel, args: TrainingArguments) -> Iterator[None]:
    """Within the block, change how `model` computes on a CPU, and not what."""
    attention = model.config._attn_implementation
    dropouts = {name: part for name, part in model.named_modules() if type(part) is nn.Dropout and _is_plain_cpu(args)}
    if attends_per_input(model, args):
        AttentionInterface.register(_ATTENTION, _attend_per_input)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        model.config._attn_implementation = _ATTENTION
    for name, dropout in dropouts.items():
        model.set_submodule(name, _ThriftyDropout(dropout.p).train(dropout.training))
    try:
        yield
    finally:
        for name, dropout in dropouts.items():
            model.set_submodule(name, dropout.train(model.get_submodule(name).training))
        if model.config._attn_implementation == _ATTENTION:
            model.config._attn_implementation = attention
