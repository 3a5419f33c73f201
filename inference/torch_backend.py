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
from vlgbert.heads_vlgbert import has_head, heads_of, torch_scorer
from vlgbert.hub.loading import choose_device, gains_from_bfloat16, load_complete
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import GPU_TOKENS, Encoded, in_batches
from vlgbert.inference.packing import plan_packing
from vlgbert.logs import log
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification, VLGBertForSyntaxPrediction
from vlgbert.parsing_vlgbert import Scores
from vlgbert.pooling_vlgbert import mean_pool, pool

_CPU_TOKENS = 1024  # The tokens in one batch, which are few enough to stay in a core's caches.


def on_device(inputs: dict[str, np.ndarray], model: PreTrainedModel) -> dict[str, torch.Tensor]:
    """Return the inputs as tensors on the model's device."""
    return {name: torch.from_numpy(array).to(model.device) for name, array in inputs.items()}


def batch_budget(device: torch.device) -> int:
    """Return the maximum number of tokens in one batch on this device."""
    return _CPU_TOKENS if device.type == "cpu" else GPU_TOKENS


def compute_logits(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: Sequence[Encoded]) -> np.ndarray:
    """Return a classifier's logits for each row."""
    return in_batches(TorchBackend(model).logits, tokenizer, rows, batch_budget(model.device)).astype(float)


def all_heads_options(model: PreTrainedModel) -> dict[str, bool]:
    """Return the arguments that make `forward` return `last_hidden_state` and `extra`.

    Our classifier must be asked for them, and our pretraining model always returns them.
    """
    return {"output_extra": True} if isinstance(model, VLGBertForSequenceClassification) else {}


def output_layer(model: PreTrainedModel) -> nn.Linear:
    """Return the linear layer that gives a sequence classifier's logits."""
    inner_modules = {module for part in (model.base_model, *heads_of(model)) for module in part.modules()}
    layers = [module for module in model.modules() if isinstance(module, nn.Linear) and module not in inner_modules]
    if not layers or layers[-1].out_features != model.config.num_labels:
        raise VLGBertError(f"{model.name_or_path} does not end in a linear layer, so it cannot be calibrated.")
    return layers[-1]


def _packed_if_smaller(model: PreTrainedModel, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Add a `packing` where it saves work, as for the few texts of unlike lengths that a server has waiting."""
    mask, windows = inputs["attention_mask"], getattr(model.config, "text_windows", None)
    if not isinstance(model, VLGBertForSequenceClassification) or (windows and mask.shape[1] > windows["longest"]):
        return inputs  # The model cuts only unpacked inputs into windows.
    packing = plan_packing(mask.sum(axis=1).tolist(), mask.shape[1])
    return {**inputs, "packing": packing} if packing.size < mask.size else inputs


def _back_to_fp32(_encoder: nn.Module, _inputs: object, output: ModelOutput) -> ModelOutput:
    return type(output)(**{name: value.float() if torch.is_tensor(value) else value for name, value in output.items()})


def _with_bfloat16_encoder(model: PreTrainedModel) -> PreTrainedModel:
    """Return a copy whose encoder runs in bfloat16. Its heads stay in fp32, or scores would have only two digits."""
    converted = {id(weight): nn.Parameter(weight.detach().bfloat16()) for weight in model.base_model.parameters()}
    bfloat16_model = copy.deepcopy(model, memo=converted)
    bfloat16_model.base_model.register_forward_hook(_back_to_fp32)
    if pooler := getattr(bfloat16_model.base_model, "pooler", None):  # With packing, it runs after that hook.
        pooler.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return bfloat16_model


class TorchBackend:
    """Run a model on batches of numpy arrays. With `bf16`, labels and trees come from a bfloat16 copy of it."""

    def __init__(self, model: PreTrainedModel, bf16: bool = False):
        self.model, self.bf16 = model, bf16
        self.parses = has_head(model, "syntax")

    @classmethod
    def load(
        cls, stored: StoredModel, device: str | None, trust_remote_code: bool, bf16: bool | None = False
    ) -> "TorchBackend":
        """Load a stored model. With `bf16=None`, a VLG-BERT runs in bfloat16 wherever that is faster."""
        if stored.is_ours:
            model_class = VLGBertForSequenceClassification if "label" in stored.heads else VLGBertForSyntaxPrediction
            model = load_complete(model_class, stored)
        else:
            model = load_complete(AutoModelForSequenceClassification, stored, trust_remote_code=trust_remote_code)
        model = model.to(choose_device(device)).eval()
        if bf16 is None:
            bf16 = stored.is_ours and gains_from_bfloat16(model.device, stored)
        return cls(model, bf16)

    @cached_property
    def fast_model(self) -> PreTrainedModel:
        if not self.bf16:
            return self.model
        log.info("Running in bfloat16. For fp32, pass --bf16 false.")
        return _with_bfloat16_encoder(self.model)

    @property
    def budget(self) -> int:
        return batch_budget(self.model.device)

    @torch.no_grad()
    def logits(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        inputs = _packed_if_smaller(self.model, inputs)
        return self.fast_model(**on_device(inputs, self.model)).logits.float().cpu().numpy()

    @torch.no_grad()
    def vectors(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """Return each input's embedding."""
        return pool(*self._hidden_states(inputs), self.model.config).float().cpu().numpy()

    @torch.no_grad()
    def visual(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """Return each input's unit vector in the vision model's space."""
        return self.model.visual(mean_pool(*self._hidden_states(inputs))).cpu().numpy()

    def _hidden_states(self, inputs: dict[str, np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the last hidden states and the attention mask."""
        tensors = on_device(inputs, self.model)
        return self.model.base_model(**tensors).last_hidden_state, tensors["attention_mask"]

    def trees(self, inputs: dict[str, np.ndarray]) -> Scores:
        return torch_scorer(self.fast_model)(inputs)
