"""Compares models on one history, and returns plain data for the table, the JSON and the report."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np

from pipeline.config.settings import Settings
from pipeline.config.targets import DEFAULT_TARGET
from pipeline.evaluation.history import History, PerAd
from pipeline.evaluation.significance import Interval, interval, resampled_nrig, signed_rank_p
from pipeline.evaluation.tuning.search import parameters_of
from pipeline.model.learner import ModelSpec
from pipeline.model.metrics import METRIC_TITLES, Quality, measure_parts, request_aucs
from pipeline.model.outage import Unlearned
from pipeline.native.kernels import Array
from pipeline.system.progress import Advance, ignore

INCUMBENT = "incumbent"
_USUAL_BASELINE = "pointwise"


class Contrast(msgspec.Struct, frozen=True, kw_only=True):
    """Compares one row with another, on the scored ads that both predict."""

    shown: int
    relative: dict[str, float | None]
    """For each metric, the relative change from the other row's value. It is None unless that is above 0."""
    nrig_difference: float | None
    nrig_difference_interval: Interval | None
    """The 95% interval, from a bootstrap over users."""
    auc_requests: int
    """How many requests have an AUC."""
    auc_p_value: float | None
    """The p-value of Wilcoxon's signed-rank test on those requests."""


class Row(NamedTuple):
    name: str
    predictions: PerAd
    """The incumbent's prediction is NaN where the ad carried no probability."""
    target: int
    quality: Quality
    nrig_interval: Interval | None
    """The 95% interval, from a bootstrap over users."""
    versus: dict[str, Contrast]
    """Comparisons with the baseline and the incumbent, by name. Only rows with the same target are compared."""
    method: str | None = None
    """The incumbent has no method and no checksum."""
    checksum: str | None = None
    parameters: Mapping[str, float | str] = {}
    """The settings of its method, as they were used."""
    tuned: Sequence[str] = ()
    """The parameters that were chosen on the warm-up."""
    unlearned: Unlearned = Unlearned()

    @property
    def pctr(self) -> Array:
        return self.predictions.whole

    def summary(self) -> dict[str, Any]:
        rest = {name: value for name, value in self._asdict().items() if name not in ("name", "predictions", "target")}
        return dict(msgspec.to_builtins(rest.pop("quality")) | msgspec.to_builtins(rest))


class Comparison(NamedTuple):
    rows: list[Row]
    """The models in the order asked for, and then the incumbent if any scored ad carries a `pctr`."""
    baseline: str
    """This is `pointwise` if it was run, or else the first model."""
    incumbent: str | None
    """The name of the row for the predictions that were logged with the events."""
    unusable_pctrs: int
    """How many scored ads carry a `pctr` that is not between 0 and 1."""


def compare(
    history: History,
    settings: Settings,
    names: Sequence[str],
    tuned: Mapping[str, Sequence[str]] | None = None,
    advance: Advance = ignore,
) -> Comparison:
    """Runs the named models and compares them. `advance` is called with 1 for each."""
    specs = [ModelSpec.of(settings, name) for name in names]
    predicted = history.predict_all(specs, advance)
    rows = [
        _row(history, name, predictions, spec.learning.target)._replace(
            method=spec.learning.method,
            checksum=checksum,
            parameters=parameters_of(settings, name),
            tuned=(tuned or {}).get(name, ()),
            unlearned=unlearned,
        )
        for name, spec, (predictions, checksum, unlearned) in zip(names, specs, predicted, strict=True)
    ]
    unusable = 0

    def usable(_: int, shown: Array) -> Array:
        nonlocal unusable
        is_unusable = (shown["pctr"] < 0) | (shown["pctr"] > 1)
        unusable += int((is_unusable & (shown["request_time"] >= history.scored_from_ms)).sum())
        return np.where(is_unusable, np.nan, shown["pctr"])

    logged = _row(history, f"{INCUMBENT} (logged)" if INCUMBENT in names else INCUMBENT, history.per_ad(usable))
    incumbent = logged.name if logged.quality.shown else None
    rows += [logged] if incumbent else []
    baseline = _USUAL_BASELINE if _USUAL_BASELINE in names else names[0]
    for other in (row for row in rows if row.name in (baseline, incumbent)):
        for row in rows:
            if row is not other and row.target == other.target:
                row.versus[other.name] = _contrast(history, row, other)
    return Comparison(rows, baseline, incumbent, unusable)


def quality_with_resamples(history: History, target: int, predictions: PerAd, *others: PerAd) -> tuple[Quality, Array]:
    """Returns the quality and the bootstrap samples of NRIG, on the scored ads that `others` predict too."""
    parts = partial(history.scored_parts, target, predictions, *others)
    quality = measure_parts(lambda: ((part.pctrs[0], part.clicked, part.request) for part in parts()))
    return quality, resampled_nrig(((part.pctrs[0], part.clicked, part.user) for part in parts()), quality.calibration)


def _row(history: History, name: str, predictions: PerAd, target: int = DEFAULT_TARGET) -> Row:
    quality, nrigs = quality_with_resamples(history, target, predictions)
    return Row(name, predictions, target, quality, interval(nrigs), {})


def _contrast(history: History, row: Row, other: Row) -> Contrast:
    both = row.predictions, other.predictions
    (ours, our_nrigs), (theirs, their_nrigs) = (
        quality_with_resamples(history, row.target, *pair) for pair in (both, both[::-1])
    )
    parts = history.scored_parts(row.target, *both)
    aucs = [[request_aucs(pctr, part.clicked, part.request) for pctr in part.pctrs] for part in parts]
    our_aucs, their_aucs = np.hstack(aucs)
    return Contrast(
        shown=ours.shown,
        relative={metric: _relative(getattr(ours, metric), getattr(theirs, metric)) for metric in METRIC_TITLES},
        nrig_difference=None if ours.nrig is None or theirs.nrig is None else ours.nrig - theirs.nrig,
        nrig_difference_interval=interval(our_nrigs - their_nrigs),
        auc_requests=len(our_aucs),
        auc_p_value=signed_rank_p(our_aucs, their_aucs),
    )


def _relative(value: float | None, baseline: float | None) -> float | None:
    return value / baseline - 1 if value is not None and baseline is not None and baseline > 0 else None
