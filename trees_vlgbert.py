"""Decode arc scores into dependency trees. Free of torch, so that ONNX use shares it.

Heads follow CoNLL-U: word `i` (from 1) has head `heads[i - 1]`, and 0 is the root.
"""

from collections.abc import Sequence

import numpy as np


def find_cycle(heads: Sequence[int]) -> list[int]:
    """The words of one cycle, or an empty list when every word reaches the root."""
    visited_from = [0] * (len(heads) + 1)
    for start in range(1, len(heads) + 1):
        word = start
        while word and not visited_from[word]:
            visited_from[word] = start
            word = heads[word - 1]
        if word and visited_from[word] == start:
            cycle = [word]
            while heads[cycle[-1] - 1] != word:
                cycle.append(heads[cycle[-1] - 1])
            return cycle
    return []


def decode_tree(scores: np.ndarray) -> list[int]:
    """The best single-rooted tree for finite `scores` of shape [words, 1 + words]; column 0 is the root."""
    count = len(scores)
    arcs = np.vstack([np.zeros((1, count + 1)), scores]).astype(np.float64)
    np.fill_diagonal(arcs, -np.inf)
    heads = arcs[1:].argmax(axis=1).tolist()
    if heads.count(0) == 1 and not find_cycle(heads):
        return heads
    # Once a root arc costs more than any two trees can differ by, the best tree takes exactly one.
    arcs[1:, 0] -= count * float(np.ptp(scores)) + 1.0
    return _spanning_tree(arcs)[1:].tolist()


def _spanning_tree(arcs: np.ndarray) -> np.ndarray:
    """Chu-Liu/Edmonds on `arcs[dependent, head]`, with a stack in place of recursion."""
    contractions = []
    while cycle := find_cycle((heads := arcs.argmax(axis=1))[1:].tolist()):
        inside = np.array(cycle)
        outside = np.delete(np.arange(len(arcs)), inside)
        gain_of_entering = arcs[np.ix_(inside, outside)] - arcs[inside, heads[inside]][:, None]
        leaving = arcs[np.ix_(outside, inside)]
        contractions.append((heads, inside, outside, gain_of_entering.argmax(axis=0), leaving.argmax(axis=1)))
        contracted = np.full((len(outside) + 1, len(outside) + 1), -np.inf)
        contracted[:-1, :-1] = arcs[np.ix_(outside, outside)]
        contracted[-1, :-1] = gain_of_entering.max(axis=0)
        contracted[:-1, -1] = leaving.max(axis=1)
        arcs = contracted
    for expanded, inside, outside, entry, exit_ in reversed(contractions):
        to_cycle = heads[:-1] == len(outside)
        expanded[outside] = np.where(to_cycle, inside[exit_], outside[np.where(to_cycle, 0, heads[:-1])])
        expanded[inside[entry[heads[-1]]]] = outside[heads[-1]]
        heads = expanded
    return heads


def decode_forest(scores: np.ndarray, sentence_lengths: Sequence[int]) -> list[int]:
    """One tree for each sentence of an input. Heads count words from the start of the input."""
    heads: list[int] = []
    for length in sentence_lengths:
        start = len(heads)
        columns = [0, *range(start + 1, start + length + 1)]
        tree = decode_tree(scores[start : start + length, columns]) if length else []
        heads.extend(head and head + start for head in tree)
    return heads


def subtrees(heads: Sequence[int]) -> list[list[int]]:
    """For each word, itself and all that hangs from it, as sorted indices from 0."""
    members: list[list[int]] = [[] for _ in heads]
    for word in range(len(heads)):
        ancestor = word + 1
        while ancestor:
            members[ancestor - 1].append(word)
            ancestor = heads[ancestor - 1]
    return members
