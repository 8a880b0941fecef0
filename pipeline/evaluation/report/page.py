"""Fills in the page's template."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from pipeline.config.settings import Settings
from pipeline.evaluation.comparison import Comparison
from pipeline.evaluation.history import History
from pipeline.evaluation.names import Names
from pipeline.evaluation.report import charts, verdict, wording
from pipeline.evaluation.report.breakdown import NEW_AD_IMPRESSIONS, curve_of, slicings_of
from pipeline.evaluation.slices import by_prediction
from pipeline.evaluation.studies.ablations import Ablation
from pipeline.evaluation.studies.sweeps import Sweep
from pipeline.evaluation.warmup import Span
from pipeline.model.methods import METHODS
from pipeline.model.metrics import METRIC_TITLES
from pipeline.times import format_instant
from pipeline.types.counts import summarise
from pipeline.wording import counted, printable


class Contents(NamedTuple):
    source: str
    """Where the events came from, in words."""
    settings: Settings
    history: History
    comparison: Comparison
    names: Names
    fields: Sequence[str] = ()
    """The fields to slice by, beside the usual ones."""
    sweeps: Sequence[Sweep] = ()
    ablations: Sequence[Ablation] = ()


def render(contents: Contents) -> str:
    history, comparison = contents.history, contents.comparison
    subject, times_ms = verdict.subject_of(comparison), history.shown["request_time"]
    alike = [row for row in comparison.rows if row.target == subject.target]
    is_scored, ids = history.scored.any(), contents.settings.models[subject.name].ids
    return _template().render(
        **contents._asdict(),
        **summarise(history.counts, live=False),
        subject=subject,
        alike=alike,
        verdict=verdict.verdict_on(comparison, history.counts),
        styles=charts.styles_for(row.name for row in comparison.rows),
        period_ms=Span().add(times_ms).ends_ms if len(times_ms) else None,
        warmup=wording.length(history.scored_from_ms - history.start_ms),
        curve=curve_of(history, alike),
        bins={
            row.name: by_prediction(row.pctr[history.scored], history.labels(row.target)[history.scored])
            for row in comparison.rows
        },
        slicings=slicings_of(history, alike, contents.names, contents.fields, ids) if is_scored else [],
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or __name__),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = wording.number, wording.span, counted, wording.p_value, wording.side_of_zero
    environment.filters |= {function.__name__: function for function in filters}
    environment.filters["instant"] = lambda time_ms: format_instant(time_ms)[:16].replace("T", " ")
    environment.globals |= {
        "charts": charts,
        "version": version("pctr"),
        "FEWEST_CLICKS": verdict.FEWEST_CLICKS,
        "METHODS": METHODS,
        "METRIC_TITLES": METRIC_TITLES,
        "TONES": verdict.TONES,
        "SIGNIFICANT": verdict.SIGNIFICANT,
        "NEW_AD_IMPRESSIONS": NEW_AD_IMPRESSIONS,
    }
    return environment.get_template("page.html")


def _visible(value: Any) -> Any:
    """Escaping leaves control characters, which can hide text or reverse what follows it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
