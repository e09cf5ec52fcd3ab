"""Group membership, and the suppression of rates over fewer than five people."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from evenhand.core.columns.arrays import RowSelector
from evenhand.core.data.entities import count_entities
from evenhand.core.data.frequencies import count_table_rows, select_frequencies, select_person_codes
from evenhand.core.data.groups import encode_groups
from evenhand.core.metrics.cluster_robust import count_clustered_rate
from evenhand.core.metrics.rates import GroupRate, mask_groups_by_rate

MIN_REPORTABLE_GROUP_SIZE = 5
SMALL_GROUP_SIZE = 30
# The largest fraction of the labelled people that an accuracy omits to protect a withheld rate.
MAX_OMITTED_FRACTION = 0.2


@dataclass(frozen=True)
class GroupCounts:
    """The intersections of one or more sensitive columns, and each row's membership.

    `is_reportable` is false where fewer than five people share a combination of values. Such rows
    are omitted from coarser groups too, since the difference of two tables would give their rates.
    """

    sensitive: pd.DataFrame
    keys: list[tuple[str, ...]]
    codes: np.ndarray  # (rows,) into keys, -1 for unknown
    is_reportable: np.ndarray  # (rows,) bool
    intersections: np.ndarray  # (rows,) code per combination of values, missing ones included
    entities: np.ndarray | None = None  # (rows,) code per person; None if no person repeats
    weights: np.ndarray | None = None  # (rows,) sample weights; no minimum size uses them

    @property
    def groups(self) -> list[dict[str, str]]:
        return [dict(zip(self.sensitive.columns, key, strict=True)) for key in self.keys]

    @property
    def reportable_codes(self) -> np.ndarray:
        return np.where(self.is_reportable, self.codes, -1)

    def select_column(self, column: str) -> "GroupCounts":
        """Return the groups of `column` alone, with the same rows suppressed."""
        index, sensitive = list(self.sensitive.columns).index(column), self.sensitive[[column]]
        keys, codes = _list_groups(sensitive, [(key[index],) for key in self.keys])
        return replace(self, sensitive=sensitive, keys=keys, codes=codes)

    def count_rows(self, row_mask: np.ndarray) -> int:
        return count_table_rows(row_mask, self.entities)

    def count_rows_by_code(self, codes: np.ndarray, code_count: int) -> np.ndarray:
        return count_entities(codes, select_frequencies(self.entities), code_count)

    def take_weights(self, rows: RowSelector) -> np.ndarray | None:
        return None if self.weights is None else self.weights[rows]

    def count_rate(self, outcomes: np.ndarray, codes: np.ndarray, code_count: int) -> GroupRate:
        """Return `count_clustered_rate` with these rows' people and weights."""
        return count_clustered_rate(outcomes, codes, code_count, self.entities, self.weights)

    def count_rates(
        self, decisions: np.ndarray, labels: np.ndarray, codes: np.ndarray, code_count: int
    ) -> dict[str, GroupRate]:
        """Return `count_rate` for each of `RATE_CONDITIONS`."""
        return {
            name: self.count_rate(decisions, masked_codes, code_count)
            for name, masked_codes in mask_groups_by_rate(codes, labels).items()
        }

    def mask_group_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels` with -1 for rows that no true- or false-positive rate may include.

        These are the rows of a label that fewer than five people in an intersection have. The
        intersection's other label is masked too if subtracting its rate from the selection rate
        would leave fewer than five people. The exception is a true-positive rate over
        `SMALL_GROUP_SIZE` people or more, without which a real opportunity gap would go unreported.

        The same subtraction gives the selection rate of the people with no label. If they are
        fewer than five, both labels are masked in an intersection below `SMALL_GROUP_SIZE`.
        """
        positives, negatives = (self._count_in_intersection(labels == label) for label in (1, 0))
        is_withheld = (labels >= 0) & (
            np.where(labels == 1, positives, negatives) < MIN_REPORTABLE_GROUP_SIZE
        )
        is_derivable = (self._count_in_intersection(is_withheld) > 0) & (
            self._count_in_intersection(is_withheld | (labels < 0)) < MIN_REPORTABLE_GROUP_SIZE
        )
        is_needed = (labels == 1) & (positives >= SMALL_GROUP_SIZE)
        exposes_unlabelled = (
            _is_below_minimum(self._count_in_intersection(labels < 0))
            & (self._count_in_intersection(is_withheld) == 0)
            & (self._count_in_intersection(np.ones(len(labels), bool)) < SMALL_GROUP_SIZE)
        )
        return np.where(is_withheld | (is_derivable & ~is_needed) | exposes_unlabelled, -1, labels)

    def mask_total_labels(self, labels: np.ndarray, *, by_label: bool = False) -> np.ndarray:
        """Return `labels` with -1 for rows that an overall accuracy may not include.

        The total, minus the groups' rates, is the accuracy on the rows whose rates are withheld.
        Those rows are masked if they belong to fewer than five people. They are also masked if
        that accuracy and their selection rates solve for a rate over fewer than five people,
        unless they are more than `MAX_OMITTED_FRACTION` of the labelled people.

        `by_label` is for a total that gives the errors of each label, as unequal costs, an AUC or
        a calibration can. A rate then follows for each label, and for the people without one.
        """
        is_withheld = self._find_withheld_rows(labels)
        withheld_count = count_people(is_withheld, self.entities)
        max_omitted_count = MAX_OMITTED_FRACTION * count_people(labels >= 0, self.entities)
        if withheld_count < MIN_REPORTABLE_GROUP_SIZE or (
            withheld_count <= max_omitted_count
            and self._is_rate_solvable(labels, is_withheld, by_label)
        ):
            return np.where(is_withheld, -1, labels)
        return labels

    def mask_score_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return `labels` with -1 for rows that no group's AUC or calibration may include.

        These are whole intersections, since masking one label would bias the observed rate.
        """
        is_withheld = self._count_in_intersection(self._find_withheld_rows(labels)) > 0
        return np.where(is_withheld, -1, labels)

    def _find_withheld_rows(self, labels: np.ndarray) -> np.ndarray:
        """Return the labelled rows whose rate is neither published nor implied by another."""
        is_labelled, is_published = labels >= 0, self.mask_group_labels(labels) >= 0
        # With one published rate and no missing label, the selection rate determines the other.
        is_determined = (self._count_in_intersection(is_published) > 0) & (
            self._count_in_intersection(~is_labelled) == 0
        )
        return is_labelled & ~is_published & ~is_determined

    def _is_rate_solvable(
        self, labels: np.ndarray, is_withheld: np.ndarray, by_label: bool
    ) -> bool:
        """Return whether the accuracy on `is_withheld` gives a rate over fewer than five people.

        The correct decisions number TP + N - FP, and the favourable ones TP + FP. Their sum and
        difference give 2 TP and 2 FP, each plus a term for the rows that are in only one count.
        """
        is_unlabelled = (labels < 0) & (self._count_in_intersection(is_withheld) > 0)
        is_in_one_count = np.where(self.is_reportable, is_unlabelled, is_withheld)
        # The parity of that term is known, which reveals it if it is one person's.
        if count_people(is_in_one_count, self.entities) == 1:
            return True
        row_masks = [is_in_one_count | (is_withheld & (labels == label)) for label in (0, 1)]
        if by_label:
            row_masks += [is_in_one_count, *(is_withheld & (labels == label) for label in (0, 1))]
        return any(_is_below_minimum(count_people(mask, self.entities)) for mask in row_masks)

    def _count_in_intersection(self, row_mask: np.ndarray) -> np.ndarray:
        return count_people_by_code(self.intersections, row_mask, self.entities)


def count_groups(
    sensitive: pd.DataFrame,
    expected_groups: Iterable[tuple[str, ...]] = (),
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> GroupCounts:
    """Return the groups of `sensitive`. `expected_groups` are listed even if they have no rows."""
    columns = [sensitive[name] for name in sensitive.columns]
    intersections = sensitive.groupby(columns, dropna=False, observed=True).ngroup().to_numpy()
    people_counts = count_people_by_code(intersections, np.ones(len(sensitive), bool), entities)
    is_reportable = people_counts >= MIN_REPORTABLE_GROUP_SIZE
    keys, codes = _list_groups(sensitive, expected_groups)
    return GroupCounts(sensitive, keys, codes, is_reportable, intersections, entities, weights)


def count_people(row_mask: np.ndarray, entities: np.ndarray | None) -> int:
    """Return the number of distinct people among the rows selected by `row_mask`."""
    if (people := select_person_codes(entities)) is None:
        return count_table_rows(row_mask, entities)
    return len(pd.unique(people[row_mask]))


def _is_below_minimum(people_count: np.ndarray | int) -> np.ndarray:
    return np.logical_and(people_count > 0, people_count < MIN_REPORTABLE_GROUP_SIZE)


def count_people_by_code(
    codes: np.ndarray, row_mask: np.ndarray, entities: np.ndarray | None
) -> np.ndarray:
    """Return, for each row, the number of people in `row_mask` who have that row's code."""
    return count_entities(np.where(row_mask, codes, -1), entities, codes.max(initial=-1) + 1)[codes]


def _list_groups(
    sensitive: pd.DataFrame, expected: Iterable[tuple[str, ...]]
) -> tuple[list[tuple[str, ...]], np.ndarray]:
    codes, keys = encode_groups(sensitive)
    return [*keys, *(key for key in dict.fromkeys(expected) if key not in keys)], codes


def format_group(group: Mapping[str, str]) -> str:
    return ", ".join(group.values())
