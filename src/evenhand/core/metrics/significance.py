"""Two-sided tests of the difference between two groups, computed from counts and sums."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from evenhand.core.data.entities import compute_effective_sizes
from evenhand.core.metrics.cluster_robust import ClusteredRate
from evenhand.core.metrics.rates import GroupRate


def get_design_effect(rate: GroupRate) -> np.ndarray:
    """Return each group's variance over that of independent, unweighted rows."""
    return rate.design_effect if isinstance(rate, ClusteredRate) else np.ones(len(rate.row_count))


def compute_rate_p_value(rate: GroupRate, group: int, reference: int) -> float:
    """Return the p-value of Fisher's exact test that `group` and `reference` have equal rates.

    Counts of weighted or clustered rows are first divided by their design effect (Rao and Scott).
    """
    from scipy.stats import fisher_exact

    rate = rate.take(np.array([group, reference]))
    counts = np.array([rate.positive_count, rate.row_count - rate.positive_count])
    return float(fisher_exact(np.rint(counts / get_design_effect(rate)).astype(np.int64)).pvalue)


def adjust_p_values(p_values: Sequence[float], test_count: int) -> np.ndarray:
    """Return Holm's adjusted `p_values`, which are among `test_count` possible tests."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.take(p_values, order) * (test_count - np.arange(len(order)))
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)]


@dataclass(frozen=True)
class ScoreMoments:
    """By group: the mean score, its variance without Bessel's correction, and Kish's size."""

    mean: np.ndarray
    variance: np.ndarray
    size: np.ndarray

    def compute_deviation(self, group: int) -> float:
        """Return the standard deviation of `group`, with Bessel's correction."""
        size = self.size[group]
        return float(np.sqrt(self.variance[group] * size / (size - 1))) if size > 1 else 0.0

    def compute_p_value(self, group: int, reference: int) -> float | None:
        """Return the p-value of the pooled t-test, or None if no variance can be estimated."""
        pair = [group, reference]
        sizes, degrees_of_freedom = self.size[pair], self.size[pair].sum() - 2
        squares = np.sum(sizes * self.variance[pair])
        if degrees_of_freedom <= 0 or not squares:
            return None
        error = np.sqrt(squares / degrees_of_freedom * np.sum(1 / sizes))
        statistic = abs(self.mean[group] - self.mean[reference]) / error
        return float(2 * stdtr(degrees_of_freedom, -statistic))


def compute_score_moments(
    scores: np.ndarray,
    groups: np.ndarray,
    group_count: int,
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> ScoreMoments:
    """Return the moments of `scores` in each group. Group -1 is ignored."""
    is_counted = groups >= 0
    codes, values = groups[is_counted], scores[is_counted]
    row_weights = np.ones(len(codes)) if weights is None else weights[is_counted]
    totals = np.bincount(codes, row_weights, group_count)
    totals = np.where(totals, totals, 1)
    mean = np.bincount(codes, row_weights * values, group_count) / totals
    variance = np.bincount(codes, row_weights * (values - mean[codes]) ** 2, group_count) / totals
    sizes = compute_effective_sizes(groups, entities, group_count, weights)
    return ScoreMoments(mean, variance, sizes)
