"""Default values for the keys that earlier formats of metrics.json lack."""

from collections.abc import Mapping
from typing import Any, cast

from evenhand.core.evaluation.results import AuditMetrics, RunMetrics

type ReportMetrics = RunMetrics | AuditMetrics

GROUP_DEFAULTS = {"excluded": False, "auc": None, "calibration": None}
GROUPING_DEFAULTS: dict[str, Any] = {"reference": None, "score_gap": None, "selection_curve": []}
MODEL_DEFAULTS: dict[str, Any] = {
    "task": "binary",
    "grouping": "intersections",
    "weighted": False,
    **dict.fromkeys(["selection_rate", "auc", "expected_cost", "calibration_error", "calibration"]),
    "intersections": None,
}


def add_missing_keys(metrics: ReportMetrics) -> ReportMetrics:
    """Return a copy of `metrics` with the defaults. `policy` has none, so read it with `get`."""
    completed: dict[str, Any] = dict(metrics)
    for key in {"model", "baseline"} & completed.keys():
        model = MODEL_DEFAULTS | _complete_grouping(completed[key])
        columns = {name: _complete_grouping(column) for name, column in model["columns"].items()}
        completed[key] = model | {"columns": columns}
    target_defaults = {"columns": metrics["study"]["sensitive"], "reference": None}
    completed["targets"] = [target_defaults | target for target in completed["targets"]]
    if metrics["kind"] == "run":
        defaults = {"recipe": "default", "dependencies": {}}
        completed["reconstruction"] = defaults | completed["reconstruction"]
        completed["selection"] = {"confidence": None, "certified": None} | completed["selection"]
    return cast(ReportMetrics, {"cross_validation": None} | completed)


def _complete_grouping(grouping: Mapping[str, Any]) -> dict[str, Any]:
    groups = [GROUP_DEFAULTS | group for group in grouping["groups"]]
    return {**GROUPING_DEFAULTS, **grouping, "groups": groups}
