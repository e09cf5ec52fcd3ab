"""The plain-text summary that a run or an audit prints."""

import textwrap
from collections.abc import Callable

from evenhand.core.evaluation.results import ReconstructionEvaluation, RunMetrics
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.intervals import Estimate
from evenhand.core.parameters.reconstruction import get_delivered_method
from evenhand.core.reporting import sentences
from evenhand.core.reporting.alternatives import format_search_summary
from evenhand.core.reporting.cautions import format_cautions
from evenhand.core.reporting.compatibility import ReportMetrics, add_missing_keys
from evenhand.core.reporting.formatting import format_percent, format_truncated_list
from evenhand.core.reporting.headline import list_headline_rows
from evenhand.core.reporting.recommendation import recommend_action
from evenhand.core.reporting.wording import Wording, get_wording

LINE_WIDTH = 96
TITLE_WIDTH, MIN_ESTIMATE_WIDTH = 33, 23


def format_summary(metrics: ReportMetrics) -> str:
    """Return the alerts, the verdict, a table of metrics, notes and the recommendation."""
    metrics = add_missing_keys(metrics)
    header = [
        *sentences.format_alerts(metrics),
        f"Verdict: {metrics['verdict']}. {sentences.format_verdict(metrics)}",
        *sentences.format_certification(metrics),
        sentences.format_targets(metrics),
        *sentences.format_policy(metrics),
        sentences.format_evaluation_rows(metrics),
    ]
    notes = [
        *sentences.list_reasons(metrics),
        sentences.format_accuracy(metrics),
        *format_search_summary(metrics),
        *format_cautions(metrics),
    ]
    if metrics["kind"] == "run":
        notes += _format_used_columns(metrics)
        notes += _format_representation(metrics)
        notes += _format_reconstruction(metrics["reconstruction"], get_wording(metrics))
    lines = [*map(_wrap_text, header), "", *_format_table(metrics), "", *map(_wrap_text, notes)]
    lines += ["", _wrap_text(f"Recommendation: {recommend_action(metrics)}")]
    # Names come from the user's table, so control characters must not reach the terminal.
    return "".join(
        character if character.isprintable() or character == "\n" else " "
        for character in "\n".join(lines)
    )


def _wrap_text(paragraph: str) -> str:
    return textwrap.fill(paragraph, LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _format_table(metrics: ReportMetrics) -> list[str]:
    is_run, row_type = metrics["kind"] == "run", "rows"
    if metrics["kind"] == "run":
        row_type = "rows, cross-validated" if metrics["cross_validation"] else "test rows"
    heading = f"On {metrics['model']['rows']:,} {row_type}"
    wording = get_wording(metrics)
    rows = [(heading, "Value (95% interval)", wording.baseline_heading * is_run, "Target")]
    for row in list_headline_rows(metrics):
        format_value = wording.formats["quantity" if row.format_name == "quantity" else "number"]
        estimates = [
            _format_estimate(e, format_value) for e in (row.estimate, row.baseline_estimate)
        ]
        limit = METRICS[t["measure"]].format_limit(t["limit"]) if (t := row.target) else ""
        title = row.title
        if row.scope:
            title = f"  by {row.scope}"
            if (row.title, "", "", "") not in rows:
                rows.append((row.title, "", "", ""))
        rows.append((title, estimates[0] or "undefined", estimates[1], limit))
    lines, width = (
        [],
        max(MIN_ESTIMATE_WIDTH, *(len(text) + 1 for row in rows for text in row[1:3])),
    )
    for title, after, before, limit in rows:
        *first_lines, last_line = textwrap.wrap(title, TITLE_WIDTH - 1, subsequent_indent="    ")
        lines += [
            *first_lines,
            f"{last_line:<{TITLE_WIDTH}}{after:<{width}} {before:<{(width + 1) * is_run}}"
            f"{limit}".rstrip(),
        ]
    return lines


def _format_estimate(estimate: Estimate | None, format_value: Callable[[float], str]) -> str:
    if estimate is None:
        return ""
    value, low, high = map(format_value, (estimate["value"], estimate["low"], estimate["high"]))
    return f"{value} ({low} to {high})"


def _format_used_columns(metrics: RunMetrics) -> list[str]:
    columns_by_type: dict[str, list[str]] = {}
    for note in metrics["columns"]:
        if note["action"] == "used":
            columns_by_type.setdefault(note["reason"], []).append(note["column"])
    return [
        f"Columns used ({column_type}): {format_truncated_list(names)}."
        for column_type, names in columns_by_type.items()
    ]


def _format_representation(metrics: RunMetrics) -> list[str]:
    lines = []
    before, after = metrics["leakage"]["columns"], metrics["leakage"]["representation"]
    if before and after:
        lines.append(
            f"Leakage of the group (AUC; 0.5 is none): {before['auc']['value']:.3f} from the "
            f"columns, {after['auc']['value']:.3f} from the representation."
        )
    if certificate := metrics["certificate"]:
        lines.append(
            "Certified parity gap of any model built on the representation: at most "
            f"{certificate['certified_gap']:.3f}."
        )
    return lines


def _format_reconstruction(reconstruction: ReconstructionEvaluation, wording: Wording) -> list[str]:
    before = reconstruction["original"]
    after = reconstruction[get_delivered_method(reconstruction["recipe"])]
    gap_before, gap_after = before["explanation_gap"], after["explanation_gap"]
    accuracy_before, accuracy_after = map(wording.get_performance, (before, after))
    if not (gap_before and gap_after and accuracy_before and accuracy_after and after["changes"]):
        return []
    end_to_end = reconstruction["end_to_end"]["explanation_gap"]
    ending = f"; on people's own values it is {end_to_end['value']:.3f}." if end_to_end else "."
    return [
        f"Reconstruction changes {format_percent(after['changes']['share'])} of cells, and takes "
        f"the {'regressor' if wording.task == 'regression' else 'classifier'}'s explanation gap "
        f"from {gap_before['value']:.3f} to {gap_after['value']:.3f} and its "
        f"{wording.performance_name} from {wording.format_performance(accuracy_before['value'])} "
        f"to {wording.format_performance(accuracy_after['value'])}. "
        f"That gap is measured at the reconstructed rows only{ending}"
    ]
