"""Embed the definitions of word senses with a text encoder, and map them into the vision model's space."""

from collections.abc import Sequence

import numpy as np
import torch
from nltk.corpus.reader.wordnet import Synset
from sklearn.linear_model import Ridge
from transformers import AutoModel

from vlgbert.grounding.table import unit
from vlgbert.hub.loading import choose_device, gains_from_bfloat16, load_complete, load_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import progress
from vlgbert.parsing_vlgbert import batches_by_length, pad
from vlgbert.pooling_vlgbert import mean_pool

_MAX_TOKENS = 24
_RIDGE_ALPHA = 1.5
_DEFINITION_SHARE = 0.57  # Tuned on the word pairs within one half of the words of VisSim and THINGS.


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


def blend_definitions(
    class_means: np.ndarray, definitions: np.ndarray, class_definitions: np.ndarray, class_vectors: np.ndarray
) -> np.ndarray:
    """Return each sense's vector: a blend of its mean of class vectors and its definition, centred and of length 1.

    A ridge regression maps the definitions into the visual space. It is fitted on the classes, which have both.

    Args:
        class_means: [senses, visual width], each sense's weighted mean of class vectors.
        definitions: [senses, text width], the embeddings of the senses' definitions.
        class_definitions: [classes, text width], the embeddings of the classes' definitions.
        class_vectors: [classes, visual width].
    """
    # Each set of definitions is centred on its own mean, so the map has no intercept.
    ridge = Ridge(alpha=_RIDGE_ALPHA, fit_intercept=False)
    ridge.fit(class_definitions - class_definitions.mean(axis=0), class_vectors)
    mapped = ridge.predict(definitions - definitions.mean(axis=0))
    mixed = (1 - _DEFINITION_SHARE) * unit(class_means) + _DEFINITION_SHARE * unit(mapped)
    return unit(mixed - mixed.mean(axis=0))
