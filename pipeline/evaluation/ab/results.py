"""Computes an experiment's results, as plain data for the tables and the JSON."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from pipeline.config.arms import ArmSplit
from pipeline.config.settings import DEFAULT_MODEL, Settings
from pipeline.errors import PctrError
from pipeline.evaluation.ab.ledger import NO_ARM, Accounts
from pipeline.evaluation.ab.ratios import Ratio
from pipeline.evaluation.ab.split import SplitCheck, check_split
from pipeline.evaluation.ab.verdicts import TOLERANCE, ArmVerdict, judge
from pipeline.evaluation.significance import Interval
from pipeline.evaluation.warmup import default_warmup_ms
from pipeline.model.metrics import Quality, measure
from pipeline.native.kernels import Array
from pipeline.times import DAY_MS, format_instant
from pipeline.wording import printable

_USUAL_BASELINES = ("control", "baseline")


class AnalysisOptions(NamedTuple):
    shares: Mapping[str, float]
    """The arms' intended sizes, in any unit. It is empty if they are not known."""
    baseline: str | None = None
    tolerance: float = TOLERANCE
    model: str = DEFAULT_MODEL
    """The model whose predictions the ledger has."""
    warmup_ms: int | None = None

    @classmethod
    def of(cls, settings: Settings) -> AnalysisOptions:
        split = ArmSplit(settings)
        return cls({arm: split.share_of(arm) for arm in settings.arms}, settings.experiment.baseline)


class Metric(Struct, frozen=True):
    """Intervals are 95%, with no correction for multiplicity. What is undefined or rests on too few users is None."""

    value: float | None
    interval: Interval | None
    relative: float | None
    """The relative change from the baseline's value."""
    relative_interval: Interval | None


class Figures(Struct, frozen=True, kw_only=True):
    users: int
    requests: int
    ads: int
    impressions: int
    clicks: int
    revenue: float | None
    ctr: Metric
    rpmq: Metric
    ads_per_request: Metric


class Qualities(Struct, frozen=True):
    """Both are measured on the ads shown after the warm-up. If any ad has a served pctr, only such ads count."""

    served: Quality | None
    model: Quality


class Results(Struct, frozen=True, kw_only=True):
    first_request_ms: int
    last_request_ms: int
    baseline: str | None
    arms: dict[str, Figures]
    """The baseline is first."""
    no_arm: Figures | None
    """The requests that name no arm. They may be from before the experiment, so they are compared with nothing."""
    days: dict[str, dict[str, Figures]]
    """The figures by the request's date in UTC, and then by arm."""
    split: SplitCheck
    verdicts: dict[str, ArmVerdict]
    winners: list[str]
    model: str
    warmup_ms: int
    quality: dict[str, Qualities]
    """The quality of predictions by arm, with "" for no arm."""
    unpriced_clicks: int


class _Group:
    """Adds up some requests of one arm by user."""

    def __init__(self, users: Array, amounts: Mapping[str, Array], rows: Array, is_priced: bool) -> None:
        self.users, which = np.unique(users[rows], return_inverse=True)
        sums = {name: np.bincount(which, column[rows]) for name, column in amounts.items()}
        requests = np.bincount(which)
        self._counts = {name: int(sums[name].sum()) for name in ("ads", "impressions", "clicks")}
        self._requests, self.revenue = len(rows), float(sums["revenue"].sum()) if is_priced else None
        self.ctr = Ratio.of(self.users, sums["clicks"], sums["impressions"])
        self.rpmq = Ratio.of(self.users, 1000 * sums["revenue"], requests * is_priced)
        self.ads_per_request = Ratio.of(self.users, sums["ads"], requests)

    def figures(self, baseline: _Group | None) -> Figures:
        baseline = None if baseline is self else baseline
        return Figures(
            users=len(self.users),
            requests=self._requests,
            **self._counts,
            revenue=self.revenue,
            ctr=_metric(self.ctr, baseline.ctr if baseline else None),
            rpmq=_metric(self.rpmq, baseline.rpmq if baseline else None),
            ads_per_request=_metric(self.ads_per_request, baseline.ads_per_request if baseline else None),
        )

    def verdict(self, baseline: _Group, challengers: int, tolerance: float) -> ArmVerdict:
        ratios = {"CTR": (self.ctr, baseline.ctr)}
        if self.revenue is not None and baseline.revenue is not None:
            ratios["RPMq"] = self.rpmq, baseline.rpmq
        return judge(ratios, challengers, tolerance)


def results_of(accounts: Accounts, plan: AnalysisOptions) -> Results:
    requests, names = accounts.requests, accounts.arms
    if not len(requests):
        raise PctrError("There are no valid requests, or none in the time range or sample asked for.")
    arm_of_ad, has_price = requests["arm"][accounts.owners], ~np.isnan(accounts.ads["price"])
    amounts = _amounts(accounts, has_price)
    # An arm that sent no ad has earned nothing, which is not the same as having no prices.
    sent, priced = (np.bincount(arm_of_ad, weights, len(names)) for weights in (None, has_price))
    is_priced = (priced > 0) | ((sent == 0) & has_price.any())

    def groups(rows: Array) -> dict[str, _Group]:
        return {
            names[arm]: _Group(requests["user"], amounts, rows[some], bool(is_priced[arm]))
            for arm, some in _grouped(requests["arm"][rows])
        }

    arms = groups(np.arange(len(requests)))
    no_arm = arms.pop(NO_ARM, None)
    baseline = _baseline(arms, plan)
    order = [arm for arm in dict.fromkeys([baseline or NO_ARM, *plan.shares, *arms]) if arm in arms]

    def figures(some: Mapping[str, _Group]) -> dict[str, Figures]:
        return {arm: some[arm].figures(some.get(order[0])) for arm in order if arm in some}

    split = check_split({arm: arms[arm].users for arm in order}, plan.shares)
    verdicts = {arm: arms[arm].verdict(arms[order[0]], len(order) - 1, plan.tolerance) for arm in order[1:]}
    if split.ok is False:
        verdicts = dict.fromkeys(verdicts, ArmVerdict("invalid", "the users are not split as planned"))
    days = ((day, figures(groups(rows))) for day, rows in _grouped(requests["time"] // DAY_MS))
    first_ms, last_ms = int(requests["time"].min()), int(requests["time"].max())
    warmup_ms = default_warmup_ms(last_ms - first_ms) if plan.warmup_ms is None else int(plan.warmup_ms)
    scored = np.flatnonzero(accounts.shown & (accounts.ads["request_time"] >= first_ms + warmup_ms))
    quality = {names[arm]: _qualities(accounts, scored[some]) for arm, some in _grouped(arm_of_ad[scored])}
    return Results(
        first_request_ms=first_ms,
        last_request_ms=last_ms,
        baseline=baseline,
        arms=figures(arms),
        no_arm=no_arm.figures(None) if no_arm else None,
        days={format_instant(day * DAY_MS)[:10]: by_arm for day, by_arm in days if by_arm},
        split=split,
        verdicts=verdicts,
        winners=[arm for arm, verdict in verdicts.items() if verdict.outcome == "wins"],
        model=plan.model,
        warmup_ms=warmup_ms,
        quality={arm: quality[arm] for arm in [*order, NO_ARM] if arm in quality},
        unpriced_clicks=int((accounts.clicked & ~has_price & is_priced[arm_of_ad]).sum()),
    )


def _amounts(accounts: Accounts, has_price: Array) -> dict[str, Array]:
    """Returns each request's ads, impressions, clicks and revenue."""
    paid = np.where(accounts.clicked & has_price, accounts.ads["price"], 0)
    weights = {"ads": None, "impressions": accounts.shown, "clicks": accounts.clicked, "revenue": paid}
    return {name: np.bincount(accounts.owners, each, len(accounts.requests)) for name, each in weights.items()}


def _grouped(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yields each distinct key, and the indices that have it."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return zip(distinct.tolist(), np.split(order, starts)[1:], strict=True)


def _baseline(arms: Mapping[str, _Group], plan: AnalysisOptions) -> str | None:
    if plan.baseline is None:
        named = [arm for arm in arms if arm.lower() in _USUAL_BASELINES]
        planned = [arm for arm in plan.shares if arm in arms]
        return next(iter([*named, *planned, *sorted(arms, key=lambda arm: -len(arms[arm].users))]), None)
    if plan.baseline not in arms:
        found = f"Use --baseline with one of: {', '.join(arms)}" if arms else "None has an `arm` field"
        raise PctrError(printable(f'No request is in the baseline arm "{plan.baseline}". {found}.'))
    return plan.baseline


def _metric(ratio: Ratio, baseline: Ratio | None) -> Metric:
    alone, change = ratio.estimate(), ratio.over(baseline) if baseline else None
    bounds = change.bounds() if change else None
    return Metric(
        ratio.value,
        alone.bounds() if alone else None,
        ratio.value / baseline.value - 1 if ratio.value is not None and baseline and baseline.value else None,
        (bounds[0] - 1, bounds[1] - 1) if bounds else None,
    )


def _qualities(accounts: Accounts, rows: Array) -> Qualities:
    was_served = ~np.isnan(accounts.ads["served_pctr"][rows])
    rows = rows[was_served] if was_served.any() else rows

    def quality(column: str) -> Quality:
        return measure(accounts.ads[column][rows], accounts.clicked[rows], accounts.owners[rows])

    return Qualities(quality("served_pctr") if was_served.any() else None, quality("model_pctr"))
