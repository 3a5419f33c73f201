"""Masked language modelling, with the domain-specific masking of Yun et al. (2021), appendix A.1."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.parsing_vlgbert import encode_words, opening_ids, pad
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm, TermContext
from vlgbert.training.terms import IGNORED, Batch, summed_cross_entropy

_DOMAIN_ODDS = 0.80 / 0.15  # How much more likely a domain word's tokens are to be chosen than other tokens.


class MaskedWordTerm(PretrainingTerm):
    """As in BERT, 80% of the chosen tokens become `[MASK]`, 10% become a random token, and 10% stay unchanged."""

    name, head = "masked_word", "cls"

    def __init__(self, context: TermContext):
        super().__init__(context)
        tokenizer, domain_words = context.tokenizer, context.domain_words
        self._probability = context.objective.mask_probability
        self._opening = [IGNORED] * len(opening_ids(tokenizer))
        self._mask_id = tokenizer.mask_token_id
        # These are never chosen. They occur only in pairs, where they separate the segments and mark visual input.
        self._structure_ids = [tokenizer.sep_token_id, tokenizer.mask_token_id]
        self._ordinary_ids = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
        encoded = encode_words(tokenizer, [list(domain_words)])[0]
        self._domain = set(map(tuple, encoded)) - {(tokenizer.unk_token_id,)}

    def prepare(self, example: PretrainingExample, generator: np.random.Generator) -> None:
        """Mask the example's tokens, and store for each token the id to predict, or `IGNORED`."""
        words = example.words
        tokens = np.array([token for word in words for token in word])
        odds = np.array([_DOMAIN_ODDS if tuple(word) in self._domain else 1.0 for word in words for _ in word])
        odds[np.isin(tokens, self._structure_ids)] = 0
        # Rounding at random keeps the expected share exact, even on short inputs.
        count = int(self._probability * np.count_nonzero(odds) + generator.random())
        chosen = generator.choice(len(tokens), count, replace=False, p=odds / odds.sum())
        targets = np.full(len(tokens), IGNORED)
        targets[chosen] = tokens[chosen]
        draws = generator.random(count)
        tokens[chosen[draws < 0.8]] = self._mask_id
        tokens[chosen[draws >= 0.9]] = generator.choice(self._ordinary_ids, int((draws >= 0.9).sum()))
        corrupted = iter(tokens.tolist())
        example.words = [list(islice(corrupted, len(word))) for word in words]
        example.term_targets[self.name] = targets.tolist()

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        framed = [[*self._opening, *example.term_targets[self.name], IGNORED] for example in rows]
        targets = pad(framed, IGNORED).ravel()
        return {"masked_positions": np.flatnonzero(targets != IGNORED), "masked_targets": targets[targets != IGNORED]}

    def count(self, batch: Batch) -> int:
        return len(batch["masked_targets"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        return summed_cross_entropy(output.masked_word_logits, batch["masked_targets"])
