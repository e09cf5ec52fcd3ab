"""The figures of a model's scores: the gaps at other thresholds, and calibration."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evenhand.core.evaluation.gaps import CURVE_METRICS
from evenhand.core.evaluation.results import Calibration, ModelEvaluation, get_estimate
from evenhand.core.metrics.fairness import METRICS
from evenhand.core.reporting.groupings import format_group_name, list_target_groupings
from evenhand.core.reporting.style import (
    BLUE,
    CHOSEN_STYLE,
    FIGURE_WIDTH,
    MODEL_STYLES,
    TARGET_STYLE,
    add_legend,
    get_series_style,
)


def draw_selection_curve(
    models: dict[str, ModelEvaluation], limits: dict[str, float]
) -> Figure | None:
    """Return `CURVE_METRICS` against the selection rate, with intervals for the last model."""
    *_, judged = models.values()
    if not any(point["parity_gap"] for point in judged["selection_curve"]):
        return None
    figure = Figure(figsize=(FIGURE_WIDTH, 3.2))
    for key, axes in zip(CURVE_METRICS, figure.subplots(1, len(CURVE_METRICS)), strict=True):
        metric = METRICS[key]
        for index, (name, model) in enumerate(models.items(), -len(models)):
            points = [
                (p["selection_rate"], get_estimate(p, metric)) for p in model["selection_curve"]
            ]
            rate, estimate = model["selection_rate"], get_estimate(model, metric)
            if rate:
                points.append((rate["value"], estimate))
            curve = sorted((x, y["value"], y["low"], y["high"]) for x, y in points if y)
            rates, values, lows, highs = np.reshape(curve, (-1, 4)).T
            style = MODEL_STYLES[index]
            linestyle = "-" if model is judged else ":"
            axes.plot(rates, values, color=style["color"], linestyle=linestyle, label=name)
            if model is judged:
                axes.fill_between(
                    rates, lows, highs, color=BLUE, alpha=0.15, lw=0, label="95% interval"
                )
                style = CHOSEN_STYLE | {"label": "Operating point"}
            if rate and estimate:
                axes.plot(rate["value"], estimate["value"], linestyle="", clip_on=False, **style)
        if metric.key in limits:
            axes.axhline(limits[metric.key], **TARGET_STYLE)
        if not metric.is_ratio and "score_gap" in limits:
            axes.axhline(limits["score_gap"], **TARGET_STYLE)
        direction = "higher" if metric.is_lower_bound else "lower"
        axes.set(
            title=f"{metric.title}; {direction} is fairer", xlabel="Selection rate", xlim=(0, 1)
        )
        axes.set_ylim(0, 1.04 if metric.is_ratio else None)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure)
    return figure


def draw_calibration(
    models: dict[str, ModelEvaluation], sensitive_columns: list[str], styled_groups: list[str]
) -> Figure | None:
    """Return the reliability curves of `models`, and those of the last one's `styled_groups`."""
    *_, (judged_name, judged) = models.items()
    if not (judged["calibration"] and judged["calibration"]["bins"]):
        return None
    figure = Figure(figsize=(FIGURE_WIDTH, 3.5 + 0.06 * len(styled_groups)))
    overall_axes, group_axes = panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for index, (name, model) in enumerate(models.items(), -len(models)):
        # Black, because the groups in the other panel use the models' colours.
        style = MODEL_STYLES[index] | {"label": name, "markersize": 4}
        style |= {"color": "black"} if model is judged else {"linestyle": ":"}
        _plot_bins(overall_axes, model["calibration"], style)
    for grouping in list_target_groupings(judged, sensitive_columns):
        for group in grouping.groups:
            if (name := format_group_name(group["group"], sensitive_columns)) in styled_groups:
                style = get_series_style(name, styled_groups) | {"linestyle": "-"}
                _plot_bins(group_axes, group["calibration"], style)
    # A rare outcome occupies one corner of the unit square, so the axes span only the data.
    values = np.concatenate([np.ravel(line.get_xydata()) for axes in panels for line in axes.lines])
    for axes, title in zip(panels, ("Everyone", f"{judged_name}, by group"), strict=True):
        axes.plot(
            *[[values.min(), values.max()]] * 2, **TARGET_STYLE | {"label": "Calibrated"}, zorder=1
        )
        axes.set(title=title, xlabel="Mean probability")
    overall_axes.set_ylabel("Share with the favourable outcome")
    overall_axes.xaxis.set_major_formatter(PercentFormatter(1))
    overall_axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure)
    return figure


def _plot_bins(axes: Axes, calibration: Calibration | None, style: dict[str, Any]) -> None:
    if calibration and (bins := calibration["bins"]):
        probabilities = [each["mean_probability"] for each in bins]
        rates = [each["observed_rate"]["value"] for each in bins]
        axes.plot(probabilities, rates, linewidth=1, **style)
