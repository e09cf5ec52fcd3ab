"""Score tests of whether the ratio of two groups' rates is the same in every period.

Under the null hypothesis the rates may move, as long as their ratio does not (Gart, 1985).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

# Cochran's rule: adjacent periods are pooled until each cell of their table expects this many.
MIN_EXPECTED_COUNT = 5


class RatioDrift(NamedTuple):
    slope: float  # the change of the ratio's logarithm per period
    slope_error: float
    trend_p_value: float  # against a steady change
    change_p_value: float  # against any difference between periods


def measure_ratio_drift(
    positives: np.ndarray, totals: np.ndarray, times: np.ndarray
) -> RatioDrift | None:
    """Return the drift of the first group's rate over the second's, or None for too few rows.

    `positives` and `totals` are effective counts of shape (2, periods); `times` is (periods,).
    """
    is_shared = (totals > 0).all(axis=0)
    positives, totals, times = positives[:, is_shared], totals[:, is_shared], times[is_shared]
    if not len(times) or len(starts := _find_block_starts(positives, totals)) < 2:
        return None
    # The harmonic sizes weight the periods alike for both groups, so that pooling cannot confound.
    sizes = totals.prod(axis=0) / totals.sum(axis=0)
    fractions = sizes / np.repeat(
        np.add.reduceat(sizes, starts), np.diff(starts, append=len(times))
    )
    rates = np.add.reduceat(fractions * positives / totals, starts, axis=1)
    totals = 1 / np.add.reduceat(fractions**2 / totals, starts, axis=1)
    times = np.add.reduceat(fractions * times, starts)

    ratio = np.divide(*(rates @ np.add.reduceat(sizes, starts)))  # Mantel and Haenszel's.
    expected = np.outer([ratio, 1], _fit_reference_rates(rates, totals, ratio))
    variances = np.array([1, ratio**2]) @ (expected * (1 - expected) / totals)
    # Each block's error of the log ratio, and its precision.
    errors = (rates[0] - ratio * rates[1]) / expected[0]
    precisions = expected[0] ** 2 / np.maximum(variances, 1e-12)
    errors -= np.average(errors, weights=precisions)
    times -= np.average(times, weights=precisions)
    information = precisions @ times**2
    slope = (precisions * times) @ errors / information
    return RatioDrift(
        slope=float(slope),
        slope_error=float(information**-0.5),
        trend_p_value=float(chdtrc(1, slope**2 * information)),
        change_p_value=float(chdtrc(len(starts) - 1, precisions @ errors**2)),
    )


def _find_block_starts(positives: np.ndarray, totals: np.ndarray) -> list[int]:
    """Return the first period of each block. Periods left at the end join the last block."""
    rates = positives.sum(axis=1) / totals.sum(axis=1)
    # A group that is always selected, as at the top of a cut-off, needs no unselected rows.
    rarer_rates = np.where(1 - rates < (1 - rates).max() / 10, rates, np.minimum(rates, 1 - rates))
    if (rates == 1).all():
        return []
    starts, expected = [0], np.zeros(2)
    for period, counts in enumerate(totals.T):
        expected += counts * rarer_rates
        if expected.min() >= MIN_EXPECTED_COUNT and positives[:, starts[-1] : period + 1].any():
            starts.append(period + 1)
            expected[:] = 0
    return starts[:-1]


def _fit_reference_rates(rates: np.ndarray, totals: np.ndarray, ratio: float) -> np.ndarray:
    """Return the second group's maximum-likelihood rates given `ratio` (Miettinen and Nurminen)."""
    positives = rates * totals
    quadratic, constant = ratio * totals.sum(axis=0), positives.sum(axis=0)
    linear = ratio * (totals[0] + positives[1]) + totals[1] + positives[0]
    return 2 * constant / (linear + np.sqrt((linear**2 - 4 * quadratic * constant).clip(0)))
