"""Run an export with ONNX Runtime and `tokenizers` alone."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tokenizers
from loky import cpu_count

from vlgbert.corpora.examples import Text
from vlgbert.errors import VLGBertError, first_line, needing_extra
from vlgbert.hub.stored import StoredModel, loading
from vlgbert.inference.encoding import GPU_TOKENS
from vlgbert.parsing_vlgbert import Scores

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

GRAPH_FILE = "model.onnx"
# Exports of format 1 declare these outputs in files of their own, which must be appended to the graph.
_FORMAT_1_OUTPUT_FILES = {"visual": "visual-output.pb", "tag_logits": "tags-output.pb"}
# The tokens in a batch for each thread, which are few enough for a layer's activations to stay in a core's cache.
_TOKENS_PER_THREAD = 384
# On a CPU, this fused operator takes five times as long as the two that it replaces. That is an eighth of an int8 pass.
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]


class ExportTokenizer:
    """An export's `tokenizer.json`, with the interface of a transformers tokenizer."""

    def __init__(self, stored: StoredModel):
        self.model_max_length = stored.longest_input
        with loading(stored.name):
            backend = tokenizers.Tokenizer.from_file(str(stored.file("tokenizer.json")))
        self._is_compiled = hasattr(backend, "compile")  # From tokenizers 1.0, each call takes the settings.
        self._backend = backend.compile() if self._is_compiled else backend
        settings = stored.read("tokenizer_config.json")
        self.sep_token_id, self.pad_token_id, self.unk_token_id = (
            self.convert_tokens_to_ids(settings.get(f"{role}_token") or "") for role in ("sep", "pad", "unk")
        )

    def convert_tokens_to_ids(self, token: str) -> int:
        return self._backend.token_to_id(token)

    def decode(self, ids: list[int]) -> str:
        return self._backend.decode(ids)

    def __call__(
        self, texts: Sequence[Text], /, truncation: bool = False, add_special_tokens: bool = True, **_: bool
    ) -> dict[str, list[list[int]]]:
        options: dict[str, object] = {"add_special_tokens": add_special_tokens}
        if self._is_compiled:
            limit = tokenizers.Truncation(max_length=self.model_max_length) if truncation else None
            options.update(encode_special_tokens=True, truncation=limit, padding=None)
        else:
            self._backend.encode_special_tokens = True
            if truncation:
                self._backend.enable_truncation(self.model_max_length)
            else:
                self._backend.no_truncation()
        encodings = self._backend.encode_batch(texts, **options)
        return {"input_ids": [row.ids for row in encodings], "token_type_ids": [row.type_ids for row in encodings]}


def _thread_count() -> int:
    """Return `OMP_NUM_THREADS`, as PyTorch does, or else the number of cores that this process may use."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return int(requested) if requested.isdecimal() and int(requested) else cpu_count()


class OnnxBackend:
    """Run an export on batches of numpy arrays. `budget` is the maximum number of tokens in one batch."""

    def __init__(self, stored: StoredModel, device: str | None = None):
        with needing_extra("onnx"):
            import onnxruntime

        providers: list[object] = ["CPUExecutionProvider"]
        if device not in (None, "cpu"):
            if not device.startswith("cuda") or "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
                raise VLGBertError(f"An export cannot run on {device!r} here. Try cpu; cuda needs onnxruntime-gpu.")
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.partition(":")[2] or 0}))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads = _thread_count()
        # Spinning threads would starve another process on the same cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._stored, self._settings = stored, (options, providers)

        session = self._open(stored.file(GRAPH_FILE))
        self._input_names = [node.name for node in session.get_inputs()]
        self._sessions = {node.name: session for node in session.get_outputs()}
        self._tree_outputs = [name for name in ("arc_logits", "relation_ids") if name in self._sessions]
        if stored.word_tags:
            self._tree_outputs.append("tag_logits")
        self.parses = "arc_logits" in self._sessions
        self.budget = _TOKENS_PER_THREAD * threads if len(providers) == 1 else GPU_TOKENS
        if stored.config["exported"].get("int8"):
            self.budget = 1  # A batch is quantised with one scale, so a text's scores would depend on its neighbours.

    def _open(self, graph: Path | bytes | None) -> "InferenceSession":
        from onnxruntime import InferenceSession

        try:
            return InferenceSession(graph, *self._settings, disabled_optimizers=_SLOWER_FUSIONS)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise VLGBertError(
                f"Cannot load {GRAPH_FILE} of {self._stored.name}; export it again. ({first_line(error)})"
            ) from error

    def _session_with(self, output: str) -> "InferenceSession":
        """Return a session that has this output. Only an export of format 1 needs a second session."""
        if output not in self._sessions:
            name = _FORMAT_1_OUTPUT_FILES[output]
            graph, declaration = self._stored.file(GRAPH_FILE), self._stored.file(name)
            if not (graph and declaration):
                raise VLGBertError(f"{self._stored.name} lacks its {name}; export it again.")
            # Protobuf merges concatenated messages.
            self._sessions[output] = self._open(graph.read_bytes() + declaration.read_bytes())
        return self._sessions[output]

    def _feed(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return all the inputs of the graph, with defaults for those that the caller left out."""
        # A graph always computes all its outputs, but with no words the syntax head has almost nothing to do.
        zeros = np.zeros_like(inputs["input_ids"])
        with_defaults = {"token_type_ids": zeros, "word_positions": zeros[:, :1].copy(), **inputs}
        return {name: with_defaults[name] for name in self._input_names}

    def logits(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._sessions["logits"].run(["logits"], self._feed(inputs))[0]

    def visual(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._session_with("visual").run(["visual"], self._feed(inputs))[0]

    def trees(self, inputs: dict[str, np.ndarray]) -> Scores:
        names = self._tree_outputs
        outputs = dict(zip(names, self._session_with(names[-1]).run(names, self._feed(inputs)), strict=True))
        return Scores(outputs["arc_logits"], outputs.get("relation_ids"), outputs.get("tag_logits"))
