"""One trained autoencoder at inference: it selects and applies edits under the hard rules."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from evenhand.core.columns.arrays import Features
from evenhand.core.models.mlp import EnsembleMlp, NetworkConfig
from evenhand.core.models.reconstruction.cooccurrence import CooccurrenceIndex
from evenhand.core.models.reconstruction.edits import EditSet
from evenhand.core.preprocessing.encoder import EncodedFeatures, Encoder
from evenhand.core.utils.bundle import Bundle
from evenhand.core.utils.threads import map_chunks

CHUNK_SIZE = 4096
FLOAT32_TOLERANCE = 0.005  # far above the float32 rounding error of a score


@dataclass(frozen=True)
class EditApplier:
    """For each primary column in order, applies the best feasible edit with a positive score."""

    network: EnsembleMlp  # one member, with one output per edit
    edits: EditSet
    cooccurrence_index: CooccurrenceIndex
    allowed_mask: np.ndarray  # (bins, edits) whether the edit may be applied to a row in the bin

    @cached_property
    def _compatible_mask(self) -> np.ndarray:
        return self.cooccurrence_index.compute_compatible_edits(self.allowed_mask, self.edits)

    def reconstruct_encoded(self, encoded: EncodedFeatures) -> EncodedFeatures:
        return self.edits.apply_encoded(encoded, *self._select_edits(encoded))

    def reconstruct(self, features: Features) -> Features:
        encoder = self.network.encoder
        selected = self._select_edits(encoder.encode(features))
        return self.edits.apply(features, encoder.names, *selected)

    def _select_edits(self, encoded: EncodedFeatures) -> np.ndarray:
        """Return (2, selected edits): the row indices and the edit indices."""
        if not len(self.edits) or not len(encoded):
            return np.empty((2, 0), int)

        def select_in_chunk(chunk: slice) -> np.ndarray:
            batch = encoded.take(chunk)
            feasible_mask = self.cooccurrence_index.compute_feasible_edits(self.allowed_mask, batch)
            candidates = self._rank_positive_edits(batch, feasible_mask)
            row_indices, edit_indices = self._select_compatible_edits(*candidates, feasible_mask)
            return np.stack([chunk.start + row_indices, edit_indices])

        return np.hstack(map_chunks(select_in_chunk, len(encoded), CHUNK_SIZE))

    def _rank_positive_edits(
        self, batch: EncodedFeatures, feasible_mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the feasible (row, edit) pairs with a positive score.

        They are sorted by block, then by row, then by descending score. Rounding depends on the
        batch, so the few scores that are close to zero or to each other are recomputed in float64.
        """
        all_scores = self.network.predict_outputs(batch)[0].T
        is_candidate = (all_scores > -FLOAT32_TOLERANCE) & feasible_mask.T
        edit_indices, row_indices = np.divmod(np.flatnonzero(is_candidate), len(batch))
        scores = all_scores[edit_indices, row_indices].astype(float)
        sort_keys = self.edits.edit_to_block[edit_indices] * len(batch) + row_indices
        order = np.lexsort((-scores, sort_keys))
        is_tied = (np.diff(sort_keys[order]) == 0) & (np.diff(scores[order]) > -FLOAT32_TOLERANCE)
        is_close = scores < FLOAT32_TOLERANCE
        is_close[order[1:][is_tied]] = is_close[order[:-1][is_tied]] = True
        if is_close.any():
            precise = self.network.predict_outputs(batch.take(row_indices[is_close]), np.float64)[0]
            scores[is_close] = precise[np.arange(len(precise)), edit_indices[is_close]]
            order = np.lexsort((-scores, sort_keys))
        order = order[scores[order] > 0]
        return row_indices[order], edit_indices[order]

    def _select_compatible_edits(
        self, row_indices: np.ndarray, edit_indices: np.ndarray, feasible_mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, per row and block, the first pair that is feasible after the earlier blocks.

        `feasible_mask` is updated in place.
        """
        block_indices = self.edits.edit_to_block[edit_indices]
        boundaries = block_indices.searchsorted(np.arange(len(self.edits.blocks) + 1))
        is_selected = np.zeros(len(row_indices), bool)
        for start, stop in pairwise(boundaries):
            is_feasible = feasible_mask[row_indices[start:stop], edit_indices[start:stop]]
            pairs = start + np.flatnonzero(is_feasible)
            pairs = pairs[np.unique(row_indices[pairs], return_index=True)[1]]
            is_selected[pairs] = True
            feasible_mask[row_indices[pairs]] &= self._compatible_mask[edit_indices[pairs]]
        return row_indices[is_selected], edit_indices[is_selected]

    def to_bundle(self) -> Bundle:
        network = self.network
        children = {
            "network": Bundle(network.config.model_dump(mode="json"), dict(network.weights)),
            "moves": Bundle(self.edits.model_dump(mode="json"), {"allowed": self.allowed_mask}),
        }
        fine_edges = [list(column) for column in self.cooccurrence_index.fine_edges]
        return Bundle.nest(children, edges=fine_edges)

    @classmethod
    def from_bundle(cls, bundle: Bundle, encoder: Encoder) -> Self:
        network, edits = bundle.get_child("network"), bundle.get_child("moves")
        return cls(
            EnsembleMlp(encoder, NetworkConfig.model_validate(network.meta), network.arrays),
            EditSet.model_validate(edits.meta),
            CooccurrenceIndex(encoder, [(j, edges) for j, edges in bundle.meta["edges"]]),
            edits.arrays["allowed"],
        )
