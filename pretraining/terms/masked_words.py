"""BERT's 80/10/10 masking, and the domain-specific choice of pieces of Yun et al. (2021), appendix A.1."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.parsing_vlgbert import encode_words, pad
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm, Setup
from vlgbert.training.terms import IGNORED, Batch, summed_cross_entropy

_DOMAIN_ODDS = 0.80 / 0.15


class MaskedWordTerm(PretrainingTerm):
    name, head = "masked_word", "cls"

    def __init__(self, setup: Setup):
        super().__init__(setup)
        tokenizer, domain_words = setup.tokenizer, setup.domain_words
        self._probability = setup.objective.mask_probability
        self._mask_id = tokenizer.mask_token_id
        self._structure_ids = [tokenizer.sep_token_id, tokenizer.mask_token_id]  # In a pair; no text gives these.
        self._ordinary_ids = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
        self._domain = set(map(tuple, encode_words(tokenizer, [list(domain_words)])[0])) - {(tokenizer.unk_token_id,)}

    def prepare(self, forest: PretrainingExample, generator: np.random.Generator) -> None:
        """Corrupt the words, and keep for each token the id to predict or `IGNORED`."""
        words = forest.words
        pieces = np.array([piece for word in words for piece in word])
        odds = np.array([_DOMAIN_ODDS if tuple(word) in self._domain else 1.0 for word in words for _ in word])
        odds[np.isin(pieces, self._structure_ids)] = 0
        # Rounding at random keeps the share exact on short inputs too.
        count = int(self._probability * np.count_nonzero(odds) + generator.random())
        chosen = generator.choice(len(pieces), count, replace=False, p=odds / odds.sum())
        targets = np.full(len(pieces), IGNORED)
        targets[chosen] = pieces[chosen]
        lot = generator.random(count)
        pieces[chosen[lot < 0.8]] = self._mask_id
        pieces[chosen[lot >= 0.9]] = generator.choice(self._ordinary_ids, int((lot >= 0.9).sum()))
        corrupted = iter(pieces.tolist())
        forest.words, forest.drawn[self.name] = [list(islice(corrupted, len(word))) for word in words], targets.tolist()

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        targets = pad([[IGNORED, *forest.drawn[self.name], IGNORED] for forest in rows], IGNORED).ravel()
        return {"masked_positions": np.flatnonzero(targets != IGNORED), "masked_targets": targets[targets != IGNORED]}

    def count(self, batch: Batch) -> int:
        return len(batch["masked_targets"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        return summed_cross_entropy(output.masked_word_logits, batch["masked_targets"])
