"""Fairness constraints, shared by the classifier's training and by evaluation.

A target is the user's parameter, such as `targets.max_parity_gap`. A constraint is a metric, a
grouping and a limit; `build_constraints` returns one for each limit and grouping of the targets.

Training: in `training.classifier`, `step_one` calls `build_constraints`. `rate_constraints`
enforces the metrics with `rates`, and `explanation_constraints` those with `uses_explanations`.
Both get each row's group from `encode_grouping`. Another kind of metric needs a module like these.

Evaluation: `evaluation.groupings` selects the groups, `evaluation.decisions` measures every metric
over them, and `evaluation.verdict` compares each constraint's interval with its limit.

To add a grouping, add a value of `Targets.grouping` and return it from `build_groupings`. Training
accepts any subset of the sensitive columns. metrics.json stores only all of them and each one
alone, so another subset also needs `evaluation.results`, the three modules above and
`reporting.groupings`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from evenhand.core.data.bins import make_value_key
from evenhand.core.data.dataset import Dataset, DatasetMetadata
from evenhand.core.data.groups import encode_groups
from evenhand.core.exceptions import InputError
from evenhand.core.metrics.fairness import METRICS, TASK_METRICS, Metric
from evenhand.core.parameters.targets import Targets
from evenhand.core.utils.text import format_value_list, make_name_key

# Why decisions can meet no constraint, by the value of "degenerate" in metrics.json.
DEGENERATE_CAUSES = {
    "constant": "everyone, or nearly everyone, was given the same decision",
    "no_better_than_majority": "the model does not beat the majority rule",
    "no_better_than_mean": "the model does not beat predicting the mean",
    "no_better_than_chance": "the decisions are not measurably better than chance",
}


def format_degenerate_cause(key: str, task: str) -> str:
    """Return the entry `key` of `DEGENERATE_CAUSES` in the words of `task`."""
    cause = DEGENERATE_CAUSES[key]
    return cause if task == "binary" else cause.replace("decision", "prediction")


@dataclass(frozen=True)
class Grouping:
    """The sensitive columns whose intersections are compared.

    They are compared with each other, or only with the `reference` group: a value per column.
    """

    columns: tuple[str, ...]
    reference: tuple[str, ...] | None = None

    def get_single_column(self) -> str:
        """Return the column of a grouping that omits some sensitive columns."""
        if len(self.columns) != 1:
            raise NotImplementedError(
                f"Cannot evaluate a Grouping with columns={self.columns!r}: evaluation supports "
                "one sensitive column or all of them. See evenhand.core.constraints."
            )
        return self.columns[0]


@dataclass(frozen=True)
class Constraint:
    """The requirement that `metric`, over the groups of `grouping`, is within `limit`."""

    metric: Metric
    grouping: Grouping
    limit: float

    def compute_slack(self, value: float) -> float:
        """Return the distance from `value` to the limit; negative if it violates the limit."""
        return self.metric.sign * (self.limit - value)

    def __str__(self) -> str:
        return f"{self.metric.name} {self.metric.format_limit(self.limit)}"


def build_groupings(targets: Targets, sensitive_columns: Iterable[str]) -> list[Grouping]:
    """Return the groupings that `targets.grouping` names, with their reference groups.

    An intersection has a reference group if each of its columns has one.
    """
    columns = tuple(sensitive_columns)
    column_sets = [] if targets.grouping == "separate" else [columns]
    if targets.grouping != "intersections":
        column_sets += [(column,) for column in columns]
    references = {make_name_key(name): value for name, value in targets.reference_groups.items()}
    if unknown := references.keys() - set(map(make_name_key, columns)):
        raise InputError(
            f"targets.reference_groups names {format_value_list(sorted(unknown))}, which is not a "
            f"sensitive column. The sensitive columns are {format_value_list(columns)}."
        )
    groupings = []
    for names in dict.fromkeys(column_sets):
        values = tuple(references[key] for key in map(make_name_key, names) if key in references)
        if 0 < len(values) < len(names) and targets.grouping == "intersections":
            raise InputError(
                "targets.reference_groups must name a value of every sensitive column when "
                "targets.grouping is 'intersections'. Name the others, or use 'separate'."
            )
        groupings.append(Grouping(names, values if len(values) == len(names) else None))
    return groupings


def build_limits(targets: Targets, task: str = "binary") -> dict[str, float]:
    """Return the limits by metric key: the explicit ones, or the defaults that apply to `task`.

    Raises:
        InputError: If an explicit limit does not apply to `task`.
    """
    metrics = TASK_METRICS[task]
    for key in targets.explicit_limits:
        if key not in metrics:
            names = ", ".join(f"targets.{metric.parameter_name}" for metric in metrics.values())
            raise InputError(
                f"targets.{METRICS[key].parameter_name} does not apply to the {task} task, only "
                f"to {' and '.join(METRICS[key].tasks)}. Remove it, or use one of {names}."
            )
    return {key: limit for key, limit in targets.effective_limits.items() if key in metrics}


def build_constraints(
    targets: Targets, sensitive_columns: Iterable[str], task: str = "binary"
) -> list[Constraint]:
    """Return a constraint for each grouping of `targets` and each of `build_limits`."""
    limits = build_limits(targets, task)
    return [
        Constraint(METRICS[key], grouping, limit)
        for grouping in build_groupings(targets, sensitive_columns)
        for key, limit in limits.items()
    ]


def list_constrained_groups(metadata: DatasetMetadata, grouping: Grouping) -> list[tuple[str, ...]]:
    """Return the keys of the groups of `grouping` that are large enough to constrain."""
    positions = [metadata.sensitive.index(column) for column in grouping.columns]
    counts: Counter[tuple[str, ...]] = Counter()
    for group in metadata.groups:
        # A constrained intersection makes each of its marginal groups large enough.
        count = metadata.min_group_rows if group.constrained else group.count
        is_counted = group.constrained or len(positions) < len(metadata.sensitive)
        counts[tuple(group.key[position] for position in positions)] += count * is_counted
    return [key for key, count in counts.items() if count >= metadata.min_group_rows]


def find_reference_index(grouping: Grouping, keys: Sequence[tuple[str, ...]]) -> int | None:
    """Return the index in `keys` of the reference group, or None if `grouping` has none."""
    if grouping.reference is None:
        return None
    for index, key in enumerate(keys):
        if [*map(make_value_key, key)] == [*map(make_value_key, grouping.reference)]:
            return index
    raise InputError(
        f"targets.reference_groups names {', '.join(grouping.reference)!r}, which is not a group "
        f"of {format_value_list(grouping.columns)} with enough people. The groups are "
        f"{format_value_list([', '.join(key) for key in keys])}."
    )


def encode_grouping(dataset: Dataset, grouping: Grouping) -> tuple[np.ndarray, int, int | None]:
    """Return each row's constrained group or -1, the number of groups, and the reference's."""
    keys = list_constrained_groups(dataset.metadata, grouping)
    codes, found_keys = encode_groups(dataset.sensitive[list(grouping.columns)])
    key_to_index = {key: index for index, key in enumerate(keys)}
    indices = np.array([*(key_to_index.get(key, -1) for key in found_keys), -1])
    return indices[codes], len(keys), find_reference_index(grouping, keys)
