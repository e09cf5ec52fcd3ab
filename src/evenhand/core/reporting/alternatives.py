"""The sentences about an existing model and its less discriminatory alternatives."""

from collections.abc import Mapping
from typing import Any

from evenhand.core.evaluation.alternative_results import (
    AlternativeResult,
    AlternativesEvaluation,
    Cost,
)
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.reporting.formatting import format_list, format_percent

COST_DESCRIPTIONS: dict[Cost, str] = {
    "none": "no measurable cost",
    "small": "small cost",
    "undetermined": "cost undetermined",
    "measurable": "measurable cost",
}
MEASURE_NAMES = {"auc": "AUC", "accuracy": "accuracy", "r2": "R²"}


def format_score_alerts(metrics: Mapping[str, Any]) -> list[str]:
    """Return a warning if the existing model was probably trained on the rows that it scored."""
    check = metrics.get("score_check")
    if not check or not check["suspected_in_sample"]:
        return []
    return [
        f"The existing model's {MEASURE_NAMES[check['measure']]} on the training rows is "
        f"{check['score']:.3f}, against {check['columns']:.3f} for a model of the columns. If it "
        "was trained on these rows, it has memorised their outcomes, and neither the correction "
        "nor the verdict holds on new people. Use rows that it never saw, or out-of-fold scores."
    ]


def format_search_summary(metrics: Mapping[str, Any]) -> list[str]:
    """Return the result of the search for the first screen; nothing without an existing model."""
    if not (search := metrics.get("alternatives")):
        return []
    assumption = "Every figure assumes that the existing model was not trained on these rows."
    if search["skipped"]:
        return [f"Alternatives were not searched. {search['skipped']}", assumption]
    return [f"Less discriminatory alternatives: {format_finding(search)}", assumption]


def format_finding(search: AlternativesEvaluation) -> str:
    """Return which alternatives lower the disparity at no measurable cost, or that none does."""
    existing, *others = search["models"]
    names_by_cost: dict[Cost, list[str]] = {}
    for model in others:
        if (difference := model["difference"]) and difference["lowers_disparity"]:
            text = f"{model['name']} ({_format_value(model['impact_ratio'])})"
            names_by_cost.setdefault(difference["cost"], []).append(text)
    scope = (
        f"of {len(others)} models at the existing model's selection rate of "
        f"{format_percent(search['selection_rate'] or 0)}"
    )
    claim = (
        f"its impact ratio of {_format_value(existing['impact_ratio'])} on {search['rows']:,} test "
        "rows at no measurable cost"
    )
    if found := names_by_cost.get("none"):
        return f"{scope}, {format_list(found)} raise{'s' * (len(found) == 1)} {claim}."
    text = f"none was found: {scope}, none is shown to raise {claim}."
    if small := names_by_cost.get("small"):
        text += f" At a small cost: {format_list(small)}."
    if undetermined := names_by_cost.get("undetermined"):
        text += f" The test rows are too few to bound the cost of {format_list(undetermined)}."
    if measurable := names_by_cost.get("measurable"):
        text += f" {len(measurable)} raise{'s' * (len(measurable) == 1)} it at a measurable cost."
    return f"{text} {format_scope(search)}"


def format_scope(search: AlternativesEvaluation) -> str:
    """Return what was searched."""
    kinds = [model["kind"] for model in search["models"]]
    parts = [
        f"{kinds.count('corrected')} corrected version(s) of the existing model",
        f"{kinds.count('retrained')} new model(s) of all the columns",
    ]
    if dropped := [f"“{name}”" for m in search["models"] if (name := m["dropped_column"])]:
        parts.append(f"a new model without each of the proxies {format_list(dropped)}")
    return f"Searched: {'; '.join(parts)}."


def describe_alternative(model: AlternativeResult) -> str:
    """Return how `model` was made."""
    if model["kind"] == "existing":
        return "your model"
    if model["dropped_column"]:
        return f"new model without “{model['dropped_column']}”"
    subject = "your model, corrected" if model["kind"] == "corrected" else "new model"
    if model["goal_ratio"]:
        return f"{subject} for a ratio near {model['goal_ratio']:.2f}"
    return f"{subject} {'for the targets' if model['fitted_to_targets'] else 'with no target'}"


def describe_result(model: AlternativeResult) -> str:
    """Return whether `model` lowers the disparity, and at what cost."""
    if not (difference := model["difference"]):
        return ""
    effect = "less disparity" if difference["lowers_disparity"] else "not shown to be fairer"
    return f"{effect}; {COST_DESCRIPTIONS[difference['cost']]}"


def _format_value(estimate: Estimate | None) -> str:
    return f"{estimate['value']:.3f}" if estimate else "undefined"
