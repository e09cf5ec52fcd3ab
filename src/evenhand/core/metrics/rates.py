"""Rates by group, and the differences and ratios between them.

Leading axes of `decisions` are kept, so (candidates, rows) gives one value per candidate.
An undefined rate or gap is NaN, never zero.
"""

from dataclasses import dataclass

import numpy as np

# Each rate is P(favourable decision | label), with this label; None means unconditional.
RATE_CONDITIONS = {"selection_rate": None, "true_positive_rate": 1, "false_positive_rate": 0}


@dataclass(frozen=True)
class GroupRate:
    """`positive_count` (..., groups) favourable decisions among `row_count` (groups,) rows."""

    positive_count: np.ndarray
    row_count: np.ndarray

    @property
    def value(self) -> np.ndarray:
        return _divide(self.positive_count, self.row_count)

    def take(self, groups: np.ndarray) -> "GroupRate":
        return GroupRate(self.positive_count[..., groups], self.row_count[groups])


def count_rate(
    decisions: np.ndarray,
    groups: np.ndarray,
    group_count: int,
    cell_sizes: np.ndarray | None = None,
) -> GroupRate:
    """Count each group's favourable `decisions`, each `cell_sizes` times. Group -1 is ignored."""
    decisions = decisions if cell_sizes is None else decisions * cell_sizes
    bins = groups.astype(np.intp) + 1
    leading_shape = decisions.shape[:-1]
    positive_counts = [
        np.bincount(bins, weights=decisions[index], minlength=group_count + 1)[1:]
        for index in np.ndindex(leading_shape)
    ]
    return GroupRate(
        np.array(positive_counts, dtype=np.int64).reshape(*leading_shape, group_count),
        np.bincount(bins, cell_sizes, group_count + 1)[1:].astype(np.int64),
    )


def count_rates(
    decisions: np.ndarray, labels: np.ndarray | None, groups: np.ndarray, group_count: int
) -> dict[str, GroupRate]:
    """Count the rates of `RATE_CONDITIONS`; only the selection rate if `labels` is None.

    `labels` (rows,) are 1, 0, or -1 where missing.
    """
    return {
        name: count_rate(decisions, masked_groups, group_count)
        for name, masked_groups in mask_groups_by_rate(groups, labels).items()
    }


def mask_groups_by_rate(groups: np.ndarray, labels: np.ndarray | None) -> dict[str, np.ndarray]:
    """Return, for each rate that `labels` allow, `groups` with -1 outside the rate's condition."""
    return {
        name: groups if label is None else np.where(labels == label, groups, -1)
        for name, label in RATE_CONDITIONS.items()
        if label is None or labels is not None
    }


def compute_accuracy(decisions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the accuracy of `decisions` (..., rows) over the rows whose label is not -1."""
    return _divide((decisions == labels).sum(axis=-1), np.count_nonzero(labels >= 0))


def compute_max_gap(rate: GroupRate) -> np.ndarray:
    """Return the largest difference between two of the groups that have the rate.

    For selection rates it is DI (Gurovich et al., Eq. 2); for true-positive rates, EO (Eq. 4).
    """
    lowest, highest = _compute_extremes(rate)
    return highest - lowest


def compute_min_ratio(rate: GroupRate) -> np.ndarray:
    """Return the lowest group's rate over the highest group's; NaN if every rate is 0."""
    return _divide(*_compute_extremes(rate))


def list_pairs(group_count: int, reference: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return both sides of each unordered pair of groups, or of each pair with `reference`."""
    if reference is None:
        first, second = np.triu_indices(group_count, 1)
        return first, second
    return np.delete(np.arange(group_count), reference), np.full(group_count - 1, reference)


def split_row_indices(codes: np.ndarray, code_count: int) -> list[np.ndarray]:
    """Return the sorted indices of the rows with each code. Code -1 is ignored."""
    ends = np.bincount(codes + 1, minlength=code_count + 1).cumsum()
    return np.split(np.argsort(codes, kind="stable"), ends)[1:-1]


def _compute_extremes(rate: GroupRate) -> tuple[np.ndarray, np.ndarray]:
    values = rate.value[..., rate.row_count > 0]
    if values.shape[-1] < 2:
        undefined = np.full(values.shape[:-1], np.nan)
        return undefined, undefined
    return values.min(axis=-1), values.max(axis=-1)


def _divide(numerator: np.ndarray, denominator: np.ndarray | np.integer | int) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)
