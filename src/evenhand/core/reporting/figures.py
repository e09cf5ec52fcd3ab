"""The report's figures, drawn from metrics.json and the embeddings only."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from evenhand.core.evaluation.results import (
    ExplanationEvaluation,
    ModelEvaluation,
)
from evenhand.core.reporting.audit_figures import draw_audit_figures
from evenhand.core.reporting.compatibility import ReportMetrics, add_missing_keys
from evenhand.core.reporting.frontier_figure import draw_frontier
from evenhand.core.reporting.group_figures import (
    draw_group_figure,
    list_target_groups,
    name_largest_groups,
)
from evenhand.core.reporting.groupings import format_group_name
from evenhand.core.reporting.score_figures import draw_calibration, draw_selection_curve
from evenhand.core.reporting.sentences import get_limits
from evenhand.core.reporting.style import (
    FIGURE_WIDTH,
    GREY,
    add_legend,
    get_series_style,
    set_row_labels,
    use_report_style,
    wrap_label,
)
from evenhand.core.reporting.wording import get_wording

MAX_COLUMNS = 15


def draw_figures(
    metrics: ReportMetrics, embeddings: pd.DataFrame | None = None
) -> dict[str, Figure]:
    """Return the figures by name, omitting those without data."""
    figures = draw_model_figures(metrics)
    return figures | draw_training_figures(metrics, embeddings)


@use_report_style()
def draw_model_figures(metrics: ReportMetrics) -> dict[str, Figure]:
    """Return the figures of the chosen or audited model's decisions and explanations."""
    metrics = add_missing_keys(metrics)
    models, sensitive = _get_model_evaluations(metrics), metrics["study"]["sensitive"]
    # These groups have the same marker and colour in every figure.
    styled_groups = name_largest_groups(list_target_groups(metrics["model"], sensitive), sensitive)
    unit = get_wording(metrics).attribution_unit
    figures = {
        **draw_group_figure(models, sensitive),
        "selection_curve": draw_selection_curve(models, get_limits(metrics)),
        "calibration": draw_calibration(models, sensitive, styled_groups),
        "importance": _draw_importances(models, sensitive, styled_groups, unit),
        **draw_audit_figures(metrics),
    }
    return _apply_layout(figures)


@use_report_style()
def draw_training_figures(
    metrics: ReportMetrics, embeddings: pd.DataFrame | None
) -> dict[str, Figure]:
    """Return the figures of a run's frontier, reconstruction and representation."""
    metrics = add_missing_keys(metrics)
    sensitive = metrics["study"]["sensitive"]
    styled_groups = name_largest_groups(metrics["model"]["groups"], sensitive)
    figures: dict[str, Figure | None] = {}
    if metrics["kind"] == "run":
        figures["frontier"] = draw_frontier(metrics)
        evaluations = {
            "Original rows": metrics["reconstruction"]["original"],
            "Reconstructed rows": metrics["reconstruction"]["feature_specific"],
        }
        figures["reconstruction_importance"] = _draw_importances(
            evaluations, sensitive, styled_groups, get_wording(metrics).attribution_unit
        )
    if embeddings is not None:
        for name, points in embeddings.groupby("figure", sort=False):
            series = styled_groups if name == "representation" else points["series"].unique()
            # The embeddings that release 0.2 stored have no `projection`.
            projection = points.iloc[0].get("projection", "umap")
            figures[f"{projection}_{name}"] = _draw_embedding(points, list(series))
    return _apply_layout(figures)


def _apply_layout(figures: Mapping[str, Figure | None]) -> dict[str, Figure]:
    drawn_figures = {name: figure for name, figure in figures.items() if figure is not None}
    for figure in drawn_figures.values():
        ConstrainedLayoutEngine().execute(figure)
    return drawn_figures


def _get_model_evaluations(metrics: ReportMetrics) -> dict[str, ModelEvaluation]:
    wording = get_wording(metrics)
    if metrics["kind"] == "run":
        return {wording.baseline_title: metrics["baseline"], "Chosen model": metrics["model"]}
    return {f"Audited {wording.output}s": metrics["model"]}


def _draw_importances(
    evaluations: Mapping[str, ExplanationEvaluation],
    sensitive_columns: list[str],
    styled_groups: list[str],
    unit: str,
) -> Figure | None:
    explained = [
        (f"{name}\nexplanation gap {gap['value']:.3f}", explanations)
        for name, evaluation in evaluations.items()
        if (explanations := evaluation.get("explanations"))
        and (gap := evaluation["explanation_gap"])
    ]
    if not explained:
        return None
    columns = explained[0][1]["columns"]
    matrices = [  # each of shape (groups, columns)
        np.array([group["importances"] for group in explanations["groups"]])
        for _, explanations in explained
    ]
    indices = np.argsort(-np.concatenate(matrices).max(axis=0), kind="stable")[:MAX_COLUMNS]
    names = [columns[index] for index in indices]
    row_height = 0.42 if any("\n" in wrap_label(name) for name in names) else 0.27
    height = 1.5 + row_height * len(indices) + 0.06 * len(styled_groups)
    figure = Figure(figsize=(FIGURE_WIDTH, height))
    panels = figure.subplots(1, len(explained), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, explanations), matrix in zip(panels, explained, matrices, strict=True):
        importances, positions = matrix[:, indices], np.arange(len(indices))
        axes.hlines(
            positions, importances.min(axis=0), importances.max(axis=0), GREY, linewidth=1.2
        )
        for group, values in zip(explanations["groups"], importances, strict=True):
            style = get_series_style(
                format_group_name(group["group"], sensitive_columns), styled_groups
            )
            axes.plot(values, positions, **style)
        axes.set_title(title)
    set_row_labels(panels[0], names)
    panels[0].set_xlim(left=-0.02 * panels[0].get_xlim()[1])
    label = f"Importance (FI): mean absolute attribution, in {unit}"
    if len(indices) < len(columns):
        label += f". The {len(indices)} most important of {len(columns)} columns"
    figure.supxlabel(label, fontsize="medium")
    add_legend(figure)
    return figure


def _draw_embedding(points: pd.DataFrame, styled_series: list[str]) -> Figure:
    panels = points.groupby("panel", sort=False)
    figure = Figure(figsize=(FIGURE_WIDTH, 4 + 0.06 * len(styled_series)))
    grid = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (title, panel) in zip(grid, panels, strict=True):
        for name in dict.fromkeys([*styled_series, *panel["series"]]):
            series = panel[panel["series"] == name]
            style = get_series_style(name, styled_series)
            style |= {"markersize": 4, "markeredgewidth": 0.8}
            axes.plot(series["x"], series["y"], alpha=0.7, rasterized=True, **style)
        axes.set(title=str(title), xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#bbbbbb")
    add_legend(figure)
    return figure
