"""Which edits are feasible for a row, given the values in its other columns.

Co-occurrence is counted between the encoder's bins. A numeric column with few distinct values also
has a fine bin per value: years of schooling determine a degree, although several of them fall in
one of the encoder's intervals.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder


@dataclass(frozen=True)
class CooccurrenceIndex:
    """The encoder's bins, then the fine bins. A column's last fine bin is for missing values."""

    encoder: Encoder
    fine_edges: list[tuple[int, list[float]]]  # column index, midpoints between frequent values

    @cached_property
    def bin_to_column(self) -> np.ndarray:
        fine_columns = [np.full(len(edges) + 2, j) for j, edges in self.fine_edges]
        return np.concatenate([self.encoder.bin_to_column, *fine_columns])

    def compute_bins(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return the bin indices, (rows, columns + columns with fine bins)."""
        fine_bins, offset = [], self.encoder.offsets[-1]
        for j, edges in self.fine_edges:
            local_bins = encoded.index[:, j] - self.encoder.offsets[j]
            numbers = np.asarray(self.encoder.columns[j].decode(local_bins, encoded.value[:, j]))
            # NaN sorts after infinity.
            fine_bins.append(offset + np.searchsorted([*edges, np.inf], numbers).astype(np.int32))
            offset += len(edges) + 2
        return np.column_stack([encoded.index, *fine_bins])

    def compute_assigned_bins(self, edits: EditSet) -> list[np.ndarray]:
        """Return, for each edit, the bins of the values that it assigns."""
        indices = np.arange(len(edits))
        index = np.tile(self.encoder.offsets[:-1], (len(edits), 1))
        placeholders = EncodedFeatures(index, np.zeros(index.shape))
        bins = self.compute_bins(edits.apply_encoded(placeholders, indices, indices))
        column_mask = edits.compute_column_mask(index.shape[1])
        is_assigned = column_mask[indices[:, None], self.bin_to_column[bins]]
        return [row[mask] for row, mask in zip(bins, is_assigned, strict=True)]

    def compute_feasible_edits(
        self, allowed_mask: np.ndarray, encoded: EncodedFeatures
    ) -> np.ndarray:
        """Return (rows, edits): whether `allowed_mask` (bins, edits) holds in all of a row's bins.

        The conjunction is computed on bitsets, 64 edits per word.
        """
        edit_count = allowed_mask.shape[1]
        packed = np.zeros((len(allowed_mask), math.ceil(edit_count / 64)), np.uint64)
        packed.view(np.uint8)[:, : math.ceil(edit_count / 8)] = np.packbits(allowed_mask, axis=1)
        words = np.bitwise_and.reduce(packed.take(self.compute_bins(encoded).T, axis=0), axis=0)
        return np.unpackbits(words.view(np.uint8), axis=1, count=edit_count).view(bool)

    def compute_compatible_edits(self, allowed_mask: np.ndarray, edits: EditSet) -> np.ndarray:
        """Return (edits, edits): whether edit j is still allowed after edit i is applied."""
        return np.array([allowed_mask[bins].all(0) for bins in self.compute_assigned_bins(edits)])
