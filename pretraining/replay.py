"""Words on their own, which run through the encoder beside each batch to hold its space in a chosen shape."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, fields
from itertools import cycle

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments
from transformers.utils import ModelOutput

from vlgbert.inference.encoding import encode_texts, in_batches
from vlgbert.inference.torch_backend import TorchBackend, batch_budget
from vlgbert.parsing_vlgbert import pad
from vlgbert.training.batching import plan_packing
from vlgbert.training.cpu_kernels import slot_multiple
from vlgbert.training.terms import Batch, Row, Term

_ODDS_PER_HOP = 0.85
_KEPT_WORDS = 600
_OTHER_WORDS, _OTHERS_SHARE = 4000, 0.08
_HEAD_WEIGHT = 0.1
_WORD_MARKS = "Ġ▁"  # How byte-level and SentencePiece vocabularies spell a space.
WHOLE = -1


@dataclass
class ReplayExamples:
    """Short inputs. Each may have a direction for its mean state, and a visual one for the piece at its position.

    A row of zeros teaches nothing, and the position `WHOLE` is the mean state.
    """

    inputs: list[list[int]]
    odds: np.ndarray
    states: np.ndarray
    visual: np.ndarray
    positions: np.ndarray

    def __add__(self, other: "ReplayExamples") -> "ReplayExamples":
        arrays = (np.concatenate([getattr(self, own.name), getattr(other, own.name)]) for own in fields(self)[1:])
        return ReplayExamples(self.inputs + other.inputs, *arrays)


def as_they_are(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, words: Sequence[str], odds: np.ndarray
) -> ReplayExamples:
    """ReplayExamples that would leave the model where it is."""
    rows = encode_texts(tokenizer, words)[0]
    states = in_batches(TorchBackend(model.eval()).vectors, tokenizer, rows, batch_budget(model.device))
    states = functional.normalize(torch.from_numpy(states)).numpy()
    visual = np.zeros((len(rows), model.config.visual_size), np.float32)
    return ReplayExamples([row["input_ids"] for row in rows], odds, states, visual, np.full(len(rows), WHOLE))


def grounded_odds(tokenizer: PreTrainedTokenizerBase, words: Sequence[str], hops: Sequence[int]) -> np.ndarray:
    """Words near a class have the truest vectors, and words of few pieces are the common ones."""
    pieces = np.array([max(1, len(row["input_ids"]) - 2) for row in encode_texts(tokenizer, words)[0]])
    odds = _ODDS_PER_HOP ** np.array(hops) / pieces
    return odds / odds.sum() * (1 - _OTHERS_SHARE)


def other_words(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, grounded: Container[str] = ()
) -> ReplayExamples:
    """Whole words of the vocabulary that are not grounded, spread over its commoner half."""
    vocabulary = tokenizer.get_vocab()
    spellings = dict.fromkeys(piece.lstrip(_WORD_MARKS) for piece in sorted(vocabulary, key=vocabulary.get))
    words = [word for word in spellings if word.isalpha() and word.isascii() and word.lower() not in grounded]
    words = words[: len(words) // 2 + 1]
    words = words[:: math.ceil(len(words) / _OTHER_WORDS)]
    return as_they_are(model, tokenizer, words, np.full(len(words), _OTHERS_SHARE / len(words)))


def grounded_word_examples(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> ReplayExamples:
    """A sample of a grounded model's words, to be left as it has learnt them. That needs no table."""
    if not (words := list(tokenizer.concepts)):  # It was trained as a control.
        return other_words(model, tokenizer)
    odds = grounded_odds(tokenizer, words, [concept["hops"] for concept in tokenizer.concepts.values()])
    chosen = np.random.default_rng(0).choice(words, min(len(words), _KEPT_WORDS), replace=False, p=odds / odds.sum())
    return as_they_are(model, tokenizer, chosen.tolist(), np.ones(len(chosen)))


class ReplayTerm(Term[Row]):
    """Draws each step's lessons from the seed and the step alone, and deals them out to its batches on all ranks."""

    name = "word_space"
    steps_apart = 1

    def __init__(
        self, model: PreTrainedModel, lessons: ReplayExamples, per_step: int, weight: float, args: TrainingArguments
    ):
        self._model, self._lessons, self.weight, self._args = model, lessons, weight, args
        self._batches = args.gradient_accumulation_steps * args.world_size
        self._per_batch = math.ceil(per_step / self._batches)
        self.before_step(0)

    def __getstate__(self) -> dict[str, object]:
        return {}  # A loader's workers get a copy of each term, and need no model.

    def before_step(self, step: int) -> None:
        odds, generator = self._lessons.odds, np.random.default_rng([self._args.seed, step])
        drawn = generator.choice(len(odds), (self._batches, self._per_batch), p=odds / odds.sum())
        self._is_due = step % self.steps_apart == 0
        self._waiting = cycle(drawn[self._args.process_index :: self._args.world_size])

    def count(self, batch: Batch) -> int:
        return self._per_batch * self._is_due

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        """One minus each cosine, from a pass of its own."""
        if not self._is_due:
            return torch.zeros((), device=self._args.device)
        lessons, drawn = self._lessons, next(self._waiting)
        inputs = [lessons.inputs[index] for index in drawn]
        lengths = list(map(len, inputs))
        ids, packing, states, visual, positions = (
            torch.from_numpy(array).to(self._args.device)
            for array in (
                pad(inputs, 0),
                plan_packing(lengths, max(lengths), multiple=slot_multiple(self._args)),
                *(array[drawn] for array in (lessons.states, lessons.visual, lessons.positions)),
            )
        )
        pieces = self._model.base_model.encode(ids, None, None, packing).last_hidden_state.float()
        means = pieces.sum(dim=1) / pieces.new_tensor(lengths)[:, None]  # Packing leaves padding at zero.
        read = torch.where(positions[:, None] == WHOLE, means, pieces[range(len(drawn)), positions])
        return _distance(functional.normalize(means), states) + _HEAD_WEIGHT * _distance(
            self._model.visual(read), visual
        )


def _distance(directions: Tensor, targets: Tensor) -> Tensor:
    return (targets.square() - directions * targets).sum()
