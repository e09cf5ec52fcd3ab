"""Each group's mean and quantiles of a number, and the largest gap between the means."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from evenhand.core.data.entities import take_entities
from evenhand.core.data.frequencies import (
    compute_concentrations,
    get_cell_sizes,
    select_person_codes,
)
from evenhand.core.metrics.cluster_robust import encode_pairs
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, count_people
from evenhand.core.metrics.intervals import (
    ERROR_RATE,
    Estimate,
    compute_critical_tails,
    compute_difference_bounds,
    make_estimate,
)
from evenhand.core.metrics.rates import list_pairs

MIN_SKEW = 1e-6  # Hall's transformation divides by it.
# A small group can lack the rare values of a skewed variable, so a group of n people is given at
# least this number over n, up to 1, times the pooled variance.
VARIANCE_FLOOR_SIZE = 15


@dataclass(frozen=True)
class GroupMeans:
    """Arrays of shape (groups,). `value` is NaN for a group without rows."""

    value: np.ndarray
    standard_error: np.ndarray
    skewness: np.ndarray  # of the mean, not of one row
    degrees_of_freedom: np.ndarray

    def compute_interval(self, tail: float) -> tuple[np.ndarray, np.ndarray]:
        """Return Student's interval, lengthened on the skewed side by Hall's transformation."""
        quantile = stdtrit(self.degrees_of_freedom, 1 - tail)
        skew = np.maximum(np.abs(self.skewness) / 3, MIN_SKEW)
        lengthened = np.maximum(
            (1 - np.cbrt(1 - 3 * skew * (quantile + skew / 2))) / skew, quantile
        )
        below = np.where(self.skewness < 0, lengthened, quantile)
        above = np.where(self.skewness > 0, lengthened, quantile)
        return self.value - below * self.standard_error, self.value + above * self.standard_error

    def list_estimates(self) -> list[Estimate | None]:
        intervals = zip(self.value, *self.compute_interval(ERROR_RATE / 2), strict=True)
        return [make_estimate(*interval) for interval in intervals]


def measure_group_means(
    values: np.ndarray,
    groups: np.ndarray,
    group_count: int,
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> GroupMeans:
    """Return the means, with errors that are summed by person (CR2). Group -1 is ignored."""
    rows = np.flatnonzero(groups >= 0)
    values, groups = values[rows], groups[rows].astype(np.intp)
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    totals = np.bincount(groups, weights, group_count)
    fractions = weights / totals[groups]
    means = np.where(totals > 0, np.bincount(groups, fractions * values, group_count), np.nan)
    influences = fractions * (values - means[groups])
    entities = take_entities(entities, rows)
    if (person_codes := select_person_codes(entities)) is not None:
        people = encode_pairs(groups, person_codes)
        influences, fractions = np.bincount(people, influences), np.bincount(people, fractions)
        groups = groups[np.unique(people, return_index=True)[1]]
    second, third = (compute_concentrations(entities, power) for power in (2, 3))
    squares = influences**2 / (1 - fractions * second).clip(np.finfo(float).eps)
    errors = np.sqrt(np.bincount(groups, squares * second, group_count))
    cubes = np.bincount(groups, squares * influences * third, group_count)
    concentration = np.bincount(groups, fractions**2 * second, group_count)
    effective_sizes = 1 / np.where(concentration > 0, concentration, 1)
    skewness = cubes / np.where(errors > 0, errors, 1) ** 3
    pooled_variance = np.sum((errors * effective_sizes) ** 2) / max(effective_sizes.sum(), 1)
    floors = pooled_variance * (VARIANCE_FLOOR_SIZE / effective_sizes).clip(max=1) / effective_sizes
    return GroupMeans(
        means, np.maximum(errors, np.sqrt(floors)), skewness, (effective_sizes - 1).clip(1)
    )


def estimate_mean_gap(means: GroupMeans, reference: int | None = None) -> Estimate | None:
    """Return the largest difference between two groups, or from `reference`; None without one."""
    first, second = list_pairs(len(means.value), reference)
    if not (has_rows := ~np.isnan(means.value[first] - means.value[second])).any():
        return None
    fair, unfair = map(means.compute_interval, compute_critical_tails(int(has_rows.sum())))
    pairs = first[has_rows], second[has_rows]
    return make_estimate(*compute_difference_bounds(means.value, fair, unfair, pairs))


def compute_pooled_quantiles(
    values: np.ndarray,
    levels: tuple[float, ...],
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> list[float]:
    """Return the quantiles at `levels`, each as the mean over the five or more nearest people."""
    order = np.argsort(values, kind="stable")
    cumulative = np.cumsum(np.ones(len(values)) if weights is None else weights[order])
    quantiles, cell_sizes = [], get_cell_sizes(entities)
    for rank in cumulative.searchsorted(np.array(levels) * cumulative[-1]):
        size = MIN_REPORTABLE_GROUP_SIZE if cell_sizes is None else 1
        while True:
            rows = order[max(min(rank - size // 2, len(order) - size), 0) :][:size]
            people_count = count_people(np.ones(len(rows), bool), take_entities(entities, rows))
            if people_count >= MIN_REPORTABLE_GROUP_SIZE or size >= len(order):
                break
            size = 2 * size + 1
        quantiles.append(float(np.average(values[rows], weights=take_entities(cell_sizes, rows))))
    return sorted(quantiles)
