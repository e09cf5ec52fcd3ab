"""The differences between a table and its reconstruction."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import Categories, Features
from evenhand.core.data.rewriting import find_changed_values
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.utils.threads import make_chunks

ALL_GROUPS = "(all)"
MAX_PAIRS = 500  # of columns; enough for all pairs of 32 columns
MAX_TABLE_SIZE = 1_000_000  # pairs of bins that are counted in a table, instead of sorted
CHUNK_SIZE = 50_000


def compute_change_mask(before: Features, after: Features) -> np.ndarray:
    """Return (rows, columns): whether the two tables differ."""
    masks = [find_changed_values(old, after.columns[name]) for name, old in before.columns.items()]
    return np.stack(masks, 1)


def describe_changes(
    before: Features, after: Features, groups: np.ndarray, group_names: Sequence[str]
) -> pd.DataFrame:
    """Return counts and means for each column and group, with the group `(all)` first.

    `groups` holds indices into `group_names`, or -1. In the result, `changed` counts values, and
    `share` is its fraction of the group's `rows`. `raised`, `lowered` and `mean_change` (over the
    changed values, in the column's units) are NaN for a categorical column.
    """
    group_rows = [(ALL_GROUPS, np.arange(len(groups)))]
    group_rows += [(name, np.flatnonzero(groups == code)) for code, name in enumerate(group_names)]
    records = []
    for name, old in before.columns.items():
        is_changed = find_changed_values(old, after.columns[name])
        for group, row_indices in group_rows:
            row_count, changed = len(row_indices), row_indices[is_changed[row_indices]]
            raised = lowered = mean = np.nan
            if not isinstance(old, Categories):
                deltas = np.asarray(after.columns[name])[changed] - old[changed]
                raised, lowered = (deltas > 0).sum(), (deltas < 0).sum()
                mean = deltas.mean() if len(deltas) else np.nan
            fraction = len(changed) / row_count if row_count else np.nan
            records.append((name, group, row_count, len(changed), fraction, raised, lowered, mean))
    fields = ["column", "group", "rows", "changed", "share", "raised", "lowered", "mean_change"]
    return pd.DataFrame(records, columns=fields)


def measure_unseen_pairs(
    encoder: Encoder, train: EncodedFeatures, encoded: EncodedFeatures
) -> float:
    """Return the fraction of rows of `encoded` with two bins that never co-occur in `train`."""
    return float(find_unseen_pairs(encoder, train, encoded.index).mean()) if len(encoded) else 0.0


def find_unseen_pairs(encoder: Encoder, train: EncodedFeatures, index: np.ndarray) -> np.ndarray:
    """Return whether each row of the bins `index` has two that never co-occur in `train`.

    To keep the time linear in the column count, at most `MAX_PAIRS` pairs of columns are checked,
    nearest in column order first, but always all adjacent pairs.
    """
    sizes, offsets = np.diff(encoder.offsets), np.array(encoder.offsets[:-1])
    dtype = np.min_scalar_type(sizes.max() ** 2)
    train_bins, bins = (
        np.subtract(rows.T, offsets[:, None], dtype=dtype, casting="unsafe", order="C")
        for rows in (train.index, index)
    )
    occurs = [np.bincount(row, minlength=size) > 0 for row, size in zip(bins, sizes, strict=True)]
    has_unseen_pair = np.zeros(len(index), bool)
    pairs = ((j, j + lag) for lag in range(1, len(sizes)) for j in range(len(sizes) - lag))

    def combine_bins(rows: np.ndarray, j: int, k: int) -> np.ndarray:
        return rows[j] * int(sizes[k]) + rows[k]

    for j, k in islice(pairs, max(MAX_PAIRS, len(sizes) - 1)):
        if sizes[j] * sizes[k] > MAX_TABLE_SIZE:
            codes = combine_bins(bins, j, k)
            has_unseen_pair |= np.isin(codes, combine_bins(train_bins, j, k), invert=True)
            continue
        is_unseen = np.outer(occurs[j], occurs[k]).ravel()
        for chunk in make_chunks(len(train), CHUNK_SIZE):
            is_unseen[combine_bins(train_bins[:, chunk], j, k)] = False
            if not is_unseen.any():  # In a large table, the first rows have most pairs.
                break
        else:
            has_unseen_pair |= is_unseen.take(combine_bins(bins, j, k))
    return has_unseen_pair
