"""The figures of an audit by group: at each cut-off, by band of the score, and over time."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evenhand.core.evaluation.comparisons import FOUR_FIFTHS
from evenhand.core.reporting.groupings import format_group_name
from evenhand.core.reporting.style import (
    BLUE,
    FIGURE_WIDTH,
    MAX_SERIES,
    TARGET_STYLE,
    add_legend,
    get_series_style,
    wrap_label,
)

MAX_PERIOD_TICKS = 8
FOUR_FIFTHS_STYLE: dict[str, Any] = TARGET_STYLE | {"label": "Four fifths"}


def draw_audit_figures(metrics: Mapping[str, Any]) -> dict[str, Figure]:
    """Return the figures for which `metrics` has data, by name."""
    scores, figures = metrics.get("scores", {}), {}
    if points := [
        (group, cutoff["cutoff"], group["impact_ratio"])
        for cutoff in scores.get("cutoffs", [])
        for group in cutoff["groups"]
        if group["impact_ratio"] is not None
    ]:
        figures["cutoffs"] = _create_figure()
        axes = figures["cutoffs"].subplots()
        _plot_groups(axes, points, metrics)
        axes.axhline(FOUR_FIFTHS, **FOUR_FIFTHS_STYLE)
        axes.set(xlabel="Cut-off of the score", ylabel="Impact ratio", ylim=(0, None))
    if points := [
        (group, band["mean_score"], band["observed_rate"]["value"])
        for group in scores.get("outcome_bands", [])
        for band in group["bands"]
    ]:
        figures["outcome_bands"] = _create_figure()
        axes = figures["outcome_bands"].subplots()
        _plot_groups(axes, points, metrics)
        axes.set(xlabel="Mean score", ylabel="Share with the favourable outcome")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if any(period["impact_ratio"] for period in metrics.get("monitoring", {}).get("periods", [])):
        figures["periods"] = _draw_periods(metrics)
    for figure in figures.values():
        add_legend(figure)
    return figures


def _create_figure() -> Figure:
    return Figure(figsize=(FIGURE_WIDTH, 3.5))


def _draw_periods(metrics: Mapping[str, Any]) -> Figure:
    periods, figure = metrics["monitoring"]["periods"], _create_figure()
    rate_axes, ratio_axes = panels = figure.subplots(1, 2, sharex=True)
    points = [
        (group, index, (group["selection_rate"] or {}).get("value", np.nan))
        for index, period in enumerate(periods)
        for group in period["groups"]
    ]
    _plot_groups(rate_axes, points, metrics)
    rate_axes.set(title="Selection rate", ylim=(0, None))
    rate_axes.yaxis.set_major_formatter(PercentFormatter(1))
    values, lows, highs = (
        [(period["impact_ratio"] or {}).get(key, np.nan) for period in periods]
        for key in ("value", "low", "high")
    )
    ratio_axes.plot(values, color="black", marker=".", linewidth=1)
    ratio_axes.fill_between(
        range(len(periods)), lows, highs, color=BLUE, alpha=0.15, lw=0, label="95% interval"
    )
    ratio_axes.axhline(FOUR_FIFTHS, **FOUR_FIFTHS_STYLE)
    ratio_axes.set(title="Lowest impact ratio", ylim=(0, 1.04))
    ticks = MaxNLocator(MAX_PERIOD_TICKS, integer=True).tick_values(0, len(periods) - 1)
    indices = [int(tick) for tick in ticks if 0 <= tick < len(periods)]
    labels = [wrap_label(periods[index]["period"], 14) for index in indices]
    for axes in panels:
        axes.set_xticks(indices, labels, parse_math=False, rotation=35, ha="right")
    return figure


def _plot_groups(
    axes: Axes, points: Iterable[tuple[Mapping[str, Any], float, float]], metrics: Mapping[str, Any]
) -> None:
    """Plot a line for each of the largest groups. A point is a group, an x and a y."""
    sensitive = metrics["study"]["sensitive"]
    sizes = {
        format_group_name({table["columns"][0]: row["group"]}, sensitive): row["rated"]
        for table in metrics["impact_tables"]
        if table["measure"] == "selection_rate" and len(table["columns"]) == 1
        for row in table["groups"]
    }
    styled_groups = sorted(sizes, key=lambda name: -sizes[name])[:MAX_SERIES]
    series: dict[str, list[tuple[float, float]]] = {}
    for group, x, y in points:
        name = format_group_name({group["column"]: group["group"]}, sensitive)
        series.setdefault(name, []).append((x, y))
    for name, line in series.items():
        if name in styled_groups:
            style: dict[str, Any] = get_series_style(name, styled_groups) | {
                "linestyle": "-",
                "markersize": 4,
            }
            axes.plot(*np.transpose(line), linewidth=1, **style)
