"""The head on frozen states: by hand, and on planted clusters."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from vlgbert.classification.label_terms import PairTerm
from vlgbert.classification.linear_probe import Embeddings, LinearHead, LinearProbe
from vlgbert.corpora.examples import Examples
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.splits import deal_folds

THREE = Schema(classes=("a", "b", "c"))
CENTRES, NO_NAMES = torch.eye(3, 40), torch.zeros(3, 40)


def planted(per_class, seed, noise=0.45):
    targets = torch.arange(3).repeat(per_class)
    scatter = torch.randn(len(targets), 40, generator=torch.Generator().manual_seed(seed))
    return normalize(CENTRES[targets] + noise * scatter), targets


def accuracy(head):
    rows, targets = planted(300, seed=99)
    return (head(rows).argmax(dim=1) == targets).float().mean().item()


def test_a_class_starts_at_its_rows_and_its_name():
    rows = torch.tensor([[1.0, 0], [1, 0], [1, 0], [0, 1]])
    probe = LinearProbe(Schema(classes=("a", "b")), torch.tensor([0, 0, 0, 1]), name_weight=4)
    head = probe.fit(Embeddings(rows, names=torch.tensor([[0.0, 1], [0, 0]])))
    assert head.weight.flatten().tolist() == pytest.approx([20 * 3 / 5, 20 * 4 / 5, 0, 20])


def test_the_fit_is_where_the_penalised_loss_is_flat():
    rows, targets = planted(10, seed=0)
    probe, states = LinearProbe(THREE, targets), Embeddings(rows, NO_NAMES)
    start, head = probe.fit(states), replace(probe, penalty=0.3).fit(states)
    errors = head(rows).softmax(dim=1) - torch.eye(3)[targets]
    assert (head.weight - start.weight).norm() > 0.1
    assert (errors.T @ rows + 0.3 * (head.weight - start.weight)).abs().max() < 1e-3


def test_a_row_s_label_does_not_reach_its_own_prediction():
    rows, targets = planted(8, seed=0)
    folds, changed = np.arange(24) % 4, targets.clone()
    changed[0] = 2
    before, after = (
        LinearProbe(THREE, own, penalty=0.3).out_of_fold(Embeddings(rows, CENTRES), folds) for own in (targets, changed)
    )
    assert np.array_equal(before[folds == 0], after[folds == 0]) and not np.allclose(before, after)


def test_names_are_weighed_by_the_evidence():
    rows, targets = planted(8, seed=1)
    probe, folds = LinearProbe(THREE, targets), np.arange(24) % 8
    apt, misleading = (
        probe.select_hyperparameters(Embeddings(rows, names), folds) for names in (CENTRES, CENTRES.roll(1, dims=0))
    )
    assert apt.name_weight > misleading.name_weight


def test_unlabelled_rows_are_used_only_where_they_cluster_by_class():
    rows, targets = planted(3, seed=2)
    probe, folds, alike = LinearProbe(THREE, targets), np.arange(9) % 3, planted(300, seed=3)[0]
    states = Embeddings(rows, NO_NAMES, alike)
    settled = probe.select_hyperparameters(states, folds)
    assert settled.uses_unlabelled and accuracy(settled.fit(states)) > accuracy(probe.fit(states)) + 0.1
    by_topic = normalize(0.3 * alike + torch.eye(40)[20 + torch.arange(900) // 300])
    assert not probe.select_hyperparameters(Embeddings(rows, NO_NAMES, by_topic), folds).uses_unlabelled
    assert not probe.select_hyperparameters(Embeddings(rows, NO_NAMES, alike[:2]), folds).uses_unlabelled


def test_a_class_with_only_a_name_holds_its_own_beside_labelled_ones():
    shared = torch.eye(40)[39]  # What all texts have and no name has.
    rows, targets = planted(8, seed=0, noise=0.1)
    rows = normalize(0.4 * rows + shared)
    head = LinearProbe(THREE, targets[targets < 2], penalty=0.3).fit(Embeddings(rows[targets < 2], CENTRES))
    assert head(rows).argmax(dim=1).tolist() == targets.tolist()


def test_kept_classes_start_as_they_were_and_a_new_one_finds_its_place():
    earlier = LinearHead(torch.cat([5 * CENTRES[:2], NO_NAMES[:1]]), torch.tensor([0.1, -0.1, 0]))
    rows, targets = planted(2, seed=0)
    probe, states = LinearProbe(THREE, targets), Embeddings(rows, NO_NAMES)
    head = replace(probe, earlier=earlier, kept_classes=torch.tensor([True, True, False])).fit(states)
    assert torch.equal(head.weight[:2], earlier.weight[:2]) and torch.equal(head.bias[:2], earlier.bias[:2])
    assert head(rows[targets == 2]).argmax(dim=1).tolist() == [2, 2] and accuracy(head) > accuracy(probe.fit(states))


def test_the_pair_term_by_hand():
    pooled = torch.tensor([[2.0, 0], [0.6, 0.8], [0, 3]])
    loss = PairTerm(classes=2).summed_loss(SimpleNamespace(pooled=pooled), {"targets": torch.tensor([0, 0, 1])})
    assert loss.item() == pytest.approx(3 * ((1 - 0.6) ** 2 + (0**2 + 0.8**2) / 2))


@given(st.lists(st.tuples(st.sampled_from(["a", "A ", *"bcdefghijklmnop"]), st.sampled_from("xyz")), min_size=1))
def test_folds_keep_copies_together_and_classes_spread(rows):
    texts, labels = map(list, zip(*rows, strict=True))
    folds = deal_folds(Examples("", THREE, texts, labels), 4, seed=0)
    firsts = {}
    for text, label, fold in zip(texts, labels, folds, strict=True):
        assert firsts.setdefault(text.strip().lower(), (label, fold))[1] == fold
    for name in "xyz":
        assert np.ptp(np.bincount([fold for label, fold in firsts.values() if label == name], minlength=4)) <= 1
