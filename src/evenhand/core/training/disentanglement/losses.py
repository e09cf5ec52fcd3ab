"""The losses of Gurovich et al. for any number of groups.

L_a is in `nn.losses` and L_y in `training.supervised`.

Each loss has one value per member. `z` is (members, rows, latent_size). `membership` is one-hot,
(rows, groups), and all zero for a row of unknown group. A batch that lacks a group or a label has
a finite loss.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from evenhand.core.models.members import MemberConfig
from evenhand.core.nn.losses import compute_cross_entropy

MASKED_DISTANCE = 1e9
CDF_TEMPERATURE = 0.15


def get_loss_weights(
    members: Sequence[MemberConfig], name: str, device: str | torch.device
) -> Tensor | None:
    """Return every member's loss weight `name`, or None if all are zero and the term is skipped."""
    weights = [getattr(member, name) for member in members]
    return torch.tensor(weights, device=device) if any(weights) else None


def compute_discriminator_loss(logits: Tensor, weights: Tensor) -> Tensor:
    """Return L_d (Eq. 7), the sum of the groups' mean cross-entropies, given balanced `weights`."""
    return compute_cross_entropy(logits, weights)


def compute_adversarial_loss(logits: Tensor, weights: Tensor, target: Tensor) -> Tensor:
    """Return L_adv (Eq. 6): L_d with the same `target` distribution (groups,) for every row."""
    return compute_cross_entropy(logits, weights.sum(1, keepdim=True) * target)


def compute_balanced_weights(membership: Tensor, labels: Tensor | None = None) -> Tensor:
    """Return (rows, groups) weights that sum to one in each group.

    With `labels`, the weights also equalise the groups' label rates.
    """
    if labels is None:
        return membership / membership.sum(0).clamp(min=1)
    masks = (labels[:, None], 1 - labels[:, None])
    return torch.add(*(compute_balanced_weights(membership * mask) * mask.mean() for mask in masks))


def compute_reconstruction_loss(reconstructed: Tensor, target: Tensor) -> Tensor:
    """Return L_rec (Eq. 8), the mean L1 distance."""
    return (reconstructed - target).abs().sum(-1).mean(-1)


def compute_local_norm_loss(
    z: Tensor, membership: Tensor, labels: Tensor, group_frequencies: Tensor, neighbour_count: int
) -> Tensor:
    """Return L_local (Eq. 9): the norm of a row's weighted neighbours, by label mean, summed.

    A neighbour's weight is (indicator - frequency) / frequency, which for the smaller of two groups
    is the paper's r and -1. With more groups, the norms of all but the largest are averaged.
    """
    distances, pair_mask = _compute_masked_distances(z.detach(), membership, labels)
    nearest = distances.topk(min(neighbour_count, len(labels)), largest=False).indices
    adjacency = torch.zeros_like(distances).scatter_(2, nearest, 1.0) * pair_mask
    weights = (membership / group_frequencies - 1)[:, group_frequencies.argsort(stable=True)[:-1]]
    sums = adjacency @ (weights[..., None] * z[:, :, None]).flatten(2)
    norms = torch.linalg.vector_norm(sums.unflatten(2, (-1, z.shape[2])), dim=-1).mean(-1)
    has_neighbours = pair_mask.sum(1) >= neighbour_count
    label_membership = torch.stack([labels, 1 - labels], 1) * has_neighbours[:, None]
    return norms @ compute_balanced_weights(label_membership).sum(1)


def compute_local_share_loss(
    z: Tensor, membership: Tensor, labels: Tensor, group_frequencies: Tensor, neighbour_count: int
) -> Tensor:
    """Return a soft L_local: the over-representation of a row's group among its neighbours.

    Neighbours are weighted by distance, with that of the `neighbour_count`-th as the bandwidth.
    Unlike Eq. 9, this loss cannot be lowered by translating or shrinking z.
    """
    distances, pair_mask = _compute_masked_distances(z, membership, labels)
    nearest = distances.detach().topk(min(neighbour_count, len(labels)), largest=False)
    local_frequencies = (-distances / (nearest.values[..., -1:] + 1e-3)).softmax(-1) @ membership
    excess = (local_frequencies - group_frequencies) * membership
    has_neighbours = pair_mask.sum(1) >= neighbour_count
    return (excess * compute_balanced_weights(membership * has_neighbours[:, None])).sum((1, 2))


def compute_match_loss(
    z: Tensor, group_probabilities: Tensor, directions: Tensor, thresholds: Tensor
) -> Tensor:
    """Return L_match (not in the paper): the distance between the groups' distributions of z.

    Their smoothed distribution functions are compared at `thresholds` (thresholds, 1) along unit
    `directions` (thresholds, latent_size). Unlike an adversary, this does not lag behind F_z.
    P(group | x) replaces the group, because it has less variance.
    """
    # (members, thresholds, rows)
    is_above = torch.sigmoid((directions @ z.mT - thresholds) / CDF_TEMPERATURE)
    by_group = is_above @ (group_probabilities / group_probabilities.sum(0).clamp(min=1e-6))
    return (2 * by_group.var(2).mean(1) + 1e-6).sqrt()


def _compute_masked_distances(
    z: Tensor, membership: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Return squared distances between distinct rows of one label and known groups, and the mask.

    Every other pair is at least `MASKED_DISTANCE` apart.
    """
    has_group = membership.any(1)
    pair_mask = ((labels[:, None] == labels) & has_group & has_group[:, None]).fill_diagonal_(False)
    squared_norms = z.square().sum(-1, keepdim=True)
    norm_sums = squared_norms + (squared_norms.transpose(1, 2) + MASKED_DISTANCE * ~pair_mask)
    return torch.baddbmm(norm_sums, z, z.transpose(1, 2), alpha=-2), pair_mask
