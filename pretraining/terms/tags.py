"""Each word's tags and lemma where the corpus gives them, and whether it starts a sentence."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.objective import Objective, PretrainingTerm, Setup
from vlgbert.syntax.inventory import field_labels
from vlgbert.tags_vlgbert import STARTS, Tagset, start_labels
from vlgbert.training.terms import IGNORED, Batch, summed_cross_entropy

_START_WEIGHT = 4  # Only one word in dozens has anything to teach.


class TagTerm(PretrainingTerm):
    """The sum of the fields' cross-entropies. It stands beside Eq. 4, so it takes that term's weight too."""

    name, head = "tag", "tags"

    def __init__(self, setup: Setup):
        super().__init__(setup)
        self._tagset = tagset = Tagset(setup.model.config.word_tags)
        self._ids = {name: {label: at for at, label in enumerate(labels)} for name, labels in tagset.labels.items()}

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return objective.syntax_weight * objective.tag_weight

    @classmethod
    def applies_to(cls, model: PreTrainedModel) -> bool:
        return bool(model.config.word_tags)

    def targets(self, rows: Sequence[PretrainingExample]) -> dict[str, np.ndarray]:
        words = [[word for own in forest.sentences for word in own["words"]][: len(forest.words)] for forest in rows]
        priors = np.concatenate([self._tagset.priors(own) for own in words])
        labels = np.array(
            [
                [label for forest, own in zip(rows, words, strict=True) for label in self._labels(forest, own, name)]
                for name in self._tagset.columns
            ],
            int,
        ).reshape(len(self._ids), -1)
        is_tagged = np.arange(max(len(forest.words) for forest in rows)) < np.array([[len(own)] for own in words])
        return {"tag_places": np.flatnonzero(is_tagged), "tag_priors": priors, "tag_labels": labels}

    def _labels(self, forest: PretrainingExample, words: Sequence[str], name: str) -> list[int]:
        if name != STARTS:
            labels = [label for sentence in forest.sentences for label in field_labels(sentence, name)]
            return [self._ids[name].get(label or "", IGNORED) for label in labels[: len(words)]]
        starts = set(np.cumsum([len(sentence["words"]) for sentence in forest.sentences]))
        return [label * (at in starts) if at else IGNORED for at, label in enumerate(start_labels(words))]

    def count(self, batch: Batch) -> int:
        return len(batch["tag_places"])

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        logits = output.extra["tag_logits"].flatten(0, 1)[batch["tag_places"]] + batch["tag_priors"]
        losses = [
            (_START_WEIGHT if name == STARTS else 1) * summed_cross_entropy(logits[:, columns], labels)
            for (name, columns), labels in zip(self._tagset.columns.items(), batch["tag_labels"], strict=True)
        ]
        return torch.stack(losses).sum()
