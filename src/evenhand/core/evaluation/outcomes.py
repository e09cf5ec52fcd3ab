"""`Outcomes`: one model's predictions with their labels, and the figures that depend on the task.

`decisions.measure_decisions` does the rest for every task. The subclasses are in `binary`,
`multiclass` and `regression`. A figure that does not apply to a task is None or absent.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.results import AccuracyEvaluation, ClassName, CurvePoint
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, GroupCounts, count_people
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.models.policy import DecisionPolicy

type Figures = dict[str, Any]  # a part of metrics.json


@dataclass(frozen=True)
class Outcomes(ABC):
    """Arrays with an entry per row of `counts`. No decision is missing."""

    decision_type: ClassVar[type]
    label_type: ClassVar[type] = np.int8
    missing_label: ClassVar[float] = -1

    decisions: np.ndarray
    labels: np.ndarray
    logits: np.ndarray | None
    counts: GroupCounts  # of the intersections; every grouping suppresses the same rows
    policy: DecisionPolicy | None = None
    classes: Sequence[ClassName] = ()

    @property
    def is_labelled(self) -> np.ndarray:
        return self.labels >= 0

    @property
    @abstractmethod
    def is_in_total(self) -> np.ndarray:
        """The labelled rows that an overall figure may include without disclosing another."""

    @abstractmethod
    def measure_accuracy(self) -> AccuracyEvaluation:
        """Return accuracy and log-loss, or the errors of a regression."""

    @abstractmethod
    def measure_overall(self) -> Figures:
        """Return the other figures over all rows, with `beats_majority` and `beats_chance`."""

    def estimate_frontier_figures(self) -> dict[str, Estimate | None]:
        """Return the figures of a candidate that are not gaps."""
        return {"accuracy": self.measure_accuracy()["accuracy"]}

    @abstractmethod
    def estimate_gaps(self, compared: ComparedGroups) -> dict[str, Estimate | None]:
        """Return each of the task's metrics but the explanation gap."""

    def measure_selection_curve(self, compared: ComparedGroups) -> list[CurvePoint]:
        """Return the gaps at other thresholds, if the task has one."""
        return []

    @abstractmethod
    def describe_rows(self, codes: np.ndarray, code_count: int) -> list[Figures]:
        """Return the figures of the rows with each code. Code -1 is ignored."""

    def compare_groups(self, compared: ComparedGroups) -> list[Figures]:
        """Return the further figures that a group has and the rows of unknown group have not."""
        return [{} for _ in compared.counts.keys]

    @abstractmethod
    def measure_change(self, before: Self) -> tuple[Figures, list[Figures]]:
        """Return the change from `before`, overall and for each intersection."""

    def find_small_remainder(self, is_withheld: np.ndarray) -> np.ndarray:
        """Return `is_withheld` if it has too few people to be in a total, and otherwise no row.

        A total less the published parts would give the figure of those rows.
        """
        people_count = count_people(is_withheld, self.counts.entities)
        return is_withheld & (people_count < MIN_REPORTABLE_GROUP_SIZE)
