"""BERT's 80/10/10 masking, and the domain-specific choice of pieces of Yun et al. (2021), appendix A.1."""

from collections.abc import Collection
from itertools import islice
from typing import Any

import numpy as np

from vlgbert.parsing_vlgbert import Pieces, encode_words
from vlgbert.training.lagrangian import IGNORED

_DOMAIN_ODDS = 0.80 / 0.15


class Masker:
    def __init__(self, tokenizer: Any, probability: float, domain_words: Collection[str] = ()):
        self._probability = probability
        self._mask_id = tokenizer.mask_token_id
        self._ordinary_ids = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
        self._domain = set(map(tuple, encode_words(tokenizer, [list(domain_words)])[0])) - {(tokenizer.unk_token_id,)}

    def __call__(self, words: Pieces, generator: np.random.Generator) -> tuple[Pieces, list[int]]:
        """The corrupted words, and for each piece the id to predict or `IGNORED`."""
        pieces = np.array([piece for word in words for piece in word])
        odds = np.array([_DOMAIN_ODDS if tuple(word) in self._domain else 1.0 for word in words for _ in word])
        # Rounding at random keeps the share exact on short inputs too.
        count = int(self._probability * len(pieces) + generator.random())
        chosen = generator.choice(len(pieces), count, replace=False, p=odds / odds.sum())
        targets = np.full(len(pieces), IGNORED)
        targets[chosen] = pieces[chosen]
        lot = generator.random(count)
        pieces[chosen[lot < 0.8]] = self._mask_id
        pieces[chosen[lot >= 0.9]] = generator.choice(self._ordinary_ids, int((lot >= 0.9).sum()))
        corrupted = iter(pieces.tolist())
        return [list(islice(corrupted, len(word))) for word in words], targets.tolist()
