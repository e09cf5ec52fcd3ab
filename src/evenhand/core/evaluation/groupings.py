"""Which groups each gap compares, and the worst gap over several groupings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from evenhand.core.constraints import (
    Grouping,
    build_groupings,
    find_reference_index,
    list_constrained_groups,
)
from evenhand.core.data.dataset import DatasetMetadata
from evenhand.core.data.entities import take_entities
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import Metric
from evenhand.core.metrics.group_counts import (
    MIN_REPORTABLE_GROUP_SIZE,
    GroupCounts,
    count_people_by_code,
)
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.parameters.audit import AuditTargets
from evenhand.core.parameters.targets import Targets


@dataclass(frozen=True)
class ComparedGroups:
    """The groups of one grouping, and which of them its gaps compare."""

    counts: GroupCounts
    is_excluded: np.ndarray  # (groups,) bool: too small to constrain
    reference: int | None  # an index into `counts.keys`
    has_targets: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.counts.sensitive.columns)

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's index into `counts.keys`, or -1 if the row is in no gap."""
        codes = self.counts.reportable_codes
        return np.where(np.append(self.is_excluded, True)[codes], -1, codes)

    def take_rows(self, indices: np.ndarray) -> "ComparedGroups":
        """Return the same groups, exclusions and reference over the rows at sorted `indices`."""
        counts = self.counts
        if len(indices) == len(counts.codes):
            return self
        intersections = counts.intersections[indices]
        entities = take_entities(counts.entities, indices)
        people_counts = count_people_by_code(intersections, np.ones(len(indices), bool), entities)
        subset = GroupCounts(
            counts.sensitive.iloc[indices],
            counts.keys,
            counts.codes[indices],
            people_counts >= MIN_REPORTABLE_GROUP_SIZE,
            intersections,
            entities,
            counts.take_weights(indices),
        )
        return replace(self, counts=subset)


def select_compared_groups(
    group_counts: GroupCounts,
    grouping: Grouping,
    metadata: DatasetMetadata | None,
    *,
    has_targets: bool = True,
) -> ComparedGroups:
    """Return the groups of `grouping`. `metadata` excludes those too small to constrain.

    An audit has no `metadata`, and excludes none. Raise InputError if the reference group cannot
    be compared, unless the grouping has no targets: all of its pairs are then compared.
    """
    counts = group_counts
    if len(grouping.columns) < group_counts.sensitive.shape[1]:
        counts = group_counts.select_column(grouping.get_single_column())
    if metadata is None:
        codes = np.unique(counts.reportable_codes)
        keys = [counts.keys[code] for code in codes[codes >= 0]]
        is_excluded = np.zeros(len(counts.keys), bool)
    else:
        keys = list_constrained_groups(metadata, grouping)
        is_excluded = np.array([key not in keys for key in counts.keys], bool)
    try:
        index = find_reference_index(grouping, keys)
    except InputError:
        if has_targets:
            raise
        index = None
    reference = None if index is None else counts.keys.index(keys[index])
    return ComparedGroups(counts, is_excluded, reference, has_targets)


def list_compared_groups(
    group_counts: GroupCounts, targets: Targets, metadata: DatasetMetadata | None = None
) -> list[ComparedGroups]:
    """Return the intersections, followed by each sensitive column alone if there are several."""
    columns = group_counts.sensitive.columns
    targeted = build_groupings(targets, columns)
    groupings = [
        select_compared_groups(group_counts, grouping, metadata, has_targets=grouping in targeted)
        for grouping in build_groupings(targets.replace(grouping="both"), columns)
    ]
    if isinstance(targets, AuditTargets) and targets.excluded_fraction:
        return [_exclude_small_groups(each, targets.excluded_fraction) for each in groupings]
    return groupings


def _exclude_small_groups(compared: ComparedGroups, min_fraction: float) -> ComparedGroups:
    """Exclude each group but the reference with under `min_fraction` of all rows, by weight."""
    counts = compared.counts
    totals = np.bincount(counts.codes + 1, counts.weights, len(counts.keys) + 1)
    is_excluded = np.round(totals[1:] / totals.sum(), 12) < min_fraction
    if compared.reference is not None:
        is_excluded[compared.reference] = False
    return replace(compared, is_excluded=is_excluded)


def combine_worst_estimates(
    metric: Metric, estimates: Iterable[Estimate | None]
) -> Estimate | None:
    """Return the least fair value, and the least fair of each bound, over the defined ones."""
    if not (defined := [estimate for estimate in estimates if estimate]):
        return None
    select_worst = min if metric.is_lower_bound else max
    return {
        "value": select_worst(estimate["value"] for estimate in defined),
        "low": select_worst(estimate["low"] for estimate in defined),
        "high": select_worst(estimate["high"] for estimate in defined),
    }
