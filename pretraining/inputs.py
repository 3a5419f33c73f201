"""The training examples of a pretraining run, each of which can be computed from its index alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from vlgbert.corpora.formats.treebanks import Sentence
from vlgbert.parsing_vlgbert import Tokenizer, WordTokenIds, count_tokens, encode_words, room_for_words
from vlgbert.training.terms import IGNORED

_INPUTS_PER_BLOCK = 32


def shuffled_position(position: int, size: int, seed: Sequence[int]) -> int:
    """Return the item at `position` of a seeded permutation of `range(size)`.

    The permutation steps through the range by a stride that is coprime to `size`, so it takes no memory.
    """
    generator = np.random.default_rng(seed)
    # A stride near the golden ratio of the size spreads neighbouring positions evenly over the range.
    stride = int(size * generator.uniform(0.605, 0.622)) + 1
    while math.gcd(stride, size) != 1:
        stride += 1
    return (position * stride + int(generator.integers(size))) % size


@dataclass
class PretrainingExample:
    """One input of the encoder: consecutive sentences with their trees, or a text that has a picture or a video.

    Args:
        words: The token ids of each word.
        heads: The head of each word, counted from 1 over the whole input. Each sentence's root has 0.
        relations: The id of each word's dependency relation.
        term_targets: The targets that terms drew at random for this example, by the term's name.
        sentences: The complete sentences, even where `words` is truncated.
        is_truncated: Whether the text was too long for one input.
        visual_input: The index of the text's picture or video segment in `Pairs`. Such a text has no tree.
        second_segment_start: The position at which the second segment starts. Positions count tokens, from `[CLS]`.
        is_aligned: 1 if the second segment belongs to the text, and 0 if it was drawn from another pair.
        visual_features: By position, the feature vectors that the encoder receives in place of a token.
        masked_visual_features: By position, the feature vectors that it must predict.
    """

    words: WordTokenIds = field(default_factory=list)
    heads: list[int] = field(default_factory=list)
    relations: list[int] = field(default_factory=list)
    term_targets: dict[str, list[int]] = field(default_factory=dict)
    sentences: list[Sentence] = field(default_factory=list)
    is_truncated: bool = False
    visual_input: int | None = None
    second_segment_start: int | None = None
    is_aligned: int = IGNORED
    visual_features: dict[int, np.ndarray] = field(default_factory=dict)
    masked_visual_features: dict[int, np.ndarray] = field(default_factory=dict)


class ExampleSource(Protocol):
    """Examples that an epoch holds beside the corpus's sentences, such as captions."""

    def __len__(self) -> int: ...

    def example(self, index: int, generator: np.random.Generator) -> PretrainingExample: ...


def truncate(words: WordTokenIds, max_tokens: int) -> WordTokenIds:
    """Return the leading words that fit into `max_tokens`. If the first word does not fit, return its start."""
    word_ends = np.cumsum([len(word) for word in words])
    count = max(1, int(np.searchsorted(word_ends, max_tokens, side="right")))
    return [word[:max_tokens] for word in words[:count]]


class InputPlan:
    """A dataset whose item `i` is the `i`th input of the whole run, and depends only on the seed and `i`.

    The inputs and masks of an optimiser step are therefore the same however the step is split over devices and
    gradient accumulation, and a resumed run can jump straight to its step. An epoch holds every sentence and every
    extra example once, and repeats a few to reach a multiple of `step_size` inputs.

    Args:
        preparers: Functions that change each example in place, as masking does.
    """

    def __init__(
        self,
        sentences: Sequence[Sentence],
        tokenizer: Tokenizer,
        relations: Sequence[str] | None,
        max_seq_length: int,
        sentences_per_input: float,
        seed: int,
        step_size: int = 1,
        preparers: Sequence[Callable[[PretrainingExample, np.random.Generator], None]] = (),
        extra_examples: ExampleSource | None = None,
    ):
        self._sentences, self._tokenizer, self._seed = sentences, tokenizer, seed
        self._relation_ids = {name: index for index, name in enumerate(relations or ())}
        self._max_tokens = room_for_words(tokenizer, max_seq_length)
        self._preparers, self._extra_examples = preparers, extra_examples
        self._sentences_per_block = round(_INPUTS_PER_BLOCK * sentences_per_input)
        full_blocks, remainder = divmod(len(sentences), self._sentences_per_block)
        self._text_input_count = full_blocks * _INPUTS_PER_BLOCK + self._count_inputs(remainder)
        self._input_count = self._text_input_count + len(extra_examples or ())
        self._epoch_length = math.ceil(self._input_count / step_size) * step_size

    def _count_inputs(self, sentence_count: int) -> int:
        return math.ceil(sentence_count * _INPUTS_PER_BLOCK / self._sentences_per_block)

    def __len__(self) -> int:
        return self._epoch_length

    def _unshuffled_index(self, index: int) -> int:
        epoch, position = divmod(index, self._epoch_length)
        return shuffled_position(position, self._input_count, [self._seed, epoch])

    def sentence_range(self, index: int) -> range:
        """Return the indices of the sentences in one input.

        Each block of the corpus is split into inputs at random boundaries, which change with every epoch.
        """
        epoch = index // self._epoch_length
        block, part = divmod(self._unshuffled_index(index), _INPUTS_PER_BLOCK)
        start = block * self._sentences_per_block
        size = min(self._sentences_per_block, len(self._sentences) - start)
        generator = np.random.default_rng([self._seed, epoch, block, 1])
        splits = generator.permutation(size - 1)[: self._count_inputs(size) - 1] + 1
        boundaries = [0, *sorted(splits.tolist()), size]
        return range(start + boundaries[part], start + boundaries[part + 1])

    def __getitem__(self, index: int) -> list[PretrainingExample]:
        generator = np.random.default_rng([self._seed, index, 0, 2])
        extra_index = self._unshuffled_index(index) - self._text_input_count
        if self._extra_examples and extra_index >= 0:
            examples = [self._extra_examples.example(extra_index, generator)]
        else:
            examples = self._text_examples(index)
        for prepare in self._preparers:
            for example in examples:
                prepare(example, generator)
        return examples

    def _text_examples(self, index: int) -> list[PretrainingExample]:
        """Return an input's sentences as one example, or as several if they do not fit into one."""
        sentences = [self._sentences[number] for number in self.sentence_range(index)]
        encoded = encode_words(self._tokenizer, [sentence["words"] for sentence in sentences])
        examples: list[PretrainingExample] = []
        for sentence, words in zip(sentences, encoded, strict=True):
            if not examples or count_tokens(examples[-1].words) + count_tokens(words) > self._max_tokens:
                examples.append(PretrainingExample())
            self._append_sentence(examples[-1], sentence, words)
        return examples

    def _append_sentence(self, example: PretrainingExample, sentence: Sentence, words: WordTokenIds) -> None:
        """Add a sentence to an example. The loss ignores a word whose head was truncated away."""
        example.is_truncated = count_tokens(words) > self._max_tokens
        example.sentences.append(sentence)
        offset = len(example.words)
        example.words += truncate(words, self._max_tokens)
        word_count = len(example.words) - offset
        for head, relation in zip(sentence["heads"][:word_count], sentence["relations"], strict=False):
            if head > word_count:
                example.heads.append(IGNORED)
                example.relations.append(IGNORED)
            else:
                example.heads.append(head + offset if head else 0)
                example.relations.append(self._relation_ids.get(relation, IGNORED))
