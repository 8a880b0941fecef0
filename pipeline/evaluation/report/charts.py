"""Draws the report's charts as inline SVG. Each is small enough to read at the width of a phone."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import wraps
from typing import Any, Concatenate, NamedTuple

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.stats import binomtest

from pipeline.evaluation.comparison import Row
from pipeline.evaluation.slices import Bin, Curve
from pipeline.evaluation.studies.sweeps import Sweep
from pipeline.model.metrics import Quality
from pipeline.wording import printable

_WIDTH_INCHES, _HEIGHT_INCHES = 4.2, 2.7
_GREY = "#667085"
_MOST_MARKERS = 31
_LONGEST_LABEL, _LETTERS_ACROSS = 16, 40
_REFERENCES = {"nrig": 0, "auc": 0.5, "calibration": 1}
"""What always predicting the click rate would score."""
_LEAST_ROOM = {"nrig": (0.001, 0.01), "auc": (0.01, 0.1), "calibration": (0.1, 0.1)}
"""How far an axis reaches below and above that, at least."""
_DATA = "data"
_DATE_FORMATS = ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"]
_STYLE: dict[Any, Any] = {
    # The browser sets the text, in any script and with no font to embed.
    "svg.fonttype": "none",
    "svg.hashsalt": "pctr",
    # Otherwise a label between dollar signs would be read as a formula.
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#98a2b3",
    "axes.labelcolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eaecf0",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
}


class SeriesStyle(NamedTuple):
    """How one model is drawn everywhere. The marker tells it apart on paper, and for readers who confuse colours."""

    colour: str
    marker: str
    glyph: str


_COLOURS = ("#0b63ce", "#d55e00", "#009e73", "#b8589a", "#b58900", "#344054", "#56b4e9")
_MARKERS = (("o", "●"), ("s", "■"), ("^", "▲"), ("D", "◆"), ("v", "▼"), ("P", "✚"))


def styles_for(models: Iterable[str]) -> dict[str, SeriesStyle]:
    return {
        name: SeriesStyle(_COLOURS[n % len(_COLOURS)], *_MARKERS[n % len(_MARKERS)]) for n, name in enumerate(models)
    }


def _chart[**Drawn](draw: Callable[Concatenate[Axes, Drawn], None]) -> Callable[Drawn, Markup]:
    """Passes `draw` its axes. The result returns an SVG element, or nothing if there was no point to draw."""

    @wraps(draw)
    def drawn(*arguments: Drawn.args, **options: Drawn.kwargs) -> Markup:
        # A matplotlibrc of the user's own could ask for TeX, or for white text.
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            # Matplotlib's font only measures the text.
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = Figure(figsize=(_WIDTH_INCHES, _HEIGHT_INCHES), layout="constrained")
            draw(axes := figure.add_subplot(), *arguments, **options)
            if not any(line.get_gid() == _DATA and np.isfinite(line.get_xydata()).all(1).any() for line in axes.lines):
                return Markup()
            out = io.StringIO()
            figure.savefig(out, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        svg = out.getvalue()
        # Groups are numbered from 1 in each chart, and a page may not repeat an id.
        return Markup(re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :]))

    return drawn


def _plot(axes: Axes, x: Any, y: Any, style: SeriesStyle, **overrides: Any) -> None:
    """A style with no marker draws a faint line, for comparison."""
    look = (
        {"marker": style.marker if len(x) <= _MOST_MARKERS else "."}
        if style.marker
        else {"linestyle": ":", "zorder": 1.5}
    )
    axes.plot(x, y, color=style.colour, gid=_DATA, **look | overrides)


def _round_ticks() -> MaxNLocator:
    return MaxNLocator(6, steps=[1, 2, 5, 10])


def _numbers(values: Iterable[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]


def _plot_metric(
    axes: Axes,
    x: Sequence[Any],
    models: Sequence[Mapping[str, Quality]],
    metric: str,
    styles: Mapping[str, SeriesStyle],
) -> None:
    for name, style in reversed(list(styles.items())):
        _plot(axes, x, _numbers(getattr(each[name], metric) if name in each else None for each in models), style)
    axes.yaxis.set_major_locator(_round_ticks())
    axes.axhline(reference := _REFERENCES[metric], color=_GREY, linewidth=0.8, linestyle="--", zorder=1)
    # Otherwise the axis would zoom in on differences that are mere noise.
    (bottom, top), (below, above) = axes.get_ylim(), _LEAST_ROOM[metric]
    axes.set_ylim(min(bottom, reference - below), max(top, reference + above))


@_chart
def nrig_by_model(axes: Axes, rows: Sequence[Row], styles: Mapping[str, SeriesStyle]) -> None:
    """Plots each model's NRIG, with its interval."""
    for place, row in enumerate(rows):
        _plot(axes, _numbers([row.quality.nrig]), [place], styles[row.name], markersize=7)
        if row.nrig_interval:
            axes.hlines(place, *row.nrig_interval, color=styles[row.name].colour, linewidth=2, alpha=0.6)
    axes.axvline(_REFERENCES["nrig"], color=_GREY, linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(rows)), [_short(row.name) for row in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel="NRIG, with its 95% interval")
    axes.xaxis.set_major_locator(_round_ticks())
    axes.figure.set_size_inches(_WIDTH_INCHES, 0.7 + 0.26 * len(rows))  # type: ignore[union-attr]


@_chart
def learning_curve(
    axes: Axes, curve: Curve, metric: str, scored_from_ms: int, styles: Mapping[str, SeriesStyle]
) -> None:
    """Each point is in the middle of its period, and the warm-up is shaded."""
    middles = [_instant(start_ms + curve.period_ms // 2) for start_ms in curve.starts_ms]
    _plot_metric(axes, middles, [part.models for part in curve.parts], metric, styles)
    start, end = (_instant(ms) for ms in (curve.starts_ms[0], curve.starts_ms[-1] + curve.period_ms))
    if scored_from_ms > curve.starts_ms[0]:
        axes.axvspan(start, min(_instant(scored_from_ms), end), color="#f2f4f7", zorder=0)
    axes.set_xlim(start, end)
    ticks = AutoDateLocator(UTC, minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
    labels = ConciseDateFormatter(ticks, UTC, _DATE_FORMATS, show_offset=False)  # type: ignore[no-untyped-call]
    axes.xaxis.set(major_locator=ticks, major_formatter=labels)
    axes.set_xlabel(f"time (UTC), by {curve.period}")


def _instant(time_ms: int) -> Any:
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=time_ms)


@_chart
def calibration(axes: Axes, bins: Sequence[Bin], style: SeriesStyle) -> None:
    """Plots observed click rates against predicted ones, each with Wilson's 95% interval."""
    if not any(each.clicks for each in bins):
        return
    predicted = [each.predicted for each in bins]
    low, high = np.transpose([binomtest(each.clicks, each.shown).proportion_ci(method="wilson") for each in bins])
    top = min(1, 1.05 * max(*predicted, *high))
    axes.plot([0, top], [0, top], color=_GREY, linewidth=0.8, linestyle="--")
    axes.vlines(predicted, low, high, color=style.colour, linewidth=1, alpha=0.6)
    _plot(axes, predicted, [each.clicks / each.shown for each in bins], style, linestyle="none")
    axes.set(xlim=(0, top), ylim=(0, top), xlabel="predicted click rate", ylabel="observed")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(_round_ticks())
        axis.set_major_formatter(lambda rate, _: f"{100 * rate:.4g}%")


@_chart
def sweep(axes: Axes, swept: Sweep, metric: str, styles: Mapping[str, SeriesStyle]) -> None:
    """The values are evenly spaced, since they may be durations or words as well as numbers."""
    places = range(len(swept.points))
    styles = {name: style._replace(marker="") if name in swept.unaffected else style for name, style in styles.items()}
    _plot_metric(axes, places, [point.models for point in swept.points], metric, styles)
    labels = [_short(point.value) for point in swept.points]
    is_crowded = max(map(len, labels)) * len(labels) > _LETTERS_ACROSS
    axes.set_xticks(places, labels, rotation=40 * is_crowded, ha="right" if is_crowded else "center")
    axes.set_xlabel(swept.setting)


def _short(label: str) -> str:
    label = printable(label)
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"
