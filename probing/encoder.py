"""Run any Hugging Face encoder, frozen, and cache its hidden states on disk."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from transformers import AutoModel, PreTrainedTokenizerBase

from vlgbert.corpora.examples import Text
from vlgbert.errors import VLGBertError
from vlgbert.grounding.ground import DEFAULT_TOKENIZER
from vlgbert.hub import cache, folders
from vlgbert.hub.loading import choose_device, load_complete, load_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import Encoded, encode_texts, padded_inputs
from vlgbert.inference.torch_backend import batch_budget, on_device
from vlgbert.logs import log, progress
from vlgbert.modeling_vlgbert import VLGBertModel
from vlgbert.parsing_vlgbert import batches_by_length
from vlgbert.segmentation_vlgbert import Span, align_tokens

_MAX_TOKENS = 512
_FLOAT16_MAX = float(np.finfo(np.float16).max)
_RANDOM_WEIGHTS_SEED = 0


class Selection(NamedTuple):
    """Which hidden states to keep.

    Attributes:
        positions: For each row, the positions of its tokens to keep.
        layer: The layer to keep, or None for all. Layer 0 is the output of the embeddings.
        pooled: Keep only the mean over each row's positions.
    """

    positions: Sequence[Sequence[int]]
    layer: int | None = None
    pooled: bool = False


class Encoder:
    """A frozen encoder with its tokenizer. With `random`, its weights are initialised anew, as a baseline."""

    def __init__(
        self,
        name: str | Path,
        *,
        random: bool = False,
        tokenizer_name: str | None = None,
        device: str | None = None,
        cache_dir: str | Path | None = None,
        trust_remote_code: bool = False,
    ):
        self.name = str(name)
        self._cache = Path(cache_dir or cache.cache_folder("features"))
        stored = StoredModel(name)
        model_class = VLGBertModel if stored.is_ours else AutoModel
        remote = {} if stored.is_ours else {"trust_remote_code": trust_remote_code}
        model = load_complete(model_class, stored, dtype=torch.float32, **remote)
        if random:
            torch.manual_seed(_RANDOM_WEIGHTS_SEED)
            model = type(model)(model.config)
        self.model = model.get_encoder() if getattr(model.config, "is_encoder_decoder", False) else model
        self.model.to(choose_device(device)).eval().requires_grad_(False)
        self.tokenizer = self._load_tokenizer(tokenizer_name, stored, trust_remote_code)

    def _load_tokenizer(
        self, tokenizer_name: str | None, stored: StoredModel, trust_remote_code: bool
    ) -> PreTrainedTokenizerBase:
        name = tokenizer_name or self.name
        tokenizer = load_tokenizer(tokenizer_name or stored, trust_remote_code)
        # A folder without tokenizer files yields one that knows only the special tokens.
        if stored.architecture == "visual_bert" and len(tokenizer) == len(tokenizer.all_special_ids):
            log.warning(f"{name} has no tokenizer. Using that of {DEFAULT_TOKENIZER}, with which it was trained.")
            tokenizer = load_tokenizer(DEFAULT_TOKENIZER)
        if not len(tokenizer.all_special_ids) < len(tokenizer) <= len(self.model.get_input_embeddings().weight):
            raise VLGBertError(f"{name} has no tokenizer that fits {self.name}. Name one with --tokenizer_name.")
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token
        tokenizer.model_max_length = stored.cap(min(tokenizer.model_max_length, _MAX_TOKENS))
        return tokenizer

    @cached_property
    def fingerprint(self) -> str:
        """Return a digest of the tokenizer, the configuration and the weights, but not of the model's name or path."""
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        tokenization = (
            json.loads(backend.to_str())
            if backend
            else {"vocabulary": self.tokenizer.get_vocab(), "settings": repr(self.tokenizer.init_kwargs)}
        )
        tokenization.update(truncation=self.tokenizer.model_max_length, padding=None)  # Each call overwrites these.
        hasher = hashlib.sha256(json.dumps(tokenization, sort_keys=True).encode())
        config = {key: value for key, value in self.model.config.to_dict().items() if not key.startswith("_")}
        config.pop("transformers_version", None)
        hasher.update(json.dumps(config, sort_keys=True, default=str).encode())
        for name, tensor in self.model.state_dict().items():
            if "pooler" not in name:  # The pooler is unused, and random if the checkpoint has none.
                hasher.update(tensor.cpu().contiguous().numpy())
        return hasher.hexdigest()

    def encode(self, texts: Sequence[Text], with_offsets: bool = False) -> list[Encoded]:
        """Tokenize the texts, and warn if any is truncated."""
        rows, truncated = encode_texts(self.tokenizer, texts, with_offsets)
        if truncated:
            log.warning(
                f"{truncated:,} of {len(rows):,} texts are truncated to {self.tokenizer.model_max_length} tokens."
            )
        return rows

    def locate(
        self, texts: Sequence[str], spans: Sequence[Sequence[Span]]
    ) -> tuple[list[Encoded], list[list[list[int]]]]:
        """Return the tokenized texts, and the token positions of each of their sorted character spans."""
        if not hasattr(self.tokenizer, "backend_tokenizer"):
            raise VLGBertError(f"The tokenizer of {self.name} gives no character offsets, so only piqa can run.")
        rows = self.encode(texts, with_offsets=True)
        return rows, [
            align_tokens(row.pop("offset_mapping"), row_spans) for row, row_spans in zip(rows, spans, strict=True)
        ]

    def inputs(self, rows: Sequence[Encoded]) -> dict[str, torch.Tensor]:
        """Return tokenized rows as a padded batch on the model's device."""
        return on_device(padded_inputs(self.tokenizer, rows), self.model)

    def hidden_states(
        self,
        rows: Sequence[Encoded],
        positions: Sequence[Sequence[int]],
        layer: int | None = None,
        pooled: bool = False,
    ) -> np.ndarray:
        """Return the hidden states of one `Selection`, as `select` does."""
        return self.select(rows, Selection(positions, layer, pooled))[0]

    def select(self, rows: Sequence[Encoded], *selections: Selection) -> list[np.ndarray]:
        """Return the hidden states [kept tokens, layers, width] of each selection, from one pass over the rows.

        Each array is a memory-mapped file in the cache. Those that are not pooled are stored in half precision.
        """
        keys = [
            folders.digest(
                [cache.rules_version("features"), self.fingerprint, rows, list(map(list, positions)), layer, pooled]
            )
            for positions, layer, pooled in selections
        ]
        paths = [self._cache / f"{key[:24]}.npy" for key in keys]
        with ExitStack() as stack:
            for path in sorted(path for path in set(paths) if not path.exists()):
                stack.enter_context(cache.building(path))
            missing = {
                stack.enter_context(folders.replacing(path)): selection
                for path, selection in zip(paths, selections, strict=True)
                if not path.exists()
            }
            if missing:
                self._write_features(rows, [_FeatureFile(*entry) for entry in missing.items()])
        return [np.load(path, mmap_mode="r") for path in paths]

    @torch.no_grad()
    def _write_features(self, rows: Sequence[Encoded], files: Sequence["_FeatureFile"]) -> None:
        batches = list(batches_by_length([len(row["input_ids"]) for row in rows], batch_budget(self.model.device)))
        for batch in progress(batches, "Encoding", "batches"):
            output = self.model(**self.inputs([rows[index] for index in batch]), output_hidden_states=True)
            for file in files:
                file.write(batch, output.hidden_states)


class _FeatureFile:
    """The file of one selection's hidden states, written batch by batch in any order."""

    def __init__(self, path: Path, selection: Selection):
        self._path, self._selection = path, selection
        self._offsets = np.cumsum(
            [0, *(1 if selection.pooled else len(positions) for positions in selection.positions)]
        )
        self._array: np.ndarray | None = None

    def write(self, batch: Sequence[int], layers: Sequence[torch.Tensor]) -> None:
        positions, layer, pooled = self._selection
        stacked = torch.stack(list(layers) if layer is None else [layers[layer]], dim=2)
        hidden_states = (stacked if pooled else stacked.clamp(-_FLOAT16_MAX, _FLOAT16_MAX).half()).cpu().numpy()
        if self._array is None:
            shape = (int(self._offsets[-1]), *hidden_states.shape[2:])
            self._array = np.lib.format.open_memmap(self._path, "w+", hidden_states.dtype, shape)
        for row_states, index in zip(hidden_states, batch, strict=True):
            kept = row_states[list(positions[index])]
            self._array[self._offsets[index] : self._offsets[index + 1]] = kept.mean(axis=0) if pooled else kept
