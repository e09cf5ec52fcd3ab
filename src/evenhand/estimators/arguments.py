"""Read an estimator's `X`, `sensitive_features`, `entity_ids`, weights and seed."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from evenhand.core.data.entities import encode_rows
from evenhand.core.exceptions import InputError
from evenhand.estimators.alignment import check_alignment, find_indexes, is_column_list

SEED_COUNT = 2**31


def has_column_names(table: Any) -> bool:
    return hasattr(table, "columns") or (isinstance(table, dict) and not sparse.issparse(table))


def read_frame(X: Any) -> pd.DataFrame:
    """Return `X` as a DataFrame. The columns of an array or a list of rows are named x0, x1, ..."""
    if isinstance(X, pd.DataFrame):
        return X
    if has_column_names(X):
        return _read_named_table(X, "X")
    array = to_array(X)
    if array.ndim != 2:
        raise InputError(
            f"X must be a table with a row per person, but has {array.ndim} dimension(s). Reshape "
            "your data: X.iloc[[i]] or [row] is one row, and X[[name]] is one column."
        )
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported: X holds complex numbers.")
    if not array.shape[1]:
        raise InputError(
            f"X has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    frame = pd.DataFrame(array, columns=[f"x{j}" for j in range(array.shape[1])], copy=False)
    return frame.infer_objects()


def read_sensitive_features(values: Any) -> pd.DataFrame:
    """Return `sensitive_features` as a DataFrame. Unnamed columns are sensitive_feature_0, ..."""
    if values is None:
        raise InputError(
            "fit needs each row's group: fit(X, y, sensitive_features=table['sex']). In a "
            "Pipeline, name the step (step__sensitive_features=...) or enable metadata routing."
        )
    if is_column_list(values):
        frame = _read_named_table(dict(enumerate(values)), "sensitive_features")
        names = [getattr(column, "name", None) for column in values]
        if None in names or len(set(names)) < len(names):
            return frame.add_prefix("sensitive_feature_")
        return frame.set_axis(names, axis=1)
    if has_column_names(values):
        return _read_named_table(values, "sensitive_features")
    if isinstance(values, pd.Series | pd.Categorical):
        column = pd.Series(values)
        return column.to_frame("sensitive_feature_0" if column.name is None else column.name)
    array = to_array(values)
    if array.ndim not in (1, 2):
        raise InputError(
            "sensitive_features must hold each row's values, as table['sex'] or "
            "table[['sex', 'race']] do, and not a column's name."
        )
    return pd.DataFrame(array).infer_objects().add_prefix("sensitive_feature_")


def read_entity_ids(values: Any) -> pd.Series:
    """Return `entity_ids` as a Series with one identifier per row. The caller checks its length.

    Several columns, or the levels of a MultiIndex, are a composite key.
    """
    if isinstance(values, pd.MultiIndex):
        keys = values.to_frame(index=False, allow_duplicates=True)
    elif isinstance(values, pd.Series | pd.Index | pd.Categorical):
        return pd.Series(values)
    elif has_column_names(values):
        keys = _read_named_table(values, "entity_ids")
    else:
        identifiers = to_array(values)
        if identifiers.ndim == 1 or identifiers.shape[1:] == (1,):
            return pd.Series(identifiers.ravel()).infer_objects()
        keys = pd.DataFrame(identifiers if identifiers.ndim == 2 else None).infer_objects()
    if not keys.shape[1]:
        raise InputError(
            "entity_ids must hold one identifier per row, as table['customer_id'] or "
            "table[['household', 'member']] do, and not a column's name."
        )
    if keys.shape[1] == 1:
        return keys.iloc[:, 0]
    is_named = all(isinstance(name, str) for name in keys.columns)
    codes = pd.Series(encode_rows(keys), name=", ".join(keys.columns) if is_named else None)
    return codes.mask(codes < 0)


def read_sample_weight(values: Any) -> pd.Series | None:
    """Return `sample_weight` as a Series, or None. The caller checks its length and values."""
    if values is None or isinstance(values, pd.Series):
        return values
    weights = to_array(values)
    if weights.ndim != 1:
        raise InputError(
            "sample_weight must hold one number per row, as table['weight'] does, but has shape "
            f"{weights.shape}."
        )
    return pd.Series(weights).infer_objects()


def read_seed(random_state: Any) -> int:
    """Return an integer seed: a new one for None, and a draw from a NumPy generator."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(SEED_COUNT))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(SEED_COUNT - 1))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2 * SEED_COUNT:
        raise InputError(
            f"random_state must be an integer from 0 to 2**32 - 1, not {random_state!r}."
        )
    return int(random_state)


def to_array(values: Any) -> np.ndarray:
    """Return `values` as a dense array."""
    if sparse.issparse(values):
        return values.toarray()
    # NumPy would turn the numbers and missing values of a mixed list into strings.
    if isinstance(values, list | tuple):
        return np.array(values, dtype=object)
    return np.asarray(values)


def _read_named_table(table: Any, name: str) -> pd.DataFrame:
    check_alignment(**{name: table})
    try:
        if isinstance(table, dict) and (indexes := list(find_indexes(name, table))):
            # pandas would join the Series on their labels, and sort the rows.
            table = {
                key: column.set_axis(indexes[0][1]) if isinstance(column, pd.Series) else column
                for key, column in table.items()
            }
        return table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)
    except ValueError as error:
        raise InputError(f"{name} is not a table with a row per person: {error}.") from None
