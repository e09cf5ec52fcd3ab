"""Check that the pandas indexes of the arguments agree with matching their rows by position."""

from collections.abc import Iterator
from itertools import combinations, product
from typing import Any

import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype

from evenhand.core.exceptions import InputError


def check_alignment(**arguments: Any) -> None:
    """Raise InputError if pandas indexes contradict matching the rows by position.

    Series inside a dict or a list of columns are checked too. Unequal lengths are left to the
    caller. An index of 0 to n - 1, as after `reset_index`, conflicts with its permutations and
    with a range that starts elsewhere, unless it is the index of `X` and `y` has that range.
    """
    indexes = [pair for name, value in arguments.items() for pair in find_indexes(name, value)]
    y_index = dict(indexes).get("y")
    for (first_name, first), (second_name, second) in combinations(indexes, 2):
        if len(first) != len(second) or first.equals(second):
            continue
        if _have_same_labels(first, second):
            raise InputError(
                f"{first_name} and {second_name} have the same index in different orders, and rows "
                f"are matched by position. Align them with {second_name}.loc[{first_name}.index], "
                "or reset both indexes if the positions are right."
            )
        if _have_conflicting_labels(first, second):
            raise InputError(
                f"{first_name} and {second_name} have different index labels, as rows from "
                "different splits do, and rows are matched by position. Split all arguments in "
                f"one call, or select {second_name} from its source with .loc[{first_name}.index]. "
                "If the positions are right, reset both indexes."
            )
        # A transformer in a Pipeline can reset the index of X, but not of the other arguments.
        is_transformed = first_name == "X" and _is_default_index(first) and second.equals(y_index)
        if not is_transformed and _are_different_slices(first, second):
            raise InputError(
                f"The index of {first_name} runs from {first[0]} to {first[-1]} and that of "
                f"{second_name} from {second[0]} to {second[-1]}, so they may be different splits "
                "of one table, and rows are matched by position. Select all arguments with the "
                "same slice. If the positions are right, reset both indexes, or pass "
                f"{second_name}.to_numpy()."
            )


def find_indexes(name: str, value: Any) -> Iterator[tuple[str, pd.Index]]:
    """Yield the name and index of each pandas object that the argument `name` is or contains."""
    if isinstance(value, pd.Series | pd.DataFrame):
        yield name, value.index
    elif isinstance(value, dict) or is_column_list(value):
        for key, column in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(column, pd.Series):
                yield f"{name}[{key!r}]", column.index


def is_column_list(values: Any) -> bool:
    """Return whether `values` is a list such as [sex, race], as opposed to a list of rows."""
    return isinstance(values, list | tuple) and any(
        isinstance(item, pd.Series) and len(item) > len(values) for item in values
    )


def _have_same_labels(first: pd.Index, second: pd.Index) -> bool:
    """Return whether two unequal indexes, or two of their levels, differ only in order."""
    pairs = [(first, second)] if first.nlevels == second.nlevels else _pair_levels(first, second)
    return any(left.isin(right).all() and right.isin(left).all() for left, right in pairs)


def _pair_levels(first: pd.Index, second: pd.Index) -> list[tuple[pd.Index, pd.Index]]:
    """Return every pair of a level of `first` and a level of `second`.

    The list is empty if `set_index(append=True)` may have made one index from the other.
    """
    pairs = [
        (first.get_level_values(i), second.get_level_values(j))
        for i, j in product(range(first.nlevels), range(second.nlevels))
    ]
    is_appended = first.nlevels != second.nlevels and any(a.equals(b) for a, b in pairs)
    return [] if is_appended else pairs


def _is_default_index(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _are_different_slices(first: pd.Index, second: pd.Index) -> bool:
    """Return whether two unequal indexes of one name are both ranges of consecutive integers."""
    return first.names == second.names and all(
        is_integer_dtype(index) and not index.hasnans and _is_default_index(index - index[0])
        for index in (first, second)
    )


def _have_conflicting_labels(first: pd.Index, second: pd.Index) -> bool:
    """Return whether two unequal indexes hold the same type of label, so that they should match."""
    if _is_default_index(first) or _is_default_index(second):
        return False
    pairs = _pair_levels(first, second)
    return any(is_numeric_dtype(left) == is_numeric_dtype(right) for left, right in pairs)
