"""The logits that explain a table, reused for the unchanged rows of its edited copies."""

from collections.abc import Callable, Hashable

import numpy as np

from evenhand.core.preprocessing.encoder import EncodedFeatures

MAX_CACHED_VALUES = 500_000  # rows × columns; each takes 128 bytes


class PathCache:
    """The results of `compute_path_logits` for the first table that is explained, by draw."""

    def __init__(self) -> None:
        self._table: EncodedFeatures | None = None
        self._logits: dict[Hashable, np.ndarray] = {}

    def get_logits(
        self,
        table: EncodedFeatures,
        draw: Hashable,
        compute_logits: Callable[[np.ndarray | slice], np.ndarray],
    ) -> np.ndarray:
        """Return `compute_logits` of all rows, calling it only for those that are not cached."""
        first = self._table = self._table or table
        if table is first or draw not in self._logits:
            logits = compute_logits(slice(None))
            if table is first and table.index.size <= MAX_CACHED_VALUES:
                self._logits[draw] = logits
            return logits
        rows = np.flatnonzero(((table.index != first.index) | (table.value != first.value)).any(1))
        logits = self._logits[draw].copy()
        logits[:, :, rows] = compute_logits(rows)
        return logits
