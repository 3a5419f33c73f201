"""Run a checkpoint in PyTorch."""

import copy
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import nn
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from vlgbert.errors import VLGBertError
from vlgbert.heads_vlgbert import Head, mean_state, torch_scorer
from vlgbert.hub.loading import choose_device, gains_from_bfloat16, load_complete
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import GPU_TOKENS, Encoded, in_batches
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification, VLGBertForSyntaxPrediction
from vlgbert.parsing_vlgbert import Scores

_CPU_TOKENS = 1024  # In one batch: few enough for a core's caches.


def on_device(inputs: dict[str, np.ndarray], model: PreTrainedModel) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array).to(model.device) for name, array in inputs.items()}


def batch_budget(device: torch.device) -> int:
    return _CPU_TOKENS if device.type == "cpu" else GPU_TOKENS


def compute_logits(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: Sequence[Encoded]) -> np.ndarray:
    return in_batches(TorchBackend(model).logits, tokenizer, rows, batch_budget(model.device)).astype(float)


def output_layer(model: PreTrainedModel) -> nn.Linear:
    """Return the linear layer that gives a sequence classifier's logits."""
    parts = [model.base_model, *(head for head in model.children() if isinstance(head, Head))]
    others = {layer for part in parts for layer in part.modules()}
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear) and layer not in others]
    if not layers or layers[-1].out_features != model.config.num_labels:
        raise VLGBertError(f"{model.name_or_path} does not end in a linear layer, so it cannot be calibrated.")
    return layers[-1]


def _back_to_fp32(_encoder: nn.Module, _given: object, output: ModelOutput) -> ModelOutput:
    return type(output)(**{name: own.float() if torch.is_tensor(own) else own for name, own in output.items()})


def _with_bfloat16_encoder(model: PreTrainedModel) -> PreTrainedModel:
    """A copy. Its heads stay in fp32, since bfloat16 would round scores to two digits."""
    halved = {id(own): nn.Parameter(own.detach().bfloat16()) for own in model.base_model.parameters()}
    twin = copy.deepcopy(model, halved)
    twin.base_model.register_forward_hook(_back_to_fp32)
    return twin


class TorchBackend:
    """With `bf16`, labels and trees come from a copy of `model`."""

    def __init__(self, model: PreTrainedModel, bf16: bool = False):
        self.model, self.bf16 = model, bf16
        self.parses = getattr(model, "syntax", None) is not None

    @classmethod
    def load(
        cls, stored: StoredModel, device: str | None, trust_remote_code: bool, bf16: bool | None = False
    ) -> "TorchBackend":
        if stored.is_ours:
            own = VLGBertForSequenceClassification if "label" in stored.heads else VLGBertForSyntaxPrediction
            model = load_complete(own, stored)
        else:
            model = load_complete(AutoModelForSequenceClassification, stored, trust_remote_code=trust_remote_code)
        model = model.to(choose_device(device)).eval()
        return cls(model, stored.is_ours and gains_from_bfloat16(model.device, stored) if bf16 is None else bf16)

    @cached_property
    def _quickest(self) -> PreTrainedModel:
        if not self.bf16:
            return self.model
        log.info("Running in bfloat16; --bf16 false keeps to fp32.")
        return _with_bfloat16_encoder(self.model)

    @property
    def budget(self) -> int:
        return batch_budget(self.model.device)

    @torch.no_grad()
    def logits(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._quickest(**on_device(inputs, self.model)).logits.float().cpu().numpy()

    @torch.no_grad()
    def vectors(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        given = on_device(inputs, self.model)
        return (
            mean_state(self.model.base_model(**given).last_hidden_state, given["attention_mask"]).float().cpu().numpy()
        )

    @torch.no_grad()
    def visual(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        states = torch.from_numpy(self.vectors(inputs)).to(self.model.device, self.model.dtype)
        return self.model.visual(states).cpu().numpy()

    def trees(self, inputs: dict[str, np.ndarray]) -> Scores:
        return torch_scorer(self._quickest)(inputs)
