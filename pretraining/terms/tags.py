"""Predict each word's tags and lemma, where the corpus has them, and whether the word starts a sentence."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import Objective, PretrainingTerm, TermContext
from vlgbert.syntax.inventory import field_labels
from vlgbert.tags_vlgbert import STARTS, Tagset, start_labels
from vlgbert.training.terms import IGNORED, Batch, summed_cross_entropy

_START_WEIGHT = 4  # Sentence starts are rare, so their loss counts for more.


def _spellings(example: PretrainingExample) -> list[str]:
    """Return the words of an example's sentences, without those that were truncated away."""
    return [word for sentence in example.sentences for word in sentence["words"]][: len(example.words)]


class TagTerm(PretrainingTerm):
    """The sum of the cross-entropies of all the tag fields. Like Eq. 4, it is scaled by --syntax_weight."""

    name, head = "tag", "tags"

    def __init__(self, context: TermContext):
        super().__init__(context)
        self._tagset = tagset = Tagset(context.model.config.word_tags)
        self._ids = {
            name: {label: index for index, label in enumerate(labels)} for name, labels in tagset.labels.items()
        }

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return objective.syntax_weight * objective.tag_weight

    @classmethod
    def applies_to(cls, model: PreTrainedModel) -> bool:
        return bool(model.config.word_tags)

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        words = [_spellings(example) for example in rows]
        labels = [
            [label for example in rows for label in self._label_ids(example, name)] for name in self._tagset.columns
        ]
        # A caption has no tags, so it has no spellings here either.
        tagged_lengths = np.array([[len(spellings)] for spellings in words])
        is_tagged = np.arange(max(len(example.words) for example in rows)) < tagged_lengths
        return {
            "tagged_words": np.flatnonzero(is_tagged),
            "tag_priors": np.concatenate([self._tagset.priors(spellings) for spellings in words]),
            "tag_labels": np.array(labels, int).reshape(len(self._ids), -1),
        }

    def _label_ids(self, example: PretrainingExample, name: str) -> list[int]:
        """Return the id of each word's label in the field `name`."""
        words = _spellings(example)
        if name != STARTS:
            labels = [label for sentence in example.sentences for label in field_labels(sentence, name)]
            return [self._ids[name].get(label or "", IGNORED) for label in labels[: len(words)]]
        # An input's first word always starts a sentence, so it is ignored.
        starts = set(np.cumsum([len(sentence["words"]) for sentence in example.sentences]))
        return [label * (index in starts) if index else IGNORED for index, label in enumerate(start_labels(words))]

    def count(self, batch: Batch) -> int:
        return len(batch["tagged_words"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        logits = output.extra["tag_logits"].flatten(0, 1)[batch["tagged_words"]] + batch["tag_priors"]
        losses = [
            (_START_WEIGHT if name == STARTS else 1) * summed_cross_entropy(logits[:, columns], labels)
            for (name, columns), labels in zip(self._tagset.columns.items(), batch["tag_labels"], strict=True)
        ]
        return torch.stack(losses).sum()
