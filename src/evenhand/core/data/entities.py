"""Count and sample people in a table where one person can have several rows.

`entities` is an integer array with one non-negative code per row; rows with the same code belong
to one person. Codes need not be consecutive. None means that every row is a different person.
The functions that count also take the `frequencies` of a table that was reduced to cells.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import RowSelector
from evenhand.core.data.frequencies import (
    compute_concentrations,
    get_cell_sizes,
    select_person_codes,
)
from evenhand.core.utils.text import MISSING_VALUE_MARKERS


def encode_entities(identifiers: pd.Series) -> np.ndarray | None:
    """Return entity codes for a column of identifiers, or None if no identifier repeats."""
    return complete_entities(encode_identifiers(identifiers))


def complete_entities(codes: np.ndarray) -> np.ndarray | None:
    """Return entity codes in which each row with code -1 is a person of its own.

    They follow the order of first appearance, so a split does not depend on how an identifier is
    spelt. The result is None if no person repeats.
    """
    entities, distinct = pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))
    return entities if len(distinct) < len(entities) else None


def encode_rows(keys: pd.DataFrame) -> np.ndarray:
    """Return a code per distinct row of `keys`, and -1 where its first column is missing."""
    first, *others = (encode_identifiers(column) for _, column in keys.items())
    return join_codes(first, others)


def join_codes(first: np.ndarray, others: Iterable[np.ndarray]) -> np.ndarray:
    """Return a code per distinct combination of codes, and -1 where `first` is -1."""
    joint = first
    for codes in others:
        joint = pd.factorize(joint * (codes.max(initial=0) + 2) + codes + 1)[0]
    return np.where(first < 0, -1, joint)


def encode_identifiers(identifiers: pd.Series) -> np.ndarray:
    """Return a code per distinct identifier, ignoring case and spaces, and -1 where missing."""
    if identifiers.dtype.kind in "iufM":
        return pd.factorize(identifiers)[0]
    return pd.factorize(normalise_identifiers(identifiers))[0]


def normalise_identifiers(identifiers: pd.Series) -> pd.Series:
    """Return the identifiers as lower-case text, with NaN where missing."""
    # One file may hold an integer identifier as 7 and another as 7.0.
    keys = identifiers.astype("str").str.strip().str.lower().str.removesuffix(".0")
    return keys.mask(keys.isin(MISSING_VALUE_MARKERS))


def count_entities(codes: np.ndarray, entities: np.ndarray | None, code_count: int) -> np.ndarray:
    """Return the number of distinct people for each of `code_count` codes; code -1 is ignored."""
    if (people := select_person_codes(entities)) is not None:
        codes = codes[select_distinct_pairs(codes, people)]
    return np.bincount(codes + 1, get_cell_sizes(entities), code_count + 1)[1:].astype(np.intp)


def select_distinct_pairs(codes: np.ndarray, entities: np.ndarray) -> np.ndarray:
    """Return the index of the first row of each distinct (code, person) pair."""
    pairs = (codes.astype(np.int64) + 1) * (int(entities.max(initial=0)) + 1) + entities
    return np.flatnonzero(~pd.Index(pairs).duplicated())


def sample_one_row_per_entity(entities: np.ndarray | None, seed: int = 0) -> np.ndarray | slice:
    """Return the sorted indices of one random row of each person."""
    if entities is None:
        return slice(None)
    order = np.random.default_rng(seed).permutation(len(entities))
    return np.sort(order[~pd.Index(entities[order]).duplicated()])


def compute_effective_sizes(
    codes: np.ndarray,
    entities: np.ndarray | None,
    code_count: int,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return Kish's effective sample size per code, if each person's rows all behave alike."""
    weights = np.ones(len(codes)) if weights is None else weights
    person_weights = weights * compute_concentrations(entities)
    if select_person_codes(entities) is not None:
        person_weights = pd.Series(weights).groupby([codes, entities]).transform("sum").to_numpy()
    totals, squares = (
        np.bincount(codes + 1, values, code_count + 1)[1:]
        for values in (weights, weights * person_weights)
    )
    return totals**2 / np.where(squares > 0, squares, 1)


def take_entities(entities: np.ndarray | None, row_indices: RowSelector) -> np.ndarray | None:
    """Return the entity codes of the selected rows."""
    return None if entities is None else entities[row_indices]
