"""The groupings of a model's evaluation, with their names and their keys in metrics.json."""

from collections.abc import Sequence
from dataclasses import dataclass

from evenhand.core.evaluation.results import (
    GroupingGaps,
    GroupKey,
    GroupRates,
    GroupResult,
    ModelEvaluation,
)
from evenhand.core.metrics.group_counts import format_group
from evenhand.core.reporting.formatting import format_list


@dataclass(frozen=True)
class GroupingView:
    """One grouping's figures. Each path is a suffix of the model's dotted key in metrics.json."""

    columns: list[str]
    groups: list[GroupResult]
    unknown: GroupRates | None
    groups_path: str
    gaps: GroupingGaps
    gaps_path: str
    has_targets: bool

    @property
    def title(self) -> str:
        """The columns and the reference group, if any."""
        title = format_list(self.columns) + " together" * (len(self.columns) > 1)
        reference = self.gaps["reference"]
        return f"{title} (against “{format_group(reference)}”)" if reference else title

    @property
    def compared_groups(self) -> list[GroupResult]:
        """The groups whose predictions determine the gaps."""
        return [g for g in self.groups if g["rated"] and not g["excluded"]]


def list_groupings(model: ModelEvaluation, sensitive_columns: Sequence[str]) -> list[GroupingView]:
    """Return the intersections and each column alone, with those that have targets first."""
    columns, gaps = model["columns"], model["intersections"]
    groupings = [
        GroupingView(
            list(sensitive_columns),
            model["groups"],
            model["unknown"],
            "",
            gaps or model,
            ".intersections" if gaps else "",
            has_targets=not columns or model["grouping"] != "separate",
        )
    ]
    for name, column in columns.items():
        path, has_targets = f".columns.{name}", model["grouping"] != "intersections"
        groupings.append(
            GroupingView(
                [name], column["groups"], column["unknown"], path, column, path, has_targets
            )
        )
    return sorted(groupings, key=lambda grouping: not grouping.has_targets)


def list_target_groupings(
    model: ModelEvaluation, sensitive_columns: Sequence[str]
) -> list[GroupingView]:
    """Return the groupings on which the verdict rests."""
    return [view for view in list_groupings(model, sensitive_columns) if view.has_targets]


def find_grouping(
    model: ModelEvaluation, sensitive_columns: Sequence[str], columns: Sequence[str]
) -> GroupingView:
    """Return the grouping by `columns`, which are one of `sensitive_columns` or all of them."""
    groupings = list_groupings(model, sensitive_columns)
    return next(view for view in groupings if set(view.columns) == set(columns))


def format_group_name(group: GroupKey, sensitive_columns: Sequence[str]) -> str:
    """Return the name of `group`, prefixed by its column if that is one of several."""
    if len(group) == len(sensitive_columns):
        return format_group(group)
    return ", ".join(f"{column}: {value}" for column, value in group.items())
