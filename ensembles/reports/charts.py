"""Rendering charts as SVG."""

import warnings
from base64 import b64encode
from io import BytesIO
from math import ceil
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import FuncFormatter, MaxNLocator

from manyfit.reports.page import Chart, ChartRenderer

COLORS = ("#1f6feb", "#e36209", "#1a7f37", "#8250df", "#cf222e", "#57606a", "#0598bc")
REFERENCE_COLOR = "#57606a"
RC_PARAMS: Any = {
    "svg.fonttype": "none",  # <text> elements are small, searchable and use the browser's fonts
    "svg.hashsalt": "manyfit",  # deterministic element ids
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c959f",
    "axes.axisbelow": True,
    "grid.color": "#eaeef2",
    "xtick.bottom": False,
    "ytick.left": False,
}
LINE_FORMATS = {"line": "-", "dashed": "--", "points": "o"}
FIGURE_WIDTH, CHARACTER_WIDTH, LINE_HEIGHT = 4.8, 0.07, 0.2  # inches
MAX_LABEL_LENGTH = 28
TICK_STEPS = (1, 2, 5, 10)
_rc_params_lock = Lock()  # matplotlib's rcParams are global


def make_cached_renderer() -> ChartRenderer:
    """Return a memoized `render_chart`, for a page that is rendered as both HTML and Markdown."""
    uris: dict[int, tuple[Chart, str]] = {}  # the reference to the chart keeps its id unique

    def render_cached_chart(chart: Chart) -> str:
        if id(chart) not in uris:
            uris[id(chart)] = chart, render_chart(chart)
        return uris[id(chart)][1]

    return render_cached_chart


def render_chart(chart: Chart) -> str:
    """Return `chart` as the data URI of an SVG image."""
    svg = BytesIO()
    with _rc_params_lock, rc_context(RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser supplies missing glyphs
        _create_figure(chart).savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"


def _create_figure(chart: Chart) -> Figure:
    """Margins are computed from the label lengths, since a layout engine renders twice."""
    categories = [_format_label(x) for x in chart.x if isinstance(x, str)]
    labels = [_format_label(series.label) for series in chart.series]
    # A legend row has space for 50 characters, and each entry's marker takes 6.
    legend_column_count = max(1, min(len(labels), 50 // (max(map(len, labels)) + 6)))
    legend_row_count = ceil(len(labels) / legend_column_count) if len(labels) > 1 else 0
    left = 0.3 + CHARACTER_WIDTH * max(map(len, categories)) if categories else 0.95
    top, bottom = 0.4 + LINE_HEIGHT * legend_row_count, 0.5
    height = top + bottom + (max(1.2, 0.25 * len(categories)) if categories else 2.2)

    figure = Figure(figsize=(FIGURE_WIDTH, height))
    figure.text(
        0.01, 1 - 0.22 / height, _remove_control_characters(chart.title), weight="bold", size=10
    )
    left_fraction = left / FIGURE_WIDTH
    axes = figure.add_axes(
        (left_fraction, bottom / height, 0.94 - left_fraction, 1 - (top + bottom) / height)
    )
    x = np.arange(len(categories)) if categories else np.asarray(chart.x)
    handles = [
        _plot_series(axes, chart, index, x, bool(categories)) for index in range(len(labels))
    ]
    if legend_row_count:
        figure.legend(
            handles,
            labels,
            loc="upper left",
            bbox_to_anchor=(0, 1 - 0.25 / height),
            ncols=legend_column_count,
            frameon=False,
        )
    _configure_axes(axes, chart, x, categories)
    return figure


def _configure_axes(axes: Axes, chart: Chart, x: NDArray, categories: list[str]) -> None:
    value_axis = axes.xaxis if categories else axes.yaxis
    value_axis.set_major_locator(MaxNLocator(6, steps=TICK_STEPS))
    value_axis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value)))
    value_axis.set_label_text(_remove_control_characters(chart.y_label))
    value_axis.grid(True)
    if categories:
        axes.set_yticks(x, categories)
        axes.set_ylim(len(categories) - 0.5, -0.5)
    else:
        locator = MaxNLocator(6, steps=TICK_STEPS, integer=x.dtype.kind == "i", min_n_ticks=1)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: _format_tick(value)))
        axes.xaxis.set_major_locator(locator)
        axes.set_xlabel(_remove_control_characters(chart.x_label))


def _plot_series(axes: Axes, chart: Chart, index: int, x: NDArray, is_horizontal: bool) -> Any:
    """Plot `chart.series[index]`, and return its legend handle."""
    series = chart.series[index]
    y = np.array(series.values, dtype=float)
    options: dict[str, Any] = {
        "color": COLORS[index % len(COLORS)],
        "xerr" if is_horizontal else "yerr": series.spread,
    }
    if series.style == "bars":
        is_bar = [other.style == "bars" for other in chart.series]
        width = 0.8 / sum(is_bar)
        positions = x + (sum(is_bar[:index]) + 0.5) * width - 0.4
        return (axes.barh if is_horizontal else axes.bar)(positions, y, width, **options)
    if series.style == "scatter":
        return axes.plot(x, y, "o", markersize=3, alpha=0.4, mew=0, color=options["color"])[0]
    if series.style == "reference":  # a straight line, of which the ends suffice
        ends = [x.argmin(), x.argmax()]
        return axes.plot(x[ends], y[ends], "--", linewidth=1, color=REFERENCE_COLOR)[0]
    line_format = LINE_FORMATS[series.style if len(x) > 1 else "points"]
    coordinates = (y, x) if is_horizontal else (x, y)
    return axes.errorbar(*coordinates, fmt=line_format, markersize=3.5, **options)


def _format_tick(value: float) -> str:
    if 1e6 <= abs(value) < 1e10:
        return f"{value / 1e6:,.7g}M"
    return f"{value:,.7g}"


def _format_label(text: str) -> str:
    """Return printable `text` of at most `MAX_LABEL_LENGTH` characters."""
    text = _remove_control_characters(text)
    return text if len(text) <= MAX_LABEL_LENGTH else f"{text[: MAX_LABEL_LENGTH - 1]}…"


def _remove_control_characters(text: str) -> str:
    """Replace each unprintable character by a space, since XML forbids most of them."""
    return "".join(character if character.isprintable() else " " for character in text)
