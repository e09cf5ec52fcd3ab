"""The one recommendation that ends the report's first screen and the terminal summary."""

import math

from evenhand.core.evaluation.results import ConstraintResult, RunMetrics
from evenhand.core.evaluation.verdict import has_rates
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.group_counts import SMALL_GROUP_SIZE
from evenhand.core.reporting.cautions import list_excluded_groups
from evenhand.core.reporting.compatibility import ReportMetrics
from evenhand.core.reporting.disparities import recommend_for_findings
from evenhand.core.reporting.formatting import (
    format_list,
    format_option,
    format_percent,
    format_truncated_list,
)
from evenhand.core.reporting.groupings import find_grouping, format_group_name
from evenhand.core.reporting.sentences import (
    find_chosen_candidate,
    format_scope,
    format_target_names,
    get_objective,
)
from evenhand.core.reporting.wording import get_wording

MAX_NAMED_GROUPS = 3
# Collecting more than this multiple of the present rows is not recommended.
MAX_ROW_FACTOR = 10
# `confidence` can confirm a limit that is this many interval half-widths from perfect fairness.
MIN_CONFIRMABLE_HALF_WIDTHS = 2


def recommend_action(metrics: ReportMetrics) -> str:
    """Return what to do next: the remedy for the most fundamental problem in `metrics`."""
    targets = metrics["targets"]
    if metrics["kind"] == "run" and (text := _recommend_for_useless_model(metrics)):
        return text
    if missed := [target for target in targets if target["verdict"] == "missed"]:
        return _recommend_for_missed(metrics, missed)
    if metrics.get("degenerate"):
        wording = get_wording(metrics)
        value = " and its favourable value" * (wording.task == "binary")
        return (
            f"Check the {wording.output} column{value}. These {wording.output}s tell too little "
            "about people for their gaps to mean anything."
        )
    if metrics["kind"] == "audit" and (text := recommend_for_findings(metrics)):
        return text
    if undefined := [target for target in targets if target["estimate"] is None]:
        return _recommend_for_undefined(metrics, undefined[0])
    if metrics["kind"] == "run" and metrics["selection"]["certified"] is False:
        return _recommend_for_uncertified(metrics)
    if metrics["verdict"] == "met":
        return _recommend_for_met(metrics)
    unsettled = [target for target in targets if target["verdict"] != "met"]
    return _recommend_for_inconclusive(metrics, unsettled)


def _recommend_for_useless_model(metrics: RunMetrics) -> str | None:
    """Return the remedy for degenerate decisions, or None if they are not degenerate."""
    if not metrics.get("degenerate"):
        return None
    baseline, objective = metrics["baseline"], get_objective(metrics)
    auc, wording = baseline["auc"], get_wording(metrics)
    if auc["low"] <= 0.5 if auc else not baseline.get("beats_chance"):
        return (
            "Do not use this model. On these rows no model does measurably better than chance, "
            "even without the targets. It needs more rows, or columns that bear on the outcome."
        )
    is_baseline_useful = baseline["beats_chance"] and not baseline["constant"]
    if is_baseline_useful and (objective != "accuracy" or baseline["beats_majority"]):
        return (
            f"Loosen the targets, and do not use this model. {wording.baseline.capitalize()} is "
            "useful, but meeting the targets leaves too little of it."
        )
    if wording.task != "binary":
        rule = "the mean" if wording.task == "regression" else "the commonest class"
        return (
            f"Do not use this model. Even {wording.baseline} does no better than giving everyone "
            f"{rule}. It needs more rows, or columns that bear on the outcome."
        )
    ranking = f" (AUC {auc['value']:.3f} without the targets)" if auc else ""
    article = "another" if objective == "selection_rate" else "a"
    return (
        f"Choose {article} selection rate with {format_option('decision.selection_rate')}. The "
        f"score ranks people better than chance{ranking}, but this threshold makes no use of it."
    )


def _recommend_for_missed(metrics: ReportMetrics, missed: list[ConstraintResult]) -> str:
    names = format_target_names(metrics, missed)
    if metrics["kind"] != "run":
        return (
            f"Review how these {get_wording(metrics).output}s are made: chance does not explain "
            f"the {names}. "
            "With the true outcomes, `evenhand run` shows what a model within the targets costs."
        )
    if text := _recommend_qualified_candidate(metrics):
        return text
    if not metrics["selection"]["qualified"]:
        return (
            "Loosen the targets or add columns, and train again: no candidate reaches them. "
            f"For this model, these rows confirm only {_format_supported_limits(metrics, missed)}."
        )
    parameter = "targets.confidence" if metrics["selection"]["confidence"] else "targets.margin"
    return (
        f"Do not use this model yet. The {names} met the target in training and missed it on new "
        "rows, so check that both come from the same population, and train again with a larger "
        f"{format_option(parameter)}."
    )


def _recommend_qualified_candidate(metrics: RunMetrics) -> str | None:
    """Return a candidate that qualifies, if the user chose one that does not."""
    candidates = metrics["selection"]["candidates"]
    indices = [index for index, candidate in enumerate(candidates) if candidate["qualifies"]]
    chosen_index, chosen = find_chosen_candidate(metrics)
    if chosen["qualifies"] or not indices:
        return None
    return (
        f"Train again with {format_option('decision.candidate', indices[0])}. That candidate "
        f"qualifies out of fold, and candidate {chosen_index} does not."
    )


def _recommend_for_undefined(metrics: ReportMetrics, target: ConstraintResult) -> str:
    metric, name = METRICS[target["measure"]], format_target_names(metrics, [target])
    model = metrics["model"]
    grouping = find_grouping(model, metrics["study"]["sensitive"], target["columns"])
    if metric.needs_labels and not model["labelled_rows"]:
        return f"Give the true outcomes with {format_option('data.label')}: the {name} needs them."
    if len(grouping.compared_groups) > 1 and (metric.uses_scores or metric.uses_explanations):
        return f"Choose another target than the {name}: {metric.undefined_reason}."
    return (
        "Add rows, or merge small groups with data.merge: there are too few people to "
        f"measure the {name}."
    )


def _recommend_for_uncertified(metrics: RunMetrics) -> str:
    if text := _recommend_qualified_candidate(metrics):
        return text
    if metrics["verdict"] == "met":
        return (
            "Add rows or loosen the targets if you need the certificate. If not, use this model: "
            f"the test rows confirm its targets. {_format_price(metrics)}"
        )
    unsettled = [target for target in metrics["targets"] if target["verdict"] != "met"]
    return (
        "Add rows or loosen the targets, as these rows are too few to certify them. For this "
        f"model the test rows confirm only {_format_supported_limits(metrics, unsettled)}."
    )


def _recommend_for_met(metrics: ReportMetrics) -> str:
    if metrics["kind"] == "run":
        text = f"Use this model. {_format_price(metrics)}"
    else:
        output = get_wording(metrics).output
        text = f"Nothing needs to change for these targets. Audit again as new {output}s are made."
    if count := len(list_excluded_groups(metrics)):
        groups = "1 group that is" if count == 1 else f"{count:,} groups that are"
        text += f" The verdict does not cover {groups} too small to constrain."
    return text


def _recommend_for_inconclusive(metrics: ReportMetrics, unsettled: list[ConstraintResult]) -> str:
    if metrics["kind"] == "run":
        if text := _recommend_qualified_candidate(metrics):
            return text
        if metrics["selection"]["certified"]:
            return (
                "Use this model: its targets are certified, although the test rows alone confirm "
                f"only {_format_supported_limits(metrics, unsettled)}. {_format_price(metrics)}"
            )
    if text := _recommend_merging(metrics, unsettled):
        return text
    if metrics["kind"] == "run" and _can_confidence_settle(metrics, unsettled):
        return (
            f"Train again with {format_option('targets.confidence', 0.95)}. It aims further inside "
            f"the targets, for a little {get_wording(metrics).performance_name}, and these rows "
            "should then confirm them. For now "
            f"they confirm {_format_supported_limits(metrics, unsettled)}."
        )
    text = _recommend_more_rows(metrics, unsettled)
    is_within = all(target["within"] for target in unsettled)
    if metrics["kind"] == "run" and is_within and find_chosen_candidate(metrics)[0] == 0:
        baseline = get_wording(metrics).baseline.capitalize()
        text += f" {baseline} is already within the targets, so it was kept."
    return text


def _recommend_merging(metrics: ReportMetrics, unsettled: list[ConstraintResult]) -> str | None:
    """Return the advice to merge groups, if small ones prevent a verdict and two would remain."""
    sensitive = metrics["study"]["sensitive"]
    for target in unsettled:
        grouping = find_grouping(metrics["model"], sensitive, target["columns"])
        groups = [group for group in grouping.groups if not group["excluded"]]
        names = [
            f"“{format_group_name(group['group'], sensitive)}”"
            for group in groups
            if group.get("people", group["count"]) < SMALL_GROUP_SIZE
            or not has_rates(metrics["model"], group, METRICS[target["measure"]])
        ]
        if names and "classes" in metrics["model"] and METRICS[target["measure"]].needs_labels:
            return (
                "Merge rare classes or small groups, or add rows. There are too few people of some "
                f"true class in {format_truncated_list(names, MAX_NAMED_GROUPS)} to settle the "
                f"{format_target_names(metrics, [target])}."
            )
        if names and len(groups) > 2:
            alternative = ""
            if len(grouping.columns) > 1:
                option = format_option("targets.grouping", "separate")
                alternative = f", or compare each column alone with {option}"
            return (
                f"Merge small groups with data.merge{alternative}. There are too few people in "
                f"{format_truncated_list(names, MAX_NAMED_GROUPS)} to settle the "
                f"{format_target_names(metrics, [target])}."
            )
    return None


def _can_confidence_settle(metrics: RunMetrics, unsettled: list[ConstraintResult]) -> bool:
    if metrics["cross_validation"] or not metrics["selection"]["qualified"]:
        return False
    return all(
        abs(target["limit"] - METRICS[target["measure"]].fair_value)
        >= MIN_CONFIRMABLE_HALF_WIDTHS * abs(_get_unfair_end(target) - estimate["value"])
        for target in unsettled
        if (estimate := target["estimate"])
    )


def _recommend_more_rows(metrics: ReportMetrics, unsettled: list[ConstraintResult]) -> str:
    limits = _format_supported_limits(metrics, unsettled)
    row_count, row_type = metrics["model"]["rows"], "rows"
    if metrics["kind"] == "run" and not metrics["cross_validation"]:
        row_type = "test rows"
    subject = "this model" if metrics["kind"] == "run" else f"these {get_wording(metrics).output}s"
    if outside := [target for target in unsettled if not target["within"]]:
        return (
            f"Add rows before relying on {subject}. The {format_target_names(metrics, outside)} "
            f"came out beyond the target, and {row_count:,} {row_type} cannot tell whether that is "
            f"chance. They confirm only {limits}."
        )
    target = max(unsettled, key=lambda target: target["rows_to_settle"] or math.inf)
    name, required_count = format_target_names(metrics, [target]), target["rows_to_settle"]
    explanations = metrics["model"].get("explanations")
    if explanations and METRICS[target["measure"]].uses_explanations:
        row_count, row_type = explanations["rows"], "explained rows"
    if required_count is None:
        return (
            f"Add rows: these are too few to settle the {name}. Among the groups that can be "
            f"judged, they confirm {limits}."
        )
    if required_count > MAX_ROW_FACTOR * row_count:
        return (
            f"Use {subject} with care, and claim only what these rows confirm: {limits}. Settling "
            f"the {name} would take over {MAX_ROW_FACTOR} times the {row_count:,} {row_type}."
        )
    # Two significant figures, which is the precision of the forecast.
    additional_count = float(f"{max(required_count - row_count, 1):.2g}")
    return (
        f"Collect about {additional_count:,.0f} more {row_type}, which would settle the {name} if "
        f"the estimate held. Until then, these rows confirm only {limits}."
    )


def _format_price(metrics: RunMetrics) -> str:
    """Return what the targets cost in the objective, against the baseline."""
    wording = get_wording(metrics)
    if find_chosen_candidate(metrics)[0] == 0:
        return f"{wording.baseline.capitalize()} already meets the targets, so they cost nothing."
    model, baseline = metrics["model"], metrics["baseline"]
    after, before = model["expected_cost"], baseline["expected_cost"]
    if get_objective(metrics) == "cost" and after and before:
        return (
            f"The targets take the expected cost of a decision from {before['value']:,.3f} to "
            f"{after['value']:,.3f}."
        )
    after, before = map(wording.get_performance, (model, baseline))
    if not (after and before):
        return f"What the targets cost in {wording.performance_name} is not known."
    if wording.task == "regression":
        return f"The targets take R² from {before['value']:.3f} to {after['value']:.3f}."
    if (loss := round(100 * (before["value"] - after["value"]), 1)) <= 0:
        return "The targets cost no accuracy on these rows."
    return (
        f"The targets cost {loss} points of accuracy ({format_percent(before['value'])} to "
        f"{format_percent(after['value'])})."
    )


def _get_unfair_end(target: ConstraintResult) -> float:
    metric, estimate = METRICS[target["measure"]], target["estimate"]
    if estimate is None:
        return metric.inactive_limit
    return estimate["low"] if metric.is_lower_bound else estimate["high"]


def _format_supported_limits(metrics: ReportMetrics, targets: list[ConstraintResult]) -> str:
    """Return, for each metric of `targets`, the tightest limit that holds all its intervals."""
    limits = []
    for key in dict.fromkeys(target["measure"] for target in targets):
        metric = METRICS[key]
        ends = [
            (metric.sign * _get_unfair_end(t), i)
            for i, t in enumerate(targets)
            if t["measure"] == key
        ]
        end, index = max(ends)
        limit = metric.format_limit(metric.round_limit(metric.sign * end))
        article = "an" if metric.name[0] in "aeiou" else "a"
        limits.append(f"{article} {metric.name} of {limit}{format_scope(metrics, targets[index])}")
    return format_list(limits)
