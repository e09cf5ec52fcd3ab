"""The notes that qualify the verdict: low impact ratios, and what the figures leave out."""

from collections.abc import Mapping
from typing import Any

from evenhand.core.evaluation.comparisons import FOUR_FIFTHS, is_under_four_fifths
from evenhand.core.evaluation.results import (
    GroupKey,
    GroupResult,
    ModelEvaluation,
    Sample,
    get_estimate,
)
from evenhand.core.evaluation.verdict import has_rates
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE
from evenhand.core.reporting.compatibility import ReportMetrics
from evenhand.core.reporting.disparities import format_notes
from evenhand.core.reporting.formatting import (
    format_people_count,
    format_percent,
    format_truncated_list,
)
from evenhand.core.reporting.groupings import GroupingView, format_group_name, list_target_groupings
from evenhand.core.reporting.sentences import format_row_count
from evenhand.core.reporting.wording import get_wording

MIN_SURROGATE_R2 = 0.9


def format_cautions(metrics: ReportMetrics) -> list[str]:
    """Return notes on the four-fifths rule and on the rows, groups and columns excluded."""
    model, sensitive = metrics["model"], metrics["study"]["sensitive"]
    groupings = list_target_groupings(model, sensitive)
    cautions = [
        _format_low_ratio(grouping, sensitive)
        for grouping in groupings
        if is_under_four_fifths(get_estimate(grouping.gaps, METRICS["impact_ratio"]))
    ]
    cautions += [note for view in groupings for note in _format_high_ratios(view, sensitive)]
    cautions += _format_unpredicted_classes(metrics) + _format_small_groups(metrics)
    wording = get_wording(metrics)
    figure = "figure" if wording.task == "regression" else "rate"
    if model["unrated_rows"]:
        unrated = format_row_count(metrics, model["unrated_rows"], model.get("unrated_people"))
        cautions.append(
            f"Groups of under {MIN_REPORTABLE_GROUP_SIZE} get no {figure}s, which leaves {unrated} "
            f"out of every gap and {figure} by group."
        )
    if 0 < model.get("accuracy_rows", 0) < model["labelled_rows"]:
        names = "R², RMSE and MAE" if wording.task == "regression" else "Accuracy and log-loss"
        cautions.append(
            f"{names} are over {model['accuracy_rows']:,} of "
            f"{model['labelled_rows']:,} labelled rows. With the others, a {figure} for under "
            f"{MIN_REPORTABLE_GROUP_SIZE} people would follow by subtraction."
        )
    groups_without_error_rates = [
        f"“{format_group_name(group['group'], sensitive)}”"
        for grouping in groupings
        for group in grouping.compared_groups
        if "odds_gap" in wording.metrics and not has_rates(model, group, METRICS["odds_gap"])
    ]
    if model["labelled_rows"] and groups_without_error_rates:
        cautions.append(
            f"Under {MIN_REPORTABLE_GROUP_SIZE} people have one of the true outcomes, or none, in "
            f"{format_truncated_list(groups_without_error_rates)}. "
            "The opportunity and odds gaps leave out the error rates that are not given for them."
        )
    if unknown := model["unknown"]:
        count = format_row_count(metrics, unknown["count"], unknown.get("people"))
        cautions.append(f"Left out of the gaps, as their group is unknown: {count}.")
    return cautions + format_notes(metrics) + _format_preparation_notes(metrics)


def list_excluded_groups(metrics: ReportMetrics) -> list[GroupResult]:
    """Return the groups that would have targets if they were large enough to constrain."""
    groupings = list_target_groupings(metrics["model"], metrics["study"]["sensitive"])
    return [group for grouping in groupings for group in grouping.groups if group["excluded"]]


def _format_low_ratio(grouping: GroupingView, sensitive_columns: list[str]) -> str:
    rates = {
        format_group_name(group["group"], sensitive_columns): rate["value"]
        for group in grouping.compared_groups
        if (rate := group["selection_rate"])
    }
    lowest, highest = min(rates, key=rates.__getitem__), max(rates, key=rates.__getitem__)
    if reference := grouping.gaps["reference"]:
        highest = format_group_name(reference, sensitive_columns)
    return (
        f"The impact ratio is under {FOUR_FIFTHS}: "
        f"{format_percent(rates[lowest])} of “{lowest}” get the favourable decision, "
        f"against {format_percent(rates[highest])} of “{highest}”. "
        "This is evidence, not a legal finding."
    )


def _format_high_ratios(grouping: GroupingView, sensitive_columns: list[str]) -> list[str]:
    """Return a note on the groups whose rate exceeds the reference's divided by 0.8."""
    if not (reference := grouping.gaps["reference"]):
        return []
    items = [
        f"“{format_group_name(group['group'], sensitive_columns)}” ({ratio['value']:.2f} times)"
        for group in grouping.compared_groups
        if (ratio := group["impact_ratio"]) and round(ratio["value"] * FOUR_FIFTHS, 12) > 1
    ]
    if not items:
        return []
    return [
        f"Selected far more often than “{format_group_name(reference, sensitive_columns)}”: "
        f"{format_truncated_list(items)}. An impact ratio against a reference group limits only "
        "lower rates; a parity gap limits both."
    ]


def _format_unpredicted_classes(metrics: ReportMetrics) -> list[str]:
    """Return a note on the classes that nobody is predicted, whose parity gap is trivially 0."""

    def list_names(model: ModelEvaluation) -> list[str]:
        return [
            f"“{result['name']}”"
            for result in model.get("classes", [])
            if (rate := result["predicted_rate"]) and rate["value"] == 0
        ]

    if not (names := list_names(metrics["model"])):
        return []
    note = (
        f"Never predicted on these rows: {format_truncated_list(names)}. A class that nobody is "
        "given has no gap, and a recall of 0."
    )
    if metrics["kind"] == "run":
        unpredicted_before = list_names(metrics["baseline"])
        if lost := [name for name in names if name not in unpredicted_before]:
            baseline = get_wording(metrics).baseline.capitalize()
            note += f" {baseline} does predict {format_truncated_list(lost)}."
    return [note]


def _format_small_groups(metrics: ReportMetrics) -> list[str]:
    """Return a note on the groups too small to constrain, with their sizes in the whole table."""
    sensitive = metrics["study"]["sensitive"]
    intersections = (
        metrics["study"].get("unconstrained_groups", []) if metrics["kind"] == "run" else []
    )

    def format_size(group: GroupKey, default_count: int) -> str:
        count = sum(
            each["count"] for each in intersections if group.items() <= each["group"].items()
        )
        size = format_people_count(count or default_count)
        return f"“{format_group_name(group, sensitive)}” ({size})"

    if metrics["kind"] == "run" and "policy" not in metrics:  # Formats 1 and 2 exclude no group.
        effect = "the model was neither trained nor chosen to be fair to them"
        items = [format_size(each["group"], each["count"]) for each in intersections]
    else:
        effect = "not in the headline gaps or the verdict"
        items = [
            format_size(group["group"], group["people"])
            + (f" with {format_percent(rate['value'])} selected" if rate else "")
            for group in list_excluded_groups(metrics)
            for rate in [group["selection_rate"]]
        ]
    if not items:
        return []
    cause = "Too small to constrain" if metrics["kind"] == "run" else "Under --min-group-fraction"
    return [f"{cause}, so {effect}: {format_truncated_list(items)}."]


def _format_sample(sample: Sample, sensitive_columns: list[str]) -> str:
    fractions = [
        f"{100 * group['fraction']:.3g}% of “{name}”"
        for group in sample["groups"]
        for name in [format_group_name(group["group"], sensitive_columns)]
    ]
    note = (
        f"Of the table's {sample['table_rows']:,} rows, a weighted sample of "
        f"{sample['training_rows']:,} trained the models"
    )
    note += (
        f": {format_truncated_list(fractions)}, and any other group whole." if fractions else "."
    )
    if sample["held_out_rows"]:
        note += (
            f" The verdict and the figures of the model and its baseline use all "
            f"{sample['held_out_rows']:,} held-out rows; the other figures use a sample of "
            f"{sample['test_rows']:,} of them."
        )
    return note


def _format_preparation_notes(metrics: ReportMetrics) -> list[str]:
    """Return notes on the rows, values and columns that were excluded or recoded on input."""
    # `RunStudy` and `AuditStudy` each have only some of these keys.
    study: Mapping[str, Any] = metrics["study"]
    notes = []
    for key, role in (
        ("rows_undecided", get_wording(metrics).output),
        ("rows_unlabelled", "label"),
    ):
        if study.get(key):
            count = format_row_count(metrics, study[key])
            notes.append(f"Left out, as their {role} is blank: {count}.")
    if sample := study.get("sample"):
        notes.append(_format_sample(sample, study["sensitive"]))
    if resolution := study.get("score_resolution"):
        notes.append(
            "The table was streamed. Figures of scores and numeric predictions come from bins of "
            f"at most {resolution:.3%} of the rows; counts and rates of decisions are exact."
        )
    explanations = metrics["model"].get("explanations")
    if explanations and (r2 := explanations.get("surrogate_r2", 1)) < MIN_SURROGATE_R2:
        advice = "Add the columns that your model uses"
        if get_wording(metrics).task != "regression":
            advice += ", and give its probabilities unrounded: a 0 or a 1 is an extreme logit"
        notes.append(
            "The explanation gap is that of a surrogate, which fits the corrected model with an R² "
            f"of only {r2:.2f}. {advice}."
        )
    if reason := study.get("explanations_skipped"):
        notes.append(f"The explanation gap was not measured. {reason}")
    if len(unfavourable_counts := study.get("unfavourable", {})) > 1:
        values = [
            f"“{value}” ({format_row_count(metrics, row_count)})"
            for value, row_count in unfavourable_counts.items()
        ]
        notes.append(f"Counted as unfavourable: {format_truncated_list(values)}.")
    column_notes = metrics["columns"] if metrics["kind"] == "run" else []
    for action in ("left out", "flagged"):
        if columns := [
            f"{note['column']} ({note['reason']})"
            for note in column_notes
            if note["action"] == action
        ]:
            notes.append(f"Columns {action}: {format_truncated_list(columns)}.")
    return notes
