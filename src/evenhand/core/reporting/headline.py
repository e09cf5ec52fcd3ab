"""The rows of the table that the report's first screen and the terminal summary share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evenhand.core.evaluation.results import ConstraintResult, get_estimate
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.reporting.compatibility import ReportMetrics
from evenhand.core.reporting.formatting import format_percent
from evenhand.core.reporting.groupings import find_grouping, list_target_groupings
from evenhand.core.reporting.sentences import get_objective
from evenhand.core.reporting.wording import MEASURES, get_wording


@dataclass(frozen=True)
class HeadlineRow:
    title: str
    description: str
    path: str  # the dotted key under "model" and "baseline" in metrics.json
    estimate: Estimate | None
    baseline_estimate: Estimate | None
    format_name: str = "number"  # a key of `Wording.formats`
    scope: str = ""  # the grouping, if the targets have several
    target: ConstraintResult | None = None


def list_headline_rows(metrics: ReportMetrics) -> list[HeadlineRow]:
    """Return the measures of usefulness, a row for each target, and the other fairness metrics."""
    return [*_list_performance_rows(metrics), *_list_fairness_rows(metrics)]


def _list_performance_rows(metrics: ReportMetrics) -> list[HeadlineRow]:
    model, objective, wording = metrics["model"], get_objective(metrics), get_wording(metrics)
    keys = ["expected_cost"] * (objective == "cost") + list(wording.headline_keys)
    descriptions = {key: MEASURES[key].description.format(output=wording.output) for key in keys}
    if objective == "accuracy" and (majority := model["majority_accuracy"]):
        descriptions["accuracy"] += (
            f"; the majority rule scores {format_percent(majority['value'])}"
        )
    after: Mapping[str, Any] = model
    before: Mapping[str, Any] = metrics["baseline"] if metrics["kind"] == "run" else {}
    return [
        HeadlineRow(
            MEASURES[key].title, text, key, after[key], before.get(key), MEASURES[key].format_name
        )
        for key, text in descriptions.items()
        if after[key]
    ]


def _list_fairness_rows(metrics: ReportMetrics) -> list[HeadlineRow]:
    model, sensitive = metrics["model"], metrics["study"]["sensitive"]
    baseline = metrics["baseline"] if metrics["kind"] == "run" else None
    has_several_groupings = len(list_target_groupings(model, sensitive)) > 1
    rows, wording = [], get_wording(metrics)
    for key, metric in wording.metrics.items():
        measure = wording.describe_metric(key)
        targets = [target for target in metrics["targets"] if target["measure"] == key]
        for target in targets:
            grouping = find_grouping(model, sensitive, target["columns"])
            before = (
                find_grouping(baseline, sensitive, target["columns"]).gaps if baseline else None
            )
            rows.append(
                HeadlineRow(
                    measure.title,
                    measure.description,
                    f"{grouping.gaps_path}.{key}".removeprefix("."),
                    target["estimate"],
                    get_estimate(before or {}, metric),
                    measure.format_name,
                    scope=grouping.title if has_several_groupings or target["reference"] else "",
                    target=target,
                )
            )
        if not targets and (estimate := get_estimate(model, metric)):
            baseline_estimate = get_estimate(baseline or {}, metric)
            rows.append(
                HeadlineRow(
                    measure.title,
                    measure.description,
                    key,
                    estimate,
                    baseline_estimate,
                    measure.format_name,
                )
            )
    return sorted(rows, key=lambda row: row.target is None)
