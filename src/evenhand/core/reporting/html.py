"""report.html: one file without network requests, scripts or any person's row."""

import json
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from evenhand.core.metrics.fairness import METRICS
from evenhand.core.metrics.group_counts import (
    MIN_REPORTABLE_GROUP_SIZE,
    SMALL_GROUP_SIZE,
    format_group,
)
from evenhand.core.reporting import alternatives, cautions, disparities, formatting, sentences
from evenhand.core.reporting.compatibility import ReportMetrics, add_missing_keys
from evenhand.core.reporting.group_tables import get_by_path, list_group_tables
from evenhand.core.reporting.groupings import list_groupings
from evenhand.core.reporting.headline import list_headline_rows
from evenhand.core.reporting.images import RenderedFigure, render_svg
from evenhand.core.reporting.recommendation import recommend_action
from evenhand.core.reporting.wording import MEASURES, get_wording


def render_report(metrics: ReportMetrics, figures: Mapping[str, Figure | RenderedFigure]) -> str:
    """Return the report's HTML, which is deterministic given `metrics` and `figures`."""
    metrics = add_missing_keys(metrics)
    wording = get_wording(metrics)
    environment = Environment(
        loader=PackageLoader("evenhand.core.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        wording.formats,
        by_path=get_by_path,
        points=lambda fraction: f"{100 * fraction:+.1f}".replace("-", "−"),
        thousands="{:,.0f}".format,
        signed=lambda value: f"{value:+,.{0 if abs(value) >= 100 else 2}f}".replace("-", "−"),
        zip=lambda lists: zip(*lists, strict=False),
        group_name=format_group,
        metric=METRICS.__getitem__,
        groupings=lambda model: list_groupings(model, metrics["study"]["sensitive"]),
        flatten=_flatten_mapping,
    )
    environment.globals.update(
        metrics=metrics,
        figures={
            name: Markup(render_svg(figure) if isinstance(figure, Figure) else figure.svg)
            for name, figure in figures.items()
        },
        headline_rows=list_headline_rows(metrics),
        recommendation=recommend_action(metrics),
        alternatives=alternatives,
        cautions=cautions,
        disparities=disparities,
        formatting=formatting,
        sentences=sentences,
        wording=wording,
        group_tables=list_group_tables(metrics["model"]),
        MEASURES=MEASURES,
        MIN_REPORTABLE_GROUP_SIZE=MIN_REPORTABLE_GROUP_SIZE,
        SMALL_GROUP_SIZE=SMALL_GROUP_SIZE,
    )
    return environment.get_template("report.html").render()


def _flatten_mapping(mapping: Mapping[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Return the dotted key and the text of each leaf of the nested `mapping`."""
    items = []
    for key, value in mapping.items():
        if isinstance(value, Mapping) and value:
            items += _flatten_mapping(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            items.append((f"{prefix}{key}", text))
    return items
