"""The two ways to run a model: PyTorch, and ONNX Runtime for an exported folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig
from transformers.utils import cached_file

from vlgbert.configuration_vlgbert import VLGBertConfig
from vlgbert.errors import VLGBertError, first_line
from vlgbert.hub.loading import loading, read_config
from vlgbert.inference.encoding import Encoded, batch_budget, compute_logits, logits_in_batches
from vlgbert.scoring_vlgbert import torch_scorer

GRAPH_FILE = "model.onnx"
# Small enough for a layer's activations to stay in a core's cache.
_ONNX_PIECES_PER_THREAD = 384
# On a CPU this operator takes five times as long as the two that it replaces: an eighth of an int8 pass.
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]


@contextmanager
def needing_onnx() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise VLGBertError(f"ONNX needs {error.name}: pip install onnx onnxruntime onnxscript") from error


class TorchBackend:
    def __init__(self, model: Any):
        self.model, self.config = model, model.config
        self.parses = getattr(model, "syntax", None) is not None

    @property
    def budget(self) -> int:
        return batch_budget(self.model.device)

    def logits(self, tokenizer: Any, rows: Sequence[Encoded]) -> np.ndarray:
        return compute_logits(self.model, tokenizer, rows)

    def trees(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        return torch_scorer(self.model)(inputs)


class OnnxBackend:
    """Uses as many threads as PyTorch would, so that `OMP_NUM_THREADS` holds for both."""

    def __init__(self, name: str | Path, device: str | None = None):
        with needing_onnx():
            import onnxruntime

        providers: list[Any] = ["CPUExecutionProvider"]
        if device not in (None, "cpu"):
            if not device.startswith("cuda") or "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
                raise VLGBertError(f"An export cannot run on {device!r} here. Try cpu; cuda needs onnxruntime-gpu.")
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.partition(":")[2] or 0}))
        config_class = VLGBertConfig if read_config(name)["model_type"] == "vlgbert" else AutoConfig
        with loading(name):
            self.config, path = config_class.from_pretrained(str(name)), cached_file(str(name), GRAPH_FILE)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers, disabled_optimizers=_SLOWER_FUSIONS)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise VLGBertError(f"Cannot load {path}; export it again. ({first_line(error)})") from error
        self._inputs = [given.name for given in self._session.get_inputs()]
        self._outputs = [given.name for given in self._session.get_outputs()]
        self.parses = "arc_logits" in self._outputs
        self.budget = (
            _ONNX_PIECES_PER_THREAD * torch.get_num_threads()
            if len(providers) == 1
            else batch_budget(torch.device("cuda"))
        )

    def _run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # A graph computes all its outputs, and with no word the syntax head has next to nothing to do.
        zeros = np.zeros_like(inputs["input_ids"])
        given = {"token_type_ids": zeros, "word_positions": zeros[:, :1].copy(), **inputs}
        return dict(zip(self._outputs, self._session.run(None, {n: given[n] for n in self._inputs}), strict=True))

    def logits(self, tokenizer: Any, rows: Sequence[Encoded]) -> np.ndarray:
        return logits_in_batches(lambda inputs: self._run(inputs)["logits"], self.config, tokenizer, rows, self.budget)

    def trees(self, inputs: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray | None]:
        outputs = self._run(inputs)
        return outputs["arc_logits"], outputs.get("relation_ids")
