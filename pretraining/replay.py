"""Replay single words through the encoder beside each batch, to pull their embeddings towards fixed targets."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments
from transformers.utils import ModelOutput

from vlgbert.inference.encoding import encode_texts, in_batches
from vlgbert.inference.packing import plan_packing
from vlgbert.inference.torch_backend import TorchBackend, batch_budget
from vlgbert.parsing_vlgbert import pad
from vlgbert.pooling_vlgbert import centred, mean_pool, pool
from vlgbert.training.cpu_kernels import slot_multiple
from vlgbert.training.terms import Batch, Row, Term

_WEIGHT_PER_HOP = 0.85  # Each WordNet link from an ImageNet class multiplies a word's sampling weight by this.
_GROUNDED_SAMPLE_SIZE = 600
_MOST_UNGROUNDED_WORDS = 4000
_UNGROUNDED_SHARE = 0.08  # Their share of the replayed words.
_VISUAL_HEAD_WEIGHT = 0.1
_SPACE_MARKS = "Ġ▁"  # How byte-level and SentencePiece vocabularies spell a leading space.
MEAN_POOLED = -1


@dataclass
class ReplayExamples:
    """Short inputs with targets for the encoder and the visual head. A target of all zeros adds no loss.

    Args:
        inputs: The token ids of each example.
        sampling_weights: [n], proportional to how often each example is drawn.
        embeddings: [n, hidden_size], unit-length targets for the inputs' embeddings.
        visual: [n, visual_size], unit-length targets for the visual head.
        positions: [n], the token whose hidden state the visual head reads, or `MEAN_POOLED` for the mean.
    """

    inputs: list[list[int]]
    sampling_weights: np.ndarray
    embeddings: np.ndarray
    visual: np.ndarray
    positions: np.ndarray

    def __add__(self, other: "ReplayExamples") -> "ReplayExamples":
        return ReplayExamples(
            self.inputs + other.inputs,
            np.concatenate([self.sampling_weights, other.sampling_weights]),
            np.concatenate([self.embeddings, other.embeddings]),
            np.concatenate([self.visual, other.visual]),
            np.concatenate([self.positions, other.positions]),
        )


def anchor_examples(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, words: Sequence[str], sampling_weights: np.ndarray
) -> ReplayExamples:
    """Return examples whose targets are the words' current embeddings, so that replay keeps them in place."""
    encoded = encode_texts(tokenizer, words)[0]
    embeddings = in_batches(TorchBackend(model.eval()).vectors, tokenizer, encoded, batch_budget(model.device))
    return ReplayExamples(
        inputs=[word["input_ids"] for word in encoded],
        sampling_weights=sampling_weights,
        embeddings=functional.normalize(torch.from_numpy(embeddings)).numpy(),
        visual=np.zeros((len(encoded), model.config.visual_size), np.float32),
        positions=np.full(len(encoded), MEAN_POOLED),
    )


def grounded_sampling_weights(
    tokenizer: PreTrainedTokenizerBase, words: Sequence[str], hops: Sequence[int]
) -> np.ndarray:
    """Return how often to replay each grounded word.

    Words near an ImageNet class have the most reliable vectors, and words of few tokens are the common ones, so both
    are replayed more often.
    """
    empty, *lengths = (len(row["input_ids"]) for row in encode_texts(tokenizer, ["", *words])[0])
    token_counts = (np.array(lengths) - empty).clip(min=1)
    weights = _WEIGHT_PER_HOP ** np.array(hops) / token_counts
    return weights / weights.sum() * (1 - _UNGROUNDED_SHARE)


def ungrounded_word_examples(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, grounded: Container[str] = ()
) -> ReplayExamples:
    """Return examples that keep ungrounded words in place, sampled evenly from the vocabulary's more frequent half."""
    vocabulary = tokenizer.get_vocab()
    spellings = dict.fromkeys(token.lstrip(_SPACE_MARKS) for token in sorted(vocabulary, key=vocabulary.get))
    words = [word for word in spellings if word.isalpha() and word.isascii() and word.lower() not in grounded]
    words = words[: len(words) // 2 + 1]
    words = words[:: math.ceil(len(words) / _MOST_UNGROUNDED_WORDS)]
    return anchor_examples(model, tokenizer, words, np.full(len(words), _UNGROUNDED_SHARE / len(words)))


def grounded_word_examples(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> ReplayExamples:
    """Return examples that keep a sample of a grounded model's words in place. This needs no lookup table."""
    words = list(tokenizer.concepts)
    if not words:  # A model that was trained with --grounding_control lists no grounded words.
        return ungrounded_word_examples(model, tokenizer)
    weights = grounded_sampling_weights(tokenizer, words, [concept["hops"] for concept in tokenizer.concepts.values()])
    size = min(len(words), _GROUNDED_SAMPLE_SIZE)
    sample = np.random.default_rng(0).choice(words, size, replace=False, p=weights / weights.sum())
    return anchor_examples(model, tokenizer, sample.tolist(), np.ones(size))


class ReplayTerm(Term[Row]):
    """The cosine distance of replayed examples from their targets. Embeddings are centred on the targets' mean first.

    A step's examples depend only on the seed and the step, and are divided among that step's batches on all ranks.

    Attributes:
        steps_apart: Examples are replayed once in this many steps.
    """

    name = "word_space"
    steps_apart = 1

    def __init__(
        self, model: PreTrainedModel, examples: ReplayExamples, per_step: int, weight: float, args: TrainingArguments
    ):
        self._model, self._examples, self.weight, self._args = model, examples, weight, args
        self._batches_per_step = args.gradient_accumulation_steps * args.world_size
        self._per_batch = math.ceil(per_step / self._batches_per_step)
        targets = examples.embeddings[examples.embeddings.any(axis=1)]
        self._centre = self._on_device(targets.sum(axis=0) / (len(targets) + 1))  # A lone target keeps its direction.
        self.before_step(0)

    def __getstate__(self) -> dict[str, object]:
        return {}  # Data loader workers get a copy of each term, and do not need the model.

    def before_step(self, step: int) -> None:
        weights = self._examples.sampling_weights
        generator = np.random.default_rng([self._args.seed, step])
        indices = generator.choice(len(weights), (self._batches_per_step, self._per_batch), p=weights / weights.sum())
        self._is_due = step % self.steps_apart == 0
        self._batch_indices = cycle(indices[self._args.process_index :: self._args.world_size])

    def count(self, batch: Batch) -> int:
        return self._per_batch if self._is_due else 0

    def summed_loss(self, output: ModelOutput, batch: Batch) -> Tensor:
        """Return the summed cosine distances. The examples get their own forward pass, so `output` is not used."""
        if not self._is_due:
            return torch.zeros((), device=self._args.device)
        examples, indices = self._examples, next(self._batch_indices)
        inputs = [examples.inputs[index] for index in indices]
        lengths = list(map(len, inputs))
        input_ids = self._on_device(pad(inputs, 0))
        packing = self._on_device(plan_packing(lengths, max(lengths), multiple=slot_multiple(self._args)))
        hidden_states = self._model.base_model.encode(input_ids, None, None, packing).last_hidden_state.float()
        mask = self._on_device(pad([[1] * length for length in lengths], 0))
        positions = self._on_device(examples.positions[indices])
        at_positions = hidden_states[range(len(indices)), positions]
        head_inputs = torch.where(positions[:, None] == MEAN_POOLED, mean_pool(hidden_states, mask), at_positions)
        embeddings = centred(pool(hidden_states, mask, self._model.config), self._centre)
        targets = self._on_device(examples.embeddings[indices])
        embedding_loss = _cosine_distance(embeddings, centred(targets, self._centre) * targets.any(dim=1, keepdim=True))
        visual_loss = _cosine_distance(self._model.visual(head_inputs), self._on_device(examples.visual[indices]))
        return embedding_loss + _VISUAL_HEAD_WEIGHT * visual_loss

    def _on_device(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._args.device)


def _cosine_distance(unit_vectors: Tensor, targets: Tensor) -> Tensor:
    """Return the sum of one minus the cosine over the unit-length targets. A target of all zeros adds nothing."""
    return (targets.square() - unit_vectors * targets).sum()
