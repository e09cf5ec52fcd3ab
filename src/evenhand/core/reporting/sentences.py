"""The plain-English sentences that the report and the terminal summary share.

Keys that format 1 of metrics.json lacks are read with `get`.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from evenhand.core.constraints import format_degenerate_cause
from evenhand.core.evaluation import verdict
from evenhand.core.evaluation.results import (
    CandidateResult,
    ConstraintResult,
    RunMetrics,
    get_estimate,
)
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE
from evenhand.core.reporting.alternatives import format_score_alerts
from evenhand.core.reporting.compatibility import ReportMetrics
from evenhand.core.reporting.disparities import format_findings, list_adverse_impacts
from evenhand.core.reporting.formatting import format_list, format_people_count, format_percent
from evenhand.core.reporting.groupings import find_grouping, list_target_groupings
from evenhand.core.reporting.wording import MEASURES, Wording, get_wording

MIN_REPORTED_REGRESSION = 0.01  # A smaller change from the unconstrained model is not mentioned.


def get_objective(metrics: ReportMetrics) -> str | None:
    """Return what the decisions optimise, or None for an audit, where that is unknown."""
    if metrics["kind"] != "run":
        return None
    return metrics["policy"]["objective"] if "policy" in metrics else "accuracy"


def find_chosen_candidate(metrics: RunMetrics) -> tuple[int, CandidateResult]:
    """Return the delivered candidate and its index. Index 0 is the unconstrained model."""
    return next(item for item in enumerate(metrics["selection"]["candidates"]) if item[1]["chosen"])


def has_repeated_people(metrics: ReportMetrics) -> bool:
    """Return whether any person has several rows."""
    model = metrics["model"]
    return (
        bool(metrics["study"].get("people")) or model.get("people", model["rows"]) < model["rows"]
    )


def format_row_count(
    metrics: ReportMetrics, row_count: int, people_count: int | None = None
) -> str:
    """Return `row_count` as people if no person repeats, and otherwise as rows."""
    if not has_repeated_people(metrics):
        return format_people_count(row_count)
    rows = "1 row" if row_count == 1 else f"{row_count:,} rows"
    return rows if people_count is None else f"{rows} of {format_people_count(people_count)}"


def format_evaluation_rows(metrics: ReportMetrics) -> str:
    """Return which rows and people the figures are measured on, and whether they are weighted."""
    model, study = metrics["model"], metrics["study"]
    measured = format_row_count(metrics, model["rows"], model.get("people"))
    id_column = study.get("id_column")
    source = f", identified by “{id_column}”" if id_column and has_repeated_people(metrics) else ""
    if metrics["kind"] != "run":
        text = f"The data has {measured}{source}." if source else f"Judged on {measured}."
    elif cross_validation := metrics["cross_validation"]:
        verb = "decided" if get_wording(metrics).task == "binary" else "predicted"
        text = (
            f"Judged on all {measured}{source} by {cross_validation['folds']}-fold "
            f"cross-validation, as the table is small: each is {verb} by a model that never saw "
            "them."
        )
        if model["explanation_gap"]:
            text += f" The explanation gap is from {cross_validation['test_rows']:,} test rows."
    elif people_count := study.get("people"):
        row_count = metrics["study"]["rows_read"] - metrics["study"]["rows_unlabelled"]
        total = format_row_count(metrics, row_count, people_count)
        text = f"The data has {total}{source}; the test split has {measured}."
    else:
        text = f"Judged on {measured} whom training never saw."
    if has_repeated_people(metrics):
        text += " Rates are over rows; minimum group sizes and intervals count people."
    if model["weighted"]:
        return f"{text} Figures are weighted; counts are not."
    return f"{text} Figures are not weighted."


def format_policy(metrics: ReportMetrics) -> list[str]:
    """Return how a score becomes a decision, or nothing if `metrics` has no such policy."""
    if metrics["kind"] != "run" or "policy" not in metrics or get_wording(metrics).task != "binary":
        return []
    policy = metrics["policy"]
    # Enough decimal places that a threshold near 0 or 1 is not shown as 0 or 1.
    threshold = policy["threshold"]
    rule = f"a probability above {round(threshold, 3 if 0.01 < threshold < 0.99 else 5):g}"
    if (rate := policy["selection_rate"]) is None:
        text = f"{rule} gets the favourable decision, which aims at "
        if policy["objective"] == "accuracy":
            return [f"Decision policy: {text}accuracy."]
        text += (
            "the lowest cost when favouring someone wrongly costs {:,.10g} and refusing someone "
            "wrongly costs {:,.10g}."
        ).format(*policy["costs"])
    elif policy["automatic"]:
        text = (
            "one outcome is so rare that a threshold of 0.5 would give nearly everyone the same "
            f"decision, so the threshold moved. The favourable decision goes to {rule}, which "
            f"is set to select {format_percent(rate)}, as many as have the favourable outcome. "
            "The probabilities did not move."
        )
    else:
        text = (
            f"the {100 * rate:g}% with the highest scores get the favourable decision, which "
            f"takes {rule}."
        )
    return [f"Decision policy: {text}"]


def format_certification(metrics: ReportMetrics) -> list[str]:
    """Return whether `targets.confidence` was certified, or nothing if it was not set."""
    if metrics["kind"] != "run" or not (confidence := metrics["selection"]["confidence"]):
        return []
    return [verdict.format_certification(confidence, bool(metrics["selection"]["certified"]))]


def list_reasons(metrics: ReportMetrics) -> list[str]:
    """Return the verdict's reasons, except those that the header or the cautions give in full."""
    return [
        reason
        for reason in metrics["reasons"]
        if reason not in format_certification(metrics)
        and not reason.endswith("too small to constrain.")
    ]


def format_alerts(metrics: ReportMetrics) -> list[str]:
    """Return the warnings that precede the verdict because they undermine every result."""
    model, alerts = metrics["model"], format_score_alerts(metrics)
    accuracy, majority_accuracy = model["accuracy"], model["majority_accuracy"]
    # An audit's objective is unknown, so the comparison only explains a degenerate result.
    objective = get_objective(metrics)
    is_relevant = objective == "accuracy" if objective else metrics.get("degenerate", True)
    wording = get_wording(metrics)
    is_trivial = is_relevant and model["beats_majority"] is False
    subject = "The model does" if metrics["kind"] == "run" else f"These {wording.output}s do"
    if is_trivial and (r2 := model.get("r2")):
        alerts.append(
            f"{subject} not beat predicting the mean: R² is {r2['value']:.3f}, and giving everyone "
            "the mean scores 0 with no gap at all."
        )
    elif is_trivial and accuracy and majority_accuracy:
        outcome = "commoner outcome" if wording.task == "binary" else "commonest class"
        alerts.append(
            f"{subject} not beat the majority rule: accuracy is "
            f"{format_percent(accuracy['value'])}, and giving everyone the {outcome} "
            f"scores {format_percent(majority_accuracy['value'])} with no gap at all."
        )
    rates = {rate["value"] for group in model["groups"] if (rate := group["selection_rate"])}
    if rates in ({0}, {1}):
        alerts.append("Everyone was given the same decision, so a gap of zero says nothing.")
    elif model.get("constant"):
        alerts.append(
            f"Nearly everyone was given the same {wording.output}, so a small gap says nothing."
        )
    if metrics["kind"] == "run" and _has_unreached_target(metrics):
        alerts.append(f"No candidate qualified. {metrics['selection']['rule']}")
    # A missed verdict is not undermined by the findings, so they follow it.
    return alerts + ([] if metrics["verdict"] == "missed" else format_findings(metrics))


def format_verdict(metrics: ReportMetrics) -> str:
    targets = metrics["targets"]
    if metrics["verdict"] == "met":
        return "Every target is met, even allowing for chance."
    if missed := format_target_names(metrics, (t for t in targets if t["verdict"] == "missed")):
        text = f"The {missed} missed the target by more than chance can explain."
        return " ".join([text, *format_findings(metrics)])
    if degenerate := metrics.get("degenerate"):
        cause = format_degenerate_cause(degenerate, get_wording(metrics).task)
        return f"No target can count as met, because {cause}."
    if undefined := format_target_names(metrics, (t for t in targets if t["within"] is None)):
        return f"The {undefined} could not be measured."
    if outside := format_target_names(metrics, (t for t in targets if not t["within"])):
        if list_adverse_impacts(metrics):
            return (
                "Chance does not explain the disparity. These rows are too few to settle only "
                f"whether its size, by the {outside}, is beyond the target."
            )
        return f"The {outside} came out beyond the target, but that could be chance."
    if metrics.get("group_probabilities") and all(t["rows_to_settle"] is None for t in targets):
        return "Every estimate is within its target, but it may understate the disparity."
    return "Every estimate is within its target, but these rows are too few to be sure."


def get_limits(metrics: ReportMetrics) -> dict[str, float]:
    """Return the limit of each targeted metric, which all groupings share."""
    return {target["measure"]: target["limit"] for target in metrics["targets"]}


def format_target_names(metrics: ReportMetrics, targets: Iterable[ConstraintResult]) -> str:
    """Return the metrics of `targets`, each with its grouping if there are several."""
    return format_list([METRICS[t["measure"]].name + format_scope(metrics, t) for t in targets])


def format_scope(metrics: ReportMetrics, target: ConstraintResult) -> str:
    """Return " by " and the grouping of `target`, or "" if all targets have the same one."""
    model, sensitive = metrics["model"], metrics["study"]["sensitive"]
    if len(list_target_groupings(model, sensitive)) == 1:
        return ""
    return f" by {find_grouping(model, sensitive, target['columns']).title}"


def format_targets(metrics: ReportMetrics) -> str:
    limits = [
        f"{METRICS[key].name} {METRICS[key].format_limit(limit)}"
        for key, limit in get_limits(metrics).items()
    ]
    groupings = list_target_groupings(metrics["model"], metrics["study"]["sensitive"])
    titles = " and, separately, of ".join(grouping.title for grouping in groupings)
    text = f"Asked for: {format_list(limits)}, between groups of {titles}."
    if metrics["default_targets"]:
        text += " No target was named, so these are the default targets."
    return text


def format_accuracy(metrics: ReportMetrics) -> str:
    """Return accuracy or R² and, for a run, the metrics that are worse than the baseline's."""
    model, wording = metrics["model"], get_wording(metrics)
    name = wording.performance_name
    if wording.get_performance(model) is None:
        if model.get("rmse"):
            return "Every true value is the same, so R² is undefined."
        if model["labelled_rows"]:
            return (
                f"Too few people have a true outcome to give {name}; it needs "
                f"{MIN_REPORTABLE_GROUP_SIZE}."
            )
        errors = "errors" if wording.task == "regression" else "error rates"
        return f"No true outcomes were given, so {name} and {errors} are not known."
    text = f"{wording.performance.title} is {_format_performance(model, wording, has_title=True)}"
    if metrics["kind"] != "run" or not wording.get_performance(metrics["baseline"]):
        return f"{text}."
    if find_chosen_candidate(metrics)[0] == 0 and not metrics["cross_validation"]:
        chosen = "your model, unchanged" if wording.is_correction else "the unconstrained one"
        return f"{text}. The chosen model is {chosen}."
    text += f", against {_format_performance(metrics['baseline'], wording)} for {wording.baseline}"
    text += "." if wording.is_correction else ", which is trained without the targets."
    regressions = [
        f"the {metric.name} from {metric.format_value(before['value'])} to "
        f"{metric.format_value(after['value'])}"
        for metric in wording.metrics.values()
        if (before := get_estimate(metrics["baseline"], metric))
        and (after := get_estimate(model, metric))
        and metric.sign * (after["value"] - before["value"])
        > MIN_REPORTED_REGRESSION * (wording.prediction_scale or 1 if metric.uses_means else 1)
    ]
    return f"{text} What got worse: {format_list(regressions)}." if regressions else text


def _format_performance(model: Mapping[str, Any], wording: Wording, has_title: bool = False) -> str:
    """Return the first two measures of the frontier, omitting an undefined one."""
    first, *others = (MEASURES[key] for key in wording.frontier_keys[:2] if model[key])
    return " and ".join(
        f"{measure.title} " * (has_title and measure is not first)
        + wording.formats[measure.format_name](model[measure.key]["value"])
        for measure in (first, *others)
    )


def _has_unreached_target(metrics: RunMetrics) -> bool:
    """Return whether no candidate qualified and the delivered one fails a target.

    An estimate beyond its limit by chance counts only if it was also beyond it out of fold.
    """
    if metrics["selection"]["qualified"]:
        return False
    out_of_fold = find_chosen_candidate(metrics)[1]["choice"]
    return metrics["verdict"] == "missed" or any(
        target["within"] is False
        and (value := out_of_fold.get(target["measure"])) is not None
        and METRICS[target["measure"]].sign * (value - target["limit"]) > 0
        for target in metrics["targets"]
    )
