"""One wrapper round any backbone: a model is an instance of our class and of the backbone's stock class at once."""

from functools import cache
from typing import ClassVar, Self

import torch
import transformers
from torch import Tensor
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions as Encoded

from .configuration_vlgbert import BACKBONES, VLGBertConfig


@cache
def _joined(ours: type["OnBackbone"], backbone: str) -> type:
    stock = getattr(transformers, BACKBONES[backbone] + ours.stock_role)
    # transformers saves a model under its class's name and module, and tells classes apart by the qualified name.
    names = {"__module__": ours.__module__, "__qualname__": f"{ours.__name__}[{backbone}]", "__doc__": ours.__doc__}
    return type(ours.__name__, (ours, stock), {**names, "config_class": VLGBertConfig, "_unjoined": ours})


def _blank(ours: type["OnBackbone"], backbone: str) -> "OnBackbone":
    return object.__new__(_joined(ours, backbone))


class OnBackbone(PreTrainedModel):
    """`stock_role` ends the stock class's name. Weights keep their stock names, so that class loads them."""

    config: VLGBertConfig
    config_class = VLGBertConfig
    stock_role: ClassVar[str] = "PreTrainedModel"

    def __new__(cls, config: VLGBertConfig, *_: object, **__: object) -> Self:
        return _blank(vars(cls).get("_unjoined", cls), getattr(config, "backbone", config.model_type))

    def __reduce__(self) -> tuple:
        backbone = getattr(self.config, "backbone", self.config.model_type)
        return _blank, (self._unjoined, backbone), self.__getstate__()


class PackingEncoder(OnBackbone):
    """What the heads ask of an encoder, alike for every backbone."""

    stock_role = "Model"

    def encode(
        self,
        input_ids: Tensor | None,
        attention_mask: Tensor | None,
        token_type_ids: Tensor | None,
        packing: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: object,
    ) -> Encoded:
        """`forward`, optionally without the work on padding.

        `packing` [rows, width] lays several inputs end to end in each row. Its entries index the flattened
        batch, and -1 is an empty slot. Inputs cannot attend to each other, so their states do not change.
        """
        given = {"input_ids": input_ids, "inputs_embeds": inputs_embeds}
        if hasattr(self.embeddings, "token_type_embeddings") and self.config.type_vocab_size > 1:
            given["token_type_ids"] = token_type_ids
        tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
        if packing is None or not tensors:
            return self(**tensors, attention_mask=attention_mask, return_dict=True, **kwargs)
        batch, length = next(iter(tensors.values())).shape[:2]
        source = packing.clamp(min=0)
        packed = self(
            **{name: tensor.flatten(0, 1)[source] for name, tensor in tensors.items()},
            attention_mask=self._keeping_apart(packing.div(length, rounding_mode="floor")),
            position_ids=source % length + self.config.first_position,
            return_dict=True,
        ).last_hidden_state.flatten(0, 1)
        # Empty slots all land on one spare row, which is then cut off.
        target = torch.where(packing < 0, batch * length, packing).flatten()
        states = packed.new_zeros(batch * length + 1, packed.shape[-1]).index_copy(0, target, packed)
        states = states[:-1].view(batch, length, -1)
        return Encoded(states, self.pooler(states) if getattr(self, "pooler", None) else None)

    def _keeping_apart(self, owner: Tensor) -> Tensor | dict[str, Tensor]:
        lowest = torch.finfo(self.dtype).min
        mask = (owner[:, None, :, None] != owner[:, None, None, :]).to(self.dtype) * lowest
        if not (window := getattr(self.config, "sliding_window", None)):
            return mask
        index = torch.arange(owner.shape[1], device=owner.device)
        is_far = (index - index[:, None]).abs() > window
        return {"full_attention": mask, "sliding_attention": mask.masked_fill(is_far, lowest)}
