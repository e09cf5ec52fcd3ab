"""The effect of each candidate score threshold for one primary column, for calibration."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from evenhand.core.training.reconstruction.drift import Clusterings

THRESHOLD_COUNT = 256
SCORE_TOLERANCE = 1e-4  # No threshold separates closer scores, so rounding cannot change a result.
ROW_BATCH_SIZE = 1024


class RankedEdits(NamedTuple):
    """The best feasible edit of one block for each row that has one, by descending score."""

    row_indices: np.ndarray
    edit_indices: np.ndarray
    scores: np.ndarray
    prefix_lengths: np.ndarray  # (thresholds,) the number of rows above each threshold, from zero

    @classmethod
    def from_scores(cls, scores: np.ndarray, feasible_mask: np.ndarray, block: slice) -> Self:
        """Rank the edits in `block`. Both `scores` and `feasible_mask` are (rows, edits)."""
        masked_scores = np.where(feasible_mask[:, block], scores[:, block], -np.inf)
        best_edits = masked_scores.argmax(1)
        best_scores = masked_scores[np.arange(len(best_edits)), best_edits]
        order = np.argsort(-best_scores, kind="stable")[: np.isfinite(best_scores).sum()]
        is_last_of_tie = np.diff(best_scores[order], append=-np.inf) < -SCORE_TOLERANCE
        valid_lengths = np.r_[0, np.flatnonzero(is_last_of_tie) + 1]
        target_lengths = np.linspace(0, 1, THRESHOLD_COUNT) ** 2 * len(order)
        prefix_lengths = np.unique(valid_lengths[valid_lengths.searchsorted(target_lengths)])
        return cls(order, block.start + best_edits[order], best_scores[order], prefix_lengths)

    def compute_prefix_sums(self, values: np.ndarray) -> np.ndarray:
        """Return, for each threshold, the sum of `values` over the rows above it."""
        zeros = np.zeros((1, *values.shape[1:]), values.dtype)
        return np.concatenate([zeros, values.cumsum(0)])[self.prefix_lengths]

    def compute_count_deltas(
        self, new_bins: np.ndarray, old_bins: np.ndarray, bin_count: int
    ) -> np.ndarray:
        """Return (thresholds, bin_count): the change in counts if the rows above are edited.

        `new_bins` and `old_bins` are (rows, k) indices of encoder bins or of flat clusters.
        """
        ranks, columns = np.nonzero(new_bins != old_bins)
        offsets = self.prefix_lengths.searchsorted(ranks, "right") * bin_count
        size = len(self.prefix_lengths) * bin_count
        inflow, outflow = (
            np.bincount(offsets + bins[ranks, columns], minlength=size)
            for bins in (new_bins, old_bins)
        )
        return (inflow - outflow).reshape(-1, bin_count).cumsum(0)


class ClusterAssignments:
    """The clusters of the rows while the thresholds are calibrated.

    The initial state is the original rows, so that no threshold compensates for edits that are
    never applied.
    """

    def __init__(self, clusterings: Clusterings, rankings: list[RankedEdits]) -> None:
        self.clusterings, self.points = clusterings, clusterings.points.clone()
        for ranking in rankings:
            is_positive = ranking.scores > 0
            row_indices = ranking.row_indices[is_positive]
            edit_indices = ranking.edit_indices[is_positive]
            self.points[row_indices] = self._compute_edited_points(row_indices, edit_indices)
        self.clusterings = clusterings.with_joint_clusterings(self.points)
        self.points = clusterings.points.clone()
        self.flat_indices = self._assign_flat_indices(self.points)
        self.original_counts = self._count_rows()

    def revert_edits(self, block: slice) -> None:
        """Restore the original coordinates of the columns that `block` assigns."""
        dimensions = self.clusterings.edit_masks[block.start] > 0
        original = self.clusterings.points[:, dimensions]
        is_edited = (self.points[:, dimensions] != original).any(1).numpy()
        self.points[:, dimensions] = original
        self.flat_indices[is_edited] = self._assign_flat_indices(self.points[is_edited])

    def compute_drifts(self, ranking: RankedEdits) -> Tensor:
        """Return (thresholds, flat clusters) in units of the limit. Call `revert_edits` first."""
        edited_points = self._compute_edited_points(ranking.row_indices, ranking.edit_indices)
        count_deltas = ranking.compute_count_deltas(
            self._assign_flat_indices(edited_points),
            self.flat_indices[ranking.row_indices],
            len(self.original_counts),
        )
        counts = torch.as_tensor(count_deltas) + self._count_rows()
        fraction_deltas = (counts - self.original_counts) / len(self.points)
        return fraction_deltas / self.clusterings.compute_limits(self.original_counts)

    def apply_edits(self, ranking: RankedEdits, row_count: int) -> None:
        """Apply the first `row_count` edits of `ranking`."""
        row_indices, edit_indices = (
            ranking.row_indices[:row_count],
            ranking.edit_indices[:row_count],
        )
        self.points[row_indices] = self._compute_edited_points(row_indices, edit_indices)
        self.flat_indices[row_indices] = self._assign_flat_indices(self.points[row_indices])

    def _compute_edited_points(self, row_indices: np.ndarray, edit_indices: np.ndarray) -> Tensor:
        values, masks = self.clusterings.edit_values, self.clusterings.edit_masks
        return self.points[row_indices].lerp(values[edit_indices], masks[edit_indices])

    def _assign_flat_indices(self, points: Tensor) -> np.ndarray:
        batches = map(self.clusterings.assign_clusters, points.split(ROW_BATCH_SIZE))
        return self.clusterings.flatten_cluster_indices(torch.cat([*batches])).numpy()

    def _count_rows(self) -> Tensor:
        cluster_count = self.clusterings.flat_cluster_count
        return torch.as_tensor(np.bincount(self.flat_indices.ravel(), minlength=cluster_count))
