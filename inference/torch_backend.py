"""Run a checkpoint in PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from vlgbert.heads_vlgbert import mean_state, torch_scorer
from vlgbert.hub.loading import choose_device, load_complete
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import GPU_TOKENS, Encoded, in_batches
from vlgbert.modeling_vlgbert import VLGBertForSequenceClassification, VLGBertForSyntaxPrediction
from vlgbert.parsing_vlgbert import Scores

_CPU_TOKENS = 1024  # In one batch: few enough for a core's caches.


def on_device(inputs: dict[str, np.ndarray], model: PreTrainedModel) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(array).to(model.device) for name, array in inputs.items()}


def batch_budget(device: torch.device) -> int:
    return _CPU_TOKENS if device.type == "cpu" else GPU_TOKENS


def compute_logits(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: Sequence[Encoded]) -> np.ndarray:
    return in_batches(TorchBackend(model).logits, tokenizer, rows, batch_budget(model.device)).astype(float)


class TorchBackend:
    def __init__(self, model: PreTrainedModel):
        self.model = model
        self.parses = getattr(model, "syntax", None) is not None

    @classmethod
    def load(cls, stored: StoredModel, device: str | None, trust_remote_code: bool) -> "TorchBackend":
        if stored.is_ours:
            own = VLGBertForSequenceClassification if "label" in stored.heads else VLGBertForSyntaxPrediction
            model = load_complete(own, stored.name)
        else:
            model = load_complete(AutoModelForSequenceClassification, stored.name, trust_remote_code=trust_remote_code)
        return cls(model.to(choose_device(device)).eval())

    @property
    def budget(self) -> int:
        return batch_budget(self.model.device)

    @torch.no_grad()
    def logits(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self.model(**on_device(inputs, self.model)).logits.float().cpu().numpy()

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
        return torch_scorer(self.model)(inputs)
