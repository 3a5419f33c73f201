"""Faster attention, dropout and word embeddings for training on a CPU, where they cost most after matrix products."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel, TrainingArguments
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from vlgbert.architectures_vlgbert import BACKBONES

_ATTENTION = "vlgbert_per_input"
_LEVELS = 2**16  # The number of values that one dropout draw can take.
_SHORT_ROW = 48  # Up to this many tokens, a mask wastes less time than a loop over the inputs would.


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
    """Compute attention for each input of the packed rows separately. A mask would still compute the whole row."""
    # In bfloat16, each new shape compiles a kernel, which takes longer than these small products do in fp32.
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


class _FastDropout(nn.Dropout):
    """Dropout that takes four mask values from each 64-bit random number, where torch draws one number for each."""

    def forward(self, hidden_states: Tensor) -> Tensor:
        dropped_levels = min(round(self.p * _LEVELS), _LEVELS - 1)
        if not self.training or not dropped_levels:
            return hidden_states
        count = hidden_states.numel()
        random_bits = torch.empty(math.ceil(count / 4), dtype=torch.int64).random_(-(2**63), None)
        draws = random_bits.view(torch.int16)[:count].view(hidden_states.shape)
        is_kept = draws >= dropped_levels - _LEVELS // 2
        return hidden_states * is_kept.to(hidden_states.dtype).mul_(_LEVELS / (_LEVELS - dropped_levels))


@contextmanager
def _reusing_gradient(embeddings: nn.Embedding) -> Iterator[None]:
    """Within the block, add each batch's rows to one gradient, where torch would allocate a new table at every pass."""
    gradient, was_sparse = torch.empty_like(embeddings.weight), embeddings.sparse

    def attach(*_: object) -> None:
        if torch.is_grad_enabled() and embeddings.weight.requires_grad and embeddings.weight.grad is None:
            embeddings.weight.grad = gradient.zero_()

    hook, embeddings.sparse = embeddings.register_forward_pre_hook(attach), True
    try:
        yield
    finally:
        hook.remove()
        embeddings.sparse = was_sparse


def attends_per_input(model: PreTrainedModel, args: TrainingArguments) -> bool:
    """Return whether `cpu_kernels` will replace this model's attention, so that long packed rows cost nothing extra."""
    # The kernel finds the inputs by their position ids, which BERT's attention is given.
    backbone = BACKBONES.get(getattr(model.config, "backbone", ""))
    if not (backbone and backbone.has_bert_attention):
        return False
    return model.config._attn_implementation == "sdpa" and _is_uncompiled_cpu(args)


def slot_multiple(args: TrainingArguments) -> int:
    """Return the multiple to which a packed batch's number of slots should be rounded up.

    In bfloat16, a CPU compiles kernels for each new shape, so there should be few different ones.
    """
    return 32 if args.bf16 and args.device.type == "cpu" else 1


def _is_uncompiled_cpu(args: TrainingArguments) -> bool:
    return args.device.type == "cpu" and not args.torch_compile


@contextmanager
def cpu_kernels(model: PreTrainedModel, args: TrainingArguments) -> Iterator[None]:
    """Within the block, give a model on a CPU the faster modules, which compute the same functions."""
    attention = model.config._attn_implementation
    modules = model.named_modules() if _is_uncompiled_cpu(args) else ()
    dropouts = {name: module for name, module in modules if type(module) is nn.Dropout}
    if attends_per_input(model, args):
        AttentionInterface.register(_ATTENTION, _attend_per_input)
        AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
        model.config._attn_implementation = _ATTENTION
    for name, dropout in dropouts.items():
        model.set_submodule(name, _FastDropout(dropout.p).train(dropout.training))
    embeddings, is_alone = model.get_input_embeddings(), args.world_size == 1  # DDP owns the gradients' memory.
    reuses = _is_uncompiled_cpu(args) and is_alone and isinstance(embeddings, nn.Embedding)
    try:
        with _reusing_gradient(embeddings) if reuses else nullcontext():
            yield
    finally:
        for name, dropout in dropouts.items():
            model.set_submodule(name, dropout.train(model.get_submodule(name).training))
        if model.config._attn_implementation == _ATTENTION:
            model.config._attn_implementation = attention
