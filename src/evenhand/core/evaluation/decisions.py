"""All figures of one set of decisions, and the difference between two sets."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd

from evenhand.core.data.dataset import DatasetMetadata
from evenhand.core.data.entities import count_entities
from evenhand.core.data.frequencies import get_cell_sizes, is_weighted
from evenhand.core.evaluation.binary import BinaryOutcomes
from evenhand.core.evaluation.comparisons import compare_with_references
from evenhand.core.evaluation.gaps import (
    combine_worst_gaps,
)
from evenhand.core.evaluation.group_results import describe_groups, describe_unknown_group
from evenhand.core.evaluation.groupings import ComparedGroups, list_compared_groups
from evenhand.core.evaluation.multiclass import MulticlassOutcomes
from evenhand.core.evaluation.outcomes import Outcomes
from evenhand.core.evaluation.regression import RegressionOutcomes
from evenhand.core.evaluation.results import (
    ClassName,
    DecisionChange,
    ExplanationEvaluation,
    GroupingEvaluation,
    ModelEvaluation,
)
from evenhand.core.metrics.fairness import TASK_METRICS
from evenhand.core.metrics.group_counts import GroupCounts, count_groups, count_people
from evenhand.core.metrics.rates import RATE_CONDITIONS
from evenhand.core.models.policy import DecisionPolicy
from evenhand.core.parameters.data import TaskName
from evenhand.core.parameters.targets import Targets
from evenhand.core.tasks import BinaryTask, Task

RATES = tuple(RATE_CONDITIONS)
# Decisions are constant if the people with the rarer one are within either (count, fraction).
CONSTANT_DECISION_LIMITS = ((4, 0.1), (9, 0.01))
OUTCOME_TYPES: dict[TaskName, type[Outcomes]] = {
    "binary": BinaryOutcomes,
    "multiclass": MulticlassOutcomes,
    "regression": RegressionOutcomes,
}
# The overall figures that are None for a task that lacks them.
OPTIONAL_FIGURES = (
    "selection_rate",
    "auc",
    "expected_cost",
    "calibration_error",
    "calibration",
    "majority_accuracy",
)

type ExplanationsByColumns = Mapping[tuple[str, ...], ExplanationEvaluation]


def make_outcomes(
    decisions: np.ndarray,
    labels: np.ndarray | None,
    logits: np.ndarray | None,
    group_counts: GroupCounts,
    task: Task | None = None,
    *,
    policy: DecisionPolicy | None = None,
    classes: Sequence[ClassName] | None = None,
) -> Outcomes:
    """Return the `Outcomes` of `task`, by default binary. `classes` default to their indices."""
    task = task or BinaryTask()
    outcome_type = OUTCOME_TYPES[task.name]
    labels = np.full(len(decisions), outcome_type.missing_label) if labels is None else labels
    return outcome_type(
        np.asarray(decisions, outcome_type.decision_type),
        np.asarray(labels, outcome_type.label_type),
        logits,
        group_counts,
        policy,
        classes or range(task.output_count),
    )


def measure_decisions(
    decisions: np.ndarray,
    labels: np.ndarray | None,
    sensitive: pd.DataFrame,
    *,
    logits: np.ndarray | None = None,
    expected_groups: Iterable[tuple[str, ...]] = (),
    entities: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    targets: Targets | None = None,
    metadata: DatasetMetadata | None = None,
    policy: DecisionPolicy | None = None,
    explanations: ExplanationsByColumns | None = None,
    task: Task | None = None,
    classes: Sequence[ClassName] | None = None,
) -> ModelEvaluation:
    """Return the overall figures, and those of the intersections and of each sensitive column.

    By `task`, which defaults to binary, `decisions` (rows,) are true where favourable, indices into
    `classes`, or numbers. `labels` are encoded alike, with -1 or, for numbers, NaN where missing.
    `entities` has a code per person: rates are over rows, while minimums and intervals count
    people. `targets` gives the groupings and their reference groups, `metadata` the groups that
    are too small to constrain, and `policy` the costs.
    """
    task, targets = task or BinaryTask(), targets or Targets()
    counts = count_groups(sensitive, expected_groups, entities, weights)
    outcomes = make_outcomes(
        decisions, labels, logits, counts, task, policy=policy, classes=classes
    )
    groupings = list_compared_groups(counts, targets, metadata)
    results = [_measure_grouping(outcomes, each, explanations or {}) for each in groupings]
    targeted = [result for result, each in zip(results, groupings, strict=True) if each.has_targets]
    intersections, *columns = results
    intersection_gaps = {k: v for k, v in intersections.items() if k not in ("groups", "unknown")}
    is_combined = bool(columns) and targets.grouping != "intersections"
    evaluation = {
        "task": task.name,
        "grouping": targets.grouping,
        "weighted": is_weighted(entities, weights),
        "rows": counts.count_rows(np.ones(len(decisions), bool)),
        "people": count_people(np.ones(len(decisions), bool), entities),
        "labelled_rows": counts.count_rows(outcomes.is_labelled),
        "accuracy_rows": counts.count_rows(outcomes.is_in_total),
        "unrated_rows": counts.count_rows(~counts.is_reportable),
        "unrated_people": count_people(~counts.is_reportable, entities),
        **outcomes.measure_accuracy(),
        **dict.fromkeys(OPTIONAL_FIGURES),
        **outcomes.measure_overall(),
        "constant": _is_constant(outcomes.decisions, groupings),
        **intersections,
        **combine_worst_gaps(targeted, task.name),
        "columns": dict(zip(sensitive.columns, columns, strict=True)) if columns else {},
        "intersections": intersection_gaps if is_combined else None,
    }
    if task.name == "binary":
        probabilities = None if logits is None else task.apply_link(logits.astype(float))
        evaluation |= compare_with_references(
            outcomes.decisions, probabilities, groupings, get_cell_sizes(entities)
        )
    return cast(ModelEvaluation, evaluation)


def compare_decisions(
    before: np.ndarray,
    after: np.ndarray,
    labels: np.ndarray,
    group_counts: GroupCounts,
    task: Task | None = None,
) -> DecisionChange:
    """Return the change in accuracy or R², and how each group's predictions changed."""
    earlier, later = (make_outcomes(d, labels, None, group_counts, task) for d in (before, after))
    overall, by_group = later.measure_change(earlier)
    codes, group_count = group_counts.reportable_codes, len(group_counts.keys)
    row_counts = group_counts.count_rows_by_code(codes, group_count).tolist()
    people_counts = count_entities(codes, group_counts.entities, group_count).tolist()
    groups = [
        {"group": group, "count": row_counts[code], "people": people_counts[code], **by_group[code]}
        for code, group in enumerate(group_counts.groups)
        if row_counts[code]
    ]
    return cast(DecisionChange, {**overall, "groups": groups})


def _measure_grouping(
    outcomes: Outcomes, compared: ComparedGroups, explanations: ExplanationsByColumns
) -> GroupingEvaluation:
    reference = compared.reference
    result = {
        "reference": None if reference is None else compared.counts.groups[reference],
        **dict.fromkeys(TASK_METRICS["binary"]),
        **outcomes.estimate_gaps(compared),
        **explanations.get(compared.columns, {"explanations": None}),
        "selection_curve": outcomes.measure_selection_curve(compared)
        if compared.has_targets
        else [],
        "groups": describe_groups(outcomes, compared),
        "unknown": describe_unknown_group(outcomes, compared),
    }
    return cast(GroupingEvaluation, result)


def _is_constant(decisions: np.ndarray, groupings: Sequence[ComparedGroups]) -> bool:
    """Return whether all, or nearly all, of the people in the compared groups get one decision."""
    is_compared = np.any([each.codes >= 0 for each in groupings if each.has_targets], axis=0)
    entities = groupings[0].counts.entities
    if not (people_count := count_people(is_compared, entities)):
        return False
    codes, values = pd.factorize(np.where(is_compared, decisions, np.nan))
    commonest = values[count_entities(codes, entities, len(values)).argmax()]
    minority_count = count_people(is_compared & (decisions != commonest), entities)
    return any(
        minority_count <= min(count, fraction * people_count)
        for count, fraction in CONSTANT_DECISION_LIMITS
    )
