"""Which values are missing, and how many per row are expected given the training table."""

from collections.abc import Iterable, Sequence

import numpy as np

from evenhand.core.columns.arrays import Categories
from evenhand.core.utils.text import MISSING_VALUE_MARKERS

# A number of missing values is expected if a training row has at least that many with a higher
# probability than this.
MIN_TAIL_PROBABILITY = 1e-4
# A count that independence does not explain must be observed in this fraction of the training
# rows, clipped to these row counts. Fewer rows are too few to fit a model of such rows.
_MIN_OBSERVED_FRACTION = 0.05
_OBSERVED_ROW_LIMITS = (5, 100)
# In a category column these are answers, as in `collateral: none`.
MISSING_MARKERS = MISSING_VALUE_MARKERS - {"none", "nil"}


def find_missing_values(values: np.ndarray | Categories) -> np.ndarray:
    """Return the mask of missing values, including categories such as `?`."""
    if not isinstance(values, Categories):
        return np.isnan(values)
    if MISSING_MARKERS.isdisjoint(map(str.casefold, values.values)):
        return values.codes < 0
    is_marker = [value.casefold() in MISSING_MARKERS for value in values.values]
    return np.array([*is_marker, True])[values.codes]


def compute_independent_count(missing_rates: Iterable[float]) -> int:
    """Return the largest expected missing count if columns are missing independently."""
    probabilities = np.ones(1)
    for rate in missing_rates:
        probabilities = np.convolve(probabilities, [1 - rate, rate])
    return int(np.count_nonzero(probabilities[:0:-1].cumsum() > MIN_TAIL_PROBABILITY))


def compute_expected_missing_count(missing_masks: Sequence[np.ndarray]) -> int:
    """Return the largest expected missing count of a table with these masks, one per column.

    A row with no value at all is never scored, so it is not counted as an observation.
    """
    row_count = max(len(missing_masks[0]), 1)
    missing_counts = np.sum(missing_masks, axis=0)
    # By count from the highest down to 1, the number of rows with at least that many missing.
    observed = np.bincount(missing_counts[missing_counts < len(missing_masks)])[:0:-1].cumsum()
    min_observed = np.clip(_MIN_OBSERVED_FRACTION * row_count, *_OBSERVED_ROW_LIMITS)
    is_expected = (observed >= min_observed) & (observed > MIN_TAIL_PROBABILITY * row_count)
    rates = [np.count_nonzero(mask) / row_count for mask in missing_masks]
    return max(int(np.count_nonzero(is_expected)), compute_independent_count(rates))
