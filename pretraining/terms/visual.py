"""A word's visual vector, from its state in the training text."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from transformers.utils import ModelOutput

from vlgbert.grounding.table import unit
from vlgbert.parsing_vlgbert import count_pieces, encode_words
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import PretrainingTerm, Setup
from vlgbert.pretraining.terms.contrastive import ContrastiveTerm
from vlgbert.training.terms import Batch

_MOST_RIVAL_ODDS = 0.25


class VisualTerm(PretrainingTerm):
    """One minus the cosine with the table's. Text has no sense tags, so only words with one usual sense count."""

    name = head = "visual"

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self._head, self._vectors = setup.model.visual, {}
        if (table := setup.table) is None:
            # Unless pairs teach it, nothing is left to, and it must go on fitting the encoder.
            self._head.requires_grad_(bool(ContrastiveTerm.weight_in(setup.objective)))
            return
        odds = {word: sum(rival["odds"] for rival in table.rivals.get(word, ())) for word in table.concepts}
        words = [word for word in odds if odds[word] <= _MOST_RIVAL_ODDS]
        for word, pieces in zip(words, encode_words(setup.tokenizer, [words])[0], strict=True):
            if setup.tokenizer.unk_token_id not in pieces:
                self._vectors[tuple(pieces)] = unit(table.vectors[table.row(word)])

    def __getstate__(self) -> dict[str, object]:
        return {"_vectors": self._vectors}  # A loader's workers need no head.

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        found = [
            (row, 1 + count_pieces(forest.words[:place]), self._vectors[tuple(word)])
            for row, forest in enumerate(rows)
            for place, word in enumerate(forest.words)
            if tuple(word) in self._vectors
        ]
        places = np.array([own[:2] for own in found], int).reshape(-1, 2)
        return {"visual_places": places, "visual_targets": np.array([own[2] for own in found], np.float32)}

    def count(self, batch: Batch) -> int:
        return len(batch["visual_places"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        predicted = self._head(output.last_hidden_state[tuple(batch["visual_places"].T)])
        return len(predicted) - (predicted * batch["visual_targets"].view_as(predicted)).sum()
