"""The papers' figures, drawn from the available results. Error bars are standard errors."""

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evenhand.core.reporting.style import (
    BLUE,
    COLOURS,
    FIGURE_WIDTH,
    GREY,
    MARKERS,
    ORANGE,
    RC_PARAMS,
)
from evenhand.reproduction import paper_values
from evenhand.reproduction.baselines import ADVERSARIAL, REDUCTIONS
from evenhand.reproduction.configurations import RECIPES
from evenhand.reproduction.plan import (
    CONSTRAINED_SETTINGS,
    FIGURE_2_STUDIES,
    FIGURE_3_STUDIES,
    TRADE_OFF_SETTINGS,
)
from evenhand.reproduction.results import METHOD_NAMES, STUDY_NAMES, Mean, Results
from evenhand.reproduction.sweeps import LossSetting

GAP_LABELS = {"parity_gap": "DI (parity gap)", "opportunity_gap": "EO (opportunity gap)"}
METHOD_COLOURS = {"baseline": ORANGE, "feature_specific": BLUE}


def draw_figures(results: Results) -> dict[str, Figure]:
    """Return the figures by file name, omitting those without data."""
    with matplotlib.style.context(["default", RC_PARAMS]):
        return {f"{name}.png": figure for name, figure in _iterate_figures(results)}


def _iterate_figures(results: Results) -> Iterator[tuple[str, Figure]]:
    for name, studies, gap_names in (
        ("gurovich_2", FIGURE_2_STUDIES, list(GAP_LABELS)),
        ("gurovich_3", FIGURE_3_STUDIES, ["parity_gap"]),
    ):
        if completed_studies := [study for study in studies if results.list_recipes(study)]:
            yield name, _draw_trade_offs(results, completed_studies, gap_names)
    if recipes := results.list_recipes("figure_4"):
        yield "gurovich_4", _draw_bias(results, recipes)
    if len(results.select_records("map")):
        yield "wang_1", _draw_embeddings(results)
    for study in results.reconstructed_studies:
        yield f"wang_importance_{study}", _draw_importances(results, study)
    if results.reconstructed_studies:
        yield "wang_beta_4", _draw_beta_4(results)


def _make_grid(
    row_count: int, column_count: int, row_height: float, **options: Any
) -> tuple[Figure, np.ndarray]:
    figure = Figure((FIGURE_WIDTH, row_count * row_height + 0.6))
    return figure, figure.subplots(row_count, column_count, squeeze=False, **options)


def _add_legend(figure: Figure) -> Figure:
    """Add one legend below all panels, without duplicate labels, and return `figure`."""
    handles = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3)
    return figure


def _plot_means(axes: Axes, xs: Sequence[Mean], ys: Sequence[Mean], **style: Any) -> None:
    (x, x_error), (y, y_error) = np.array(xs).T, np.array(ys).T
    style = {"markersize": 4, "linewidth": 1.2, "elinewidth": 0.7} | style
    axes.errorbar(x, y, y_error, x_error, **style)


def _set_percent_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(PercentFormatter(1, decimals=1))


def _draw_trade_offs(results: Results, studies: list[str], gap_names: list[str]) -> Figure:
    shape = (len(studies), len(gap_names)) if len(gap_names) > 1 else (1, len(studies))
    figure, grid = _make_grid(*shape, row_height=3)
    panels = [(study, gap_name) for study in studies for gap_name in gap_names]
    for axes, (study, gap_name) in zip(grid.flat, panels, strict=True):
        _plot_trade_off(axes, results, study, gap_name)
    return _add_legend(figure)


def _plot_trade_off(axes: Axes, results: Results, study: str, gap_name: str) -> None:
    metrics = ("accuracy", gap_name)

    def compute_points(recipe: str, settings: Sequence[LossSetting]) -> list[list[Mean]]:
        return [
            results.compute_sweep_means(metric, recipe, settings, study=study) for metric in metrics
        ]

    for recipe in results.list_recipes(study):
        colour = COLOURS[RECIPES.index(recipe)]
        xs, ys = compute_points(recipe, TRADE_OFF_SETTINGS)
        _plot_means(axes, xs, ys, color=colour, marker="o", label=f"{recipe}: λ3 from 0 to 1")
        axes.plot(xs[0].value, ys[0].value, "o", color=colour, markerfacecolor="white", zorder=3)
        xs, ys = compute_points(recipe, [paper_values.PLAIN])
        style = {"color": colour, "marker": "^", "markersize": 8, "linestyle": ""}
        _plot_means(axes, xs, ys, label=f"{recipe}: L_y alone", **style)
    if gap_name == "parity_gap" and results.has_experiment(f"default/{study}"):
        xs, ys = compute_points("default", CONSTRAINED_SETTINGS)
        style = {"color": COLOURS[5], "marker": "*", "markersize": 8, "linestyle": ":"}
        first, *_, last = (setting.bound for setting in CONSTRAINED_SETTINGS)
        label = f"FairClassifier: parity targets {first} to {last}"
        _plot_means(axes, xs, ys, label=label, **style)
    for baseline, colour, marker in ((REDUCTIONS, "black", "s"), (ADVERSARIAL, COLOURS[3], "D")):
        records = results.select_records("peer", study=study, peer=baseline, aim=gap_name)
        if len(records):
            groups = [group for _, group in records.groupby("strength")]
            xs, ys = ([Mean.from_values(group[metric]) for group in groups] for metric in metrics)
            _plot_means(axes, xs, ys, color=colour, marker=marker, linestyle="", label=baseline)
    axes.set(title=STUDY_NAMES[study], xlabel="Accuracy", ylabel=GAP_LABELS[gap_name])
    _set_percent_ticks(axes.xaxis)


def _draw_bias(results: Results, recipes: list[str]) -> Figure:
    figure, grid = _make_grid(len(recipes), 2, row_height=2.6)
    lambdas = [Mean(lambda_3, 0) for lambda_3 in paper_values.LAMBDAS]
    labels = {"attribute_accuracy": "Acc a (lower is better)", "accuracy": "Acc y"}
    for panels, recipe in zip(grid, recipes, strict=True):
        for axes, (metric, label) in zip(panels, labels.items(), strict=True):
            for bias, colour, marker in zip(paper_values.BIASES, COLOURS, MARKERS, strict=False):
                means = results.compute_sweep_means(metric, recipe, TRADE_OFF_SETTINGS, bias=bias)
                _plot_means(axes, lambdas, means, color=colour, marker=marker, label=f"Bias {bias}")
            axes.set(title=f"Synthetic, {recipe} recipe", xlabel="λ3", ylabel=label)
            _set_percent_ticks(axes.yaxis)
    return _add_legend(figure)


def _draw_embeddings(results: Results) -> Figure:
    records_by_study = {
        study: records
        for study in results.reconstructed_studies
        if len(records := results.select_records("map", study=study))
    }
    figure, grid = _make_grid(len(records_by_study), 2, row_height=3)
    for panels, (study, records) in zip(grid, records_by_study.items(), strict=True):
        histograms = records.set_index("method")["squares"]
        for axes, method in zip(panels, METHOD_COLOURS, strict=True):
            x, y, count = np.array(histograms["original"]).T
            hollow_style = {"facecolors": "none", "edgecolors": BLUE, "linewidths": 0.7}
            axes.scatter(x, y, 9 * np.sqrt(count), label="Original rows, X", **hollow_style)
            x, y, count = np.array(histograms[method]).T
            axes.scatter(x, y, 4 * np.sqrt(count), ORANGE, linewidths=0, label="Rebuilt rows")
            axes.set(title=f"{STUDY_NAMES[study]}: {METHOD_NAMES[method]}", xticks=[], yticks=[])
    return _add_legend(figure)


def _draw_importances(results: Results, study: str) -> Figure:
    figure, grid = _make_grid(1, len(METHOD_NAMES), row_height=3.8, sharex=True, sharey=True)
    original = results.select_reconstruction(study, "original").iloc[0]
    order = np.argsort(np.sum(original["importances"], 0))
    for axes, (method, method_name) in zip(grid.flat, METHOD_NAMES.items(), strict=True):
        records = results.select_reconstruction(study, method)
        importances = np.array(records["importances"].tolist())[..., order]
        errors = importances.std(0, ddof=1) / np.sqrt(len(importances))
        for index, group in enumerate(original["groups"]):
            axes.barh(
                np.arange(len(order)) + 0.2 - 0.4 * index,
                importances.mean(0)[index],
                0.4,
                label=f"sex: {group}",
                xerr=errors[index],
                color=COLOURS[index],
                error_kw={"elinewidth": 0.7},
            )
        title = f"{method_name}\nΔFI {Mean.from_values(records['delta_fi']):.2f}"
        axes.set(title=title, xlabel="FI (log-odds)")
        axes.set_yticks(range(len(order)), np.array(original["features"])[order])
    return _add_legend(figure)


def _draw_beta_4(results: Results) -> Figure:
    figure, grid = _make_grid(len(results.reconstructed_studies), 3, row_height=2.5)
    labels = {
        "delta_fi": "ΔFI of f at the rebuilt rows",
        "end_to_end_delta_fi": "ΔFI of f(AE(x))",
        "accuracy": "Accuracy",
    }
    for panels, study in zip(grid, results.reconstructed_studies, strict=True):
        for axes, (metric, label) in zip(panels, labels.items(), strict=True):
            for (method, colour), marker in zip(METHOD_COLOURS.items(), "so", strict=True):
                records = results.select_records("rebuilt", study=study, method=method)
                groups = list(records.groupby("beta_4"))
                xs = [Mean(index, 0) for index in range(len(groups))]
                ys = [Mean.from_values(group[metric]) for _, group in groups]
                _plot_means(axes, xs, ys, color=colour, marker=marker, label=METHOD_NAMES[method])
                axes.set_xticks(range(len(groups)), [f"{beta_4:g}" for beta_4, _ in groups])
            original = results.compute_mean(metric, "rebuilt", study=study, method="original").value
            axes.axhline(original, color=GREY, linestyle="--", label="f on the original rows")
            axes.set(title=STUDY_NAMES[study], xlabel="β4", ylabel=label)
            if metric == "accuracy":
                # The axis spans at least one percentage point, so noise does not resemble a trend.
                low, high = axes.get_ylim()
                axes.set_ylim(min(low, original - 0.005), max(high, original + 0.005))
                _set_percent_ticks(axes.yaxis)
            else:
                axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    return _add_legend(figure)
