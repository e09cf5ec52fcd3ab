"""95% intervals for rates, and for the gaps and ratios between any number of groups.

A gap is a maximum over pairs of groups, so its bootstrap is biased near zero. Instead each pair
has its own interval, and the gap's bounds are the extremes of the pairs' bounds.
"""

from itertools import chain
from statistics import NormalDist
from typing import TypedDict

import numpy as np

from evenhand.core.data.frequencies import compute_concentrations, select_person_codes
from evenhand.core.metrics.cluster_robust import ClusteredRate, compute_clustered_half_width
from evenhand.core.metrics.rates import GroupRate, compute_max_gap, compute_min_ratio

ERROR_RATE = 0.05
MAX_UNFAIR_TAIL = 0.9 * ERROR_RATE
Z_95 = NormalDist().inv_cdf(1 - ERROR_RATE / 2)


class Estimate(TypedDict):
    """A point value with its 95% interval, as in metrics.json."""

    value: float
    low: float
    high: float


def make_estimate(value: float | np.ndarray, low: float, high: float) -> Estimate | None:
    """Return `value` with an interval widened to contain it, or None if `value` is NaN."""
    point = float(value)
    if np.isnan(point):
        return None
    return {"value": point, "low": min(float(low), point), "high": max(float(high), point)}


def compute_wilson_interval(rate: GroupRate, z: float = Z_95) -> tuple[np.ndarray, np.ndarray]:
    """Return Wilson's score interval, which is valid at rates of 0 and 1.

    The counts of a `ClusteredRate` are divided by its design effect.
    """
    design_effect = rate.design_effect if isinstance(rate, ClusteredRate) else 1
    positives, total = rate.positive_count / design_effect, rate.row_count / design_effect
    centre = (positives + z**2 / 2) / (total + z**2)
    half_width = z * np.sqrt(positives * (1 - rate.value) + z**2 / 4) / (total + z**2)
    return (
        np.where(positives == 0, 0, centre - half_width),
        np.where(positives == total, 1, centre + half_width),
    )


def estimate_rate(rate: GroupRate, group: int) -> Estimate | None:
    """Return the rate of the group at index `group`, or None if it has no rows."""
    rate = rate.take(np.array(group))
    low, high = compute_wilson_interval(rate)
    return make_estimate(rate.value, float(low), float(high))


def list_rate_estimates(rate: GroupRate) -> list[Estimate | None]:
    """Return `estimate_rate` for every group."""
    intervals = zip(rate.value, *compute_wilson_interval(rate), strict=True)
    return [make_estimate(*interval) for interval in intervals]


def estimate_mean(
    values: np.ndarray,
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> Estimate | None:
    """Return the mean over rows of at least two people, with its interval clipped to `bounds`.

    The interval is cluster-robust if `entities` has a code per person.
    """
    mean = np.average(values, weights=weights)
    fractions = (
        np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    )
    influences = fractions * (values - mean)
    if (people := select_person_codes(entities)) is None:
        concentrations = compute_concentrations(entities)
        # Bessel's correction, at Kish's effective size.
        correction = 1 / max(1 - np.sum(fractions**2 * concentrations), np.finfo(float).eps)
        half_width = Z_95 * np.sqrt(correction * np.sum(influences**2 * concentrations))
    else:
        strata = np.zeros(len(values), np.intp)
        half_width = compute_clustered_half_width(influences, strata, people, ERROR_RATE)
    return make_estimate(mean, max(mean - half_width, bounds[0]), min(mean + half_width, bounds[1]))


def compute_critical_tails(pair_count: int) -> tuple[float, float]:
    """Return the error rates of the fair bound of an interval and of its unfair bound.

    Any pair can overstate a gap, so the fair bound divides 2.5% among all pairs (Bonferroni).
    The gap is understated only if the pair with the largest true gap is, so the unfair bound needs
    no correction, and uses the remainder of that pair's 5%, up to 4.5%.
    """
    fair_tail = ERROR_RATE / 2 / pair_count
    return fair_tail, min(ERROR_RATE - fair_tail, MAX_UNFAIR_TAIL)


def compute_critical_values(pair_count: int) -> tuple[float, float]:
    """Return the z values of `compute_critical_tails`."""
    fair_tail, unfair_tail = compute_critical_tails(pair_count)
    return NormalDist().inv_cdf(1 - fair_tail), NormalDist().inv_cdf(1 - unfair_tail)


def compute_difference_bounds(
    values: np.ndarray,
    fair_interval: tuple[np.ndarray, np.ndarray],
    unfair_interval: tuple[np.ndarray, np.ndarray],
    pairs: tuple[np.ndarray, np.ndarray],
) -> tuple[float, float, float]:
    """Return the largest difference of `values` (..., groups) over `pairs`, and its two bounds.

    Each bound combines the groups' own intervals at its error rate (MOVER).
    """
    first, second = np.concatenate(pairs), np.concatenate(pairs[::-1])
    differences = values[..., first] - values[..., second]
    low, high = fair_interval
    lows = differences - np.hypot((values - low)[..., first], (high - values)[..., second])
    low, high = unfair_interval
    highs = differences + np.hypot((high - values)[..., first], (values - low)[..., second])
    return differences.max(), lows.max(initial=0), highs.max()


def estimate_gap(*rates: GroupRate, reference: int | None = None) -> Estimate | None:
    """Return the largest difference in any of `rates` between two groups, or from `reference`.

    Return None if fewer than two groups have one of them, or `reference` does not.
    """
    if reference is not None:
        pairs = [
            [rate.take(np.array([group, reference])) for group in _list_others(rate, reference)]
            for rate in rates
        ]
        return estimate_gap(*chain.from_iterable(pairs)) if all(pairs) else None
    value = np.max([compute_max_gap(rate) for rate in rates])
    if np.isnan(value):
        return None
    fair_z, _ = compute_critical_values(sum(map(_count_pairs, rates)))
    low = max(0.0, *(np.nanmax(_compute_difference_lower_bounds(rate, fair_z)) for rate in rates))
    return make_estimate(value, low, max(map(_compute_gap_upper_bound, rates)))


def estimate_ratio(*rates: GroupRate, reference: int | None = None) -> Estimate | None:
    """Return the smallest ratio in any of `rates` between two groups, or to `reference`, up to 1.

    Return None if fewer than two groups have one of them, or every denominator is 0.
    """
    if reference is not None:
        ratios = [_compute_reference_ratios(rate, reference) for rate in rates]
        if not all(ratios):
            return None
        return make_estimate(
            *np.min([row for each in ratios for row in each.values()], 0).clip(max=1)
        )
    value = np.min([compute_min_ratio(rate) for rate in rates])
    if np.isnan(value):
        return None
    fair_z, _ = compute_critical_values(sum(map(_count_pairs, rates)))
    # A ratio's upper bound is the reciprocal of the inverse ratio's lower bound.
    high = 1 / max(1.0, *(np.nanmax(_compute_ratio_lower_bounds(rate, fair_z)) for rate in rates))
    return make_estimate(value, min(map(_compute_min_ratio_lower_bound, rates)), high)


def estimate_group_ratios(rate: GroupRate, reference: int | None = None) -> list[Estimate | None]:
    """Return each group's rate over that of `reference`, which can exceed 1, or over the highest.

    The interval for the highest allows for any group being it.
    """
    ratios: list[Estimate | None] = [None] * len(rate.row_count)
    if reference is not None:
        for code, bounds in _compute_reference_ratios(rate, reference).items():
            ratios[code], ratios[reference] = make_estimate(*bounds), make_estimate(1, 1, 1)
        return ratios
    if np.isnan(compute_min_ratio(rate)):
        return ratios
    present = np.flatnonzero(rate.row_count)
    fair_z, unfair_z = compute_critical_values(len(present) - 1)
    values = rate.value[present] / rate.value[present].max()
    lows = np.nanmin(_compute_ratio_lower_bounds(rate, unfair_z), axis=1)
    highs = 1 / np.nanmax(_compute_ratio_lower_bounds(rate, fair_z), axis=0, initial=1)
    for group, value, low, high in zip(present, values, lows, highs, strict=True):
        ratios[group] = make_estimate(value, low, high)
    return ratios


def _list_others(rate: GroupRate, reference: int) -> list[int]:
    """Return the groups that can be compared with `reference`: none if it has no rows."""
    present = np.flatnonzero(rate.row_count).tolist()
    return [group for group in present if group != reference] if reference in present else []


def _compute_reference_ratios(
    rate: GroupRate, reference: int
) -> dict[int, tuple[float, float, float]]:
    """Return the ratio to `reference`, and its lower and upper bound, of each other group."""
    others = _list_others(rate, reference)
    if not others or not rate.positive_count[reference]:
        return {}
    rate = rate.take(np.array([reference, *others]))
    fair_z, unfair_z = compute_critical_values(len(others))
    values = rate.value[1:] / rate.value[0]
    lows = _compute_ratio_lower_bounds(rate, unfair_z)[1:, 0]
    highs = 1 / _compute_ratio_lower_bounds(rate, fair_z)[0, 1:]
    return dict(zip(others, zip(values, lows, highs, strict=True), strict=True))


def _count_pairs(rate: GroupRate) -> int:
    group_count = int(np.count_nonzero(rate.row_count))
    return group_count * (group_count - 1) // 2


def _compute_gap_upper_bound(rate: GroupRate) -> float:
    _, unfair_z = compute_critical_values(_count_pairs(rate))
    return -np.nanmin(_compute_difference_lower_bounds(rate, unfair_z))


def _compute_min_ratio_lower_bound(rate: GroupRate) -> float:
    _, unfair_z = compute_critical_values(_count_pairs(rate))
    return np.nanmin(_compute_ratio_lower_bounds(rate, unfair_z))


def _compute_difference_lower_bounds(rate: GroupRate, z: float) -> np.ndarray:
    """Return (groups, groups) lower bounds of row minus column (Newcombe's hybrid score method)."""
    rate = rate.take(np.flatnonzero(rate.row_count))
    value, (low, high) = rate.value, compute_wilson_interval(rate, z)
    return _mask_diagonal(value[:, None] - value - np.hypot((value - low)[:, None], high - value))


def _compute_ratio_lower_bounds(rate: GroupRate, z: float) -> np.ndarray:
    """Return (groups, groups) lower bounds of row over column, from Wilson's bounds (MOVER-R)."""
    rate = rate.take(np.flatnonzero(rate.row_count))
    value, (low, high) = rate.value, compute_wilson_interval(rate, z)
    product = np.outer(value, value)
    numerator = (low * (2 * value - low))[:, None]
    # This form of the quadratic's root has no pole where `high` is twice `value`.
    discriminant = np.maximum(product**2 - numerator * high * (2 * value - high), 0)
    denominator = product + np.sqrt(discriminant)
    return _mask_diagonal(numerator / np.where(denominator > 0, denominator, np.inf))


def _mask_diagonal(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.eye(len(matrix), dtype=bool), np.nan, matrix)
