"""Hash each row's person, so that chunks agree on a person without exchanging identifiers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.util import hash_array

from evenhand.core.data.entities import normalise_identifiers
from evenhand.core.utils.names import select_column


def hash_people(batch: pd.DataFrame, key_columns: Sequence[str]) -> np.ndarray:
    """Return a uint64 per row. A row without a key is a person of its own, hashed by its index."""
    row_hashes = hash_array(~hash_array(batch.index.to_numpy()))
    if not key_columns:
        return row_hashes
    hashes, is_missing = _hash_identifiers(select_column(batch, key_columns[0]))
    for name in key_columns[1:]:
        hashes = hash_array(hashes) + _hash_identifiers(select_column(batch, name))[0]
    return np.where(is_missing, row_hashes, hashes)


def draw_uniforms(hashes: np.ndarray, *seeds: int) -> np.ndarray:
    """Return a number in [0, 1) for each of `hashes`, which is independent between `seeds`."""
    salt = np.random.SeedSequence(seeds).generate_state(1, np.uint64)
    return (hash_array(hashes ^ salt) >> 11) / 2**53


def _hash_identifiers(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes and the mask of missing values. 7, 7.0 and "7" have the same hash."""
    if column.dtype.kind in "iu":
        return hash_array(column.fillna(0).to_numpy().astype(np.int64)), column.isna().to_numpy()
    keys = normalise_identifiers(column)
    is_integer = keys.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").to_numpy(bool, na_value=False)
    hashes = np.empty(len(keys), np.uint64)
    hashes[is_integer] = hash_array(keys[is_integer].astype("int64[pyarrow]").to_numpy(np.int64))
    hashes[~is_integer] = hash_array(
        keys[~is_integer].to_numpy(object, na_value=""), categorize=False
    )
    return hashes, keys.isna().to_numpy()
