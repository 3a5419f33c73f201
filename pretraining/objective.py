"""The settings of the pretraining loss, and the base class of its terms."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

from vlgbert.errors import VLGBertError
from vlgbert.grounding.table import LookupTable
from vlgbert.pretraining.inputs import PretrainingExample
from vlgbert.pretraining.paired.pairs import Pairs
from vlgbert.training.flags import flag, setting_names
from vlgbert.training.terms import Term


@dataclass
class ObjectiveSettings:
    """The fields of `Objective` that are flags of `vlgbert pretrain`."""

    syntax_weight: float = flag(1.0, "The weight of the parsing loss: Eq. 4, relations and tags. 0 trains no parser.")
    relation_weight: float = flag(1.0, "The weight of the relation loss, relative to Eq. 4. 0 gives unlabelled trees.")
    task_loss: Literal["cross_entropy", "frobenius"] = flag(
        "cross_entropy", "The loss L_task in Eq. 4. The paper uses frobenius."
    )
    mu: float = flag(0.001, "The penalty weight in Eq. 4 and the multipliers' step size in Eq. 8. 0 turns both off.")
    mu_growth: float = flag(1.0, "Multiply mu by this after each optimiser step.")
    mu_max: float = flag(10.0, "The value at which mu stops growing.")
    multiplier_limit: float = flag(10.0, "The largest absolute value of a Lagrange multiplier.")
    masked_word_weight: float = flag(0.0, "The weight of the masked language modelling loss.")
    mask_probability: float = flag(0.15, "The share of tokens to mask and predict.")
    distillation_weight: float = flag(0.0, "The weight of the loss that keeps the encoder close to the starting model.")
    sentences_per_input: float = flag(1.5, "The mean number of consecutive sentences in one input.")
    max_seq_length: int = flag(256, "The most tokens in one input. Longer sentences are truncated, and counted.")
    visual_weight: float = flag(0.0, "The weight of predicting words' visual vectors. 0 trains no visual head.")
    word_space_weight: float = flag(
        100.0, "The weight, relative to --visual_weight, of moving words' embeddings towards the lookup table."
    )
    words_per_step: int = flag(32, "How many words that loss trains on in each step. By default a short run uses more.")
    contrastive_weight: float = flag(0.0, "The weight of the contrastive loss between texts and their pictures.")
    joins_pairs: bool = flag(False, "Give the encoder each text and its picture or video clips as one input.")
    max_scene_length: int = flag(36, "The most picture regions or video clips in one input.")
    visual_words: int = flag(
        0, "Quantise visual features to this many k-means centroids. 0 projects the features instead."
    )
    visual_word_weight: float = flag(0.0, "The weight of predicting masked visual words.")
    alignment_weight: float = flag(0.0, "The weight of predicting whether an input's two segments belong together.")
    text_only: bool = flag(False, "Train the text-only twin, which reads the next sentence in place of visual input.")
    tag_weight: float = flag(
        0.0, "The weight, relative to Eq. 4, of predicting tags, lemmas and sentence starts. 0 learns trees only."
    )
    attention_weight: float = flag(
        0.0, "The weight, relative to Eq. 4, of holding one attention head to the tree. 0 leaves attention free."
    )


@dataclass
class Objective(ObjectiveSettings):
    """The pretraining loss. A weight of 0 turns its term off, and `mu=0` turns the constraint of Eq. 4 off.

    `vlgbert pretrain --help-all` describes each field.

    Args:
        extra_weights: The weights of those terms in `TERMS` that have no field here, as in `{"roots_weight": 1}`.
    """

    extra_weights: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._check_ranges()
        if self.joins_pairs and self.contrastive_weight:
            raise VLGBertError(
                "--contrastive_weight needs texts that do not see their picture, so leave out --joins_pairs."
            )
        if not self.joins_pairs and (self.alignment_weight or self.visual_words):
            raise VLGBertError("--alignment_weight and --visual_words need --joins_pairs.")
        learns_from_text = self.syntax_weight or self.masked_word_weight or self.visual_weight or self.alignment_weight
        learns_from_pictures = not self.text_only and (self.contrastive_weight or self.visual_word_weight)
        if not learns_from_text and not learns_from_pictures:
            raise VLGBertError(
                "Nothing to learn. Set --syntax_weight or --masked_word_weight above 0, "
                "or --visual_weight with a lookup table."
            )

    def _check_ranges(self) -> None:
        minimums = {
            "mu_growth": 1,
            "sentences_per_input": 1,
            "max_seq_length": 5 if self.joins_pairs else 3,
            "words_per_step": 1,
            "max_scene_length": 1,
        }
        numbers = {name: getattr(self, name) for name in sorted(setting_names([ObjectiveSettings]) - {"task_loss"})}
        for name, value in {**numbers, **self.extra_weights}.items():
            if not (minimum := minimums.get(name, 0)) <= value < math.inf:
                raise VLGBertError(f"--{name} must be at least {minimum}, not {value}.")
        if not 0 < self.mask_probability <= 1:
            raise VLGBertError("--mask_probability must be above 0 and at most 1.")
        if self.task_loss not in ("cross_entropy", "frobenius"):
            raise VLGBertError(f"--task_loss must be cross_entropy or frobenius, not {self.task_loss!r}.")

    @property
    def has_visual_input(self) -> bool:
        """Whether the encoder's input holds the features of pictures or clips."""
        return self.joins_pairs and not self.text_only

    def mu_at(self, step: int) -> float:
        """Return the value of mu after `step` optimiser steps."""
        if not 0 < self.mu < self.mu_max:
            return self.mu
        return self.mu * math.exp(min(step * math.log(self.mu_growth), math.log(self.mu_max / self.mu)))


@dataclass
class TermContext:
    """Everything that a term's constructor may need."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    args: TrainingArguments
    objective: Objective
    domain_words: Collection[str] = ()
    table: LookupTable | None = None
    pairs: Pairs | None = None


class PretrainingTerm(Term[PretrainingExample]):
    """A term of the pretraining loss. It is on where `--NAME_weight` is above 0.

    Attributes:
        head: The name of the head in `HEADS` that it trains, if any.
        needs_pairs: Whether it learns from --pairs. What it logs is then also measured on --validation_pairs.
    """

    head: ClassVar[str | None] = None
    needs_pairs: ClassVar[bool] = False

    def __init__(self, context: TermContext):
        self.weight = self.weight_in(context.objective)

    @classmethod
    def weight_name(cls) -> str:
        """Return the name of the setting that holds this term's weight."""
        return f"{cls.name}_weight"

    @classmethod
    def weight_in(cls, objective: Objective) -> float:
        """Return this term's weight in the loss."""
        name = cls.weight_name()
        return getattr(objective, name, objective.extra_weights.get(name, 0.0))

    @classmethod
    def applies_to(cls, model: PreTrainedModel) -> bool:
        """Return whether the model has the labels that this term predicts."""
        return True

    def prepare(self, example: PretrainingExample, generator: np.random.Generator) -> None:
        """Change an example before it is batched. `generator` is seeded by the example's index in the run."""
