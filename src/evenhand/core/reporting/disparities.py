"""The sentences on significant disparities, drift, scores and groups given as probabilities."""

from collections.abc import Mapping
from typing import Any

from evenhand.core.evaluation.audit_results import DriftTest, GroupComparison
from evenhand.core.evaluation.comparisons import is_under_four_fifths
from evenhand.core.metrics.intervals import ERROR_RATE
from evenhand.core.reporting.formatting import format_percent, format_truncated_list

MAX_NAMED_GROUPS = 3


def format_p_value(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_p_clause(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def list_comparisons(metrics: Mapping[str, Any]) -> list[GroupComparison]:
    """Return the comparisons of each column and then of the intersections, if there are any."""
    model = metrics["model"]
    return [*model.get("comparisons", []), *model.get("intersection_comparisons", [])]


def list_adverse_impacts(metrics: Mapping[str, Any]) -> list[GroupComparison]:
    """Return the large and significant disparities, the most significant first."""
    adverse = [each for each in list_comparisons(metrics) if each["adverse_impact"]]
    return sorted(adverse, key=lambda each: each["adjusted_p_value"] or 0)


def format_findings(metrics: Mapping[str, Any]) -> list[str]:
    """Return what the first screen must say whatever the verdict: a disparity, and drift."""
    findings = _format_reversed_score(metrics)
    if adverse := list_adverse_impacts(metrics):
        first, *others = adverse
        assert first["impact_ratio"]
        text = (
            f"Large and statistically significant disparity: {_format_name(first, metrics)} is "
            f"selected at {first['impact_ratio']['value']:.2f} times the rate of "
            f"“{first['reference']}” ({format_percent(first['selection_rate'])} against "
            f"{format_percent(first['reference_selection_rate'])}, "
            f"{format_p_clause(first['p_value'])})."
        )
        if names := [_format_name(each, metrics) for each in others]:
            text += f" There is one too for {format_truncated_list(names, MAX_NAMED_GROUPS)}."
        findings.append(text)
    if _is_unadjusted_disparity_finding(metrics):
        findings += _format_unadjusted_disparities(metrics)
    if drifts := [t for t in metrics.get("monitoring", {}).get("tests", []) if t["drift"]]:
        first_drift, *other_drifts = sorted(drifts, key=lambda test: test["adjusted_p_value"])
        text = _format_drift(first_drift, metrics)
        if names := [_format_name(each, metrics) for each in other_drifts]:
            text += f" It changed too for {format_truncated_list(names, MAX_NAMED_GROUPS)}."
        findings.append(text)
    return findings


def _format_reversed_score(metrics: Mapping[str, Any]) -> list[str]:
    """Return a warning if an audited score ranks the outcomes measurably worse than chance."""
    scores, auc = metrics.get("scores"), metrics["model"].get("auc")
    if not scores or not auc or auc["high"] >= 0.5:
        return []
    opposite = "lower" if scores["direction"] == "higher" else "higher"
    return [
        f"The score looks reversed: {opposite} values go with the favourable outcome (AUC "
        f"{auc['value']:.2f}), so the figures may name the wrong group as disadvantaged. Check "
        f"the favourable label, or set --score-direction {opposite}."
    ]


def recommend_for_findings(metrics: Mapping[str, Any]) -> str | None:
    """Return what an audit's findings call for although no target is missed, if anything."""
    if list_adverse_impacts(metrics):
        return (
            "Review how these decisions are made, and whether what they rest on is needed: the "
            "disparity fails the four-fifths rule, and chance does not explain it."
        )
    if metrics.get("monitoring", {}).get("drift"):
        return (
            "Find what changed between the periods, and audit the latest ones alone: the verdict "
            "is over all of them."
        )
    if "group_probabilities" in metrics and metrics["verdict"] == "inconclusive":
        return (
            "Collect the true groups, at least for a sample, and audit those: probabilities leave "
            "this verdict open."
        )
    return None


def format_notes(metrics: Mapping[str, Any]) -> list[str]:
    """Return the notes on disparities that fall short of a finding, and on an audit's inputs."""
    notes = []
    if not _is_unadjusted_disparity_finding(metrics):
        notes += _format_unadjusted_disparities(metrics)
    if scores := metrics.get("scores"):
        kind = "a probability" if scores["is_probability"] else "not a probability"
        notes.append(
            f"The score is {kind}, {scores['direction']} values count as favourable, and its "
            f"median is {scores['median']:,.6g}."
        )
        if count := scores["unscored_rows"]:
            notes.append(f"Left out of the score's figures, as it is blank: {count:,} row(s).")
    notes += [
        f"The median of “{name}” is {median:,.6g}."
        for name, median in metrics["study"].get("medians", {}).items()
        if not (scores and median == scores["median"])
    ]
    if probabilities := metrics.get("group_probabilities"):
        notes.append(probabilities["bias"])
        if (ratio := probabilities["linear_impact_ratio"]) is not None:
            notes.append(
                "The linear estimator, which tends to overstate a disparity, gives a parity gap of "
                f"{probabilities['linear_parity_gap']:.3f} and an impact ratio of {ratio:.3f}."
            )
    if monitoring := metrics.get("monitoring"):
        notes += format_monitoring(monitoring)
    return notes


def format_monitoring(monitoring: Mapping[str, Any]) -> list[str]:
    """Return the range of the periods and, unless it is a finding, the drift test's result."""
    names = [period["period"] for period in monitoring["periods"]]
    span = f"{len(names)} periods, from {names[0]} to {names[-1]}"
    if monitoring["p_value"] is None:
        notes = [f"The {span}, have too few rows to test for drift."]
    elif monitoring["drift"]:
        notes = []
    else:
        notes = [f"No drift was detected over {span} ({format_p_clause(monitoring['p_value'])})."]
    if count := monitoring["unknown_rows"]:
        notes.append(f"Left out of the periods, as theirs is blank or rare: {count:,} row(s).")
    return notes


def _is_unadjusted_disparity_finding(metrics: Mapping[str, Any]) -> bool:
    """Regulators test each group alone, so an audit with no stronger finding leads with that."""
    return metrics["kind"] == "audit" and not list_adverse_impacts(metrics)


def _format_unadjusted_disparities(metrics: Mapping[str, Any]) -> list[str]:
    items = [
        f"{_format_name(each, metrics)} (ratio {ratio['value']:.2f}, "
        f"{format_p_clause(each['p_value'])})"
        for each in metrics["model"].get("comparisons", [])
        if is_under_four_fifths(ratio := each["impact_ratio"])
        and each["p_value"] < ERROR_RATE
        and not (each["adverse_impact"] or each["excluded"])
    ]
    if not items:
        return []
    return [
        "Large and significant when tested alone, but not after allowing for the number of "
        f"groups compared: {format_truncated_list(items, MAX_NAMED_GROUPS)}."
    ]


def _format_drift(test: DriftTest, metrics: Mapping[str, Any]) -> str:
    change, trend = "differs between periods", test["trend"]["value"]
    if test["trend_p_value"] <= test["change_p_value"]:
        change = f"{'rose' if trend > 0 else 'fell'} by about {abs(trend):.1%} per period"
    return (
        f"Drift: the selection rate of {_format_name(test, metrics)} relative to "
        f"“{test['reference']}” {change} ({format_p_clause(test['adjusted_p_value'])})."
    )


def _format_name(result: GroupComparison | DriftTest, metrics: Mapping[str, Any]) -> str:
    sensitive = metrics["study"]["sensitive"]
    is_ambiguous = len(sensitive) > 1 and result["column"] in sensitive
    return f"“{result['column']}: {result['group']}”" if is_ambiguous else f"“{result['group']}”"
