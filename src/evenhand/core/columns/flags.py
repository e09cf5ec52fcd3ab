"""Counts of flagged values, summed over batches so that a table is checked as a whole."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

COLUMN_FORMAT_ATTRIBUTE = "evenhand_notation"
# The number of smallest, and of largest, distinct flagged values that are kept.
EXTREME_VALUE_COUNT = 12

Flag = str | tuple[Any, ...]  # a name, or a name with arguments such as ("unit", "EUR")
FlagKey = tuple[str | None, Flag]  # (column name, flag); None for a flag of the whole row


@dataclass
class FlagCounts:
    """For each column and flag: the row count, the first such row, and the values' extremes."""

    counts: Counter[FlagKey] = field(default_factory=Counter)
    first_rows: dict[FlagKey, tuple[int, str]] = field(default_factory=dict)  # number and file
    extremes: dict[FlagKey, np.ndarray] = field(default_factory=dict)  # distinct and sorted

    def add(
        self,
        key: FlagKey,
        row_mask: np.ndarray,
        table: pd.DataFrame | pd.Series,
        values: np.ndarray | None = None,
    ) -> None:
        """Record the rows of `table` under `row_mask`. Call it once per key."""
        if not (row_count := int(np.count_nonzero(row_mask))):
            return
        position = int(row_mask.argmax())
        # A reader indexes each batch by its positions in the file.
        if COLUMN_FORMAT_ATTRIBUTE in table.attrs and table.index.dtype.kind == "i":
            position = int(table.index[position])
        self.counts[key], self.first_rows[key] = row_count, (position + 1, "")
        if values is not None:
            self.extremes[key] = _select_extremes(values[row_mask])

    def update(self, other: "FlagCounts", file_name: str = "") -> None:
        """Add `other`, the counts of later rows in the file `file_name` of a directory."""
        self.counts.update(other.counts)
        for key, (row_number, _) in other.first_rows.items():
            self.first_rows.setdefault(key, (row_number, file_name))
        for key, values in other.extremes.items():
            self.extremes[key] = _select_extremes(np.append(self.extremes.get(key, ()), values))

    def format_first_row(self, key: FlagKey) -> str:
        row_number, file_name = self.first_rows[key]
        return f"first in data row {row_number:,}" + (f" of {file_name}" if file_name else "")

    def format_rows(self, key: FlagKey) -> str:
        """Return the count and the first row of the flagged values, without quoting one."""
        return f"{self.counts[key]:,} row(s), {self.format_first_row(key)}"


def _select_extremes(values: np.ndarray) -> np.ndarray:
    return np.delete(np.unique(values), slice(EXTREME_VALUE_COUNT, -EXTREME_VALUE_COUNT))
