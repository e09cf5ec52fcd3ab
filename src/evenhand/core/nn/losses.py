"""Losses that several trainers use."""

import torch
from torch import Tensor
from torch.nn import functional

from evenhand.core.tasks import Task


def compute_label_losses(task: Task, logits: Tensor, targets: Tensor) -> Tensor:
    """Return the terms of `Task.compute_losses`, (..., outputs, rows) like both arguments."""
    if task.name == "multiclass":
        return -targets * logits.log_softmax(-2)
    if task.name == "regression":
        return (logits - targets).square() / 2
    return functional.softplus(logits) - targets * logits


def compute_cross_entropy(logits: Tensor, weights: Tensor) -> Tensor:
    """Return the cross-entropy of `logits` (members, rows, groups), summed with `weights`."""
    # Softmax is many times faster along an axis that is not the short, last one.
    return -(logits.transpose(1, 2).contiguous().log_softmax(1) * weights.T).sum((1, 2))


def compute_attribute_loss(logits: Tensor, membership: Tensor) -> Tensor:
    """Return L_a (Eq. 5), the group's cross-entropy, from `logits` (members, rows, groups)."""
    return compute_cross_entropy(logits, membership / membership.sum().clamp(min=1))


def compute_equal_loss(importances: Tensor) -> Tensor:
    """Return L_Equal = L_diff + L_avg (Wang and Wu, Eq. 7), averaged over the pairs of groups.

    `importances` is (members, groups, columns) and the result (members,). A group without rows
    has NaN importances and is excluded.
    """
    group_count = importances.shape[1]
    first, second = torch.triu_indices(group_count, group_count, 1, device=importances.device)
    is_present = ~importances.isnan().any(-1)
    pair_mask = is_present[:, first] & is_present[:, second]
    finite = importances.nan_to_num()
    differences = finite[:, first] - finite[:, second]
    losses = differences.square().mean(-1) + differences.abs().mean(-1)
    return (losses * pair_mask).sum(1) / pair_mask.sum(1).clamp(min=1)
