"""Run an export with ONNX Runtime and `tokenizers` alone."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tokenizers
from loky import cpu_count

from vlgbert.corpora.examples import Text
from vlgbert.errors import VLGBertError, first_line
from vlgbert.hub.stored import StoredModel, loading
from vlgbert.inference.encoding import GPU_TOKENS
from vlgbert.parsing_vlgbert import Scores

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

GRAPH_FILE = "model.onnx"
# Programs unpack all of a graph's outputs, so their number must stay. Later ones lie in files of their own.
ASIDE_FILES = {"visual": "visual-output.pb", "tag_logits": "tags-output.pb"}
# Small enough for a layer's activations to stay in a core's cache.
_TOKENS_PER_THREAD = 384
# On a CPU this operator takes five times as long as the two that it replaces: an eighth of an int8 pass.
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]


@contextmanager
def needing_onnx() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise VLGBertError(f"ONNX needs {error.name}: pip install onnx onnxruntime onnxscript") from error


class ExportTokenizer:
    """An export's `tokenizer.json`, called as transformers' tokenizers are."""

    def __init__(self, stored: StoredModel):
        self.model_max_length = stored.longest_input
        with loading(stored.name):
            backend = tokenizers.Tokenizer.from_file(str(stored.file("tokenizer.json")))
        self._is_compiled = hasattr(backend, "compile")  # From tokenizers 1.0, where settings come with each call.
        self._backend = backend.compile() if self._is_compiled else backend
        names = stored.read("tokenizer_config.json")
        self.cls_token_id, self.sep_token_id, self.pad_token_id, self.unk_token_id = (
            self.convert_tokens_to_ids(names.get(f"{role}_token") or "") for role in ("cls", "sep", "pad", "unk")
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
            self._backend.enable_truncation(self.model_max_length) if truncation else self._backend.no_truncation()
        encodings = self._backend.encode_batch(texts, **options)
        return {"input_ids": [own.ids for own in encodings], "token_type_ids": [own.type_ids for own in encodings]}


class OnnxBackend:
    """It takes its threads from `OMP_NUM_THREADS`, as PyTorch does, or else one for each core that it may use."""

    def __init__(self, stored: StoredModel, device: str | None = None):
        with needing_onnx():
            import onnxruntime

        providers: list[object] = ["CPUExecutionProvider"]
        if device not in (None, "cpu"):
            if not device.startswith("cuda") or "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
                raise VLGBertError(f"An export cannot run on {device!r} here. Try cpu; cuda needs onnxruntime-gpu.")
            providers.insert(0, ("CUDAExecutionProvider", {"device_id": device.partition(":")[2] or 0}))
        asked = os.environ.get("OMP_NUM_THREADS", "")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads = asked.isdecimal() and int(asked) or cpu_count()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # It would starve a run beside it.
        self._stored, self._settings = stored, (options, providers)
        self._session = self._open(stored.file(GRAPH_FILE))
        self._inputs = [given.name for given in self._session.get_inputs()]
        self._outputs = [given.name for given in self._session.get_outputs()]
        self._tags, self._sessions = bool(stored.word_tags), dict.fromkeys(self._outputs, self._session)
        self.parses = "arc_logits" in self._outputs
        self.budget = _TOKENS_PER_THREAD * threads if len(providers) == 1 else GPU_TOKENS
        if stored.config["exported"].get("int8"):
            self.budget = 1  # A batch is quantised with one scale, so a text's scores would depend on its neighbours.

    def _open(self, graph: Path | bytes | None) -> "InferenceSession":
        from onnxruntime import InferenceSession

        try:
            return InferenceSession(graph, *self._settings, disabled_optimizers=_SLOWER_FUSIONS)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise VLGBertError(
                f"Cannot load {GRAPH_FILE} of {self._stored.name}; export it again. ({first_line(error)})"
            ) from error

    def _session_with(self, output: str) -> "InferenceSession":
        """Protobuf merges two files that are read as one."""
        if output not in self._sessions:
            graph, addition = map(self._stored.file, (GRAPH_FILE, ASIDE_FILES[output]))
            if not (graph and addition):
                raise VLGBertError(f"{self._stored.name} lacks its {ASIDE_FILES[output]}; export it again.")
            self._sessions[output] = self._open(graph.read_bytes() + addition.read_bytes())
        return self._sessions[output]

    def _feed(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # A graph computes all its outputs, and with no word the syntax head has next to nothing to do.
        zeros = np.zeros_like(inputs["input_ids"])
        given = {"token_type_ids": zeros, "word_positions": zeros[:, :1].copy(), **inputs}
        return {name: given[name] for name in self._inputs}

    def logits(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._session.run(["logits"], self._feed(inputs))[0]

    def visual(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._session_with("visual").run(["visual"], self._feed(inputs))[0]

    def trees(self, inputs: dict[str, np.ndarray]) -> Scores:
        session = self._session_with("tag_logits") if self._tags else self._session
        names = [given.name for given in session.get_outputs()]
        outputs = dict(zip(names, session.run(None, self._feed(inputs)), strict=True))
        return Scores(outputs["arc_logits"], outputs.get("relation_ids"), outputs.get("tag_logits"))
