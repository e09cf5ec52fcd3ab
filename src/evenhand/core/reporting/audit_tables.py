"""The figures of an audit as flat tables, for the workbook and for `AuditResult`."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from evenhand.core.metrics.fairness import TASK_METRICS
from evenhand.core.metrics.group_counts import format_group
from evenhand.core.reporting import disparities, sentences
from evenhand.core.reporting.cautions import format_cautions
from evenhand.core.reporting.compatibility import ReportMetrics
from evenhand.core.reporting.groupings import list_groupings

ESTIMATE_KEYS = ("value", "low", "high")
PERFORMANCE_KEYS = {
    "binary": ("accuracy", "log_loss", "auc", "calibration_error"),
    "multiclass": ("accuracy", "log_loss"),
    "regression": ("r2", "rmse", "mae"),
}


def build_audit_tables(metrics: ReportMetrics) -> dict[str, pd.DataFrame]:
    """Return the tables that have rows, by sheet name."""
    parts: Mapping[str, Any] = metrics
    monitoring, scores = parts.get("monitoring", {}), parts.get("scores", {})
    periods = monitoring.get("periods", [])
    notes = [
        *sentences.format_alerts(metrics),
        f"Verdict: {metrics['verdict']}. {sentences.format_verdict(metrics)}",
        sentences.format_evaluation_rows(metrics),
        *sentences.list_reasons(metrics),
        *format_cautions(metrics),
    ]
    tables = {
        "Summary": pd.DataFrame({"note": notes}),
        "Measures": build_measure_table(metrics).dropna().reset_index(),
        "Comparisons": flatten_records(disparities.list_comparisons(metrics)),
        "Selection rates": _build_impact_table(parts, "selection_rate"),
        "Scoring rates": _build_impact_table(parts, "scoring_rate"),
        "Groups": flatten_records(
            {"column": ", ".join(view.columns), **describe_group(group, metrics["model"])}
            for view in list_groupings(metrics["model"], metrics["study"]["sensitive"])
            for group in view.groups
        ).dropna(axis=1, how="all"),
        "Cut-offs": _unnest_records(scores.get("cutoffs", []), "groups", ["cutoff"]),
        "Outcomes by score": _unnest_records(
            scores.get("outcome_bands", []), "bands", ["column", "group"]
        ),
        "Periods": flatten_records(periods).dropna(axis=1, how="all"),
        "Groups by period": _unnest_records(periods, "groups", ["period"]),
        "Drift": flatten_records(monitoring.get("tests", [])),
        "Group probabilities": flatten_records(
            parts.get("group_probabilities", {}).get("groups", [])
        ),
    }
    return {name: table for name, table in tables.items() if len(table)}


def build_measure_table(metrics: ReportMetrics) -> pd.DataFrame:
    """Return a row for each overall measure of the task, with its interval."""
    model: Mapping[str, Any] = metrics["model"]
    task = model.get("task", "binary")
    names = [*PERFORMANCE_KEYS[task], *TASK_METRICS[task]]
    estimates = [model.get(name) or {} for name in names]
    return pd.DataFrame(estimates, pd.Index(names, name="measure"), list(ESTIMATE_KEYS), float)


def describe_group(group: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, Any]:
    """Return the figures of `group`, with its name as text and a key for each class's rate."""
    calibration = group["calibration"] or {}
    figures = {
        key: value for key, value in group.items() if key not in ("calibration", "quantiles")
    }
    figures |= {"group": format_group(group["group"]), **(group.get("quantiles") or {})}
    figures |= {"calibration_error": calibration.get("error")}
    for key, prefix in (("class_rates", "rate"), ("recalls", "recall")):
        for result, estimate in zip(model.get("classes", []), group.get(key, []), strict=False):
            figures[f"{prefix}_{result['name']}"] = estimate
    return figures


def flatten_records(records: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """Return a row per record, with `_low` and `_high` beside each estimate, and without lists."""
    rows = []
    for record in records:
        row: dict[str, Any] = {}
        for key, value in record.items():
            if isinstance(value, dict):
                names = (key, f"{key}_low", f"{key}_high")
                row |= {name: value[part] for name, part in zip(names, ESTIMATE_KEYS, strict=True)}
            elif not isinstance(value, list):
                row[key] = value
        rows.append(row)
    columns = dict.fromkeys([*max(rows, key=len, default={}), *(k for row in rows for k in row)])
    return pd.DataFrame(rows, columns=list(columns))


def _unnest_records(
    records: Iterable[Mapping[str, Any]], list_key: str, parent_keys: list[str]
) -> pd.DataFrame:
    return flatten_records(
        {**{key: record[key] for key in parent_keys}, **child}
        for record in records
        for child in record[list_key]
    )


def _build_impact_table(metrics: Mapping[str, Any], measure: str) -> pd.DataFrame:
    return flatten_records(
        {"column": ", ".join(table["columns"]), **row}
        for table in metrics.get("impact_tables", [])
        if table["measure"] == measure
        for row in [*table["groups"], {"group": "(unknown)", "count": table["unknown"]}]
    ).rename(columns={"rate": measure})
