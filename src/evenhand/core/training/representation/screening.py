"""The columns that F_z must not read, because L_adv outweighs their part of L_rec.

Gradients cannot hide a discrete column. F_z learns to cancel it against other columns, but each
combination of values still has its own point, which a fresh probe can look up. Continuous columns
do cancel, if there are enough of them.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from evenhand.core.data.entities import compute_effective_sizes
from evenhand.core.preprocessing.encoded_dataset import EncodedDataset
from evenhand.core.preprocessing.encoder import Encoder
from evenhand.core.training.auxiliary import count_constrained_groups

MAX_COLUMN_LEAKAGE = 0.03  # at the default λ1, and inversely proportional to λ1
MIN_READ_FRACTION = 1 / 3
MIN_CANCELLING_COUNT = 8  # With fewer leaking continuous columns, F_z skips those too.
# A number is discrete if two random rows have the same value with at least this probability.
MIN_TIE_PROBABILITY = 0.01


@dataclass(frozen=True)
class ColumnLeakages:
    """By column, the fraction of the group's variance that its bins explain beyond chance."""

    leakages: np.ndarray
    is_discrete: np.ndarray

    @classmethod
    def from_rows(cls, encoder: Encoder, rows: EncodedDataset) -> Self:
        groups, group_count = rows.dataset.constrained_groups, count_constrained_groups(rows)
        weights = np.ones(len(rows)) if rows.dataset.weights is None else rows.dataset.weights
        counts = np.zeros((encoder.offsets[-1], group_count + 1))
        np.add.at(counts, (rows.encoded.index, groups[:, None]), weights[:, None])
        joint = counts[:, :-1] / weights[groups >= 0].sum()
        expected = joint.sum(1, keepdims=True) * joint.sum(0) / len(encoder.columns)
        (size,) = compute_effective_sizes(groups.clip(max=0), rows.dataset.entities, 1, weights)
        # Cramér's V squared, less its mean for an independent column.
        by_bin = ((joint - expected) ** 2 / expected.clip(min=1e-18)).sum(1) / (group_count - 1)
        by_bin -= joint.any(1) / size
        leakages = np.add.reduceat(by_bin, encoder.offsets[:-1]) + 1 / size
        is_discrete = [
            (np.unique_counts(values).counts ** 2).sum() - len(values)
            >= MIN_TIE_PROBABILITY * len(values) ** 2
            for values in rows.encoded.value[:2000].T
        ]
        return cls(leakages, np.array(is_discrete))

    def select_columns(self, strength: float) -> np.ndarray:
        """Return a mask of the columns that F_z reads if λ1 is `strength` times its default."""
        is_read = strength * self.leakages <= MAX_COLUMN_LEAKAGE
        min_count = math.ceil(MIN_READ_FRACTION * len(is_read))
        if np.count_nonzero(self.leakages <= MAX_COLUMN_LEAKAGE) < min_count:
            return np.ones_like(is_read)  # Nearly every column leaks, so they can only cancel.
        can_cancel = ~is_read & ~self.is_discrete
        if can_cancel.sum() >= MIN_CANCELLING_COUNT:
            is_read |= can_cancel
        missing_count = min_count - is_read.sum()
        excluded = np.flatnonzero(~is_read)
        is_read[excluded[self.leakages[excluded].argsort()[: max(missing_count, 0)]]] = True
        return is_read
