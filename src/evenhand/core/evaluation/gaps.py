"""The thresholds of the selection curve, and the worst gaps over several groupings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evenhand.core.evaluation.groupings import combine_worst_estimates
from evenhand.core.evaluation.results import GroupingGaps
from evenhand.core.metrics.fairness import METRICS, TASK_METRICS
from evenhand.core.metrics.group_counts import MIN_REPORTABLE_GROUP_SIZE, GroupCounts, count_people
from evenhand.core.metrics.intervals import Estimate

CURVE_SELECTION_RATES = np.r_[1, 2.5, 5:100:5, 97.5, 99] / 100
CURVE_METRICS = ("parity_gap", "impact_ratio")


def find_curve_thresholds(logits: np.ndarray, group_counts: GroupCounts) -> dict[float, float]:
    """Return logit thresholds by their selection rate, which ties can move from the nominal one.

    At least five people lie between two thresholds, and beyond the first and the last.
    """
    is_reportable, entities = group_counts.is_reportable, group_counts.entities
    if not is_reportable.any():
        return {}
    scores, weights = logits[is_reportable], group_counts.take_weights(is_reportable)
    quantiles = np.quantile(
        scores, 1 - CURVE_SELECTION_RATES, weights=weights, method="inverted_cdf"
    )
    thresholds, is_remaining = {}, is_reportable
    for quantile in quantiles:
        row_masks = (is_remaining & (logits > quantile), is_remaining & (logits <= quantile))
        if min(count_people(mask, entities) for mask in row_masks) >= MIN_REPORTABLE_GROUP_SIZE:
            thresholds[float(np.average(scores > quantile, weights=weights))] = float(quantile)
            is_remaining = row_masks[1]
    return thresholds


def combine_worst_gaps(groupings: Sequence[GroupingGaps], task: str) -> dict[str, Any]:
    """Return the worst of each metric and of each point of the curve, with its explanations."""
    least_fair = max(
        groupings, key=lambda gaps: gap["value"] if (gap := gaps["explanation_gap"]) else -1
    )
    curves = zip(*(gaps["selection_curve"] for gaps in groupings), strict=True)
    return {
        **combine_worst_metrics(groupings, TASK_METRICS[task]),
        "explanations": least_fair["explanations"],
        "selection_curve": [
            {**points[0], **combine_worst_metrics(points, CURVE_METRICS)} for points in curves
        ],
    }


def combine_worst_metrics(
    figures: Sequence[Any], metric_keys: Iterable[str]
) -> dict[str, Estimate | None]:
    """Return the worst estimate in the mappings `figures`, for each of `metric_keys`."""
    return {
        key: combine_worst_estimates(METRICS[key], (each[key] for each in figures))
        for key in metric_keys
    }
