"""The verdict on fairness constraints: met, missed or inconclusive on held-out rows."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from evenhand.core.constraints import (
    Constraint,
    Grouping,
    build_constraints,
    format_degenerate_cause,
)
from evenhand.core.evaluation.results import (
    ConstraintResult,
    Explanations,
    GroupingEvaluation,
    GroupResult,
    ModelEvaluation,
    Verdict,
    VerdictSummary,
    get_estimate,
)
from evenhand.core.metrics.fairness import Metric
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, format_group
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.models.policy import Objective
from evenhand.core.parameters.targets import Targets

MAX_LISTED_GROUPS = 3
VERDICTS_BY_SEVERITY: tuple[Verdict, ...] = ("missed", "inconclusive", "met")
# An estimate this near its limit gives no usable forecast of the rows that would settle it.
MAX_ROW_GROWTH = 1000


def evaluate_targets(
    evaluation: ModelEvaluation,
    targets: Targets,
    sensitive_columns: Iterable[str],
    *,
    objective: Objective | None = None,
    is_certified: bool | None = None,
) -> VerdictSummary:
    """Return `evaluate_constraints` for the constraints that `targets` define.

    With `targets.confidence`, a reason reports `is_certified`. The verdict ignores it.
    """
    constraints = build_constraints(targets, sensitive_columns, evaluation.get("task", "binary"))
    is_default = not targets.explicit_limits
    summary = evaluate_constraints(
        evaluation, constraints, is_default=is_default, objective=objective
    )
    if targets.confidence is not None:
        summary["reasons"].append(format_certification(targets.confidence, bool(is_certified)))
    return summary


def evaluate_constraints(
    evaluation: ModelEvaluation,
    constraints: Sequence[Constraint],
    *,
    is_default: bool = False,
    objective: Objective | None = None,
) -> VerdictSummary:
    """Return "met" if every interval is within its limit, and "missed" if one is wholly outside.

    Anything else is "inconclusive", as is a metric that is undefined or omits a group that is not
    excluded. Degenerate decisions meet no constraint. Decisions that were trained for an
    `objective` are degenerate unless they beat chance, and for accuracy also the majority rule.
    `is_default` records that the user named none of `constraints`.
    """
    degenerate = _detect_degeneracy(evaluation, objective)
    groupings = dict.fromkeys(constraint.grouping for constraint in constraints)
    results = [
        _evaluate_constraint(evaluation, each, degenerate, has_several_groupings=len(groupings) > 1)
        for each in constraints
    ]
    omissions = [
        _format_omitted_groups(evaluation, constraint)
        for constraint, result in zip(constraints, results, strict=True)
        if result["estimate"]
    ]
    omissions += [_format_excluded_groups(evaluation, grouping) for grouping in groupings]
    return {
        "verdict": min((result["verdict"] for result in results), key=VERDICTS_BY_SEVERITY.index),
        "degenerate": degenerate,
        "default_targets": is_default,
        "targets": results,
        "reasons": [
            *(result["reason"] for result in results),
            *filter(None, dict.fromkeys(omissions)),
        ],
    }


def passes_check(metrics: Mapping[str, Any]) -> bool:
    """Return whether the decisions are not degenerate and every estimate is within its limit."""
    return not metrics.get("degenerate") and all(result["within"] for result in metrics["targets"])


def has_rates(evaluation: ModelEvaluation, group: GroupResult, metric: Metric) -> bool:
    """Return whether `group`, of `evaluation`, has every figure that `metric` compares."""
    if evaluation.get("task", "binary") == "binary":
        return all(group.get(rate) is not None for rate in metric.rates)
    if not metric.needs_labels:
        return bool(group["rated"])
    recalls = zip(evaluation["classes"], group["recalls"], strict=True)
    return all(recall for result, recall in recalls if result["is_observed"])


def format_certification(confidence: float, is_certified: bool) -> str:
    """Return the sentence that says whether the targets are certified at `confidence`."""
    level = f"{100 * confidence:g}% confidence"
    if is_certified:
        return f"The targets are certified at {level}, on rows held out for that purpose."
    return f"These rows cannot certify the targets at {level}. Add rows, or relax the targets."


def _detect_degeneracy(evaluation: ModelEvaluation, objective: Objective | None) -> str | None:
    """Return the key of `DEGENERATE_CAUSES` that applies, if any."""
    if evaluation.get("constant"):
        return "constant"
    beats_majority = evaluation.get("beats_majority")
    if objective == "accuracy" and beats_majority is False:
        is_regression = evaluation.get("task") == "regression"
        return "no_better_than_mean" if is_regression else "no_better_than_majority"
    is_chance = evaluation.get("beats_chance") is False and (objective or beats_majority is False)
    return "no_better_than_chance" if is_chance else None


def _select_grouping(evaluation: ModelEvaluation, grouping: Grouping) -> GroupingEvaluation:
    """Return the figures for `grouping`, which has one sensitive column or all of them."""
    by_column = evaluation.get("columns")
    if not by_column or set(grouping.columns) == set(by_column):
        return cast(GroupingEvaluation, {**evaluation, **(evaluation.get("intersections") or {})})
    return by_column[grouping.get_single_column()]


def _evaluate_constraint(
    evaluation: ModelEvaluation,
    constraint: Constraint,
    degenerate: str | None,
    has_several_groupings: bool,
) -> ConstraintResult:
    metric, figures = constraint.metric, _select_grouping(evaluation, constraint.grouping)
    estimate, reference, subject = (
        get_estimate(figures, metric),
        figures.get("reference"),
        metric.name,
    )
    if has_several_groupings:
        subject += f" by {' and '.join(constraint.grouping.columns)}"
    if reference:
        subject += f" against “{format_group(reference)}”"
    result: ConstraintResult = {
        "measure": metric.key,
        "columns": list(constraint.grouping.columns),
        "reference": reference,
        "limit": constraint.limit,
        "estimate": estimate,
        "within": None,
        "verdict": "inconclusive",
        "rows_to_settle": None,
        "reason": "",
    }
    if estimate is None:
        cause = _get_undefined_reason(evaluation, constraint)
        result["reason"] = f"The {subject} is undefined: {cause}."
        return result

    best, worst = (estimate["low"], estimate["high"])[:: metric.sign]
    # Rounding keeps 0.55 - 0.5 within a limit of 0.05.
    slack = round(constraint.compute_slack(estimate["value"]), 12)
    result["within"] = slack >= 0
    if constraint.compute_slack(best) < 0:
        result["verdict"], conclusion = "missed", ", and so is the whole interval."
    elif degenerate:
        cause = format_degenerate_cause(degenerate, evaluation.get("task", "binary"))
        conclusion = f". It cannot count as met, because {cause}."
    elif constraint.compute_slack(worst) < 0:
        conclusion = ", but the interval lies on both sides of the target. "
        if slack:
            half_width = (worst if slack > 0 else best) - estimate["value"]
            row_count = (_get_explanations(figures, metric) or evaluation)["rows"]
            required_rows = _round_up(row_count * (half_width / slack) ** 2)
            result["rows_to_settle"] = required_rows
            if required_rows <= MAX_ROW_GROWTH * row_count:
                conclusion += (
                    f"If the estimate held, about {required_rows:,} rows would settle it; "
                    f"{row_count:,} were used. "
                )
        supported_limit = metric.round_limit(worst)
        conclusion += (
            f"A target of {metric.format_limit(supported_limit)} would hold the whole interval."
        )
    elif _format_omitted_groups(evaluation, constraint):
        conclusion = ", among the groups that can be judged."
    else:
        result["verdict"], conclusion = "met", ", and so is the whole interval."
    result["reason"] = _format_comparison(subject, constraint, estimate, slack >= 0) + conclusion
    return result


def _format_comparison(
    subject: str, constraint: Constraint, estimate: Estimate, is_within: bool
) -> str:
    value, low, high = map(
        constraint.metric.format_value, (estimate["value"], estimate["low"], estimate["high"])
    )
    return (
        f"The {subject} is {value} (95% interval {low} to {high}), "
        f"{'within' if is_within else 'outside'} "
        f"the target of {constraint.metric.format_limit(constraint.limit)}"
    )


def _get_undefined_reason(evaluation: ModelEvaluation, constraint: Constraint) -> str:
    figures, metric = _select_grouping(evaluation, constraint.grouping), constraint.metric
    groups = _list_included_groups(figures)
    if len(groups) < min(2, len(figures["groups"])):
        return "fewer than two groups are large enough to constrain"
    if sum(group["rated"] > 0 for group in groups) < 2:
        return f"fewer than two groups have {MIN_REPORTABLE_GROUP_SIZE} people or more"
    if metric.needs_labels and not evaluation["labelled_rows"]:
        return "it needs the true outcomes (a label column)"
    if metric.needs_labels and evaluation.get("task") == "multiclass":
        return f"no two compared groups have {MIN_REPORTABLE_GROUP_SIZE} people of one true class"
    for group in groups:
        if group["group"] == figures.get("reference"):
            if not group["rated"] or not has_rates(evaluation, group, metric):
                return "the reference group has too few people for its rates"
            if metric.is_ratio:
                return "nobody in the reference group was given the favourable decision"
    return metric.undefined_reason


def _list_included_groups(figures: GroupingEvaluation) -> list[GroupResult]:
    return [group for group in figures["groups"] if not group.get("excluded")]


def _format_omitted_groups(evaluation: ModelEvaluation, constraint: Constraint) -> str:
    """Return a sentence naming the included groups that the estimate omits, or "" for none."""
    figures = _select_grouping(evaluation, constraint.grouping)
    groups = _list_included_groups(figures)
    if explanations := _get_explanations(figures, constraint.metric):
        explained = [group["group"] for group in explanations["groups"]]
        omitted = [group for group in groups if group["group"] not in explained]
    else:
        omitted = [group for group in groups if not has_rates(evaluation, group, constraint.metric)]
    if not omitted:
        return ""
    classes = " or rare classes" * ("classes" in evaluation and constraint.metric.needs_labels)
    return (
        f"There are too few people to judge {_format_group_names(omitted)}, which rules out a "
        f"verdict of met. Merge small groups{classes}, or add rows."
    )


def _format_excluded_groups(evaluation: ModelEvaluation, grouping: Grouping) -> str:
    """Return a sentence naming the groups that are too small to constrain, or "" for none."""
    groups = _select_grouping(evaluation, grouping)["groups"]
    if not (excluded := [group for group in groups if group.get("excluded")]):
        return ""
    return (
        f"The gaps and the verdict leave out {_format_group_names(excluded)}, which "
        f"{'is' if len(excluded) == 1 else 'are'} too small to constrain."
    )


def _format_group_names(groups: Sequence[GroupResult]) -> str:
    names = ", ".join(f"“{format_group(group['group'])}”" for group in groups[:MAX_LISTED_GROUPS])
    if len(groups) > MAX_LISTED_GROUPS:
        names += f" and {len(groups) - MAX_LISTED_GROUPS} more"
    return names


def _get_explanations(figures: GroupingEvaluation, metric: Metric) -> Explanations | None:
    """Return the explained sample if `metric` uses it. It has fewer rows and can omit a group."""
    return figures.get("explanations") if metric.uses_explanations else None


def _round_up(row_count: float) -> int:
    """Round `row_count` up to two significant figures, the precision of the forecast."""
    step = 10 ** max(0, int(math.log10(row_count)) - 1)
    return math.ceil(row_count / step) * step
