"""Each period's figures, and tests of whether the impact ratios drift between periods."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from evenhand.core.data.entities import count_entities
from evenhand.core.data.frequencies import select_person_codes
from evenhand.core.data.periods import Periods
from evenhand.core.evaluation.audit_results import (
    DriftTest,
    Monitoring,
    PeriodEvaluation,
    PeriodGroup,
)
from evenhand.core.evaluation.comparisons import count_rows
from evenhand.core.evaluation.decisions import make_outcomes
from evenhand.core.evaluation.gaps import combine_worst_metrics
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.evaluation.impact_tables import list_single_columns
from evenhand.core.metrics.drift import measure_ratio_drift
from evenhand.core.metrics.fairness import RATE_METRICS
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, GroupCounts
from evenhand.core.metrics.intervals import ERROR_RATE, Z_95, estimate_rate
from evenhand.core.metrics.significance import adjust_p_values, get_design_effect


def monitor_periods(
    periods: Periods,
    decisions: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray | None,
    groupings: Sequence[ComparedGroups],
    memberships: np.ndarray | None = None,
) -> Monitoring:
    """Return the figures of each of `periods`, and the drift tests. Higher `scores` are better."""
    period_count = len(periods.names)
    unknown_count, *row_counts = count_rows(periods.codes + 1, period_count + 1, memberships)
    codes = np.where(_find_reportable_rows(periods, groupings[0].counts), periods.codes, -1)
    evaluations, rated_counts = [], count_rows(codes, period_count, memberships)
    for code, name in enumerate(periods.names):
        rows = np.flatnonzero(codes == code)
        figures = _measure_period(
            decisions[rows],
            labels[rows],
            None if scores is None or np.isnan(scores[rows]).any() else scores[rows],
            [compared.take_rows(rows) for compared in groupings],
            None if memberships is None else memberships[rows],
        )
        evaluation = {
            "period": name,
            "rows": row_counts[code],
            "rated": rated_counts[code],
            **figures,
        }
        evaluations.append(cast(PeriodEvaluation, evaluation))
    tests = run_drift_tests(periods, decisions, groupings)
    return {
        "column": periods.column,
        "unit": periods.unit,
        "unknown_rows": unknown_count,
        "periods": evaluations,
        "tests": tests,
        "p_value": min((test["adjusted_p_value"] for test in tests), default=None),
        "drift": any(test["drift"] for test in tests),
    }


def run_drift_tests(
    periods: Periods, decisions: np.ndarray, groupings: Sequence[ComparedGroups]
) -> list[DriftTest]:
    """Test each group of each column against its reference, or else against the largest group.

    Holm's correction over all tests keeps the chance of any false alarm at `ERROR_RATE`.
    """
    results, period_count = [], len(periods.names)
    for compared in list_single_columns(groupings):
        counts, group_count = compared.counts, len(compared.counts.keys)
        is_counted = (compared.codes >= 0) & (periods.codes >= 0)
        cells = np.where(is_counted, compared.codes * period_count + periods.codes, -1)
        rate = counts.count_rate(decisions, cells, group_count * period_count)
        design_effect = get_design_effect(rate).reshape(group_count, period_count)
        if select_person_codes(counts.entities) is not None:
            # A person in several periods correlates them, by at most the whole group's effect.
            pooled = counts.count_rate(decisions, compared.codes, group_count)
            design_effect = np.maximum(design_effect, get_design_effect(pooled)[:, None])
        positives = rate.positive_count.reshape(design_effect.shape) / design_effect
        totals = rate.row_count.reshape(design_effect.shape) / design_effect
        reference = compared.reference
        if reference is None:
            reference = int(totals.sum(axis=1).argmax())
        for code in np.delete(np.arange(group_count), reference).tolist():
            pair = [code, reference]
            if drift := measure_ratio_drift(positives[pair], totals[pair], periods.times):
                name, reference_name = (counts.keys[index][0] for index in pair)
                results.append((compared.columns[0], name, reference_name, drift))
    p_values = [2 * min(drift.trend_p_value, drift.change_p_value) for *_, drift in results]
    adjusted_p_values = adjust_p_values(p_values, len(results)).tolist()
    return [
        {
            "column": column,
            "group": group,
            "reference": reference_name,
            "trend": {
                "value": float(np.expm1(drift.slope)),
                "low": float(np.expm1(drift.slope - Z_95 * drift.slope_error)),
                "high": float(np.expm1(drift.slope + Z_95 * drift.slope_error)),
            },
            "trend_p_value": drift.trend_p_value,
            "change_p_value": drift.change_p_value,
            "adjusted_p_value": p_value,
            "drift": p_value < ERROR_RATE,
        }
        for (column, group, reference_name, drift), p_value in zip(
            results, adjusted_p_values, strict=True
        )
    ]


def _find_reportable_rows(periods: Periods, counts: GroupCounts) -> np.ndarray:
    """Return the rows whose intersection has five people in their period.

    The whole table minus the periods gives the rate of the other rows. Where those are fewer than
    five people, the intersection's smallest remaining period is withheld too.
    """
    intersections, period_count = counts.intersections, len(periods.names)
    intersection_count = int(intersections.max()) + 1
    cells = np.where(periods.codes >= 0, intersections * period_count + periods.codes, -1)
    sizes = count_entities(cells, counts.entities, intersection_count * period_count)
    sizes = np.where(sizes >= MIN_REPORTABLE_GROUP_SIZE, sizes, np.inf).reshape(-1, period_count)
    withheld_codes = np.where(np.isinf(np.append(sizes, np.inf))[cells], intersections, -1)
    withheld_counts = count_entities(withheld_codes, counts.entities, intersection_count)
    is_exposed = (withheld_counts > 0) & (withheld_counts < MIN_REPORTABLE_GROUP_SIZE)
    sizes[is_exposed, sizes[is_exposed].argmin(axis=1)] = np.inf
    return np.isfinite(np.append(sizes, np.inf))[cells]


def _measure_period(
    decisions: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray | None,
    groupings: Sequence[ComparedGroups],
    memberships: np.ndarray | None,
) -> dict[str, object]:
    counts = groupings[0].counts
    outcomes = make_outcomes(decisions, labels, scores, counts)
    figures = outcomes.estimate_frontier_figures()
    gaps = [outcomes.estimate_gaps(compared) for compared in groupings if compared.has_targets]
    groups: list[PeriodGroup] = []
    for compared in list_single_columns(groupings):
        codes, keys = compared.counts.reportable_codes, compared.counts.keys
        rate = counts.count_rate(decisions, codes, len(keys))
        groups += [
            {
                "column": compared.columns[0],
                "group": keys[code][0],
                "count": row_count,
                "selection_rate": estimate_rate(rate, code),
            }
            for code, row_count in enumerate(count_rows(codes, len(keys), memberships))
        ]
    return {
        **{key: figures[key] for key in ("selection_rate", "accuracy", "auc")},
        **combine_worst_metrics(gaps, [*RATE_METRICS, "score_gap"]),
        "groups": groups,
    }
