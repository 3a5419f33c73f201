"""What pretraining optimises: the settings, and what each of its terms has in common."""

import math
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import ClassVar, Literal

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from vlgbert.errors import VLGBertError
from vlgbert.grounding.table import LookupTable
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.paired.pairs import Pairs
from vlgbert.training.flags import flag
from vlgbert.training.terms import Term


@dataclass
class Objective:
    """The terms of the pretraining loss. A weight of 0 switches its term off, and `mu=0` the constraint."""

    syntax_weight: float = flag(1.0, "Weight of Eq. 4 and the relation loss; 0 trains no syntax head.")
    relation_weight: float = flag(1.0, "Weight of the relation loss beside Eq. 4; 0 gives unlabelled trees.")
    task_loss: Literal["cross_entropy", "frobenius"] = flag(
        "cross_entropy", "L_task of Eq. 4; the paper's is frobenius."
    )
    mu: float = flag(0.001, "The penalty of Eq. 4 and the step of Eq. 8; 0 switches penalty and multipliers off.")
    mu_growth: float = flag(1.0, "Multiplies mu after each optimiser step.")
    mu_max: float = flag(10.0, "Where the growth of mu stops.")
    multiplier_limit: float = flag(10.0, "Bound on the size of each multiplier.")
    masked_word_weight: float = flag(0.0, "Weight of the masked-word loss.")
    mask_probability: float = flag(0.15, "Share of tokens to predict.")
    distillation_weight: float = flag(0.0, "Weight of staying close to the starting encoder.")
    sentences_per_input: float = flag(1.5, "Mean number of neighbouring sentences in one input.")
    max_seq_length: int = flag(256, "Tokens in one input. A longer sentence is cut, and counted.")
    visual_weight: float = flag(0.0, "Weight of predicting words' visual vectors; 0 trains no visual head.")
    word_space_weight: float = flag(100.0, "Weight, beside that, of moving the encoder's words towards the table.")
    words_per_step: int = flag(32, "Words that are moved in a step; by default more in a short run.")
    contrastive_weight: float = flag(0.0, "Weight of telling a text's own picture from others, by the visual head.")
    joins_pairs: bool = flag(False, "Give the encoder each text with its picture or clips, as one input.")
    max_scene_length: int = flag(36, "Regions or clips in such an input.")
    visual_words: int = flag(0, "Give them as the nearest of this many k-means centroids; 0 projects their features.")
    visual_word_weight: float = flag(0.0, "Weight of predicting masked visual words.")
    alignment_weight: float = flag(0.0, "Weight of telling whether the two halves of such an input belong together.")
    text_only: bool = flag(False, "The twin that sees nothing: the next sentence stands in for the picture or clips.")
    tag_weight: float = flag(0.0, "Weight of tags, lemmas and sentence starts beside Eq. 4; 0 learns trees alone.")

    def __post_init__(self) -> None:
        floors = {own.name: 0 for own in fields(self) if own.name != "task_loss"}
        floors.update(
            mu_growth=1,
            sentences_per_input=1,
            max_seq_length=3 + 2 * self.joins_pairs,
            words_per_step=1,
            max_scene_length=1,
        )
        for name, floor in floors.items():
            if not floor <= getattr(self, name) < math.inf:
                raise VLGBertError(f"--{name} must be at least {floor}, not {getattr(self, name)}.")
        if not 0 < self.mask_probability <= 1:
            raise VLGBertError("--mask_probability must be above 0 and at most 1.")
        if self.task_loss not in ("cross_entropy", "frobenius"):
            raise VLGBertError(f"--task_loss must be cross_entropy or frobenius, not {self.task_loss!r}.")
        if self.joins_pairs and self.contrastive_weight:
            raise VLGBertError("--contrastive_weight needs texts that do not see their picture, so not --joins_pairs.")
        if not self.joins_pairs and (self.alignment_weight or self.visual_words):
            raise VLGBertError("--alignment_weight and --visual_words need --joins_pairs.")
        learnt = (self.syntax_weight, self.masked_word_weight, self.visual_weight, self.alignment_weight)
        if not any(learnt) and (self.text_only or not (self.contrastive_weight or self.visual_word_weight)):
            raise VLGBertError("Nothing to learn: set --syntax_weight or --masked_word_weight above 0, or ground it.")

    @property
    def sees_scenes(self) -> bool:
        return self.joins_pairs and not self.text_only

    def mu_at(self, step: int) -> float:
        if not 0 < self.mu < self.mu_max:
            return self.mu
        return self.mu * math.exp(min(step * math.log(self.mu_growth), math.log(self.mu_max / self.mu)))


@dataclass
class Setup:
    """What a term is built from."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    args: TrainingArguments
    objective: Objective
    domain_words: Collection[str] = ()
    table: LookupTable | None = None
    pairs: Pairs | None = None


class PretrainingTerm(Term[PretrainingExample]):
    """`head` names the entry of `HEADS` that it trains, if any. What a term that `matches` logs is scored on pairs."""

    head: ClassVar[str | None] = None
    matches: ClassVar[bool] = False

    def __init__(self, setup: Setup):
        self.weight = self.weight_in(setup.objective)

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        return getattr(objective, f"{cls.name}_weight", 0.0)

    @classmethod
    def applies_to(cls, model: PreTrainedModel) -> bool:
        return True

    def prepare(self, forest: PretrainingExample, generator: np.random.Generator) -> None:
        """Change an input before it is batched. `generator` depends only on the input's place in the run."""
