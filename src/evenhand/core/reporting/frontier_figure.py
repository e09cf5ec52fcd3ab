"""The figure of the frontier: each candidate's usefulness against its gaps, out of fold."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evenhand.core.evaluation.results import CandidateResult, RunMetrics
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.reporting.sentences import get_limits, get_objective
from evenhand.core.reporting.style import (
    BLUE,
    CHOSEN_STYLE,
    FIGURE_WIDTH,
    GREY,
    TARGET_STYLE,
    add_legend,
)
from evenhand.core.reporting.wording import MEASURES, get_wording

CANDIDATE_STYLES: dict[str, dict[str, Any]] = {
    "Did not qualify": {"marker": "o", "color": GREY, "fillstyle": "none", "markersize": 4.5},
    "Nearly one {output} for all": {"marker": "x", "color": GREY},
    "Qualified": {"marker": "o", "color": BLUE, "markersize": 4.5},
    "Chosen": CHOSEN_STYLE,
}
# The size of an index label, as fractions of the plotted points' width and height.
LABEL_SIZE = np.array([0.05, 0.08])


def draw_frontier(metrics: RunMetrics) -> Figure:
    """Return a row of panels for each targeted metric: the objective, and the AUC or RMSE."""
    limits, candidates = get_limits(metrics), metrics["selection"]["candidates"]
    is_path = "policy" in metrics  # The candidates of formats 1 and 2 have no order and no AUC.
    wording = get_wording(metrics)
    keys = list(wording.frontier_keys[: 1 + is_path])
    if get_objective(metrics) == "cost":
        keys[0] = "expected_cost"
    figure = Figure(figsize=(FIGURE_WIDTH, 0.5 + 2.7 * len(limits)))
    grid = figure.subplots(len(limits), len(keys), squeeze=False)
    for (metric_key, limit), panels in zip(limits.items(), grid, strict=True):
        metric = METRICS[metric_key]
        for key, axes in zip(keys, panels, strict=True):
            points = np.array(
                [[each["choice"].get(metric_key), each["choice"].get(key)] for each in candidates],
                float,
            )
            if is_path:
                axes.plot(*points.T, color="#bbbbbb", linewidth=1)
                _label_candidates(axes, candidates, points, limit)
            _plot_candidates(axes, candidates, points, wording.output)
            axes.axvline(limit, **TARGET_STYLE)
            direction = "higher" if metric.is_lower_bound else "lower"
            title = wording.describe_metric(metric_key).title
            axes.set(xlabel=f"{title}; {direction} is fairer", ylabel=MEASURES[key].title)
            axes.margins(0.07, 0.13)
            axes.locator_params(axis="x", nbins=5)
            axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
            axes.ticklabel_format(useOffset=False)
            if key == "accuracy":
                axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    add_legend(figure)
    return figure


def _plot_candidates(
    axes: Axes, candidates: list[CandidateResult], points: np.ndarray, output: str
) -> None:
    """Plot `points` (candidates, 2) in the style of each candidate's status."""
    statuses = np.array([_get_candidate_status(candidate) for candidate in candidates])
    for status, style in CANDIDATE_STYLES.items():
        if status in statuses:
            label = status.format(output=output)
            axes.plot(*points[statuses == status].T, linestyle="", label=label, **style)


def _label_candidates(
    axes: Axes, candidates: list[CandidateResult], points: np.ndarray, limit: float
) -> None:
    """Write each index above or below its point. Omit it if both positions are occupied."""
    indices = np.flatnonzero(np.isfinite(points).all(1))
    if not len(indices):
        return
    spans = np.array([np.ptp([*points[indices, 0], limit]), np.ptp(points[indices, 1])])
    occupied: dict[int, list[np.ndarray]] = {1: [], -1: []}
    for index in sorted(indices, key=lambda index: not candidates[index]["chosen"]):
        for side, others in occupied.items():
            if not any(
                (abs(points[index] - other) <= spans * LABEL_SIZE).all() for other in others
            ):
                others.append(points[index])
                offset = side * (12 if candidates[index]["chosen"] else 8)
                axes.annotate(
                    str(index),
                    tuple(points[index]),
                    (0, offset),
                    textcoords="offset points",
                    ha="center",
                    va="center",
                    fontsize=7.5,
                    in_layout=False,
                )
                break


def _get_candidate_status(candidate: CandidateResult) -> str:
    if candidate["chosen"]:
        return "Chosen"
    if candidate["collapsed"]:
        return "Nearly one {output} for all"
    return "Qualified" if candidate["qualifies"] else "Did not qualify"
