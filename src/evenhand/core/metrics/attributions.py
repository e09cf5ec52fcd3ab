"""Group importances and the distances between them. Every function keeps leading axes."""

from math import prod

import numpy as np
from scipy.sparse import csc_array

from evenhand.core.metrics.rates import list_pairs


def compute_group_means(
    values: np.ndarray, groups: np.ndarray, group_count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the (..., groups, columns) means of (..., rows, columns) `values`.

    Those of absolute attributions are FI (Wang and Wu, section III-B), whose sum would grow with a
    group's size. A group with no rows has NaN, and rows of group -1 are ignored.
    """
    row_count, rows_first = len(groups), np.moveaxis(values, -2, 0)
    weights = np.ones(row_count) if weights is None else weights
    # One pass over the rows, however many groups there are. Index 0 collects group -1.
    membership = csc_array(
        (weights, groups + 1, np.arange(row_count + 1)), (group_count + 1, row_count)
    )
    sums = membership @ rows_first.reshape(row_count, prod(rows_first.shape[1:]))
    counts = np.bincount(groups + 1, weights, minlength=group_count + 1)[:, None]
    means = (sums / np.where(counts, counts, np.nan))[1:]
    return np.moveaxis(means.reshape(group_count, *rows_first.shape[1:]), 0, -2)


def compute_delta_fi(importances: np.ndarray, reference: int | None = None) -> np.ndarray:
    """Return the maximum of ΔFI (Wang and Wu, Eq. 3) over pairs of groups, as in their Eq. 2.

    With the index of a `reference` group, only the pairs that include it count.
    """
    return _reduce_max(_compute_pair_distances(importances, reference))


def compute_explanation_gap(importances: np.ndarray, reference: int | None = None) -> np.ndarray:
    """Return the largest ΔFI over its pair's mean total importance, which is scale-invariant."""
    first, second = list_pairs(importances.shape[-2], reference)
    totals = importances.sum(-1)
    scale = (totals[..., first] + totals[..., second]) / 2
    distances = _compute_pair_distances(importances, reference)
    return _reduce_max(distances / np.where(scale > 0, scale, np.nan))


def _compute_pair_distances(importances: np.ndarray, reference: int | None) -> np.ndarray:
    first, second = list_pairs(importances.shape[-2], reference)
    return np.abs(importances[..., first, :] - importances[..., second, :]).sum(-1)


def _reduce_max(pair_values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(pair_values, axis=-1, initial=np.nan)
