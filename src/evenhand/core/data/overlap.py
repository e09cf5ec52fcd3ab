"""Reject a test table that repeats the people or the rows of the training table."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Features
from evenhand.core.data.agreement import MAX_PAIRS, Pairs, is_constant_in_pairs
from evenhand.core.data.entities import (
    complete_entities,
    count_entities,
    encode_identifiers,
    encode_rows,
)
from evenhand.core.data.identifiers import Identification
from evenhand.core.exceptions import InputError
from evenhand.core.utils.text import format_value_list, make_name_key

# The fraction of test rows that may match a training row, beyond what chance explains.
MAX_EXCESS_OVERLAP = 0.05

_OVERLAP_HINT = (
    "Remove them from one table, or omit the test table so that Evenhand makes the split."
)


def append_test_entities(
    people: Identification, table: pd.DataFrame, test_table: pd.DataFrame, groups: np.ndarray
) -> np.ndarray | None:
    """Return entity codes for the rows of both tables, which must hold different people.

    `groups` covers the rows of `table`, then those of `test_table`.
    """
    row_count, test_count = len(table), len(test_table)
    test_names = {make_name_key(name): name for name in test_table.columns}
    test_codes = np.full(test_count, -1)
    if people.key_columns and all(make_name_key(name) in test_names for name in people.key_columns):
        test_keys = test_table[[test_names[make_name_key(name)] for name in people.key_columns]]
        keys = [table[people.key_columns], test_keys.set_axis(people.key_columns, axis=1)]
        codes = encode_rows(pd.concat(keys, ignore_index=True))
        _check_shared_people(people, codes, groups, table, test_table)
        test_codes = np.where(codes[row_count:] < 0, -1, row_count + codes[row_count:])
    training_codes = np.full(row_count, -1) if people.entities is None else people.entities
    return complete_entities(np.r_[training_codes, test_codes])


def check_repeated_rows(
    features: Features, groups: np.ndarray, entities: np.ndarray | None, row_count: int
) -> None:
    """Raise InputError if the rows after `row_count` copy earlier ones more than chance explains.

    The chance of a match is the fraction of training rows that match another person's row.
    """
    frame = features.to_frame()
    hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy() + groups.astype(np.uint64)
    codes, distinct = pd.factorize(hashes)
    train, test = codes[:row_count], codes[row_count:]
    person_counts = count_entities(
        train, None if entities is None else entities[:row_count], len(distinct)
    )
    expected, observed = np.mean(person_counts[train] > 1), np.mean(person_counts[test] > 0)
    standard_error = np.sqrt(expected * (1 - expected) * (1 / len(train) + 1 / len(test)))
    is_copy = len(train) == len(test) and np.array_equal(np.sort(train), np.sort(test))
    if is_copy or observed - expected > MAX_EXCESS_OVERLAP + 4 * standard_error:
        raise InputError(
            f"The test table repeats the training table: {observed:.0%} of its rows are also "
            f"training rows, so they cannot evaluate the model. {_OVERLAP_HINT}"
        )


def _check_shared_people(
    people: Identification,
    codes: np.ndarray,
    groups: np.ndarray,
    table: pd.DataFrame,
    test_table: pd.DataFrame,
) -> None:
    code_to_row = np.full(codes.max() + 2, -1)
    code_to_row[codes[: len(table)]] = np.arange(len(table))
    test_codes = codes[len(table) :]
    shared_rows = np.flatnonzero((test_codes >= 0) & (code_to_row[test_codes] >= 0))
    # The values of ordinary columns can match by chance; an identifier cannot.
    tolerance = MAX_EXCESS_OVERLAP * len(test_table) if people.is_quasi_identifier else 0
    if len(shared_rows) <= tolerance:
        return
    training_rows = code_to_row[test_codes[shared_rows]]
    pairs = training_rows, shared_rows
    if people.is_explicit or _are_same_people(people, groups, table, test_table, pairs):
        shared_count = len(np.unique(training_rows))
        raise InputError(
            f"The test table repeats the training table: {shared_count:,} people are in both, "
            f"by {_format_key_columns(people.key_columns)}. {_OVERLAP_HINT}"
        )


def _are_same_people(
    people: Identification,
    groups: np.ndarray,
    table: pd.DataFrame,
    test_table: pd.DataFrame,
    pairs: Pairs,
) -> bool:
    """Return whether the rows that a detected key pairs agree beyond chance.

    Two files may each number their own rows from 1, so an equal key alone is no evidence.
    """
    first, second = pairs[0], len(table) + pairs[1]
    has_same_groups = np.array_equal(groups[first], groups[second])
    if not (has_same_groups or is_constant_in_pairs(groups, (first, second))):
        return False
    key = table[people.key_columns[0]].head(100).astype("str")
    is_row_number = people.entities is None and key.str.isdecimal().all()
    return not is_row_number or _has_copied_columns(table, test_table, pairs)


def _has_copied_columns(table: pd.DataFrame, test_table: pd.DataFrame, pairs: Pairs) -> bool:
    """Return whether the paired rows agree on more columns than their key and their group."""
    first, second = (
        frame.iloc[rows[:MAX_PAIRS]].rename(columns=make_name_key)
        for frame, rows in zip((table, test_table), pairs, strict=True)
    )
    stacked = pd.concat([first, second], join="inner", ignore_index=True)
    halves = np.arange(len(first)), len(first) + np.arange(len(first))
    return sum(is_constant_in_pairs(encode_identifiers(c), halves) for _, c in stacked.items()) > 2


def _format_key_columns(key_columns: Sequence[Hashable]) -> str:
    prefix = "column" if len(key_columns) == 1 else "the values of"
    return f"{prefix} {format_value_list(key_columns, 4)}"
