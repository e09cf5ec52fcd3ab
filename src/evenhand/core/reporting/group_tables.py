"""The columns of the tables that give each group's figures, by task."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import batched
from typing import Any

from evenhand.core.evaluation.results import ClassResult, ModelEvaluation
from evenhand.core.reporting.wording import Measure

MAX_CLASS_COLUMNS = 6


@dataclass(frozen=True)
class GroupTable:
    """The key of each of `columns` is a dotted path into a group's entry in metrics.json."""

    columns: list[Measure]
    caption: str = ""


def list_group_tables(model: ModelEvaluation) -> list[GroupTable]:
    """Return the tables of one grouping. Many classes are split over several."""
    has_labels = model["labelled_rows"] > 0
    if model["task"] == "multiclass":
        captions = {"class_rates": "Share predicted each class"}
        captions |= {"recalls": "Recall of each class"} if has_labels else {}
        return [
            table
            for key, caption in captions.items()
            for table in _list_class_tables(model["classes"], key, caption)
        ]
    if model["task"] == "regression":
        columns = [
            Measure("mean_prediction", "Mean prediction", "prediction"),
            Measure("quantiles.p50", "Median prediction", "prediction"),
        ]
        label_columns = [
            Measure("mean_label", "Mean true value", "prediction"),
            Measure("mean_error", "Mean error", "prediction"),
            Measure("rmse", "RMSE", "prediction"),
        ]
    else:
        columns = [
            Measure("selection_rate", "Selection rate", "percent"),
            Measure("impact_ratio", "Impact ratio", "number"),
        ]
        label_columns = [
            Measure("true_positive_rate", "True-positive rate", "percent"),
            Measure("false_positive_rate", "False-positive rate", "percent"),
        ]
    return [GroupTable(columns + label_columns * has_labels)]


def _list_class_tables(classes: list[ClassResult], key: str, caption: str) -> list[GroupTable]:
    tables = []
    for indices in batched(range(len(classes)), MAX_CLASS_COLUMNS):
        columns = [Measure(f"{key}.{i}", str(classes[i]["name"]), "percent") for i in indices]
        extent = f": classes {indices[0] + 1} to {indices[-1] + 1} of {len(classes)}"
        tables.append(GroupTable(columns, caption + extent * (len(indices) < len(classes))))
    return tables


def get_by_path(entry: Mapping[str, Any], path: str) -> Any:
    """Return the figure at the dotted `path`, or None if a part of it is undefined."""
    value: Any = entry
    for key in path.split("."):
        value = value and value[int(key) if key.isdigit() else key]
    return value
