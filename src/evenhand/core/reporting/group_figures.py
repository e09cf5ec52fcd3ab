"""The figure of each group's predictions: selection rates, class rates, or quantiles."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from evenhand.core.evaluation.results import GroupResult, ModelEvaluation
from evenhand.core.reporting.groupings import format_group_name, list_target_groupings
from evenhand.core.reporting.style import (
    FIGURE_WIDTH,
    GREY,
    MAX_SERIES,
    MODEL_STYLES,
    add_legend,
    get_series_style,
    set_row_labels,
    wrap_label,
)

MAX_GROUPS = 24
MAX_CLASSES = 24


def list_target_groups(model: ModelEvaluation, sensitive_columns: list[str]) -> list[GroupResult]:
    groupings = list_target_groupings(model, sensitive_columns)
    return [group for grouping in groupings for group in grouping.groups]


def name_largest_groups(groups: list[GroupResult], sensitive_columns: list[str]) -> list[str]:
    """Return the names of the groups that get a marker and a colour of their own."""
    indices = _select_largest_groups(groups, MAX_SERIES)
    return [format_group_name(groups[index]["group"], sensitive_columns) for index in indices]


def draw_group_figure(
    models: dict[str, ModelEvaluation], sensitive_columns: list[str]
) -> dict[str, Figure | None]:
    """Return the figure for the task of `models`, by its name."""
    *_, judged = models.values()
    name, draw = {
        "binary": ("selection_rates", _draw_selection_rates),
        "multiclass": ("class_rates", _draw_class_rates),
        "regression": ("predictions", _draw_predictions),
    }[judged["task"]]
    has_rates = any(group["rated"] for group in list_target_groups(judged, sensitive_columns))
    return {name: draw(models, sensitive_columns) if has_rates else None}


def _select_largest_groups(groups: list[GroupResult], max_count: int) -> list[int]:
    """Return the sorted indices of the `max_count` largest reportable groups."""
    indices = [index for index, group in enumerate(groups) if group["rated"]]
    return sorted(sorted(indices, key=lambda index: -groups[index]["count"])[:max_count])


def _draw_selection_rates(
    models: dict[str, ModelEvaluation], sensitive_columns: list[str]
) -> Figure:
    figure, axes = _draw_estimates(models, sensitive_columns, "selection_rate")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Share given the favourable decision, with 95% interval")
    return figure


def _draw_predictions(models: dict[str, ModelEvaluation], sensitive_columns: list[str]) -> Figure:
    figure, axes = _draw_estimates(models, sensitive_columns, "mean_prediction")
    axes.ticklabel_format(axis="x", useOffset=False, scilimits=(-4, 8))
    axes.set_xlabel("Mean prediction with 95% interval, over the middle 50% and 80% of predictions")
    return figure


def _draw_estimates(
    models: dict[str, ModelEvaluation], sensitive_columns: list[str], key: str
) -> tuple[Figure, Axes]:
    """Draw a row per group, with each model's estimate `key` and any quantiles behind it."""
    groups_by_model = {
        name: list_target_groups(model, sensitive_columns) for name, model in models.items()
    }
    *_, groups = groups_by_model.values()
    indices = _select_largest_groups(groups, MAX_GROUPS)
    row_height = 0.5 if "quantiles" in groups[0] else 0.36
    figure = Figure(figsize=(FIGURE_WIDTH, 1.1 + row_height * len(indices)))
    axes = figure.subplots()
    for model_index, (name, model_groups) in enumerate(groups_by_model.items()):
        style = MODEL_STYLES[model_index - len(models)]
        positions = np.arange(len(indices)) + 0.3 * (model_index - (len(models) - 1) / 2)
        for index, position in zip(indices, positions, strict=True):
            if quantiles := model_groups[index].get("quantiles"):
                for low, high in (("p10", "p90"), ("p25", "p75")):
                    ends = quantiles[low], quantiles[high]
                    axes.hlines(position, *ends, style["color"], linewidth=8, alpha=0.18)
        estimates = pd.DataFrame([model_groups[index].get(key) for index in indices])
        axes.errorbar(
            estimates["value"],
            positions,
            xerr=[estimates["value"] - estimates["low"], estimates["high"] - estimates["value"]],
            linestyle="",
            markersize=5,
            label=name,
            **style,
        )
    names = [
        format_group_name(groups[index]["group"], sensitive_columns)
        + " (not in the headline)" * groups[index]["excluded"]
        for index in indices
    ]
    set_row_labels(axes, names)
    if len(indices) < len(groups):
        axes.set_title(f"The {len(indices)} largest of {len(groups)} groups")
    if len(models) > 1:
        add_legend(figure)
    return figure, axes


def _draw_class_rates(models: dict[str, ModelEvaluation], sensitive_columns: list[str]) -> Figure:
    """Draw a panel per model and a row per class, with a mark for each compared group."""
    *_, judged = models.values()
    styled_groups = name_largest_groups(
        list_target_groups(judged, sensitive_columns), sensitive_columns
    )
    totals = [rate["value"] if (rate := c["predicted_rate"]) else 0 for c in judged["classes"]]
    indices = np.sort(np.argsort(np.negative(totals), kind="stable")[:MAX_CLASSES])
    names = [str(judged["classes"][index]["name"]) for index in indices]
    row_height = 0.42 if any("\n" in wrap_label(name) for name in names) else 0.3
    height = 1.5 + row_height * len(names) + 0.06 * len(styled_groups)
    figure = Figure(figsize=(FIGURE_WIDTH, height))
    panels = figure.subplots(1, len(models), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, model) in zip(panels, models.items(), strict=True):
        groups = [group for group in list_target_groups(model, sensitive_columns) if group["rated"]]
        groups = [group for group in groups if not group["excluded"]] or groups
        rates = np.array(
            [[rate and rate["value"] for rate in group["class_rates"]] for group in groups], float
        )[:, indices]
        positions = np.arange(len(names))
        axes.hlines(positions, rates.min(axis=0), rates.max(axis=0), GREY, linewidth=1.2)
        for group, values in zip(groups, rates, strict=True):
            name = format_group_name(group["group"], sensitive_columns)
            axes.plot(values, positions, **get_series_style(name, styled_groups))
        gap = model["parity_gap"]  # type: ignore[typeddict-item]
        axes.set_title(f"{title}\nparity gap {gap['value']:.3f}" if gap else title)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.locator_params(axis="x", nbins=5, steps=[1, 2, 5, 10])
    set_row_labels(panels[0], names)
    panels[0].set_xlim(left=-0.02 * panels[0].get_xlim()[1])
    label = "Share of the group predicted each class"
    if len(names) < len(totals):
        label += f". The {len(names)} most predicted of {len(totals)} classes"
    figure.supxlabel(label, fontsize="medium")
    add_legend(figure)
    return figure
