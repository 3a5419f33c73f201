"""From a sense's definition to the vision model's space, through a text encoder."""

from collections.abc import Sequence

import numpy as np
import torch
from nltk.corpus.reader.wordnet import Synset
from sklearn.linear_model import Ridge
from transformers import AutoModel

from vlgbert.grounding.table import unit
from vlgbert.heads_vlgbert import mean_state
from vlgbert.hub.loading import choose_device, load_complete, load_tokenizer
from vlgbert.hub.stored import StoredModel
from vlgbert.logs import progress
from vlgbert.parsing_vlgbert import batches_by_length, pad

_MOST_TOKENS = 24
_RIDGE_ALPHA = 1.5
_MAPPED_SHARE = 0.57  # Chosen on the pairs within one half of VisSim's and THINGS's words.


class DefinitionEncoder:
    """The direction of a text model's mean state over "name: definition"."""

    def __init__(self, name: str):
        stored = StoredModel(name)
        self._length = stored.cap(_MOST_TOKENS)
        self._tokenizer = load_tokenizer(stored)
        self._model = load_complete(AutoModel, stored, dtype=torch.float32).to(choose_device(None)).eval()

    @torch.no_grad()
    def __call__(self, synsets: Sequence[Synset]) -> np.ndarray:
        texts = [f"{own.lemma_names()[0].replace('_', ' ')}: {own.definition().partition(';')[0]}" for own in synsets]
        rows = self._tokenizer(texts, truncation=True, max_length=self._length)["input_ids"]
        vectors = np.zeros((len(rows), self._model.config.hidden_size))
        for batch in progress(list(batches_by_length(list(map(len, rows)), 1024)), "Reading definitions", "batches"):
            ids = torch.from_numpy(pad([rows[index] for index in batch], -1)).to(self._model.device)
            states = self._model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0).last_hidden_state
            vectors[batch] = mean_state(states, ids >= 0).cpu().numpy()
        return unit(vectors)


def with_definitions(
    spread: np.ndarray, definitions: np.ndarray, class_definitions: np.ndarray, class_vectors: np.ndarray
) -> np.ndarray:
    """Mix each sense's mean of classes with its definition, under a ridge map that the classes' own definitions fit."""
    # Each set of definitions is centred on its own mean, so the map has no intercept.
    ridge = Ridge(alpha=_RIDGE_ALPHA, fit_intercept=False)
    ridge.fit(class_definitions - class_definitions.mean(axis=0), class_vectors)
    mapped = ridge.predict(definitions - definitions.mean(axis=0))
    mixed = (1 - _MAPPED_SHARE) * unit(spread) + _MAPPED_SHARE * unit(mapped)
    return unit(mixed - mixed.mean(axis=0))
