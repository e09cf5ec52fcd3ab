"""Bin edges of a numeric column: between its mixture modes, and where the label changes.

Both searches work on a histogram, so their cost does not grow with the row count.
"""

import heapq
from bisect import bisect
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import scipy

from evenhand.core.tasks import clip_outliers

EM_STEP_COUNT = 25
MAX_MODE_BUCKETS = 128
MAX_BIN_BUCKETS = 1024
# The minimum log-likelihood gain of a split, in nats. Noise exceeds it about once in 20 columns.
MIN_SPLIT_GAIN = 5.5


@dataclass(frozen=True)
class Histogram:
    """Buckets of approximately equal count. Equal values are always in the same bucket."""

    starts: np.ndarray  # (buckets,) index of each bucket's first value in the sorted column
    counts: np.ndarray  # (buckets,)
    edges: np.ndarray  # (buckets - 1,) midpoints between adjacent buckets

    @classmethod
    def from_sorted(cls, sorted_values: np.ndarray, quantile_count: int) -> Self:
        """Return a histogram of `sorted_values` with at most `2 * quantile_count` buckets."""
        starts = np.flatnonzero(np.diff(sorted_values, prepend=-np.inf))
        if len(starts) > quantile_count:
            quantile_indices = np.arange(quantile_count) * len(sorted_values) // quantile_count
            after = np.searchsorted(starts, quantile_indices, side="right")
            # Split on both sides of each quantile, so that a point mass has its own bucket.
            starts = starts[np.unique(np.r_[after - 1, np.minimum(after, len(starts) - 1)])]
        below, above = sorted_values[starts[1:] - 1], sorted_values[starts[1:]]
        return cls(starts, np.diff(starts, append=len(sorted_values)), below / 2 + above / 2)

    def sum_by_bucket(self, values: np.ndarray) -> np.ndarray:
        """Return the (buckets,) sums of `values`, which is aligned with the sorted column."""
        return np.add.reduceat(values.astype(float), self.starts)


def find_mode_edges(sorted_values: np.ndarray, max_modes: int) -> np.ndarray:
    """Return the points at which the most likely component of a Gaussian mixture changes.

    Mixtures of 1 to `max_modes` components are fitted in one batch from deterministic initial
    values, and the one with the lowest BIC is selected.
    """
    if max_modes == 1 or sorted_values[0] == sorted_values[-1]:
        return np.empty(0)
    histogram = Histogram.from_sorted(sorted_values, MAX_MODE_BUCKETS // 2)
    z_scores = (sorted_values - sorted_values.mean()) / sorted_values.std()
    counts = histogram.counts
    centres = histogram.sum_by_bucket(z_scores) / counts
    within_variance = np.maximum(histogram.sum_by_bucket(z_scores**2) / counts - centres**2, 0)
    # Without this bound, a component would collapse onto a single bucket.
    min_variance = max(float(np.median(np.diff(centres))) ** 2, 1e-4)

    sizes = np.arange(1, max_modes + 1)[:, None]  # axes: (mixture, component, bucket)
    components = np.arange(max_modes)
    weight = ((components < sizes) / sizes)[..., None]
    mean = np.quantile(centres, np.minimum((components + 0.5) / sizes, 1))[..., None]
    variance = np.ones_like(mean) / sizes[..., None] ** 2
    for _ in range(EM_STEP_COUNT):
        distance = (centres - mean) ** 2 + within_variance
        density = weight * np.exp(-0.5 * distance / variance) / np.sqrt(variance)
        likelihood = density.sum(1, keepdims=True) + 1e-300
        mass = density * (counts / likelihood)
        total_mass = mass.sum(2, keepdims=True) + 1e-300
        weight, mean = total_mass / len(sorted_values), (mass @ centres)[..., None] / total_mass
        variance = np.maximum((mass * distance).sum(2, keepdims=True) / total_mass, min_variance)
    bic = 3 * sizes[:, 0] * np.log(len(sorted_values)) - 2 * np.log(likelihood[:, 0]) @ counts
    bucket_to_component = density[bic.argmin()].argmax(0)
    return histogram.edges[np.diff(bucket_to_component) != 0]


def find_bin_edges(
    sorted_values: np.ndarray, labels: np.ndarray, max_bins: int, min_rows: int
) -> np.ndarray:
    """Return the thresholds of a decision tree that predicts `labels` from `sorted_values`.

    The leaf with the largest gain is split first. `labels` are class indices, or floats for
    regression.
    """
    histogram = Histogram.from_sorted(sorted_values, MAX_BIN_BUCKETS // 2)
    if max_bins < 2 or len(sorted_values) < 2 * min_rows:
        return histogram.edges[:0]
    if is_regression := labels.dtype.kind == "f":
        targets = clip_outliers(labels)
        sums = [histogram.sum_by_bucket((targets - targets.mean()) / (targets.std() or 1))]
        min_gain = MIN_SPLIT_GAIN
    else:
        class_count = max(int(labels.max()) + 1, 2)
        sums = [histogram.sum_by_bucket(labels == k) for k in range(class_count)]
        # In noise, twice the gain is chi-squared with `class_count - 1` degrees of freedom.
        min_gain = (
            scipy.special.chdtri(class_count - 1, scipy.special.chdtrc(1, 2 * MIN_SPLIT_GAIN)) / 2
        )
    statistics = np.array([histogram.counts, *sums])

    def find_split(start: int, stop: int) -> tuple[float, int, int, int]:
        """Return the best split of a range of buckets: its negated gain, and the three bounds."""
        below = statistics[:, start:stop].cumsum(1)
        sides = np.array([below, below[:, -1:] - below])
        counts, totals = sides[:, 0], sides[:, 1:]
        if is_regression:
            losses = -(totals[:, 0] ** 2 / counts.clip(min=1)).sum(0) / 2
        else:
            losses = (scipy.special.entr(totals).sum(1) - scipy.special.entr(counts)).sum(0)
        changes = np.where(counts.min(0) >= min_rows, losses - losses[-1], 0)
        return changes.min(), start, start + int(changes.argmin()) + 1, stop

    # scikit-learn's trees grow the same way, but take a millisecond each and a second to import.
    leaves, indices = [find_split(0, len(histogram.counts))], list[int]()
    while len(leaves) < max_bins and -leaves[0][0] >= min_gain:
        _, start, middle, stop = heapq.heappop(leaves)
        indices.append(middle - 1)
        heapq.heappush(leaves, find_split(start, middle))
        heapq.heappush(leaves, find_split(middle, stop))
    return histogram.edges[sorted(indices)]


def merge_edges(
    sorted_values: np.ndarray, edges: np.ndarray, candidate_edges: np.ndarray, min_rows: int
) -> np.ndarray:
    """Return `edges` plus each of `candidate_edges` that leaves `min_rows` in every bin."""
    merged = edges.tolist()
    bounds = [0, *sorted_values.searchsorted(edges).tolist(), len(sorted_values)]
    if any(stop - start < min_rows for start, stop in pairwise(bounds)):
        return edges
    positions = sorted_values.searchsorted(candidate_edges).tolist()
    for candidate, position in zip(candidate_edges.tolist(), positions, strict=True):
        index = bisect(merged, candidate)
        if bounds[index] + min_rows <= position <= bounds[index + 1] - min_rows:
            merged.insert(index, candidate)
            bounds.insert(index + 1, position)
    return np.array(merged)
