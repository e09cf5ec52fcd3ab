"""Read an outcome column as numbers, with NaN where the label is missing."""

import numpy as np
import pandas as pd

from evenhand.core.columns.column_format import read_quantities
from evenhand.core.columns.values import ParseCandidates, factorize_column
from evenhand.core.data.labels import MIN_DISCLOSURE_COUNT, describe_label
from evenhand.core.exceptions import InputError

# The square of a larger label overflows a sum of squares.
MAX_MAGNITUDE = 1e100


def read_numeric_labels(column: pd.Series) -> np.ndarray:
    """Return `column` as floats. `$52,000` and `1.234,5` are read as they are in a feature."""
    subject = describe_label(column.name)
    if column.dtype.kind in "Mc":
        raise InputError(f"{subject} has dtype {column.dtype}, but regression needs real numbers.")
    if column.dtype.kind == "O":
        codes, values = factorize_column(column)
        is_text = np.append(ParseCandidates.from_values(values, "number").is_unparsable, False)
        if 2 * (text_count := is_text[codes].sum()) > np.count_nonzero(codes >= 0):
            raise InputError(
                f"{subject} holds text in {text_count:,} row(s), but regression needs numbers. "
                "If its values are classes, use `data.task=multiclass`."
            )
    labels = read_quantities(column.rename("y") if column.name is None else column, "number")
    if np.any(np.abs(labels) > MAX_MAGNITUDE):
        raise InputError(f"{subject} has a value beyond {MAX_MAGNITUDE:g}. Correct or rescale it.")
    return labels


def check_label_variation(labels: np.ndarray, label: str | None) -> None:
    """Raise InputError if all of `labels`, or all but a few, are equal."""
    other_count = np.count_nonzero(labels != np.median(labels))
    if other_count < min(MIN_DISCLOSURE_COUNT, len(labels) / 4):
        exception = f" but {other_count}" if other_count else ""
        raise InputError(
            f"{describe_label(label)} is constant: it has the same value in all training rows"
            f"{exception}, so there is nothing to predict. Check the column."
        )
