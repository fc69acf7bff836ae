"""The Pareto plot as an SVG or PNG file."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from e2e_eval.records.run import Run
from e2e_eval.report.figures import printable
from e2e_eval.report.plot import Plot, Point, pareto_plot
from e2e_eval.report.summary import summary_lines

# The light theme of templates/report.css.
INK, QUIET, RULE, BUDGET = "#1a1f29", "#5b6472", "#e3e6eb", "#b3372c"
COLOURS = {
    **{"plain": "#66707f", "ink": INK, "answer": "#2456d6", "lossless": "#0b7f72"},
    **{"run0": "#2456d6", "run1": "#b85c00", "run2": "#0b7f72", "run3": "#9a3fb5", "run4": "#66707f"},
}
MARKERS = {"circle": "o", "square": "s", "diamond": "D", "up": "^", "down": "v", "beyond": ">"}
LABEL_PLACES = {"above": ((0, 12), "center"), "right": ((9, 6), "left"), "below": ((0, -17), "center")}
STYLE: Any = {
    "text.parse_math": False,  # A "$" in a name is a dollar sign.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "e2e-eval",  # The same run gives the same file.
    "font.size": 10,
    "figure.facecolor": "white",
    "text.color": INK,
}


def render_image(runs: Sequence[Run], extension: str) -> bytes:
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 5), layout=ConstrainedLayoutEngine(h_pad=0.1, w_pad=0.12))
        title = ": ".join(summary_lines(runs[0])[0]) if len(runs) == 1 else f"{len(runs)} runs"
        figure.suptitle(textwrap.fill(title, 80), x=0.015, ha="left", fontweight="bold", fontsize=11)
        if plot := pareto_plot(runs):
            numbered = sorted((p for p in plot.points if p.number), key=lambda p: p.number or 0)
            if len(runs) == 1 and numbered and not runs[0].budgets:
                plot = replace(plot, budgets={})  # That line is the page's slider.
            _draw(axes := figure.add_subplot(), plot)
            if len(runs) == 1 and numbered:
                _draw_key(axes, numbered)
            handles = [
                Line2D([], [], label=printable(key.text), **_marker(key.shape, key.colour, key.confirmed))
                for key in plot.legend
            ]
            if handles:
                columns = 4 if len(runs) == 1 else 2
                figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False)
        else:
            figure.text(0.5, 0.5, "No trial has both a speed and a quality score.", ha="center", color=QUIET)
        file = io.BytesIO()
        figure.savefig(
            file, format=extension, dpi=200, metadata={"Date": None} if extension == "svg" else None
        )
    return file.getvalue()


def _draw(axes: Axes, plot: Plot) -> None:
    axes.set(xlim=(plot.cost.low, plot.cost.high), ylim=(plot.gain.low, plot.gain.high), axisbelow=True)
    for drawn, axis in ((axes.xaxis, plot.cost), (axes.yaxis, plot.gain)):
        drawn.set_ticks([value for value, _ in axis.ticks], [text for _, text in axis.ticks])
        drawn.set_label_text(axis.title, color=QUIET)
    axes.tick_params(length=0, labelcolor=QUIET, pad=6)
    axes.grid(color=RULE, linewidth=0.8)
    axes.spines[:].set_visible(False)
    for place, label in plot.budgets.items():
        axes.axvline(place, color=BUDGET, linestyle=(0, (5, 3)), linewidth=1.4)
        axes.text(
            place, 1.01, label, transform=axes.get_xaxis_transform(), ha="center", va="bottom", color=BUDGET
        )
    if len(plot.budgets) == 1:
        axes.axvspan(min(plot.budgets), plot.cost.high, color=BUDGET, alpha=0.05, linewidth=0)
    for front in plot.fronts:
        style = "-" if all(point.confirmed for point in front) else ":"
        axes.plot(
            [p.cost.value for p in front], [p.gain.value for p in front], style, color=QUIET, linewidth=1.2
        )
    for point in plot.points:
        _draw_point(axes, plot, point)


def _draw_key(axes: Axes, numbered: Sequence[Point]) -> None:
    """In the corner that a front leaves empty."""
    lines = (f"{point.number}:  {textwrap.shorten(printable(point.recipe), 64)}" for point in numbered)
    axes.text(
        0.99, 0.02, "\n".join(lines), transform=axes.transAxes, ha="right", multialignment="left", fontsize=8
    )


def _draw_point(axes: Axes, plot: Plot, point: Point) -> None:
    x, y = plot.cost.clamp(point.cost.value), plot.gain.clamp(point.gain.value)
    if point.collapsed:
        x = plot.cost.high
    else:
        whisker: Any = {
            "color": COLOURS[point.colour],
            "alpha": 0.9 if point.confirmed else 0.3,
            "linewidth": 1.3,
        }
        axes.plot([point.cost.low, point.cost.high], [y, y], **whisker)
        axes.plot([x, x], [point.gain.low, point.gain.high], **whisker)
    marker = _marker("beyond" if point.collapsed else point.shape, point.colour, point.confirmed)
    axes.plot([x], [y], clip_on=False, markersize=10 if point.is_answer else 6.5, **marker)
    if point.label:
        offset, align = LABEL_PLACES[point.label_side]
        if point.number and not point.is_answer:  # Neighbours on a front take opposite sides.
            offset, align = ((5, -11), "left") if point.number % 2 else ((-5, 3), "right")
        axes.annotate(
            point.label,
            (x, y),
            offset,
            textcoords="offset points",
            ha="right" if point.collapsed else align,
            color=COLOURS[point.colour],
            fontweight="bold" if point.is_answer else "normal",
        )


def _marker(shape: str, colour: str, filled: bool) -> dict[str, Any]:
    return {
        "marker": MARKERS[shape],
        "linestyle": "",
        "markeredgecolor": COLOURS[colour],
        "markerfacecolor": COLOURS[colour] if filled else "white",
        "markeredgewidth": 1.3,
    }
