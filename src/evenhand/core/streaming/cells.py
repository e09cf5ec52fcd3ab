"""Reduce rows to cells: the distinct combinations of some codes and some binned numbers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from evenhand.core.data.frequencies import make_frequencies
from evenhand.core.exceptions import InputError

TARGET_CELL_COUNT, MAX_CELL_COUNT = 400_000, 2_000_000
MIN_BIN_COUNT, MAX_BIN_COUNT = 64, 8192
_WEIGHT_COLUMNS = ["weight", "squared_weight", "cubed_weight"]


class NotStreamableError(InputError):
    """The figures need the rows themselves. The message is the cause, as a clause."""


class Cells(NamedTuple):
    """Arrays with an entry per cell. A code is -1, and a number NaN, where it is missing."""

    codes: list[np.ndarray]
    numbers: list[np.ndarray]
    weights: np.ndarray
    frequencies: np.ndarray
    # The largest fraction of the rows that are in one bin of the first number and are not equal.
    resolution: float


@dataclass(frozen=True)
class CellGrid:
    """The number of values of each code, and the sorted lower bin edges of each number."""

    code_counts: Sequence[int]
    edges: Sequence[np.ndarray] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """Each axis also has the missing value. The last is whether the weight is above 0."""
        return (*(count + 1 for count in (*self.code_counts, *map(len, self.edges))), 2)

    def make_keys(
        self, indices: Sequence[np.ndarray], is_used: np.ndarray | bool = True
    ) -> np.ndarray:
        """Return one integer for each row's codes and bins."""
        axes = [*(index.astype(np.intp) + 1 for index in indices), np.asarray(is_used)]
        return np.ravel_multi_index(tuple(axes), self.shape)

    def count_rows(
        self, codes: Sequence[np.ndarray], numbers: Sequence[np.ndarray], weights: np.ndarray | None
    ) -> pd.DataFrame:
        """Return the sums over each occupied cell, which `sum_tables` adds over batches."""
        indices, offsets = list(codes), []
        for values, edges in zip(numbers, self.edges, strict=True):
            is_missing = np.isnan(values)
            bins = edges.searchsorted(values, "right").clip(1) - 1
            indices.append(np.where(is_missing, -1, bins))
            # An offset, unlike the value, sums to exactly 0 in a bin of equal values.
            offsets.append(np.where(is_missing, 0, values - edges[bins]))
        cells, keys = pd.factorize(
            self.make_keys(indices, True if weights is None else weights > 0)
        )
        sums: dict[str, np.ndarray] = {"count": np.bincount(cells)}
        if weights is not None:
            squares = weights * weights
            powers = zip(_WEIGHT_COLUMNS, (weights, squares, squares * weights), strict=True)
            sums |= {name: np.bincount(cells, values) for name, values in powers}
        for axis, values in enumerate(offsets):
            sums[f"offset_{axis}"] = np.bincount(
                cells, values * (1 if weights is None else weights)
            )
        return pd.DataFrame(sums, index=keys)

    def decode_cells(self, sums: pd.DataFrame) -> Cells:
        """Return the cells of `sums`, in which a number is its mean over the cell.

        The first number is its mean over the bin, so that the rows of a bin are tied in rank.
        """
        sums = sums.sort_index()
        *indices, _ = (index - 1 for index in np.unravel_index(sums.index, self.shape))
        codes, bins_by_axis = indices[: len(self.code_counts)], indices[len(self.code_counts) :]
        counts, power_sums = sums["count"].to_numpy(), None
        if "weight" in sums:
            power_sums = sums[_WEIGHT_COLUMNS].to_numpy().T
        weights = counts.astype(float) if power_sums is None else power_sums[0]
        numbers, resolution = [], 0.0
        for axis, (bins, edges) in enumerate(zip(bins_by_axis, self.edges, strict=True)):
            offsets, totals = sums[f"offset_{axis}"].to_numpy(), weights
            if axis == 0:
                offsets, totals = (np.bincount(bins + 1, x)[bins + 1] for x in (offsets, totals))
                resolution = float(np.max(totals[offsets != 0], initial=0) / (weights.sum() or 1))
            values = edges[bins] + offsets / np.where(totals > 0, totals, 1)
            upper_bounds = np.nextafter(np.append(edges[1:], np.inf), -np.inf)
            numbers.append(np.where(bins < 0, np.nan, np.minimum(values, upper_bounds[bins])))
        return Cells(codes, numbers, weights, make_frequencies(counts, power_sums), resolution)


def sum_tables(tables: Iterable[pd.DataFrame], subject: str = "the columns have") -> pd.DataFrame:
    """Return the sum of `tables` by index, in order of first appearance.

    Raise NotStreamableError, which starts with `subject`, beyond `MAX_CELL_COUNT` rows.
    """

    def add_pending() -> pd.DataFrame:
        total = pd.concat(pending).groupby(level=0, sort=False).sum()
        if len(total) > MAX_CELL_COUNT:
            raise NotStreamableError(
                f"{subject} over {MAX_CELL_COUNT:,} distinct values or combinations of values"
            )
        return total

    pending: list[pd.DataFrame] = []
    for table in tables:
        pending.append(table)
        if len(pending) > 100 or sum(map(len, pending[1:])) > TARGET_CELL_COUNT:
            pending = [add_pending()]
    return add_pending()


def choose_bin_count(combination_count: int) -> int:
    """Return the number of bins that gives about `TARGET_CELL_COUNT` cells."""
    return min(max(TARGET_CELL_COUNT // max(combination_count, 1), MIN_BIN_COUNT), MAX_BIN_COUNT)


def choose_edges(
    sample: np.ndarray, bin_count: int, exact_values: Iterable[float] = ()
) -> np.ndarray:
    """Return lower bin edges for numbers like `sample`. Each of `exact_values` has its own bin.

    Half of the edges are quantiles, which keep ranks. The others minimise the squared error, by
    following the cube root of the density (Panter and Dite), which keeps the variance of a tail.
    """
    values = np.sort(sample[~np.isnan(sample)]).astype(float)
    distinct, counts = np.unique(values, return_counts=True)
    is_frequent = (len(distinct) <= bin_count) | (counts * bin_count > len(values))
    exact = np.array([*exact_values, *distinct[is_frequent]] or [0.0])
    edges = [exact, np.nextafter(exact, np.inf)]
    if not is_frequent.all():
        levels = np.linspace(0, 1, bin_count // 2)
        lengths = np.append(0, np.diff(values) ** (2 / 3)).cumsum()
        edges.append(np.quantile(values, levels, method="lower"))
        edges.append(values[lengths.searchsorted(levels * lengths[-1])])
    return np.unique(np.concatenate(edges))
