"""The (bins, edits) mask of allowed edits, from co-occurrence counts and the hard rules."""

from collections.abc import Sequence

import numpy as np

from evenhand.core.columns.arrays import Features
from evenhand.core.models.reconstruction.cooccurrence import CooccurrenceIndex
from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.parameters.reconstruction import Rule
from evenhand.core.preprocessing.column_encoders import CategoricalEncoder
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.training.reconstruction.rules import compute_category_ranks

MAX_FINE_VALUES = 32  # distinct values of a numeric column that has fine bins


def fit_cooccurrence_index(encoder: Encoder, features: Features) -> CooccurrenceIndex:
    """Return an index with fine bins for each numeric column that has few distinct values."""
    fine_edges = []
    for j, column in enumerate(encoder.columns):
        if column.kind == "number":
            numbers = np.asarray(features.columns[column.name])
            values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
            frequent = values[counts >= encoder.parameters.min_cell_rows]
            if len(values) <= MAX_FINE_VALUES and len(frequent) > column.regular_bin_count:
                fine_edges.append((j, (frequent[:-1] / 2 + frequent[1:] / 2).tolist()))
    return CooccurrenceIndex(encoder, fine_edges)


def build_cooccurrence_mask(
    index: CooccurrenceIndex, edits: EditSet, encoded: EncodedFeatures, min_rows: int
) -> np.ndarray:
    """Return (bins, edits): whether `min_rows` rows have both the bin and the edit's values.

    The mask is True for the bins of the columns that an edit assigns.
    """
    bins, bin_to_column = index.compute_bins(encoded), index.bin_to_column
    mask = np.empty((len(bin_to_column), len(edits)), bool)
    for edit, assigned_bins in enumerate(index.compute_assigned_bins(edits)):
        is_assigned_column = np.isin(bin_to_column, bin_to_column[assigned_bins])
        is_match = (bins[:, is_assigned_column[bins[0]]] == assigned_bins).all(1)
        counts = np.bincount(bins[is_match].ravel(), minlength=len(mask))
        mask[:, edit] = (counts >= min_rows) | is_assigned_column
    return mask


def build_allowed_mask(
    encoder: Encoder, edits: EditSet, rules: Sequence[Rule], cooccurrence_mask: np.ndarray
) -> np.ndarray:
    """Return `cooccurrence_mask` (bins, edits) without the pairs that the hard `rules` forbid.

    An edit must change the bin of its primary column, and never overwrites a missing value or a
    rare category.
    """
    mask = cooccurrence_mask.copy()
    for block in edits.blocks:
        for position, j in enumerate(edits.get_block_columns(block)):
            column, rule, offset = encoder.columns[j], rules[j], encoder.offsets[j]
            ranks = None
            if isinstance(column, CategoricalEncoder):
                ranks = compute_category_ranks(column, rule)
            if ranks is None:
                ranks = np.arange(column.regular_bin_count)
            new_bins = [edit[position].bin_index - offset for edit in edits.edits[block]]
            delta = ranks[new_bins] - ranks[:, None]
            is_allowed = {
                "free": delta != 0,
                "increase": delta > 0,
                "decrease": delta < 0,
                "fixed": np.zeros(delta.shape, bool),
            }[rule.direction]
            # A follower may stay in its bin, unless a number could then move against its rule.
            if position and (column.kind == "category" or rule.direction == "free"):
                is_allowed |= delta == 0
            mask[offset : offset + len(ranks), block] = is_allowed
            mask[offset + len(ranks) : encoder.offsets[j + 1], block] = False
    return mask
