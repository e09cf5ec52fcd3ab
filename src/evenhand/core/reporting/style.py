"""The shared figure style: colour-blind-safe colours, and labels without mathtext parsing."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# The Okabe-Ito palette. Each series also has its own marker, for greyscale printing.
BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#767676"
COLOURS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#000000", "#56B4E9", "#E69F00")
MARKERS = "o^sDvPX<>p*h"
MAX_SERIES = len(MARKERS)
FIGURE_WIDTH = 8.6  # inches
# The unconstrained model's style, then the chosen or audited model's.
MODEL_STYLES: tuple[dict[str, Any], ...] = (
    {"color": GREY, "marker": "s"},
    {"color": BLUE, "marker": "o"},
)
CHOSEN_STYLE: dict[str, Any] = {
    "marker": "*",
    "color": ORANGE,
    "markersize": 15,
    "markeredgecolor": "black",
}
TARGET_STYLE: dict[str, Any] = {
    "color": "black",
    "linestyle": "--",
    "linewidth": 1,
    "label": "Target",
}

RC_PARAMS = {
    "text.parse_math": False,
    "font.family": ["DejaVu Sans", "sans-serif"],
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 130,
    "svg.fonttype": "none",
    "svg.hashsalt": "evenhand",
}
# Without these, every `savefig` would recompute the layout and title positions, and draw twice.
STATIC_LAYOUT_RC_PARAMS = {
    "figure.constrained_layout.use": False,
    "figure.dpi": RC_PARAMS["savefig.dpi"],
    "axes.titley": 1.0,
}


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the style. Figures created in it have no layout engine, so the caller must run one."""
    styles: list[Any] = ["default", RC_PARAMS, STATIC_LAYOUT_RC_PARAMS]
    with matplotlib.style.context(styles), warnings.catch_warnings():
        # The browser renders the report's text, and has more fonts than Matplotlib.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def get_series_style(name: str, styled_series: list[str]) -> dict[str, Any]:
    """Return a hollow marker, which keeps overlaps visible, or a grey dot if `name` is unstyled."""
    if name not in styled_series:
        return {"label": "Other groups", "color": "#aaaaaa", "marker": ".", "linestyle": ""}
    index = styled_series.index(name)
    return {
        "label": wrap_label(name),
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index],
        "markeredgewidth": 1.3,
        "fillstyle": "none",
        "linestyle": "",
    }


def wrap_label(text: str, width: int = 36) -> str:
    """Wrap `text` to two lines. Elide the middle, because long names often differ at the end."""
    text = "".join(character if character.isprintable() else " " for character in text)
    lines = textwrap.wrap(text, width)
    if len(lines) > 2:
        lines = [f"{lines[0]} …", textwrap.wrap(text[::-1], width)[0][::-1]]
    return "\n".join(lines)


def set_row_labels(axes: Axes, names: list[str]) -> None:
    # Tick labels may be created after the style context exits, so `parse_math` is explicit.
    axes.set_yticks(range(len(names)), [wrap_label(name) for name in names], parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)


def add_legend(figure: Figure) -> None:
    """Add one legend above all panels, without duplicate labels."""
    artists: list[Any] = []
    for axes in figure.axes:
        artists += axes.containers or chain(axes.lines, axes.collections)
    # `get_legend_handles_labels` would drop a group whose name starts with an underscore.
    handles = {
        label: artist
        for artist in artists
        if not (label := artist.get_label()).startswith("_child")
    }
    max_line_length = max(len(line) for label in handles for line in label.split("\n"))
    figure.legend(
        list(handles.values()),
        list(handles),
        loc="outside upper center",
        ncols=max(1, min(len(handles), 140 // (max_line_length + 8))),
    )
