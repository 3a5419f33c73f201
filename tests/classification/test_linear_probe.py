"""The linear probe: against its definition, and on planted clusters."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from torch.nn.functional import normalize

from vlgbert.classification.discriminant import Discriminant, LinearHead
from vlgbert.classification.hyperparameters import HYPERPARAMETERS
from vlgbert.classification.linear_probe import Embeddings, LinearProbe
from vlgbert.corpora.examples import Examples
from vlgbert.corpora.labels.class_names import rest_class
from vlgbert.corpora.schema import Schema
from vlgbert.corpora.splits import deal_folds
from vlgbert.corpora.tasks import MULTI_LABEL

THREE = Schema(classes=("a", "b", "c"))
AXES, NO_NAMES = torch.eye(40), torch.zeros(3, 40)
CENTRES = AXES[:3]


def around(centres, seed, noise=0.45):
    return normalize(centres + noise * torch.randn(centres.shape, generator=torch.Generator().manual_seed(seed)))


def planted(per_class, seed, noise=0.45):
    targets = torch.arange(3).repeat(per_class)
    return around(CENTRES[targets], seed, noise), targets


BACKGROUND = around(torch.zeros(16, 40), seed=7)


def embedded(rows, names=NO_NAMES, unlabelled=None):
    return Embeddings(rows, names, BACKGROUND, unlabelled)


def accuracy(head):
    rows, targets = planted(300, seed=99)
    return (head(rows).argmax(dim=1) == targets).float().mean().item()


def test_logits_differ_by_half_the_squared_mahalanobis_distances(monkeypatch):
    monkeypatch.setitem(vars(HYPERPARAMETERS), "rows_to_trust", 0)
    rows, targets = planted(10, seed=0)
    means = torch.stack([rows[targets == index].mean(dim=0) for index in range(3)])
    variance = (30 * rows.var(dim=0, correction=0).sum() + 16 * BACKGROUND.var(dim=0, correction=0).sum()) / 46
    scatter = sum(torch.outer(error, error) for error in rows - means[targets])
    covariance = (scatter + 3 * variance * AXES) / (3 + 30 / 40)
    texts = planted(5, seed=1)[0]
    expected = -(cdist(texts, means, "mahalanobis", VI=covariance.inverse()) ** 2) / 2
    logits = Discriminant(NO_NAMES, BACKGROUND, name_weight=0).one_class_each(rows, targets)(texts).numpy()
    assert logits - logits[:, :1] == pytest.approx(expected - expected[:, :1], abs=1e-5)


def test_what_all_texts_share_changes_no_probability():
    (rows, targets), texts, shared = planted(8, seed=0), planted(5, seed=1)[0], 5 * AXES[39]
    probe, moved = LinearProbe(THREE, targets), (0.2 * part + shared for part in (rows, CENTRES, BACKGROUND))
    expected = probe.fit(embedded(rows, CENTRES))(texts).softmax(dim=1)
    assert probe.fit(Embeddings(*moved))(0.2 * texts + shared).softmax(dim=1) == pytest.approx(expected, abs=2e-3)


def test_a_text_far_from_all_classes_has_low_logits():
    rows, targets = planted(8, seed=0, noise=0.1)
    head = LinearProbe(THREE, targets).fit(embedded(normalize(rows + 2 * AXES[10])))
    familiar, strange = (head(normalize(CENTRES[:1] + 2 * AXES[axis])) for axis in (10, 11))
    assert familiar.argmax() == strange.argmax() == 0 and strange.max() < familiar.min()


def test_a_row_s_label_does_not_reach_its_own_prediction():
    rows, targets = planted(8, seed=0)
    folds, changed = np.arange(24) % 4, targets.clone()
    changed[[0, 4]] = changed[[4, 0]]
    before, after = (LinearProbe(THREE, own).out_of_fold(embedded(rows, CENTRES), folds) for own in (targets, changed))
    assert np.array_equal(before[folds == 0], after[folds == 0]) and not np.allclose(before, after)


def test_names_are_weighed_by_the_evidence():
    rows, targets = planted(8, seed=1)
    probe, folds = LinearProbe(THREE, targets), np.arange(24) % 8
    apt, misleading = (probe.weighed(embedded(rows, names), folds) for names in (CENTRES, CENTRES.roll(1, dims=0)))
    assert apt.name_weight > probe.name_weight > misleading.name_weight


def test_unlabelled_rows_weigh_less_where_they_cluster_by_something_else():
    rows, targets = planted(8, seed=2)
    probe, folds, alike = LinearProbe(THREE, targets), np.arange(24) % 8, planted(300, seed=3)[0]
    by_topic = normalize(0.3 * alike + AXES[20 + torch.arange(900) // 300])
    helped, misled = (probe.weighed(embedded(rows, unlabelled=texts), folds) for texts in (alike, by_topic))
    assert helped.unlabelled_weight > misled.unlabelled_weight
    assert accuracy(helped.fit(embedded(rows, unlabelled=alike))) > accuracy(probe.fit(embedded(rows))) + 0.05


def test_more_labels_do_not_switch_the_unlabelled_rows_off():
    unlabelled, accuracies = planted(40, seed=3)[0], []
    for per_class in (2, 8, 38, 42, 100):  # The labelled rows come to outnumber the others.
        rows, targets = planted(per_class, seed=2)
        embeddings = embedded(rows, unlabelled=unlabelled)
        probe = LinearProbe(THREE, targets).weighed(embeddings, np.arange(len(rows)) % 8)
        accuracies.append(accuracy(probe.fit(embeddings)))
    assert np.diff(accuracies).min() > -0.02 and accuracies[-1] > accuracies[0]


def test_a_class_with_only_a_name_holds_its_own_beside_labelled_ones():
    rows, targets = planted(8, seed=0, noise=0.1)
    rows = normalize(0.4 * rows + AXES[39])  # What all texts have and no name has.
    head = LinearProbe(THREE, targets[targets < 2]).fit(embedded(rows[targets < 2], CENTRES))
    assert head(rows).argmax(dim=1).tolist() == targets.tolist()


def test_a_rare_class_is_found():
    targets = torch.tensor([0] * 200 + [1] * 200 + [2] * 4)
    embeddings = embedded(around(CENTRES[targets], seed=0, noise=0.25))
    head = LinearProbe(THREE, targets).weighed(embeddings, np.arange(404) % 8).fit(embeddings)
    rows, truth = planted(300, seed=1, noise=0.25)
    recalls = [(head(rows[truth == index]).argmax(dim=1) == index).float().mean() for index in range(3)]
    assert min(recalls) > 0.7


@pytest.mark.parametrize("other_rows", [0, 8])
def test_other_takes_subjects_that_none_of_its_rows_had(other_rows):
    schema, targets = Schema(classes=("a", "b", "c", "other")), torch.tensor([0, 1, 2] * 8 + [3] * other_rows)
    embeddings = Embeddings(around(AXES[targets], seed=0, noise=0.1), torch.zeros(4, 40), BACKGROUND)
    head = LinearProbe(schema, targets, rest_class=rest_class(schema)).fit(embeddings)
    labels = head(around(AXES, seed=1, noise=0.05)).argmax(dim=1)
    assert labels.tolist() == [0, 1, 2] + [3] * 37


@pytest.mark.parametrize(
    ("classes", "rest"),
    [(("a", "Other"), 1), (("none_of_the_above", "a"), 0), (("other", "unknown", "a"), None), (("mother", "a"), None)],
)
def test_which_class_means_none_of_the_rest(classes, rest):
    assert rest_class(Schema(classes=classes)) == rest


def test_labels_that_occur_together_are_each_found():
    members = torch.rand(600, 3, generator=torch.Generator().manual_seed(0)).lt(torch.tensor([0.5, 0.2, 0.05])).float()
    rows = around(members @ CENTRES + 2 * AXES[9], seed=0, noise=0.1)
    probe, embeddings = LinearProbe(replace(THREE, problem_type=MULTI_LABEL), members[:300]), embedded(rows[:300])
    head = probe.weighed(embeddings, np.arange(300) % 8).fit(embeddings)
    assert ((head(rows[300:]) > 0) == members[300:]).all(dim=1).float().mean() > 0.97


def test_a_hard_multi_label_task_gives_as_many_labels_as_its_rows_have():
    task = replace(THREE, problem_type=MULTI_LABEL).task
    logits, targets = np.array([[-1.0, -4, -6], [-5, -2, -3]]), np.array([[1.0, 0, 0], [0, 0, 1]])
    assert task.threshold(logits, targets) == -2.5 and task.threshold(logits + 2.2, targets) == 0


def test_a_kept_class_without_rows_stays_as_it_was_and_a_new_one_finds_its_place():
    earlier = LinearHead(torch.cat([5 * CENTRES[:2], NO_NAMES[:1]]), torch.tensor([0.1, -0.1, 0]))
    targets = torch.tensor([1, 2, 1, 2])
    rows = around(CENTRES[targets], seed=0, noise=0.1)
    head = LinearProbe(THREE, targets, earlier, torch.tensor([True, True, False])).fit(embedded(rows))
    assert torch.equal(head.weight[0], earlier.weight[0]) and head.bias[0] == earlier.bias[0]
    assert head(CENTRES).argmax(dim=1).tolist() == [0, 1, 2]


def test_a_refitted_head_lies_halfway_to_the_one_that_was_trained_under_at_its_own_scale():
    rows, targets = planted(8, seed=0)
    probe = LinearProbe(THREE, targets)
    alone = torch.column_stack(probe.fit(embedded(rows)))
    rotated = alone.roll(1, dims=0)  # As wide a spread, around the same mean of the classes.
    start = LinearHead(rotated[:, :-1] + 5, rotated[:, -1]).scaled(0.5, shift=3)
    refitted = torch.column_stack(probe.fit(embedded(rows), start=start))
    assert torch.allclose(refitted, (alone + rotated) / 2, atol=1e-3)


@given(st.lists(st.tuples(st.sampled_from(["a", "A ", *"bcdefghijklmnop"]), st.sampled_from("xyz")), min_size=1))
def test_folds_keep_copies_together_and_classes_spread(rows):
    texts, labels = map(list, zip(*rows, strict=True))
    folds = deal_folds(Examples("", THREE, texts, labels), 4, seed=0)
    firsts = {}
    for text, label, fold in zip(texts, labels, folds, strict=True):
        assert firsts.setdefault(text.strip().lower(), (label, fold))[1] == fold
    for name in "xyz":
        assert np.ptp(np.bincount([fold for label, fold in firsts.values() if label == name], minlength=4)) <= 1
