"""Predict each grounded word's visual vector from its hidden state in the training text."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.grounding.table import unit
from vlgbert.parsing_vlgbert import count_tokens, encode_words, opening_ids
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm, TermContext
from vlgbert.pretraining.terms.contrastive import ContrastiveTerm
from vlgbert.training.terms import Batch

_MOST_ODDS_OF_OTHER_SENSES = 0.25


class VisualTerm(PretrainingTerm):
    """The cosine distance between the visual head's vector and the lookup table's.

    The text has no word sense tags, so only words with one dominant sense are trained on.
    """

    name = head = "visual"

    def __init__(self, context: TermContext):
        super().__init__(context)
        table, tokenizer = context.table, context.tokenizer
        self._head, self._first_position = context.model.visual, len(opening_ids(tokenizer))
        self._vectors: dict[tuple[int, ...], np.ndarray] = {}  # By the word's token ids.
        if table is None:
            # Only pairs could train the head now. Without them it is frozen, so that it still fits the encoder.
            self._head.requires_grad_(bool(ContrastiveTerm.weight_in(context.objective)))
            return
        words = [
            word
            for word in table.concepts
            if sum(sense["odds"] for sense in table.rivals.get(word, ())) <= _MOST_ODDS_OF_OTHER_SENSES
        ]
        for word, token_ids in zip(words, encode_words(tokenizer, [words])[0], strict=True):
            if tokenizer.unk_token_id not in token_ids:
                self._vectors[tuple(token_ids)] = unit(table.vectors[table.row(word)])

    def __getstate__(self) -> dict[str, object]:
        # Data loader workers get a copy of each term, and do not need the head.
        return {"_vectors": self._vectors, "_first_position": self._first_position}

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        positions, vectors = [], []
        for row, example in enumerate(rows):
            for index, word in enumerate(example.words):
                if tuple(word) in self._vectors:
                    positions.append((row, self._first_position + count_tokens(example.words[:index])))
                    vectors.append(self._vectors[tuple(word)])
        return {
            "grounded_positions": np.array(positions, int).reshape(-1, 2),
            "visual_targets": np.array(vectors, np.float32),
        }

    def count(self, batch: Batch) -> int:
        return len(batch["grounded_positions"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        predicted = self._head(output.last_hidden_state[tuple(batch["grounded_positions"].T)])
        return len(predicted) - (predicted * batch["visual_targets"].view_as(predicted)).sum()
