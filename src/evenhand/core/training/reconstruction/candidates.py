"""The candidate edits, built from the training rows and the column rules."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from evenhand.core.models.reconstruction.edits import ColumnAssignment, EditSet
from evenhand.core.parameters.reconstruction import Rule
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder

MAX_DECIMALS = 6


def build_edit_set(
    encoder: Encoder,
    train: EncodedDataset,
    rules: Mapping[str, Rule],
    primary_columns: Sequence[int],
    max_values: int,
    exact_followers: Collection[str] = (),
) -> EditSet:
    """Return an edit to each of the `max_values` most frequent bins of each primary column.

    The value of one of the `exact_followers` must have occurred with the primary column's value.
    """
    edits = []
    for column in primary_columns:
        name, bins = encoder.names[column], train.encoded.index[:, column]
        followers = [j for j, rule in enumerate(rules.values()) if rule.follows == name]
        is_exact = any(encoder.names[j] in exact_followers for j in followers)
        for bin_index in _rank_bins_by_frequency(encoder, column, bins)[:max_values]:
            row_indices = np.flatnonzero(bins == bin_index)
            primary = _make_assignment(encoder, train, column, bin_index, row_indices)
            if primary is None:
                continue
            is_equal = train.encoded.value[row_indices, column] == primary.encoded_value
            if is_equal.any() or is_exact:
                row_indices = row_indices[is_equal]
            others = [_make_follower_assignment(encoder, train, j, row_indices) for j in followers]
            if None not in others:
                edits.append([primary, *filter(None, others)])
    return EditSet(edits=edits)


def _rank_bins_by_frequency(encoder: Encoder, column: int, bins: np.ndarray) -> list[int]:
    """Return the regular bins of `column` that occur in `bins`, most frequent first."""
    offset, bin_count = encoder.offsets[column], encoder.columns[column].regular_bin_count
    counts = np.bincount(bins - offset, minlength=bin_count)[:bin_count]
    return (offset + np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]).tolist()


def _make_follower_assignment(
    encoder: Encoder, train: EncodedDataset, column: int, row_indices: np.ndarray
) -> ColumnAssignment | None:
    """Return an assignment to the most frequent bin of `column` among `row_indices`."""
    bins = train.encoded.index[row_indices, column]
    ranked = _rank_bins_by_frequency(encoder, column, bins)
    if not ranked:
        return None
    return _make_assignment(encoder, train, column, ranked[0], row_indices[bins == ranked[0]])


def _make_assignment(
    encoder: Encoder, train: EncodedDataset, column: int, bin_index: int, row_indices: np.ndarray
) -> ColumnAssignment | None:
    """Return an assignment of the category or the median of `row_indices`, all in `bin_index`.

    A stored value must not identify an individual. A median that occurs in fewer than
    `min_cell_rows` rows is replaced by the mean of that many central values, and with fewer rows
    in total the result is None.
    """
    column_encoder = encoder.columns[column]
    if isinstance(column_encoder, CategoricalEncoder):
        category = column_encoder.categories[bin_index - encoder.offsets[column]]
        return ColumnAssignment(
            column=column, bin_index=bin_index, encoded_value=0.0, raw_value=category
        )
    values = np.sort(np.asarray(train.dataset.features.columns[column_encoder.name])[row_indices])
    min_rows = encoder.parameters.min_cell_rows
    if len(values) < min_rows:
        return None
    value = values[len(values) // 2]
    if np.count_nonzero(values == value) < min_rows:
        mean = values[(len(values) - min_rows) // 2 :][:min_rows].mean()
        precisions = (d for d in range(MAX_DECIMALS + 1) if (values.round(d) == values).all())
        decimals = next(precisions, None)
        value = np.clip(mean if decimals is None else mean.round(decimals), *values[[0, -1]])
    encoded_value = column_encoder.encode(np.array([value]))[1][0]
    return ColumnAssignment(
        column=column, bin_index=bin_index, encoded_value=encoded_value, raw_value=float(value)
    )
