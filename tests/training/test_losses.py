"""Each loss, compared with a hand-computed value."""

from math import exp, log

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import tensor

from evenhand.core.nn.losses import compute_attribute_loss, compute_equal_loss
from evenhand.core.training.disentanglement import losses
from evenhand.core.training.supervised import compute_label_loss

# P(group 1) is 1/2, 3/4 and 1/4.
LOGITS = tensor([[[0, 0], [0, log(3)], [log(3), 0]]])
EQUAL_FREQUENCIES = tensor([0.5, 0.5])


def make_membership(*groups, group_count=2):
    return torch.eye(group_count + 1)[tensor(groups) + 1, 1:]


def test_eq_5_is_mean_cross_entropy_of_known_groups():
    assert compute_attribute_loss(LOGITS, make_membership(0, 1, -1)) == pytest.approx(
        -(log(1 / 2) + log(3 / 4)) / 2
    )


def test_eq_6_uses_one_target_for_both_groups():
    weights = losses.compute_balanced_weights(make_membership(0, 1, 1))
    assert losses.compute_adversarial_loss(LOGITS, weights, tensor([0.0, 1.0])) == pytest.approx(
        -log(1 / 2) - (log(3 / 4) + log(1 / 4)) / 2
    )


def test_eq_7_weights_groups_equally():
    assert losses.compute_discriminator_loss(
        LOGITS, losses.compute_balanced_weights(make_membership(1, 0, 0))
    ) == pytest.approx(-log(1 / 2) - (log(1 / 4) + log(3 / 4)) / 2)


def test_eq_8_is_mean_l1_distance():
    reconstructed, target = tensor([[[1.0, 2.0], [0.0, 0.0]]]), tensor([[0.0, 4.0], [0.5, 0.0]])
    assert losses.compute_reconstruction_loss(reconstructed, target) == pytest.approx((3 + 0.5) / 2)


def test_eq_9_weights_neighbours_by_r_and_minus_one_within_each_label():
    z = tensor([[[1.0], [2.0], [4.0], [3.0], [5.0], [9.0]]])
    labels, groups = tensor([1.0, 1, 1, 0, 0, 0]), make_membership(1, 0, 0, 0, 0, 1)
    positives = (abs(-2 - 4) + abs(3 * 1 - 4) + abs(3 * 1 - 2)) / 3
    negatives = (abs(-5 + 3 * 9) + abs(-3 + 3 * 9) + abs(-3 - 5)) / 3
    loss = losses.compute_local_norm_loss(
        z, groups, labels, tensor([0.75, 0.25]), neighbour_count=2
    )
    assert loss == pytest.approx(positives + negatives)


def test_local_share_loss_is_excess_frequency_of_own_group():
    z, groups = tensor([[[0.0], [1.0], [2.0]]]), make_membership(0, 0, 1)
    first = exp(-1) / (exp(-1) + exp(-4))
    expected = ((first - 0.5) + (0.5 - 0.5)) / 2 + (0 - 0.5)
    loss = losses.compute_local_share_loss(
        z, groups, torch.ones(3), EQUAL_FREQUENCIES, neighbour_count=1
    )
    assert loss == pytest.approx(expected, abs=1e-3)


def test_eq_10_is_binary_cross_entropy():
    loss = compute_label_loss(tensor([[[0.0], [log(3)]]]), tensor([1.0, 0.0]))
    assert loss == pytest.approx(-(log(1 / 2) + log(1 / 4)) / 2)


def test_match_loss_is_difference_of_distribution_functions():
    z, groups = tensor([[[-9.0], [9.0], [9.0], [9.0]]]), make_membership(0, 0, 1, 1)
    assert losses.compute_match_loss(
        z, groups, torch.ones(1, 1), torch.zeros(1, 1)
    ) == pytest.approx(0.5, abs=1e-4)


def test_equal_loss_adds_squared_and_absolute_differences_of_present_groups():
    importances = tensor([[[1.0, 2.0], [3.0, 2.5], [torch.nan, torch.nan]]])
    assert compute_equal_loss(importances) == pytest.approx((4 + 0.25) / 2 + (2 + 0.5) / 2)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 1)), min_size=1, max_size=12))
def test_losses_and_gradients_are_finite_when_batch_lacks_groups_or_labels(rows):
    groups, labels = zip(*rows, strict=True)
    membership, labels = make_membership(*groups, group_count=3), tensor(labels).float()
    z = torch.randn(2, len(rows), 3, generator=torch.Generator().manual_seed(0)).requires_grad_()
    arguments = (z, membership, labels, tensor([0.5, 0.3, 0.2]), 4)
    total = (
        compute_attribute_loss(z, membership)
        + losses.compute_discriminator_loss(z, losses.compute_balanced_weights(membership, labels))
        + losses.compute_local_norm_loss(*arguments)
        + losses.compute_local_share_loss(*arguments)
    )
    assert total.isfinite().all()
    assert torch.autograd.grad(total.sum(), z)[0].isfinite().all()
