"""The rates at which groups are predicted each class, and the largest gap in any of them."""

from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from evenhand.core.data.frequencies import get_cell_sizes, is_weighted, select_person_codes
from evenhand.core.metrics.cluster_robust import ClusteredRate, count_clustered_rate
from evenhand.core.metrics.intervals import (
    Estimate,
    compute_critical_tails,
    compute_critical_values,
    compute_difference_bounds,
    compute_wilson_interval,
    make_estimate,
)
from evenhand.core.metrics.rates import list_pairs


def count_class_rates(
    decisions: np.ndarray,
    class_count: int,
    groups: np.ndarray,
    group_count: int,
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> ClusteredRate:
    """Count the (classes, groups) rows with each class index. Group -1 is ignored."""
    if select_person_codes(entities) is None and not is_weighted(entities, weights):
        cells = (groups.astype(np.intp) + 1) * class_count + decisions
        counts = np.bincount(cells, get_cell_sizes(entities), (group_count + 1) * class_count)
        counts = counts.astype(np.int64).reshape(-1, class_count)[1:].T
        return ClusteredRate(counts, counts.sum(0), np.ones(counts.shape))
    rates = [
        count_clustered_rate(decisions == index, groups, group_count, entities, weights)
        for index in range(class_count)
    ]
    return ClusteredRate(
        np.array([rate.positive_count for rate in rates]),
        rates[0].row_count,
        np.array([rate.design_effect for rate in rates if isinstance(rate, ClusteredRate)]),
    )


def select_classes(rate: ClusteredRate, index: int | list[int]) -> ClusteredRate:
    """Return the rates of the classes at `index`. An integer removes the axis of the classes."""
    return ClusteredRate(rate.positive_count[index], rate.row_count, rate.design_effect[index])


def estimate_class_gap(
    rates: Sequence[ClusteredRate], reference: int | None = None
) -> Estimate | None:
    """Return the largest difference in any (classes, groups) rate, over pairs or from `reference`.

    Return None if no pair has rows. The lower bound divides its error among so many comparisons
    that Wilson's tails are too short for a rare class, so it uses Clopper and Pearson's.
    """
    compared = []
    for rate in rates:
        first, second = list_pairs(len(rate.row_count), reference)
        if (has_rows := (rate.row_count[first] > 0) & (rate.row_count[second] > 0)).any():
            compared.append((rate, (first[has_rows], second[has_rows])))
    if not compared:
        return None
    count = sum(len(rate.positive_count) * len(pairs[0]) for rate, pairs in compared)
    fair_tail, unfair_z = compute_critical_tails(count)[0], compute_critical_values(count)[1]
    bounds = [
        compute_difference_bounds(
            rate.value,
            _compute_exact_interval(rate, fair_tail),
            compute_wilson_interval(rate, unfair_z),
            pairs,
        )
        for rate, pairs in compared
    ]
    return make_estimate(*np.max(bounds, axis=0))


def _compute_exact_interval(rate: ClusteredRate, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """Return Clopper and Pearson's interval, on the counts divided by the design effect."""
    positives = rate.positive_count / rate.design_effect
    negatives = (rate.row_count - rate.positive_count) / rate.design_effect
    return (
        np.where(positives > 0, betaincinv(positives, negatives + 1, tail), 0),
        np.where(negatives > 0, 1 - betaincinv(negatives, positives + 1, tail), 1),
    )
