"""The frozen encoder under the labelling page's probe: it embeds texts, and finds the words behind a probe's class."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional

from vlgbert.architectures_vlgbert import BACKBONES
from vlgbert.classification.discriminant import LinearHead
from vlgbert.errors import VLGBertError
from vlgbert.explanation_vlgbert import log_odds, read_text, sum_by_word, window_inputs
from vlgbert.heads_vlgbert import FixedLength
from vlgbert.hub import folders
from vlgbert.hub.loading import choose_device, gains_from_bfloat16, load_complete, load_vlgbert_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.inference.encoding import SharedTokenizer, encode_texts, in_batches
from vlgbert.inference.torch_backend import TorchBackend, batch_budget
from vlgbert.modeling_vlgbert import VLGBertModel
from vlgbert.pooling_vlgbert import pool
from vlgbert.relevance_vlgbert import relevance
from vlgbert.segmentation_vlgbert import Span
from vlgbert.training.flags import SMALL_RECIPE, load_recipe

_MOST_TOKENS = 256
_TEXTS_WORTH_PROGRESS = 200


def stored_encoder(name_or_path: str | Path | None) -> StoredModel:
    """Open the named encoder, or by default the backbone that `finetune` starts from."""
    stored = StoredModel(name_or_path or load_recipe(SMALL_RECIPE, "pretrain")["model_name_or_path"])
    if stored.backbone not in BACKBONES or stored.kind == "export":
        raise VLGBertError(f"{stored.name} cannot embed texts here. Name an encoder on one of: {', '.join(BACKBONES)}.")
    return stored


class _EmbeddingAsLogits(nn.Module):
    """An encoder whose `logits` are its unit embedding, so that relevance propagation can end in any linear head."""

    def __init__(self, encoder: VLGBertModel):
        super().__init__()
        self.encoder, self.normalize = encoder, FixedLength()
        self.config, self.device = encoder.config, encoder.device

    def get_input_embeddings(self) -> nn.Module:
        return self.encoder.get_input_embeddings()

    def forward(self, **inputs: Tensor) -> object:
        output = self.encoder(**inputs)
        output["logits"] = self.normalize(pool(output.last_hidden_state, None, self.config)) / FixedLength.length
        return output


class FrozenEncoder:
    """A VLG-BERT or a plain backbone, which reads the start of each text. Several threads may share it."""

    def __init__(self, stored: StoredModel, device: str | None = None):
        model = load_complete(VLGBertModel, stored, embedding_pooling=stored.pooling)
        self._stored, self._model = stored, model.to(choose_device(device)).eval().requires_grad_(False)
        tokenizer = load_vlgbert_tokenizer(stored)
        tokenizer.model_max_length = stored.cap(_MOST_TOKENS)
        self._tokenizer = SharedTokenizer(tokenizer)

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Return each text's unit embedding."""
        model, rows = self._model, encode_texts(self._tokenizer, texts)[0]
        title = "Embedding" if len(rows) >= _TEXTS_WORTH_PROGRESS else None
        with torch.autocast(model.device.type, torch.bfloat16, enabled=gains_from_bfloat16(model.device, self._stored)):
            found = in_batches(TorchBackend(model).vectors, self._tokenizer, rows, batch_budget(model.device), title)
        return functional.normalize(torch.from_numpy(found).float().view(len(rows), model.config.hidden_size))

    def embed_once(self, texts: Sequence[str], path: Path) -> Tensor:
        """Return what `embed` does, from the file at `path` if that holds these texts' embeddings by this encoder."""
        name = folders.digest([self._stored.content_digest(True), list(texts)])
        if path.exists() and name in (kept := load_file(path)):
            return kept[name]
        embeddings = self.embed(texts)
        with folders.replacing(path) as scratch:
            save_file({name: embeddings}, scratch)
        return embeddings

    def contributions(self, text: str, head: LinearHead, classes: Sequence[int]) -> tuple[list[Span], np.ndarray]:
        """Return the text's words, and [classes, words], what each adds to the log-odds of each class."""
        _, encoding, words = read_text(self._tokenizer, text, truncation=True)
        inputs = window_inputs(self._model, encoding, [range(len(encoding["input_ids"]))])
        network, head = _EmbeddingAsLogits(self._model), LinearHead(*(part.to(self._model.device) for part in head))

        def evidence(class_id: int, embedding: Tensor) -> Tensor:
            return log_odds(head(embedding), class_id)

        scores = [relevance(network, inputs, partial(evidence, class_id)).tolist() for class_id in classes]
        return list(words.spans), np.array([sum_by_word(token_scores, words) for token_scores in scores])
