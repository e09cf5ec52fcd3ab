"""Encoders of one column, which map each input to a bin index and an encoded value.

A bin is a category or a numeric interval. The last bin of every column is for missing values.
Field aliases are the keys in a saved model, and must not change.
"""

import math
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, Field

from evenhand.core.columns.arrays import Categories
from evenhand.core.data.ranges import compute_trimmed_range
from evenhand.core.parameters.encoding import EncodingParameters
from evenhand.core.preprocessing.binning import find_bin_edges, find_mode_edges, merge_edges
from evenhand.core.utils.text import make_category_key

OTHER_BIN, MISSING_BIN = "(other)", "(blank)"
MAX_FIT_ROWS = 100_000
# Below this many rows, the label cannot find the codes that matter in a column of few distinct
# numbers. Each number with enough rows then has its own bin.
MAX_DISCRETE_ROWS, MIN_DISCRETE_BIN_ROWS = 8000, 20


class CategoricalEncoder(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """One bin per frequent category, one for rare and unseen ones, and one for missing values."""

    kind: Annotated[Literal["category"], Field(alias="kind")] = "category"
    name: Annotated[str, Field(alias="name")]
    categories: Annotated[list[str], Field(alias="categories")]
    frequencies: Annotated[list[float], Field(alias="shares")]  # in the training rows, by bin

    @classmethod
    def fit(cls, name: str, column: Categories, min_rows: int) -> Self:
        """Return an encoder that pools the categories with fewer than `min_rows` rows."""
        counts = np.bincount(column.codes + 1, minlength=len(column.values) + 1)
        missing_count, counts = counts[0], counts[1:]
        frequent_codes = sorted(
            np.flatnonzero(counts >= min_rows),
            key=lambda code: make_category_key(column.values[code]),
        )
        bin_counts = np.r_[counts[frequent_codes], counts[counts < min_rows].sum(), missing_count]
        return cls(
            name=name,
            categories=[column.values[code] for code in frequent_codes],
            frequencies=(bin_counts / bin_counts.sum()).tolist(),
        )

    @cached_property
    def key_to_bin(self) -> dict[str, int]:
        return {make_category_key(value): index for index, value in enumerate(self.categories)}

    @property
    def regular_bin_count(self) -> int:
        """The number of bins before those of the pooled categories and of missing values."""
        return len(self.categories)

    @property
    def bin_names(self) -> list[str]:
        return [*self.categories, OTHER_BIN, MISSING_BIN]

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of encoded values, which are always zero for a category."""
        return 0.0, 0.0

    def encode(self, column: Categories) -> tuple[np.ndarray, float]:
        """Return the (rows,) bin indices of `column`, and the encoded value of all its rows."""
        other_bin = len(self.categories)
        bins = [self.key_to_bin.get(make_category_key(value), other_bin) for value in column.values]
        return np.array([*bins, other_bin + 1], dtype=np.int32)[column.codes], 0.0

    def decode(self, bins: np.ndarray, values: np.ndarray) -> Categories:
        missing_bin = len(self.categories) + 1
        return Categories(np.where(bins == missing_bin, -1, bins), [*self.categories, OTHER_BIN])

    def count_out_of_distribution(self, column: Categories) -> int:
        """Return the number of rows with a rare or unseen category."""
        return int((self.encode(column)[0] == len(self.categories)).sum())


class NumericEncoder(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """Mode-specific normalisation (Xu et al., CTGAN), with label-aware bins inside the modes.

    A bin is an interval within one mode. The encoded value is the z-score within the mode, scaled
    by the mode's frequency and centred on the mode's rank. Encoded values therefore increase with
    the input across modes, and a network needs only one weight vector for all of them.
    """

    kind: Annotated[Literal["number"], Field(alias="kind")] = "number"
    name: Annotated[str, Field(alias="name")]
    edges: Annotated[list[float], Field(alias="edges")]  # bin i is edges[i - 1] <= x < edges[i]
    bin_to_mode: Annotated[list[int], Field(alias="modes")]  # without the missing bin
    bin_means: Annotated[list[float], Field(alias="typical")]  # without the missing bin
    frequencies: Annotated[list[float], Field(alias="shares")]  # in the training rows, by bin
    mode_means: Annotated[list[float], Field(alias="means")]
    mode_scales: Annotated[list[float], Field(alias="deviations")]  # standard deviations
    # The training range without its most extreme values, which could identify individuals.
    low: Annotated[float, Field(alias="low")]
    high: Annotated[float, Field(alias="high")]
    # Whether the bins are the column's frequent values, and so independent of the labels.
    is_discrete: Annotated[bool, Field(alias="discrete")] = False

    @classmethod
    def fit(
        cls,
        name: str,
        column: np.ndarray,
        labels: np.ndarray | None,
        parameters: EncodingParameters,
    ) -> Self:
        """Return an encoder of `column`. Without `labels`, each mode is one bin."""
        row_indices = np.flatnonzero(~np.isnan(column))
        missing_fraction = 1 - len(row_indices) / len(column)
        min_rows = parameters.min_cell_rows
        if len(row_indices) < min_rows:
            row_indices = row_indices[:0]  # Any statistic of so few values would disclose them.
        row_indices = row_indices[:: math.ceil(len(row_indices) / MAX_FIT_ROWS) or 1]
        row_indices = row_indices[np.argsort(column[row_indices], kind="stable")]
        sorted_values = column[row_indices] if len(row_indices) else np.zeros(1)
        low, high = compute_trimmed_range(sorted_values, min_rows)
        sorted_values = sorted_values.clip(low, high)

        candidates = find_mode_edges(sorted_values, parameters.max_modes)
        edges = mode_edges = merge_edges(sorted_values, np.empty(0), candidates, min_rows)
        distinct = np.unique(sorted_values if len(column) < MAX_DISCRETE_ROWS else [])
        max_distinct = min(parameters.max_bins, len(row_indices) // MIN_DISCRETE_BIN_ROWS)
        is_discrete = labels is not None and 2 < len(distinct) <= max_distinct
        if is_discrete:
            candidates = np.convolve(distinct, [0.5, 0.5], "valid")
            bin_rows = max(min_rows, MIN_DISCRETE_BIN_ROWS)
            edges = np.union1d(
                mode_edges, merge_edges(sorted_values, edges[:0], candidates, bin_rows)
            )
            edges = merge_edges(sorted_values, mode_edges, edges, min_rows)
        elif labels is not None and len(row_indices):
            candidates = find_bin_edges(
                sorted_values, labels[row_indices], parameters.max_bins, min_rows
            )
            edges = merge_edges(sorted_values, mode_edges, candidates, min_rows)
        by_bin = np.split(sorted_values, np.searchsorted(sorted_values, edges))
        by_mode = np.split(sorted_values, np.searchsorted(sorted_values, mode_edges))
        bin_minima = [values[0] for values in by_bin]
        return cls(
            name=name,
            edges=edges.tolist(),
            bin_to_mode=np.searchsorted(mode_edges, bin_minima, side="right").tolist(),
            bin_means=[values.mean() for values in by_bin],
            frequencies=[
                *(len(values) / len(sorted_values) * (1 - missing_fraction) for values in by_bin),
                missing_fraction,
            ],
            mode_means=[values.mean() for values in by_mode],
            # A constant mode has zero variance, so it is scaled by the column's range.
            mode_scales=[
                values.std() if np.ptp(values) else (high - low or 1.0) for values in by_mode
            ],
            low=low,
            high=high,
            is_discrete=is_discrete,
        )

    @cached_property
    def affine_coefficients(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The edges, then by bin the terms of `value = offset + slope * (x - mean)`."""
        weight = np.bincount(self.bin_to_mode, self.frequencies[:-1]) + 1e-12
        weight /= weight.sum()
        offset = np.sqrt(12) * (weight.cumsum() - weight / 2 - 0.5)
        slope = weight / self.mode_scales
        modes = [*self.bin_to_mode, 0]
        return np.array(self.edges), offset[modes], slope[modes], np.array(self.mode_means)[modes]

    @property
    def regular_bin_count(self) -> int:
        """The number of bins before that of missing values."""
        return len(self.bin_to_mode)

    @property
    def bin_names(self) -> list[str]:
        intervals = pairwise([-np.inf, *self.edges, np.inf])
        return [*(f"[{low:.12g}, {high:.12g})" for low, high in intervals), MISSING_BIN]

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The range of encoded values on which a network was trained."""
        endpoints = np.clip([self.low, self.high, *self.edges], self.low, self.high)
        values = self.encode(np.r_[endpoints, np.nextafter(endpoints, -np.inf)])[1]
        return min(values.min(), 0.0), max(values.max(), 0.0)

    def encode(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows,) bin indices and the (rows,) encoded values of `column`."""
        edges, offset, slope, mean = self.affine_coefficients
        bins = edges.searchsorted(column, side="right")
        values = offset[bins] + slope[bins] * (column - mean[bins])
        if np.count_nonzero(is_missing := np.isnan(column)):
            bins[is_missing], values[is_missing] = len(self.bin_to_mode), 0.0
        return bins, values

    def decode(self, bins: np.ndarray, values: np.ndarray) -> np.ndarray:
        _, offset, slope, mean = self.affine_coefficients
        numbers = mean[bins] + (values - offset[bins]) / slope[bins]
        return np.where(bins == len(self.bin_to_mode), np.nan, numbers)

    @cached_property
    def expected_range(self) -> tuple[float, float]:
        """The training range extended by its width, or by a ratio below a positive range."""
        width = self.high - self.low
        lower = self.low - width
        # `low` is a mean of rows, so that of a count with few zeros lies between 0 and 1.
        if self.low > 0 and width and not (self.is_discrete and self.low < 1 < self.high):
            # The closer `low` is to zero, the less anomalous a smaller value is.
            mean = np.average(self.bin_means, weights=self.frequencies[:-1])
            lower = max(lower, self.low * min(0.5, np.sqrt(self.low / mean)))
        return lower, self.high + width

    def count_out_of_distribution(self, column: np.ndarray) -> int:
        """Return the number of values outside `expected_range`."""
        lower, upper = self.expected_range
        return int(np.count_nonzero((column < lower) | (column > upper)))
