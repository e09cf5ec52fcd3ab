"""The largest Kolmogorov-Smirnov distance between two groups' scores or numeric predictions."""

from statistics import NormalDist

import numpy as np

from evenhand.core.data.entities import compute_effective_sizes
from evenhand.core.metrics.intervals import (
    ERROR_RATE,
    MAX_UNFAIR_TAIL,
    Estimate,
    make_estimate,
)
from evenhand.core.metrics.rates import list_pairs

# Beyond this many (pair, threshold) cells, the thresholds are quantiles of the distinct scores.
MAX_CELL_COUNT = 20_000_000
MIN_THRESHOLD_COUNT = 200


def estimate_score_gap(
    scores: np.ndarray,
    groups: np.ndarray,
    reference: int | None = None,
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> Estimate | None:
    """Return the largest distance over all pairs of `groups`, or from the `reference` group.

    Noise at any threshold increases a distance, so the lower bound uses Kolmogorov's simultaneous
    band. The upper bound needs only the threshold of the true maximum, so it is the largest of
    the pointwise bounds. Group -1 is ignored. Return None if no pair has rows.
    """
    present = np.unique(groups[groups >= 0])
    if len(present) < 2 or (reference is not None and reference not in present):
        return None
    codes = np.where(groups >= 0, present.searchsorted(groups), -1)
    reference = None if reference is None else int(present.searchsorted(reference))
    first, second = list_pairs(len(present), reference)
    max_threshold_count = max(MAX_CELL_COUNT // len(first), MIN_THRESHOLD_COUNT)
    cdfs = _compute_cdfs(scores, codes, weights, max_threshold_count)
    sizes = compute_effective_sizes(codes, entities, len(present), weights)
    unfair_z = NormalDist().inv_cdf(1 - MAX_UNFAIR_TAIL)
    # Agresti and Coull's adjustment, as the variance is not 0 where a sample's rate is 0 or 1.
    adjusted = (cdfs * sizes[:, None] + unfair_z**2 / 2) / (sizes[:, None] + unfair_z**2)
    variances = adjusted * (1 - adjusted) / sizes[:, None]
    distances, high = np.empty(len(first)), 0.0
    for pair, (i, j) in enumerate(zip(first, second, strict=True)):
        differences = np.abs(cdfs[i] - cdfs[j])
        distances[pair] = differences.max()
        high = max(high, np.max(differences + unfair_z * np.sqrt(variances[i] + variances[j])))
    scales = np.sqrt(1 / sizes[first] + 1 / sizes[second])
    kolmogorov_quantile = np.sqrt(np.log(4 * len(first) / ERROR_RATE) / 2)
    low = np.max(distances - kolmogorov_quantile * scales, initial=0)
    return make_estimate(distances.max(), low, min(high, 1))


def _compute_cdfs(
    scores: np.ndarray, codes: np.ndarray, weights: np.ndarray | None, max_threshold_count: int
) -> np.ndarray:
    """Return each group's cumulative distribution function, (groups, thresholds)."""
    distinct, ranks = np.unique(scores, return_inverse=True)
    threshold_count = min(len(distinct), max_threshold_count)
    cells = (codes + 1) * threshold_count + ranks * threshold_count // len(distinct)
    counts = np.bincount(cells, weights, (codes.max() + 2) * threshold_count)
    cumulative = counts.reshape(-1, threshold_count)[1:].cumsum(axis=1)
    return cumulative / cumulative[:, -1:]
