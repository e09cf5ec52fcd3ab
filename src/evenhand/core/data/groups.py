"""Turn sensitive columns into groups, one for each combination of their values."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, compress

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.columns.booleans import merge_boolean_spellings
from evenhand.core.columns.nonresponse import (
    NON_RESPONSE_MARKERS,
    find_abbreviated_non_responses,
    find_sentinel_codes,
    find_sentinel_measurements,
    find_symmetric_codes,
    is_non_response,
)
from evenhand.core.columns.values import ParseCandidates, factorize_column, read_categories
from evenhand.core.data.bins import (
    assign_bins,
    check_multiple_bins,
    format_bin_names,
    make_value_key,
    read_cut_values,
)
from evenhand.core.data.entities import count_entities
from evenhand.core.exceptions import InputError
from evenhand.core.io import limits
from evenhand.core.utils.names import index_by_name_key, match_names
from evenhand.core.utils.text import (
    MISSING_VALUE_MARKERS,
    clean_text,
    format_suggestion,
    format_value_list,
    make_category_key,
    make_name_key,
)

Merge = Mapping[str, Sequence[object]]

_PRECHECK_ROW_COUNT = 20_000
# Integers are group codes if there are at most this many, or none exceeds this magnitude.
_MAX_ARBITRARY_CODE_COUNT = 10
_MAX_CODE_MAGNITUDE = 25


def read_sensitive(
    frame: pd.DataFrame,
    columns: Sequence[str],
    cut: Mapping[str, Sequence[float]] | None = None,
    merge: Mapping[str, Merge] | None = None,
    *,
    categorical_columns: Collection[str] = (),
    require_all_values: bool = True,
) -> pd.DataFrame:
    """Return `columns` of `frame` as categoricals, with sorted categories and NaN where unknown.

    Non-responses and sentinel codes are unknown, unless `merge` puts them in a group. Numbers in
    `categorical_columns` are codes, however many. With `require_all_values`, each value that
    `merge` names must occur, and `cut` must give more than one occupied bin.
    """
    cuts, merges = index_by_name_key(dict(cut or {})), index_by_name_key(dict(merge or {}))
    categorical_keys = set(map(make_name_key, categorical_columns))
    columns_by_name: dict[str, np.ndarray | Categories] = {}
    for label in match_names(columns, frame.columns.tolist()):
        column, name, key = frame[label], clean_text(label), make_name_key(label)
        new_names = _parse_merge(name, merges.get(key, {}))
        if key in cuts:
            values = _read_cut_column(column, cuts[key], new_names.keys(), require_all_values)
            unknown = set(values.values) - set(format_bin_names(cuts[key]))
        else:
            if key not in categorical_keys and not new_names and len(frame) > _PRECHECK_ROW_COUNT:
                # An unsuitable column fails on its first rows, before millions of values are read.
                head = read_categories(column.head(_PRECHECK_ROW_COUNT))
                _check_group_values(name, _apply_merge(head, _find_unknown_values(head), {}), False)
            values = read_categories(column, merge_booleans=False)
            unknown = _find_unknown_values(values)
        if require_all_values:
            _check_merged_values_occur(name, values, merges.get(key, {}))
        values = _apply_merge(values, unknown, new_names)
        if key not in cuts:
            values = merge_boolean_spellings(values)
            _check_group_values(name, values, key in categorical_keys)
            if key not in categorical_keys:
                _check_negative_codes(name, values, new_names.keys())
            values = _rename_categories(
                values, {v: v for v in sorted(values.values, key=_make_natural_sort_key)}
            )
        columns_by_name[name] = values
    return Features(columns_by_name).to_frame()


def read_measurements(
    column: pd.Series, edges: Sequence[float], merge: Merge | None = None
) -> np.ndarray:
    """Return the numbers of a sensitive column that `edges` cut, as floats.

    Non-responses, sentinels such as 8888, and the values that `merge` names are NaN.
    """
    merged_keys = _parse_merge(clean_text(column.name), merge or {}).keys()
    return _split_measurements(column, edges, merged_keys)[0]


def withhold_unique_values(sensitive: pd.DataFrame, entities: np.ndarray | None) -> pd.DataFrame:
    """Return the output of `read_sensitive` with each value that only one person has as unknown.

    Such a value can be free text, so it is also removed from the column's categories.
    """
    withheld = sensitive.copy(deep=False)
    for name, column in sensitive.items():
        categories = column.array.categories
        people_counts = count_entities(column.array.codes.astype(int), entities, len(categories))
        withheld[name] = column.array.set_categories(categories[people_counts > 1])
    return withheld


def encode_groups(sensitive: pd.DataFrame) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Return each row's group (-1 if any of its values is unknown), and the sorted group keys."""
    columns = [column.astype("category").array for _, column in sensitive.items()]
    is_known = np.logical_and.reduce([column.codes >= 0 for column in columns])
    joint = np.zeros(is_known.sum(), dtype=np.int64)
    for column in columns:
        joint, distinct = pd.factorize(
            joint * len(column.categories) + column.codes[is_known], sort=True
        )
        _check_group_count(len(distinct), sensitive.columns)
    example_rows = np.zeros(len(distinct), dtype=np.int64)
    example_rows[joint] = np.flatnonzero(is_known)
    groups = np.full(len(sensitive), -1, dtype=np.int64)
    groups[is_known] = joint
    return groups, [tuple(clean_text(column[row]) for column in columns) for row in example_rows]


def check_multiple_groups(keys: Sequence[tuple[str, ...]], columns: Sequence[str]) -> None:
    """Raise InputError if the sensitive `columns` give fewer than two group `keys`."""
    if len(keys) < 2:
        description = (
            f"only one group, {format_value_list([', '.join(keys[0])])}"
            if keys
            else "no known group"
        )
        raise InputError(
            f"Sensitive column {format_value_list(columns)} holds {description}. At least two "
            "groups are needed: check the column, and any `data.cut` of it."
        )


def _check_group_count(count: int, columns: Sequence[object]) -> None:
    if count > limits.MAX_GROUPS:
        raise InputError(
            f"Sensitive column {format_value_list(columns)} gives at least {count:,} groups, "
            f"and the limit is {limits.MAX_GROUPS:,}. Name fewer columns, merge values or use "
            "`data.cut`."
        )


def _split_measurements(
    column: pd.Series, edges: Sequence[float], merged_keys: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers, and a mask of the non-responses, sentinels and merged values (NaN)."""
    is_excluded = np.zeros(len(column), dtype=bool)
    if column.dtype.kind == "O":
        codes, distinct_values = factorize_column(column)
        candidates = ParseCandidates.from_values(distinct_values, "number")
        text_codes = [
            code
            for code in np.flatnonzero(np.isnan(candidates.unambiguous_values))
            if is_non_response(clean_text(distinct_values[code]))
            or make_value_key(distinct_values[code]) in merged_keys
        ]
        is_excluded = np.isin(codes, text_codes)
    numbers = read_cut_values(column.mask(is_excluded), edges)
    merged_numbers = ParseCandidates.from_values(list(merged_keys), "number").resolve_values(0)
    is_excluded |= np.isin(numbers, merged_numbers)
    sentinels = find_sentinel_measurements(np.where(is_excluded, np.nan, numbers))
    is_excluded |= np.isin(numbers, list(sentinels))
    return np.where(is_excluded, np.nan, numbers), is_excluded


def _read_cut_column(
    column: pd.Series,
    edges: Sequence[float],
    merged_keys: Collection[str],
    require_all_values: bool,
) -> Categories:
    """Return the bins, followed by the non-responses, sentinels and values in `merged_keys`."""
    numbers, is_excluded = _split_measurements(column, edges, merged_keys)
    bins = assign_bins(numbers, edges)
    if require_all_values and not merged_keys:
        check_multiple_bins(column, edges, bins)
    excluded = read_categories(column[is_excluded])
    codes = bins.codes.copy()
    codes[is_excluded] = np.where(excluded.codes < 0, -1, excluded.codes + len(bins.values))
    return Categories(codes, [*bins.values, *excluded.values])


def _find_unknown_values(values: Categories) -> set[str]:
    """Return the non-responses and sentinel codes among `values`."""
    numbers = _parse_numbers(values)
    unknown = {v for v in values.values if v not in numbers and is_non_response(v)}
    unknown |= find_abbreviated_non_responses(set(values.values) - unknown)
    words = {v for v in values.values if v not in numbers and v not in unknown}
    markers = {word for word in words if word.casefold() in MISSING_VALUE_MARKERS}
    if numbers and words == markers:
        unknown |= markers
    elif words != markers and all(re.search(r"\d", word) for word in words - markers):
        unknown |= {word for word in markers if word.casefold() == "na"}  # Among named ranges.
    sentinels = find_sentinel_codes(numbers.values(), len(words - unknown))
    return unknown | {value for value, number in numbers.items() if number in sentinels}


def _parse_numbers(values: Categories) -> dict[str, float]:
    numbers = ParseCandidates.from_values(values.values, "number").resolve_values(0)
    pairs = zip(values.values, numbers, strict=True)
    return {value: float(number) for value, number in pairs if not np.isnan(number)}


def _check_group_values(name: str, values: Categories, is_categorical: bool) -> None:
    if not is_categorical:
        _check_not_continuous(name, values)
    # Free text from a minority of the rows is withheld later, and makes no groups.
    row_counts = values.count_rows()
    unique_count = int(np.sum(row_counts == 1))
    is_minority = 2 * unique_count < row_counts.sum()
    _check_group_count(len(row_counts) - (unique_count if is_minority else 0), [name])


def _check_negative_codes(name: str, values: Categories, merged_keys: Collection[str]) -> None:
    """Raise InputError for codes such as -1, 0 and 1, where -1 can be a group or no answer."""
    numbers = _parse_numbers(values)
    negatives = find_symmetric_codes(set(numbers.values()))
    is_merged = any(key.startswith("-") for key in merged_keys)
    if -1 in negatives and len(numbers) > 2 and not is_merged:
        raise InputError(
            f"Sensitive column {name!r} is ambiguous: its code -1 can be a group, or stand for no "
            f"answer. For a group, give the column the type `category` under `data.types`; for no "
            f"answer, set `data.merge` to {{{name}: {{unknown: [-1]}}}}. In Python, pass the dtype "
            "`category`, or NaN for no answer."
        )


def _check_not_continuous(name: str, values: Categories) -> None:
    """Raise InputError if the numbers in `values` are measurements, such as ages, not codes."""
    candidates = ParseCandidates.from_values(values.values, "number")
    numbers = candidates.resolve_values(0)[~np.isnan(candidates.unambiguous_values)]
    is_integer = bool((numbers == np.round(numbers)).all())
    is_code_sized = (
        len(numbers) <= _MAX_ARBITRARY_CODE_COUNT or np.abs(numbers).max() <= _MAX_CODE_MAGNITUDE
    )
    if len(numbers) > max(2, candidates.is_unparsable.sum()) and not (is_integer and is_code_sized):
        raise InputError(
            f"Sensitive column {name!r} is numeric, with many values from {numbers.min():g} to "
            f"{numbers.max():g}. Bin it, as with `data.cut={name}={np.median(numbers):g}`. "
            "If the numbers are codes, give it the type `category` under `data.types`."
        )


def _make_natural_sort_key(value: str) -> list[tuple[str, int]]:
    """Return a sort key under which code 2 precedes code 10."""
    tokens = re.findall(r"((?:^-)?[0-9]{1,18})|([^0-9]+)", make_category_key(value))
    return [("", int(digits)) if digits else (text, 0) for digits, text in tokens]


def _parse_merge(name: str, merge: Merge) -> dict[str, str | None]:
    """Return the group of each value key that `merge` names, or None where it is unknown."""
    new_names: dict[str, str | None] = {}
    for group, members in merge.items():
        keys = list(map(make_value_key, members))
        # A marker that is mapped only to itself, as in `Unknown: [Unknown]`, names a group.
        is_identity = keys == [make_value_key(group)]
        is_unknown = clean_text(group).casefold() in NON_RESPONSE_MARKERS and not is_identity
        new_name = None if is_unknown else clean_text(group)
        for key, member in zip(keys, members, strict=True):
            if new_names.setdefault(key, new_name) != new_name:
                raise InputError(
                    f"`data.merge` puts {format_value_list([member])} of column {name!r} "
                    "in two groups."
                )
    return new_names


def _check_merged_values_occur(name: str, values: Categories, merge: Merge) -> None:
    """Raise InputError if `merge` names a value that is not in `values`.

    The message lists no values, because any of them may be free text from one person.
    """
    present_keys = set(map(make_value_key, values.values))
    for member in chain.from_iterable(merge.values()):
        if make_value_key(member) not in present_keys:
            repeated = compress(values.values, values.count_rows() > 1)
            raise InputError(
                f"`data.merge` names {format_value_list([member])}, which never occurs in column "
                f"{name!r}.{format_suggestion(member, repeated)}"
            )


def _apply_merge(
    values: Categories, unknown: Collection[str], new_names: Mapping[str, str | None]
) -> Categories:
    """Rename `values` by `new_names`, and drop the `unknown` ones that it puts in no group."""
    group_keys = {make_value_key(group) for group in new_names.values() if group}
    renamed = {}
    for value in values.values:
        key = make_value_key(value)
        is_group = value not in unknown or key in group_keys
        if new_name := new_names.get(key, value if is_group else None):
            renamed[value] = new_name
    return _rename_categories(values, renamed)


def _rename_categories(values: Categories, new_names: dict[str, str]) -> Categories:
    """Return `values` under `new_names`, in that order. A value with no new name is missing."""
    spellings: dict[str, str] = {}
    for new_name in new_names.values():
        spellings.setdefault(make_category_key(new_name), new_name)
    code_by_key = {key: code for code, key in enumerate(spellings)}
    codes = [
        code_by_key[make_category_key(new_names[v])] if v in new_names else -1
        for v in values.values
    ]
    return values.recode(codes, list(spellings.values()))
