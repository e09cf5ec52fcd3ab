"""Each group against its reference group: impact ratio, significance, shortfall and mean score."""

from collections.abc import Sequence

import numpy as np

from evenhand.core.data.entities import count_entities
from evenhand.core.data.frequencies import select_frequencies
from evenhand.core.evaluation.audit_results import GroupComparison, GroupComparisons
from evenhand.core.evaluation.groupings import ComparedGroups
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, GroupCounts, format_group
from evenhand.core.metrics.intervals import ERROR_RATE, Estimate, estimate_group_ratios
from evenhand.core.metrics.rates import GroupRate
from evenhand.core.metrics.significance import (
    adjust_p_values,
    compute_rate_p_value,
    compute_score_moments,
)

FOUR_FIFTHS = 0.8


def is_under_four_fifths(ratio: Estimate | None) -> bool:
    """Return whether `ratio` is below 0.8, rounded as in the verdict: 0.32 / 0.4 is not."""
    return ratio is not None and round(ratio["value"], 12) < FOUR_FIFTHS


def compare_with_references(
    decisions: np.ndarray,
    scores: np.ndarray | None,
    groupings: Sequence[ComparedGroups],
    memberships: np.ndarray | None = None,
) -> GroupComparisons:
    """Return the comparisons within `groupings`, which are from `list_compared_groups`.

    Higher `scores` are favourable, and NaN is missing. `memberships` are how often each row counts:
    its group's probability, or its cell's size. The groupings share one error rate equally.
    """
    intersections, *columns = (
        _compare_grouping(decisions, scores, each, memberships, len(groupings))
        for each in groupings
    )
    if not columns:
        return {"comparisons": intersections, "intersection_comparisons": []}
    comparisons = [comparison for column in columns for comparison in column]
    return {"comparisons": comparisons, "intersection_comparisons": intersections}


def count_rows(codes: np.ndarray, code_count: int, memberships: np.ndarray | None) -> list[int]:
    """Return the number of rows with each code, or its expected value. Code -1 is ignored."""
    return np.rint(np.bincount(codes + 1, memberships, code_count + 1)[1:]).astype(int).tolist()


def find_highest_group(rate: GroupRate, is_excluded: np.ndarray) -> int | None:
    """Return the group with the highest rate that is not excluded; of tied ones, the largest."""
    codes = np.flatnonzero((rate.row_count > 0) & ~is_excluded).tolist()
    return max(codes, key=lambda code: (rate.value[code], rate.row_count[code]), default=None)


def _compare_grouping(
    decisions: np.ndarray,
    scores: np.ndarray | None,
    compared: ComparedGroups,
    memberships: np.ndarray | None,
    grouping_count: int,
) -> list[GroupComparison]:
    counts, group_count = compared.counts, len(compared.counts.keys)
    codes = counts.reportable_codes
    rate = counts.count_rate(decisions, codes, group_count)
    reference = compared.reference
    if reference is None:
        reference = find_highest_group(rate, compared.is_excluded)
    if reference is None or not rate.row_count[reference]:
        return []
    others = [code for code in np.flatnonzero(rate.row_count).tolist() if code != reference]
    p_values = {code: compute_rate_p_value(rate, code, reference) for code in others}
    tested = [code for code in others if not compared.is_excluded[code]]
    # A reference that the data chose could have been either side of any pair.
    test_count = len(tested) * (len(tested) + 1) // 2 if compared.reference is None else len(tested)
    adjusted = adjust_p_values([grouping_count * p_values[code] for code in tested], test_count)
    adjusted_p_values = dict(zip(tested, adjusted.tolist(), strict=True))
    included_rate = counts.count_rate(decisions, compared.codes, group_count)
    included_ratios = estimate_group_ratios(included_rate, compared.reference)
    all_ratios = estimate_group_ratios(rate, reference)
    row_counts = count_rows(codes, group_count, memberships)
    selected_counts = count_rows(np.where(decisions, codes, -1), group_count, memberships)
    differences = {} if scores is None else _compare_scores(scores, counts, reference)
    names, rates = list(map(format_group, counts.groups)), rate.value.tolist()
    comparisons: list[GroupComparison] = []
    for code in others:
        ratio = included_ratios[code] or all_ratios[code]
        is_significant = adjusted_p_values.get(code, 1) < ERROR_RATE
        mean_difference, score_p_value = differences.get(code, (None, None))
        comparisons.append(
            {
                "column": ", ".join(compared.columns),
                "group": names[code],
                "reference": names[reference],
                "excluded": bool(compared.is_excluded[code]),
                "count": row_counts[code],
                "selected": selected_counts[code],
                "selection_rate": rates[code],
                "reference_count": row_counts[reference],
                "reference_selected": selected_counts[reference],
                "reference_selection_rate": rates[reference],
                "impact_ratio": ratio,
                "p_value": p_values[code],
                "adjusted_p_value": adjusted_p_values.get(code),
                "adverse_impact": is_under_four_fifths(ratio) and is_significant,
                "shortfall": row_counts[code] * (rates[reference] - rates[code]),
                "standardized_mean_difference": mean_difference,
                "score_p_value": score_p_value,
            }
        )
    return comparisons


def _compare_scores(
    scores: np.ndarray, counts: GroupCounts, reference: int
) -> dict[int, tuple[float, float | None]]:
    """Return the standardized mean difference and its p-value, by group with five scored people."""
    is_scored, group_count = ~np.isnan(scores), len(counts.keys)
    codes = np.where(is_scored, counts.reportable_codes, -1)
    is_reportable = count_entities(codes, counts.entities, group_count) >= MIN_REPORTABLE_GROUP_SIZE
    if not is_reportable[reference] or np.nanmin(scores) == np.nanmax(scores):
        return {}
    frequencies = select_frequencies(counts.entities)
    overall = compute_score_moments(scores, is_scored - 1, 1, frequencies, counts.weights)
    if not (deviation := overall.compute_deviation(0)):
        return {}
    moments = compute_score_moments(scores, codes, group_count, counts.entities, counts.weights)
    return {
        code: (
            float(100 * (moments.mean[reference] - moments.mean[code]) / deviation),
            moments.compute_p_value(code, reference),
        )
        for code in np.flatnonzero(is_reportable).tolist()
    }
