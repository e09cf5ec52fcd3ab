"""The `max_drift` constraint on the joint distribution. It is not in the paper.

Preserving each column's marginal distribution is not sufficient: rows can exchange values and still
form a new cluster. So the rows are clustered many times, and the size of each cluster is bounded.
"""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from evenhand.core.columns.arrays import Features
from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.preprocessing.feature_matrix import build_column_matrices

CLUSTER_COUNTS = (3, 4, 5, 6) * 10  # one per clustering
K_MEANS_ROW_COUNT = 300  # small, so that the clusterings differ
MIN_CLUSTER_FRACTION, LARGE_CLUSTER_FRACTION = 0.02, 0.1
EDIT_BATCH_SIZE = 2048
DUAL_STEP_SIZE = 0.0004  # a multiplier's increase per step, for a drift of twice the limit
# A cost proportional to the moving average of the drift damps oscillation of the multipliers.
DAMPING_WEIGHT, EMA_DECAY = 0.03, 0.7


@dataclass(frozen=True)
class Clusterings:
    """Several K-means clusterings of the rows. A flat index is one cluster of one clustering."""

    points: Tensor  # (rows, dimensions)
    edit_masks: Tensor  # (edits, dimensions) one where the edit assigns the dimension
    edit_values: Tensor  # (edits, dimensions) the coordinates that it assigns, else zero
    centres: Tensor  # (clusters, clusterings, dimensions)
    offsets: Tensor  # (clusters, clusterings, 1) minus half of the centre's squared norm
    max_drift: float
    seed: int

    @property
    def flat_cluster_count(self) -> int:
        return self.offsets.numel()

    def to(self, device: str) -> Self:
        names = ("points", "edit_masks", "edit_values", "centres", "offsets")
        return replace(self, **{name: getattr(self, name).to(device) for name in names})

    def with_joint_clusterings(self, reconstructed_points: Tensor) -> Self:
        """Add clusterings of the original and reconstructed points, which detect new clusters."""
        points = torch.cat([self.points, reconstructed_points])
        centres, offsets = _fit_k_means(points, self.seed + 1)
        return replace(
            self,
            centres=torch.cat([self.centres, centres], 1),
            offsets=torch.cat([self.offsets, offsets], 1),
        )

    def compute_limits(self, counts: Tensor) -> Tensor:
        """Return the maximum change in each cluster's fraction of rows, from its row `counts`.

        A small cluster has a tighter limit, because sampling noise adds more to its drift.
        """
        fractions = (counts / len(self.points)).clamp(min=MIN_CLUSTER_FRACTION)
        return self.max_drift * fractions * (fractions / LARGE_CLUSTER_FRACTION).clamp(max=1).sqrt()

    def compute_expected_points(self, points: Tensor, probabilities: Tensor) -> Tensor:
        """Return the expectation of `points` under edit `probabilities` (..., rows, edits)."""
        return points * (1 - probabilities @ self.edit_masks) + probabilities @ self.edit_values

    def assign_clusters(self, points: Tensor) -> Tensor:
        """Return the (rows, clusterings) uint8 index of each point's nearest centre."""
        return _compute_argmax(self._compute_similarities(points)).T

    def flatten_cluster_indices(self, cluster_indices: Tensor) -> Tensor:
        """Convert (..., clusterings) `cluster_indices` to flat indices."""
        cluster_count, clustering_count = self.centres.shape[:2]
        clusterings = torch.arange(clustering_count, device=cluster_indices.device).int()
        return cluster_indices + cluster_count * clusterings

    def count_points(self, points: Tensor) -> Tensor:
        """Return the (..., flat clusters) counts of `points` (..., rows, dimensions)."""
        indices = self.flatten_cluster_indices(self.assign_clusters(points.flatten(0, -2)))
        indices = indices.reshape(*points.shape[:-2], -1)
        counts = points.new_zeros(*indices.shape[:-1], self.flat_cluster_count)
        return counts.scatter_add_(-1, indices.long(), points.new_ones(indices.shape))

    def assign_edited_clusters(self, edits: EditSet) -> Tensor:
        """Return (rows, edits, clusterings): each row's cluster after each edit alone."""
        shape = (len(self.points), len(edits), self.centres.shape[1])
        cluster_indices = torch.empty(shape, dtype=torch.uint8)
        for block in edits.blocks:
            edit_terms = (self.centres @ self.edit_values[block].T)[..., None]
            batch_size = max(EDIT_BATCH_SIZE // (block.stop - block.start), 1)
            for start in range(0, len(self.points), batch_size):
                batch = slice(start, start + batch_size)
                unchanged = self.points[batch] * (1 - self.edit_masks[block.start])
                similarities = self._compute_similarities(unchanged)[:, :, None] + edit_terms
                cluster_indices[batch, block] = _compute_argmax(similarities).permute(2, 1, 0)
        return cluster_indices

    def _compute_similarities(self, points: Tensor) -> Tensor:
        """Return (clusters, clusterings, rows) values that are largest for the nearest centre."""
        return (self.centres @ points.T.contiguous()).add_(self.offsets)


def _compute_argmax(values: Tensor) -> Tensor:
    """Return `values.argmax(0)` as uint8. On the CPU this is several times as fast."""
    maximum = values.amax(0)
    is_before_maximum = values.new_ones(values.shape[1:], dtype=torch.bool)
    index = torch.zeros_like(is_before_maximum, dtype=torch.uint8)
    for layer in values[:-1]:
        is_before_maximum &= layer < maximum
        index += is_before_maximum.view(torch.uint8)
    return index


def fit_clusterings(
    encoder: Encoder, features: Features, edits: EditSet, max_drift: float, seed: int
) -> Clusterings:
    """Return clusterings of `features`, in the coordinates of `build_feature_matrix`."""
    indices = np.arange(len(edits))
    examples = edits.apply(features.take(np.zeros_like(indices)), encoder.names, indices, indices)
    original, edited = (
        build_column_matrices(table, encoder, features) for table in (features, examples)
    )
    points, widths = torch.as_tensor(np.hstack(original)), [block.shape[1] for block in original]
    edit_masks = torch.as_tensor(edits.compute_column_mask(len(widths)).repeat(widths, 1)).float()
    edit_values = edit_masks * torch.as_tensor(np.hstack(edited))
    centres, offsets = _fit_k_means(points, seed)
    return Clusterings(points, edit_masks, edit_values, centres, offsets, max_drift, seed)


def _fit_k_means(points: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Return the centres and offsets of all clusterings, each fitted on a sample of `points`."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    rng = np.random.default_rng(seed)
    centres = torch.zeros(max(CLUSTER_COUNTS), len(CLUSTER_COUNTS), points.shape[1])
    offsets = torch.full((*centres.shape[:2], 1), -torch.inf)
    for index, count in enumerate(CLUSTER_COUNTS):
        sample = points.numpy()[rng.integers(len(points), size=K_MEANS_ROW_COUNT)]
        # With fewer distinct rows than clusters, some clusters are empty.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            k_means = KMeans(count, n_init=1, random_state=rng.integers(2**31)).fit(sample)
        centres[:count, index] = torch.as_tensor(k_means.cluster_centers_)
        offsets[:count, index, 0] = -centres[:count, index].square().sum(1) / 2
    return centres, offsets


class DriftMultipliers:
    """One Lagrange multiplier per cluster, for the constraint on its size.

    An edit costs the multipliers of the row's new clusters minus those of its old ones. A
    multiplier increases while its cluster is too large, decreases while it is too small, and
    otherwise decays to zero.
    """

    def __init__(
        self, clusterings: Clusterings, edits: EditSet, member_count: int, device: str
    ) -> None:
        self.edited_clusters = clusterings.assign_edited_clusters(edits).to(device)
        self.clusterings = clusterings.to(device)
        counts = clusterings.count_points(clusterings.points)
        self.limits = clusterings.compute_limits(counts).to(device)
        self.multipliers, self.mean_drift = torch.zeros(2, member_count, len(counts), device=device)

    @torch.no_grad()
    def update_and_compute_costs(self, probabilities: Tensor, row_indices: Tensor) -> Tensor:
        """Take one dual ascent step on the batch, and return the cost of each edit.

        Both `probabilities` and the result are (members, edits, rows).
        """
        clusterings = self.clusterings
        points = clusterings.points.index_select(0, row_indices)
        expected_points = clusterings.compute_expected_points(points, probabilities.mT)
        count_deltas = clusterings.count_points(expected_points) - clusterings.count_points(points)
        drift = count_deltas / (len(row_indices) * self.limits)
        self.mean_drift.lerp_(drift, 1 - EMA_DECAY)
        self.multipliers.copy_(
            functional.softshrink(self.multipliers + DUAL_STEP_SIZE * drift, DUAL_STEP_SIZE)
        )
        damping = DAMPING_WEIGHT * functional.softshrink(self.mean_drift, 1.0)
        cluster_costs = (self.multipliers + damping).T.contiguous()

        def sum_cluster_costs(cluster_indices: Tensor) -> Tensor:
            flat_indices = clusterings.flatten_cluster_indices(cluster_indices).contiguous()
            return functional.embedding_bag(flat_indices, cluster_costs, mode="sum")

        after = sum_cluster_costs(self.edited_clusters.index_select(0, row_indices).flatten(0, 1))
        before = sum_cluster_costs(clusterings.assign_clusters(points))
        costs = after.unflatten(0, (len(row_indices), -1)) - before[:, None]
        return costs.permute(2, 1, 0).contiguous()
