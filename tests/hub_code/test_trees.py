import itertools

import numpy as np
import pytest

from vlgbert.parsing_vlgbert import Tree
from vlgbert.syntax.scoring import count_attachments
from vlgbert.trees_vlgbert import decode_forest, decode_tree, find_cycle, subtrees


def reaches_root(heads):
    nodes = list(range(1, len(heads) + 1))
    for _ in heads:
        nodes = [node and heads[node - 1] for node in nodes]
    return not any(nodes)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_decoding_matches_brute_force(size):
    assignments = list(itertools.product(range(size + 1), repeat=size))
    assert all(bool(find_cycle(heads)) != reaches_root(heads) for heads in assignments)
    trees = [heads for heads in assignments if heads.count(0) == 1 and reaches_root(heads)]
    generator = np.random.default_rng(size)
    for trial in range(200):
        # Ties, and a root that every word prefers or none does.
        scores = generator.normal(size=(size, size + 1)).round(trial % 3)
        scores[:, 0] += generator.choice([-3, 0, 3])
        decoded = tuple(decode_tree(scores))
        assert decoded in trees
        assert scores[range(size), decoded].sum() == pytest.approx(
            scores[range(size), np.array(trees)].sum(axis=1).max()
        )


def test_a_long_tangle_decodes_without_recursion():
    heads = decode_tree(np.random.default_rng(0).normal(size=(510, 511)))
    assert heads.count(0) == 1 and reaches_root(heads)


def test_no_arc_of_a_forest_crosses_sentences():
    scores = np.array([[0, 0, 1, 9], [1, 0, 0, 9], [0, 9, 9, 0]], dtype=float)
    assert decode_forest(scores, [2, 1]) == [2, 0, 0]


def test_subtrees():
    assert subtrees([2, 3, 0, 3]) == [[0], [0, 1], [0, 1, 2, 3], [3]]


def test_scores_count_punctuation_and_ignore_subtypes():
    gold = {"heads": [2, 0, 2, 2], "relations": ["nmod:poss", "root", "obj", "punct"]}
    assert count_attachments([gold], [Tree([2, 0, 2, 3], ["nmod", "root", "iobj", "punct"])]) == (4, 3, 2)
