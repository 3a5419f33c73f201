"""Each task's loss against torch's own, and its measures by hand."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from vlgbert.corpora.tasks import MultiLabel, Regression, SingleLabel

LOGITS = 30 * torch.randn(6, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("weights", [None, torch.tensor([0.5, 1, 3])])
def test_the_losses_are_torch_s(weights):
    classes, sets = torch.tensor([0, 1, 2, 2, 1, 0]), (LOGITS.roll(1) > 0).float()
    expected = functional.cross_entropy(LOGITS, classes, weights, reduction="sum", label_smoothing=0.1)
    torch.testing.assert_close(SingleLabel().loss(LOGITS, classes, weights, 0.1), expected)
    expected = functional.binary_cross_entropy_with_logits(LOGITS, sets, pos_weight=weights, reduction="sum")
    torch.testing.assert_close(MultiLabel().loss(LOGITS, sets, weights), expected)
    assert Regression().loss(torch.tensor([[1.0], [4]]), torch.tensor([2.0, 2])) == 5


def test_a_multi_label_answer_is_as_likely_as_all_its_decisions():
    logits = np.log([[3, 1 / 4]])
    assert MultiLabel().confidence(logits) == pytest.approx([0.75 * 0.8])
    assert MultiLabel().log_loss(logits, np.array([[1, 1]])) == pytest.approx(-np.log(0.75 * 0.2) / 2)
    assert MultiLabel().are_right(np.tile(logits, (2, 1)), np.array([[1, 0], [1, 1]])).tolist() == [True, False]


def test_one_wrong_target_does_not_hide_behind_the_deviation_that_it_adds():
    doubts = Regression().doubts(np.zeros((5, 1)), np.array([-1, 0, 1, 0.5, 100]))
    assert doubts[-1] == pytest.approx(100 / (0.5 * 1.4826), rel=1e-3) and doubts[:-1].max() < Regression.least_doubt
