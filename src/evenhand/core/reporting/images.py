"""Figures as image data, which is cheaper than a figure to pass between processes."""

import io
from typing import NamedTuple

from matplotlib.figure import Figure

from evenhand.core.reporting.style import use_report_style


class RenderedFigure(NamedTuple):
    svg: str
    png: bytes


def render_figures(figures: dict[str, Figure]) -> dict[str, RenderedFigure]:
    return {
        name: RenderedFigure(render_svg(each), _render_png(each)) for name, each in figures.items()
    }


def _render_png(figure: Figure) -> bytes:
    with use_report_style():
        figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def render_svg(figure: Figure) -> str:
    """Return inline SVG with text elements, which Matplotlib escapes and the browser renders."""
    with use_report_style():
        empty_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer := io.StringIO(), format="svg", metadata=empty_metadata)
    svg = buffer.getvalue()
    return svg[svg.index("<svg") :]
