"""Frequencies: a form of `entities` in which one row is a cell of many people with equal values.

It is a structured array with the `count` of people in each cell. The `weights` beside it are each
cell's total weight, so every weighted mean is right without it; counts and variances need it.
"""

import numpy as np

_UNWEIGHTED = np.dtype([("count", np.int64)])
_WEIGHTED = np.dtype([("count", np.int64), ("2", np.float64), ("3", np.float64)])


def make_frequencies(counts: np.ndarray, power_sums: np.ndarray | None = None) -> np.ndarray:
    """Return frequencies. `power_sums` (3, cells) are the sums of the weights to the powers 1-3."""
    frequencies = np.empty(len(counts), _UNWEIGHTED if power_sums is None else _WEIGHTED)
    frequencies["count"] = counts
    if power_sums is not None:
        totals = np.where(power_sums[0] > 0, power_sums[0], 1)
        frequencies["2"], frequencies["3"] = power_sums[1] / totals**2, power_sums[2] / totals**3
    return frequencies


def select_frequencies(entities: np.ndarray | None) -> np.ndarray | None:
    """Return `entities` if they are frequencies. With the result, a count of people is of rows."""
    return entities if entities is not None and entities.dtype.names else None


def select_person_codes(entities: np.ndarray | None) -> np.ndarray | None:
    """Return `entities` if they are a code per person, and None if no person repeats."""
    return None if entities is None or entities.dtype.names else entities


def get_cell_sizes(entities: np.ndarray | None) -> np.ndarray | None:
    """Return the number of rows in each cell, or None unless `entities` are frequencies."""
    frequencies = select_frequencies(entities)
    return None if frequencies is None else frequencies["count"]


def count_table_rows(row_mask: np.ndarray, entities: np.ndarray | None) -> int:
    """Return the number of rows of the original table that `row_mask` selects."""
    sizes = get_cell_sizes(entities)
    return int(np.count_nonzero(row_mask) if sizes is None else sizes[row_mask].sum())


def compute_concentrations(entities: np.ndarray | None, power: int = 2) -> np.ndarray | int:
    """Return sum(w ** power) / sum(w) ** power over the weights w in each cell; 1 without cells.

    It turns a power of a cell's influence into the sum of that power over the cell's rows.
    """
    if (frequencies := select_frequencies(entities)) is None:
        return 1
    if frequencies.dtype == _WEIGHTED:
        return frequencies[str(power)]
    return frequencies["count"].astype(float) ** (1 - power)


def is_weighted(entities: np.ndarray | None, weights: np.ndarray | None) -> bool:
    """Return whether the rows of the original table have weights."""
    return weights is not None and (entities is None or entities.dtype != _UNWEIGHTED)
