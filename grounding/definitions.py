"""Embed the definitions of word senses with a text encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from nltk.corpus.reader.wordnet import Synset
from transformers import AutoModel

from vlgbert.grounding.table import unit
from vlgbert.hub.loading import choose_device, gains_from_bfloat16, load_complete, load_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import progress
from vlgbert.parsing_vlgbert import batches_by_length, pad
from vlgbert.pooling_vlgbert import mean_pool

_MAX_TOKENS = 24


class DefinitionEncoder:
    """Embeds a synset as a text model's mean-pooled hidden state of "name: definition", scaled to length 1."""

    def __init__(self, name: str):
        stored = StoredModel(name)
        self._length = stored.cap(_MAX_TOKENS)
        self._tokenizer = load_tokenizer(stored)
        self._model = load_complete(AutoModel, stored, dtype=torch.float32).to(choose_device(None)).eval()
        self._in_bfloat16 = gains_from_bfloat16(self._model.device, stored)

    @torch.no_grad()
    def __call__(self, synsets: Sequence[Synset]) -> np.ndarray:
        texts = [
            f"{synset.lemma_names()[0].replace('_', ' ')}: {synset.definition().partition(';')[0]}"
            for synset in synsets
        ]
        token_ids = self._tokenizer(texts, truncation=True, max_length=self._length)["input_ids"]
        vectors = np.zeros((len(token_ids), self._model.config.hidden_size))
        batches = list(batches_by_length(list(map(len, token_ids)), 1024))
        for batch in progress(batches, "Embedding definitions", "batches"):
            ids = torch.from_numpy(pad([token_ids[index] for index in batch], -1)).to(self._model.device)
            with torch.autocast(ids.device.type, torch.bfloat16, enabled=self._in_bfloat16):
                hidden_states = self._model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0).last_hidden_state
            vectors[batch] = mean_pool(hidden_states.float(), ids >= 0).cpu().numpy()
        return unit(vectors)
