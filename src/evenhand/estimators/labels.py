"""Read `y`: its task, its classes, their spellings and the favourable class."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from evenhand.core.columns.arrays import Categories
from evenhand.core.columns.booleans import find_boolean_spellings, parse_boolean
from evenhand.core.data.labels import MIN_DISCLOSURE_COUNT, MISSING_LABEL_MARKERS
from evenhand.core.data.multiclass_labels import MAX_CLASS_COUNT, keep_classes
from evenhand.core.data.regression_labels import read_numeric_labels
from evenhand.core.exceptions import InputError
from evenhand.core.parameters.data import TaskName
from evenhand.core.utils.text import clean_text, format_value_list, make_category_key
from evenhand.estimators.arguments import to_array


class Labels(NamedTuple):
    """`y` as `Roles.from_columns` takes it, with the sorted classes and the favourable one."""

    task: TaskName
    values: np.ndarray
    classes: list[Any]
    pos_label: Any = None


def read_class_labels(y: Any, pos_label: Any = None) -> Labels:
    """Return binary labels if `y` has two classes, and multiclass labels if it has more."""
    return _build_class_labels(*read_outcomes(y), pos_label)


def read_regression_labels(y: Any) -> Labels:
    """Return `y` as numbers."""
    values = read_numeric_labels(_read_column(y).infer_objects())
    if len(values) and np.isnan(values).all():
        raise InputError("y holds no label: it is missing in every row.")
    return Labels("regression", values, [])


def infer_labels(y: Any, pos_label: Any = None) -> Labels:
    """Return regression labels for fractions or over MAX_CLASS_COUNT numbers, else class labels."""
    codes, classes = read_outcomes(y)
    if pos_label is None and _is_continuous(classes):
        return read_regression_labels(y)
    return _build_class_labels(codes, classes, pos_label)


def is_missing_marker(value: Any) -> bool:
    """Return whether `value` is text such as `n/a`."""
    return isinstance(value, str) and clean_text(value).casefold() in MISSING_LABEL_MARKERS


def _read_column(y: Any) -> pd.Series:
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, pd.Series):
        return y
    try:
        return pd.Series(column_or_1d(to_array(y), warn=True))
    except ValueError as error:
        raise InputError(f"y must be one column of outcomes: {error}") from None


def factorize_outcomes(y: Any) -> tuple[np.ndarray, list[Any]]:
    """Return each row's index among the sorted distinct values (-1 if missing), and the values."""
    y = _read_column(y)
    codes, values = pd.factorize(y.astype(object) if y.dtype == "category" else y, sort=True)
    return codes, [v.item() if isinstance(v, np.generic) else v for v in values]


def read_outcomes(y: Any) -> tuple[np.ndarray, list[Any]]:
    """Return each row's index among the sorted classes (-1 if missing), and the classes.

    The spellings of one value, such as `Y` and `yes`, are one class, named by the most frequent.
    """
    codes, values = factorize_outcomes(y)
    if not any(isinstance(value, str) for value in values):
        return codes, values
    categories = Categories(codes, list(map(clean_text, values)))
    keys: list[str | bool] = list(map(make_category_key, values))
    if find_boolean_spellings(categories):
        keys = [key if (truth := parse_boolean(key)) is None else truth for key in keys]
    most_frequent_code: dict[str | bool, int] = {}
    for code in np.argsort(-categories.count_rows(), kind="stable"):
        most_frequent_code.setdefault(keys[code], code)
    class_codes, new_codes = np.unique(
        [most_frequent_code[key] for key in keys], return_inverse=True
    )
    return np.append(new_codes, -1)[codes], [values[code] for code in class_codes]


def find_class_index(value: Any, classes: Sequence[Any]) -> int | None:
    """Return the index of the class that equals `value`, or of the only one that it spells."""
    if value in classes:
        return classes.index(value)
    is_boolean = {*map(parse_boolean, classes)} == {False, True}
    get_key = parse_boolean if is_boolean else make_category_key
    matches = [
        index for index, candidate in enumerate(classes) if get_key(candidate) == get_key(value)
    ]
    return matches[0] if len(matches) == 1 else None


def format_outcomes(codes: np.ndarray, values: Sequence[Any]) -> str:
    """List the `values` in `codes`. Rare ones may identify a person, so are only counted."""
    row_counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    is_common = row_counts >= MIN_DISCLOSURE_COUNT
    parts = [format_value_list(compress(values, is_common))] if is_common.any() else []
    if (is_rare := (row_counts > 0) & ~is_common).any():
        parts.append(
            f"{is_rare.sum():,} value(s) in fewer than {MIN_DISCLOSURE_COUNT} rows each, first at "
            f"position {np.append(is_rare, False)[codes].argmax()}"
        )
    return " and ".join(parts)


def _is_continuous(values: Sequence[Any]) -> bool:
    if len(values) <= 2 or not all(isinstance(value, int | float) for value in values):
        return False
    return len(values) > MAX_CLASS_COUNT or not all(float(value).is_integer() for value in values)


def _build_class_labels(codes: np.ndarray, classes: list[Any], pos_label: Any) -> Labels:
    if len(classes) > 2:
        codes, classes = keep_classes(codes, classes, ~np.array([*map(is_missing_marker, classes)]))
    if _is_continuous(classes):
        raise InputError(
            f"y is continuous, not a set of classes: it holds {len(classes):,} distinct numbers. "
            "Predict the number with FairRegressor, or pass classes, as pd.cut(y, edges) or "
            "y >= limit."
        )
    if len(classes) > 2:
        if pos_label is not None:
            raise InputError(
                "pos_label does not apply to multiclass, and y holds "
                f"{format_outcomes(codes, classes)}. Remove pos_label, or pass whether each "
                "outcome is favourable, as y.isin([...])."
            )
        # A saved model stores its classes as JSON, which has no intervals or dates.
        classes = [c if isinstance(c, int | float | str) else clean_text(c) for c in classes]
        return Labels("multiclass", codes, classes)
    if len(classes) < 2:
        description = (
            f"only one class, {format_outcomes(codes, classes)}" if classes else "no label"
        )
        raise InputError(f"y holds {description}. At least two outcomes are needed.")
    if pos_label is None:
        index = classes.index(1) if 1 in classes else None
    else:
        index = find_class_index(pos_label, classes) if np.isscalar(pos_label) else None
    if index is None:
        cause = "" if pos_label is None else f", not {pos_label!r}"
        is_common = np.bincount(codes[codes >= 0]).min() >= MIN_DISCLOSURE_COUNT
        description = (
            " and ".join(map(repr, classes)) if is_common else format_outcomes(codes, classes)
        )
        raise InputError(
            f"The classes of y are {description}. Name the favourable one with pos_label{cause}."
        )
    return Labels("binary", np.where(codes < 0, -1, codes == index), classes, classes[index])
