"""One seekable plan of pretraining inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from vlgbert.corpora.formats.treebanks import Sentence
from vlgbert.parsing_vlgbert import Pieces, Tokenizer, count_pieces, encode_words
from vlgbert.training.terms import IGNORED

_INPUTS_PER_BLOCK = 32


def shuffled_position(position: int, size: int, seed: Sequence[int]) -> int:
    """A seeded permutation of `range(size)` that takes no memory: a stride coprime to the size."""
    generator = np.random.default_rng(seed)
    # Near the golden section, neighbouring positions land far apart and stay spread out.
    stride = int(size * generator.uniform(0.605, 0.622)) + 1
    while math.gcd(stride, size) != 1:
        stride += 1
    return (position * stride + int(generator.integers(size))) % size


@dataclass
class PretrainingExample:
    """Neighbouring sentences as one input. Heads count from its first word, and each sentence has a root."""

    words: Pieces = field(default_factory=list)
    heads: list[int] = field(default_factory=list)
    relations: list[int] = field(default_factory=list)
    drawn: dict[str, list[int]] = field(default_factory=dict)  # What terms chose at random for it, by their names.
    sentences: list[Sentence] = field(default_factory=list)  # Whole, even where `words` are cut.
    is_cut: bool = False
    # A pair has no trees, and some of these. Positions count tokens, from `[CLS]`.
    scene: int | None = None
    second_start: int | None = None
    belongs: int = IGNORED  # Whether the second segment is the text's own.
    seen: dict[int, np.ndarray] = field(default_factory=dict)  # The features that stand at a position,
    hidden: dict[int, np.ndarray] = field(default_factory=dict)  # and those that were masked.


class OtherInputs(Protocol):
    def __len__(self) -> int: ...

    def forest(self, index: int, generator: np.random.Generator) -> PretrainingExample: ...


def fitting(words: Pieces, room: int) -> Pieces:
    """The first words, or the start of the very first, in `room` pieces."""
    kept = max(1, int(np.searchsorted(np.cumsum([len(word) for word in words]), room, side="right")))
    return [word[:room] for word in words[:kept]]


class InputPlan:
    """Item `i` is the `i`th input of the whole run: a function of the seed and `i` alone.

    So the inputs of an optimiser step, and their masks, are the same however the step is split over
    devices and accumulation, and a resumed run goes straight to its place. An epoch holds every sentence
    and each of the `others` once, topped up to a multiple of `step_size` inputs.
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
        others: OtherInputs | None = None,
    ):
        self._sentences, self._tokenizer, self._seed = sentences, tokenizer, seed
        self._relation_ids = {name: index for index, name in enumerate(relations or ())}
        self._room = max_seq_length - 2
        self._preparers, self._others = preparers, others
        self._block = round(_INPUTS_PER_BLOCK * sentences_per_input)
        blocks, rest = divmod(len(sentences), self._block)
        self._text_inputs = blocks * _INPUTS_PER_BLOCK + self._inputs_from(rest)
        self._inputs = self._text_inputs + len(others or ())
        self._epoch_length = math.ceil(self._inputs / step_size) * step_size

    def _inputs_from(self, sentence_count: int) -> int:
        return math.ceil(sentence_count * _INPUTS_PER_BLOCK / self._block)

    def __len__(self) -> int:
        return self._epoch_length

    def _place(self, index: int) -> int:
        epoch, position = divmod(index, self._epoch_length)
        return shuffled_position(position, self._inputs, [self._seed, epoch])

    def sentence_range(self, index: int) -> range:
        """Each block of the corpus is cut into inputs at random places, anew in each epoch."""
        epoch = index // self._epoch_length
        block, part = divmod(self._place(index), _INPUTS_PER_BLOCK)
        start = block * self._block
        size = min(self._block, len(self._sentences) - start)
        cuts = np.random.default_rng([self._seed, epoch, block, 1]).permutation(size - 1)[: self._inputs_from(size) - 1]
        edges = [0, *sorted((cuts + 1).tolist()), size]
        return range(start + edges[part], start + edges[part + 1])

    def __getitem__(self, index: int) -> list[PretrainingExample]:
        generator = np.random.default_rng([self._seed, index, 0, 2])
        other = self._place(index) - self._text_inputs
        forests = [self._others.forest(other, generator)] if self._others and other >= 0 else self._forests(index)
        for prepare in self._preparers:
            for forest in forests:
                prepare(forest, generator)
        return forests

    def _forests(self, index: int) -> list[PretrainingExample]:
        """One, or several where the sentences do not fit into one."""
        sentences = [self._sentences[number] for number in self.sentence_range(index)]
        forests: list[PretrainingExample] = []
        for sentence, words in zip(
            sentences, encode_words(self._tokenizer, [s["words"] for s in sentences]), strict=True
        ):
            if not forests or count_pieces(forests[-1].words) + count_pieces(words) > self._room:
                forests.append(PretrainingExample())
            self._add(forests[-1], sentence, words)
        return forests

    def _add(self, forest: PretrainingExample, sentence: Sentence, words: Pieces) -> None:
        forest.is_cut = count_pieces(words) > self._room
        forest.sentences.append(sentence)
        shift = len(forest.words)
        forest.words += fitting(words, self._room)
        kept = len(forest.words) - shift
        for head, relation in zip(sentence["heads"][:kept], sentence["relations"], strict=False):
            forest.heads.append(IGNORED if head > kept else head and head + shift)
            forest.relations.append(IGNORED if head > kept else self._relation_ids.get(relation, IGNORED))
