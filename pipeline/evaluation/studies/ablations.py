"""Measures what a group of features or a field is worth, by running the model without it and with it alone."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from pipeline.config.settings import Model, Settings
from pipeline.evaluation.history import History
from pipeline.evaluation.significance import Interval, interval
from pipeline.evaluation.studies.trials import Trial, TrialResult, run_trials
from pipeline.evaluation.tuning.search import with_model
from pipeline.features.families import GROUPS, KINDS, NAMED_CROSS
from pipeline.model.metrics import Quality
from pipeline.system.progress import Advance, ignore


class Removal(NamedTuple):
    """Holds a name that the `drop` setting takes, and the other names to drop so that only it is left."""

    name: str
    others: tuple[str, ...]


class Effect(Struct, frozen=True):
    name: str
    without: Quality
    alone: Quality
    nrig_change: float | None
    """The change from removing it, which is below 0 if the model needs it."""
    nrig_change_interval: Interval | None
    """The 95% interval, from a bootstrap over users."""


class Ablation(Struct, frozen=True):
    model: str
    full: Quality
    effects: list[Effect]


def group_removals(model: Model) -> list[Removal]:
    """Returns each category that the model has, followed by its subcategories."""
    present = [
        group
        for group in GROUPS
        if not {group, _category(group)} & set(model.drop) and (model.crosses or group != KINDS[NAMED_CROSS].group)
    ]
    removals = []
    for category, members in groupby(present, _category):
        groups = list(members)
        if len(groups) > 1:
            removals.append(Removal(category, tuple(other for other in present if other not in groups)))
        removals += [Removal(group, tuple(other for other in present if other != group)) for group in groups]
    return removals


def _category(group: str) -> str:
    return f"{group.partition(':')[0]}:*"


def field_removals(fields: Iterable[str], all_fields: Sequence[str]) -> list[Removal]:
    return [Removal(field, tuple(other for other in all_fields if other != field)) for field in fields]


def count_trials(removals: Sequence[Removal]) -> int:
    return 1 + 2 * len(removals)


def ablate(
    history: History,
    settings: Settings,
    name: str,
    removals: Sequence[Removal],
    *,
    tune: bool,
    advance: Advance = ignore,
) -> Ablation:
    """The amounts given to `advance` add up to `count_trials(removals)`."""
    drops = [(), *((removal.name,) for removal in removals), *(removal.others for removal in removals)]
    trials = [Trial(with_model(settings, name, drop=(*settings.models[name].drop, *drop)), name) for drop in drops]
    full, *rest = run_trials(history, trials, tune=tune, advance=advance)
    each = zip(removals, rest[: len(removals)], rest[len(removals) :], strict=True)
    return Ablation(name, full.quality, [_effect(removal.name, full, *outcomes) for removal, *outcomes in each])


def _effect(name: str, full: TrialResult, without: TrialResult, alone: TrialResult) -> Effect:
    before, after = full.quality.nrig, without.quality.nrig
    change = None if before is None or after is None else after - before
    return Effect(name, without.quality, alone.quality, change, interval(without.resampled_nrig - full.resampled_nrig))
