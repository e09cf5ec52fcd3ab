"""Bin a numeric label or sensitive column at the edges in `data.cut`."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories
from evenhand.core.columns.column_format import read_quantities
from evenhand.core.columns.values import ParseCandidates
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import clean_text, make_category_key

_BIN_NAME = re.compile(r"(<|>=) ?(\S+)")
_SAMPLE_ROWS = 1000
# A column of percents that reaches this value is not plausibly cut below 1%.
_MIN_PERCENT_RANGE = 20


def format_bin_names(edges: Sequence[float]) -> list[str]:
    """Return the bin names: edges 25 and 60 give `<25`, `25 to <60` and `>=60`."""
    edge_names = [clean_text(float(edge)) for edge in sorted(set(edges))]
    inner_names = [f"{low} to <{high}" for low, high in pairwise(edge_names)]
    return [f"<{edge_names[0]}", *inner_names, f">={edge_names[-1]}"]


def bin_numeric_column(column: pd.Series, edges: Sequence[float]) -> Categories:
    """Return the bin of each value of the raw `column`."""
    return assign_bins(read_cut_values(column, edges), edges)


def read_cut_values(column: pd.Series, edges: Sequence[float]) -> np.ndarray:
    """Return `column` as floats. Raise InputError if `edges` do not apply to its values."""
    name = clean_text(column.name)
    row_indices = np.flatnonzero(column.notna())[:_SAMPLE_ROWS]
    sample_values = column.iloc[row_indices].tolist()
    sample = ParseCandidates.from_values(sample_values, "number")
    if sample.is_unparsable.sum() > (~np.isnan(sample.unambiguous_values)).sum():
        raise InputError(
            f"`data.cut` needs numbers, but column {name!r} holds text, first in data row "
            f"{row_indices[sample.is_unparsable.argmax()] + 1:,}. Remove it from `data.cut`."
        )
    values = read_quantities(column, "number")
    has_percent_signs = any(isinstance(value, str) and "%" in value for value in sample_values)
    if has_percent_signs and 0 < max(edges) < 1 and np.any(values > _MIN_PERCENT_RANGE):
        raise InputError(
            f"{_format_cut(column, edges)} looks like a fraction, but column {name!r} holds "
            "percents, and 55% is read as 55. Use "
            f"{_format_cut(column, [round(100 * edge, 10) for edge in edges])}, with bins named "
            "to match. To cut below 1%, remove the percent signs from the column."
        )
    return values


def assign_bins(values: np.ndarray, edges: Sequence[float]) -> Categories:
    """Return the bin of each value, lowest first. A bin includes its lower edge."""
    codes = np.searchsorted(sorted(set(edges)), values, side="right")
    return Categories(
        np.where(np.isnan(values), -1, codes).astype(np.int32), format_bin_names(edges)
    )


def check_multiple_bins(column: pd.Series, edges: Sequence[float], bins: Categories) -> None:
    """Raise InputError if `edges` put all of `column`'s numbers in one of `bins`."""
    (occupied,) = np.nonzero(bins.count_rows())
    if len(occupied) == 1:
        raise InputError(
            f"Column {clean_text(column.name)!r} has only one group, "
            f"{bins.values[occupied[0]]!r}, under {_format_cut(column, edges)}. The edge is "
            "probably on another scale than the column, such as 0.5 for scores from 0 to 100."
        )


def _format_cut(column: pd.Series, edges: Sequence[float]) -> str:
    edge_list = ",".join(clean_text(float(edge)) for edge in edges)
    return f"`data.cut={clean_text(column.name)}={edge_list}`"


def is_numeric(categories: Categories) -> bool:
    """Return whether every value is a number or a missing-value marker."""
    candidates = ParseCandidates.from_values(categories.values[:1000], "number")
    return not candidates.is_unparsable.any() and not candidates.is_missing.all()


def make_value_key(value: object) -> str:
    """Return `make_category_key(value)`, normalised so that `>= 40.0` matches the bin `>=40`."""
    match = _BIN_NAME.fullmatch(key := make_category_key(value))
    return match[1] + re.sub(r"\.0+$", "", match[2]) if match else key
