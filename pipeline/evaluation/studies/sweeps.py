"""Runs models with each of several values of one setting."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from pipeline.config.settings import Model, Settings
from pipeline.evaluation.history import History
from pipeline.evaluation.studies.trials import Trial, run_trials
from pipeline.evaluation.tuning.search import parameters_of, with_model
from pipeline.model.methods import PARAMETERS
from pipeline.model.metrics import Quality
from pipeline.system.progress import Advance, ignore
from pipeline.times import Duration

Rejoin = Callable[[Settings], AbstractContextManager[History]]

_PAIR_WEIGHTS = (0.0, 0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 20.0)
_PSEUDO_WINDOWS = tuple(Duration.parse(text) for text in ("1m", "5m", "30m", "2h", "8h", "1d"))


class Variation(NamedTuple):
    setting: str
    """This is a name such as "join.label_window" or "models.pseudo.l2". A bare "l2" stands for every model's."""
    values: Mapping[str, Any]
    """The values, keyed by the text to show for each."""

    def models_among(self, settings: Settings, names: Sequence[str]) -> list[str]:
        """Returns the models that the setting can affect."""
        *path, key = self.setting.split(".")
        named = [name for name in names if path[:1] != ["models"] or name == path[1]]
        if path == ["join"] or key not in PARAMETERS:
            return named
        return [name for name in named if key in parameters_of(settings, name)]


class Point(Struct, frozen=True):
    value: str
    models: dict[str, Quality]
    parameters: dict[str, Mapping[str, float | str]]
    """The parameters that each model learned with, tuned or not."""


class Sweep(Struct, frozen=True):
    setting: str
    points: list[Point]
    unaffected: list[str]
    """The models that lack the setting. They are there to compare with."""
    joins_again: bool
    """Whether some value needed another join. If so, the points may not have the same ads and clicks."""


def usual_variations(settings: Settings) -> list[Variation]:
    """Returns the sweeps of the paper's w_p and N. The second stops at the join's own window."""
    longest = settings.join.pseudo_window
    windows = [*(window for window in _PSEUDO_WINDOWS if window < longest), longest]
    return [
        Variation("pair_weight", {f"{weight:g}": weight for weight in _PAIR_WEIGHTS}),
        Variation("pseudo_window", {str(window): window for window in windows}),
    ]


def variants(settings: Settings, names: Sequence[str], variation: Variation) -> list[Settings]:
    """Returns the settings for each value. Raises if a value conflicts with the other settings."""
    *path, key = variation.setting.split(".")

    def variant(value: Any) -> Settings:
        if path == ["join"]:
            return replace(settings, join=replace(settings.join, **{key: value}))
        if key not in Model.__struct_fields__:
            return replace(settings, **{key: value})
        changed = settings
        # A model can only narrow the join's window, so a longer one needs a wider join.
        if key == "pseudo_window" and (value or 0) > settings.join.pseudo_window:
            changed = replace(settings, join=replace(settings.join, pseudo_window=value))
        for name in variation.models_among(settings, names):
            changed = with_model(changed, name, **{key: value})
        return changed

    return [variant(value) for value in variation.values.values()]


def sweep(
    history: History,
    settings: Settings,
    names: Sequence[str],
    variation: Variation,
    *,
    tune: bool,
    rejoin: Rejoin,
    advance: Advance = ignore,
) -> Sweep:
    """`history` must have been joined under `settings`. `advance` is called with 1 for each value and model."""
    affected, each_variant = variation.models_among(settings, names), variants(settings, names, variation)
    outcomes = []
    for join, group in groupby(each_variant, _join_of):
        alike, is_joined = list(group), join == _join_of(settings)
        trials = [
            Trial(settings if is_joined and name not in affected else variant, name)
            for variant in alike
            for name in names
        ]
        with nullcontext(history) if is_joined else rejoin(alike[0]) as joined:
            outcomes += run_trials(joined, trials, tune=tune, advance=advance)
    points = []
    for index, value in enumerate(variation.values):
        own = dict(zip(names, outcomes[index * len(names) :], strict=False))
        qualities = {name: outcome.quality for name, outcome in own.items()}
        points.append(Point(value, qualities, {name: outcome.parameters for name, outcome in own.items()}))
    joins_again = any(_join_of(variant) != _join_of(settings) for variant in each_variant)
    return Sweep(variation.setting, points, [name for name in names if name not in affected], joins_again)


def _join_of(settings: Settings) -> object:
    """Returns the settings that the instances depend on."""
    return settings.join, {name: model.targets for name, model in settings.models.items()}
