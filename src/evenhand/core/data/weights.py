"""Read sample weights. A row of weight zero is dropped before anything else is read from it."""

import numpy as np
import pandas as pd

from evenhand.core.columns.column_format import read_quantities
from evenhand.core.columns.values import ParseCandidates, factorize_column, read_typed_column
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import clean_text


def find_nonzero_weights(column: pd.Series) -> np.ndarray:
    """Return the mask of the rows whose weight is not zero, including those that have none."""
    is_nonzero = parse_weights(column) != 0
    if len(column) and not is_nonzero.any():
        raise InputError(f"{_describe_column(column)} is zero in every row. No row would be used.")
    return is_nonzero


def read_weights(column: pd.Series) -> np.ndarray:
    """Return `column` as floats. Raise InputError unless every row has a valid weight."""
    weights = parse_weights(column)
    _check_rows(column, np.isnan(weights), "missing")
    return weights


def rescale_weights(weights: np.ndarray) -> np.ndarray:
    """Return positive `weights` times the power of two that brings their mean nearest to 1.

    Their ratios stay exact, and their unit cannot cause underflow or overflow in float32.
    """
    if not len(weights):
        return weights
    weights = np.ldexp(weights, -np.frexp(weights.max())[1])  # The sum now cannot overflow.
    return np.ldexp(weights, -round(np.log2(weights.mean())))


def parse_weights(column: pd.Series) -> np.ndarray:
    """Return `column` as finite non-negative floats, with NaN where a value is missing."""
    weights = read_typed_column(column, "number")
    if weights is None:
        codes, values = factorize_column(column)
        is_unparsable = ParseCandidates.from_values(values, "number").is_unparsable
        _check_rows(column, np.append(is_unparsable, False)[codes], "not a number")
        weights = read_quantities(column, "number")
    _check_rows(column, np.isinf(weights), "infinite")
    _check_rows(column, weights < 0, "negative")
    return weights


def _check_rows(column: pd.Series, is_invalid: np.ndarray, fault: str) -> None:
    if is_invalid.any():
        raise InputError(
            f"{_describe_column(column)} is {fault} in {is_invalid.sum():,} row(s). Each weight "
            "must be a finite number of at least 0, and 0 leaves the row out."
        )


def _describe_column(column: pd.Series) -> str:
    source = "" if column.name is None else f" (column {clean_text(column.name)!r})"
    return f"`data.weight`{source}"
