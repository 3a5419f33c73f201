"""From words to model inputs, and from scores back to trees. Free of torch, so that ONNX use shares it."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .segmentation_vlgbert import Span, align_pieces, split_sentences
from .trees_vlgbert import decode_forest

# The pieces of each word of one input.
Pieces = list[list[int]]
# Padded inputs -> arc logits [batch, words, 1 + words], and each arc's best relation if trees are labelled.
Scorer = Callable[[dict[str, np.ndarray]], tuple[np.ndarray, np.ndarray | None]]

UNLABELLED = "dep"
PIECES_PER_BATCH = 2048


@dataclass
class Tree:
    """One sentence's parse. Heads count from 1, 0 is the root, and `confidences` are the arcs' entries in A."""

    heads: list[int] = field(default_factory=list)
    relations: list[str] = field(default_factory=list)
    confidences: list[float] = field(default_factory=list)

    def attach(self, other: "Tree") -> None:
        """Append a later stretch of the same sentence, hanging its root from ours."""
        shift = len(self.heads)
        root = self.heads.index(0) + 1 if shift else 0
        for head, relation, confidence in zip(other.heads, other.relations, other.confidences, strict=True):
            is_joint = bool(root) and not head
            self.heads.append(head + shift if head else root)
            self.relations.append(UNLABELLED if is_joint else relation)
            self.confidences.append(0.0 if is_joint else confidence)


def encode_words(tokenizer: Any, sentences: Sequence[Sequence[str]]) -> list[Pieces]:
    """The pieces of each word. A word that gives none, such as a zero-width space, becomes `[UNK]`."""
    words = list(dict.fromkeys(word for sentence in sentences for word in sentence))
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    pieces = dict(zip(words, tokenizer(words, **options)["input_ids"], strict=True)) if words else {}
    return [[pieces[word] or [tokenizer.unk_token_id] for word in sentence] for sentence in sentences]


def count_pieces(words: Pieces) -> int:
    return sum(map(len, words))


def pad(rows: Sequence[Sequence[int]], value: int) -> np.ndarray:
    padded = np.full((len(rows), max([1, *map(len, rows)])), value, dtype=np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded


def build_inputs(tokenizer: Any, inputs: Sequence[Pieces]) -> dict[str, np.ndarray]:
    """`input_ids`, `attention_mask` and `word_positions` for a batch."""
    cls, sep = tokenizer.cls_token_id, tokenizer.sep_token_id
    ids = [[cls, *(piece for word in words for piece in word), sep] for words in inputs]
    return {
        "input_ids": pad(ids, tokenizer.pad_token_id),
        "attention_mask": pad([[1] * len(row) for row in ids], 0),
        "word_positions": pad([np.cumsum([1, *map(len, words)])[:-1].tolist() for words in inputs], 0),
    }


def batches_by_length(lengths: Sequence[int], budget: int = PIECES_PER_BATCH) -> Iterator[list[int]]:
    """Indices in batches of like length, each within `budget` pieces after padding."""
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[index] > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch


def adjacency(arc_logits: np.ndarray) -> np.ndarray:
    """A of Eq. 2: the softmax of each word's row."""
    weights = np.exp(arc_logits - arc_logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def read_trees(
    arc_logits: np.ndarray, relation_ids: np.ndarray | None, relations: Sequence[str] | None, lengths: Sequence[int]
) -> list[Tree]:
    """Decode one input, whose sentences have `lengths` words, into a tree for each."""
    count = sum(lengths)
    scores = arc_logits[:count, : count + 1]
    heads = decode_forest(scores, lengths)
    confidences = adjacency(scores)[range(count), heads].tolist()
    names = [UNLABELLED] * count
    if relations and relation_ids is not None:
        names = [relations[index] for index in relation_ids[range(count), heads]]
    names = [
        (UNLABELLED if name == "root" else name) if head else "root" for name, head in zip(names, heads, strict=True)
    ]
    edges = np.cumsum([0, *lengths]).tolist()
    return [
        Tree([head and head - start for head in heads[start:end]], names[start:end], confidences[start:end])
        for start, end in zip(edges, edges[1:], strict=False)
    ]


def _stretches(words: Pieces, room: int) -> list[Pieces]:
    stretches: list[Pieces] = []
    used = 0
    for word in (word[:room] for word in words):
        if not stretches or used + len(word) > room:
            stretches.append([])
            used = 0
        stretches[-1].append(word)
        used += len(word)
    return stretches


def parse_words(
    scorer: Scorer, tokenizer: Any, config: Any, sentences: Sequence[Sequence[str]], sentences_per_input: int = 1
) -> list[Tree]:
    """One single-rooted tree for each sentence of given words, in order."""
    room = config.max_position_embeddings - 2
    inputs: list[list[tuple[int, Pieces]]] = []
    lengths: list[int] = []
    for index, words in enumerate(encode_words(tokenizer, sentences)):
        stretches = _stretches(words, room)
        if len(stretches) > 1:
            message = f"A sentence of {len(words)} words is over {room} pieces: parsed in parts, which 'dep' arcs join."
            warnings.warn(message, stacklevel=2)
        for stretch in stretches:
            if not inputs or len(inputs[-1]) == sentences_per_input or lengths[-1] + count_pieces(stretch) > room:
                inputs.append([])
                lengths.append(0)
            inputs[-1].append((index, stretch))
            lengths[-1] += count_pieces(stretch)

    parsed: dict[int, list[Tree]] = {}
    for batch in batches_by_length([length + 2 for length in lengths]):
        rows = [[word for _, stretch in inputs[index] for word in stretch] for index in batch]
        arc_logits, relation_ids = scorer(build_inputs(tokenizer, rows))
        for row, index in enumerate(batch):
            sizes = [len(stretch) for _, stretch in inputs[index]]
            row_relations = None if relation_ids is None else relation_ids[row]
            parsed[index] = read_trees(arc_logits[row], row_relations, config.syntax_relations, sizes)

    trees = [Tree() for _ in sentences]
    for index, parts in enumerate(inputs):
        for (sentence, _), tree in zip(parts, parsed[index], strict=True):
            trees[sentence].attach(tree)
    return trees


def parse_texts(
    scorer: Scorer, tokenizer: Any, config: Any, texts: Sequence[str | Sequence[str]]
) -> list[list[dict[str, Any]]]:
    """For each raw text, or list of one sentence's words, its sentences.

    Each has `words`, `offsets` (None for given words), `heads`, `relations` and `confidences`.
    """
    results: list[list[dict[str, Any]]] = [
        [{"words": [text[start:end] for start, end in spans], "offsets": spans} for spans in split_sentences(text)]
        if isinstance(text, str)
        else [{"words": list(text), "offsets": None}]
        for text in texts
    ]
    sentences = [sentence for result in results for sentence in result]
    trees = parse_words(scorer, tokenizer, config, [sentence["words"] for sentence in sentences])
    for sentence, tree in zip(sentences, trees, strict=True):
        sentence.update(vars(tree))
    return results


@dataclass
class LocatedWords:
    """The words of a raw text that have pieces in its encoding. `unread` counts those past the length limit."""

    spans: list[Span]
    pieces: list[list[int]]
    sentence_lengths: list[int]
    unread: int

    @property
    def positions(self) -> list[int]:
        return [pieces[0] for pieces in self.pieces]


def locate_words(text: str, offsets: Sequence[Span]) -> LocatedWords:
    """Find words and sentences among the pieces that a classifier reads, so that label and tree share one pass."""
    sentences = split_sentences(text)
    aligned = iter(align_pieces(offsets, [span for sentence in sentences for span in sentence]))
    read = [[(span, pieces) for span in sentence if (pieces := next(aligned))] for sentence in sentences]
    words = [word for sentence in read for word in sentence]
    last = max((end for _, end in offsets), default=0)
    return LocatedWords(
        [span for span, _ in words],
        [pieces for _, pieces in words],
        [len(sentence) for sentence in read if sentence],
        sum(start >= last for sentence in sentences for start, _ in sentence),
    )
