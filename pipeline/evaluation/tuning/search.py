"""Chooses the published methods' settings on the warm-up alone.

It is a coordinate search: each setting in turn moves along its grid to the best likelihood by progressive validation,
until none moves.

Each candidate learns the warm-up from nothing, and is scored on the last three quarters of its ads.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from pipeline.config.settings import Settings
from pipeline.evaluation.history import History
from pipeline.model.learner import ModelSpec
from pipeline.model.methods import METHODS, Hyperparameters
from pipeline.model.metrics import entropy
from pipeline.system.progress import Advance, ignore
from pipeline.times import Duration

FEWEST_CLICKS = 10
_LEAST_GAIN_NATS = 2.0
"""This gain in log likelihood is about what a likelihood-ratio test asks for. Smaller gains are mostly noise."""
_MOST_ROUNDS = 4
_REACH = 2
"""How many grid steps each way the rate is tried. Unlike the other settings, it has no plateau to get stuck on."""
_PLATT_DIGITS = 4

_GRIDS: dict[str, Sequence[float]] = {
    "pseudo_window": [Duration.parse(text) for text in ("1s", "1m", "5m", "30m", "2h", "8h", "1d")],
    "pair_weight": [0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 20.0],
    "learning_rate": [float(f"{digits}e{power}") for power in range(-5, 0) for digits in (1, 1.5, 2.5, 4, 6)] + [1.0],
    "l2": [0.0, 1e-4, 1e-3, 1e-2, 1e-1],
}
_START = METHODS["pointwise"].defaults | {"pair_weight": 1.0, "pseudo_window": Duration.parse("1m")}
"""The search starts near `pointwise` and moves the rate first, or heavy pairs would stand in for a higher rate."""
_PLATT = ("platt_slope", "platt_intercept")


class Tuning(NamedTuple):
    settings: Settings
    """The settings, with the chosen values filled in."""
    tuned: dict[str, tuple[str, ...]]
    """For each model, the settings that were chosen."""
    untuned: list[str]
    """The models that keep their defaults, because the warm-up has too few clicks to choose by."""


def open_settings(settings: Settings, name: str) -> tuple[str, ...]:
    """Returns the settings that tuning would choose: those of the model's method that the user has left unset."""
    tunable = METHODS[settings.method_of(name)].tunable
    return tuple(key for key in tunable if getattr(settings.models[name], key) is None)


def parameters_of(settings: Settings, name: str) -> dict[str, float | str]:
    """Returns the values that a model learns with, by their names in the config."""
    learning = Hyperparameters.of(settings, name)
    values: dict[str, float | str] = {key: getattr(learning, key) for key in METHODS[learning.method].defaults}
    return values | ({"pseudo_window": str(Duration(learning.pseudo_window_ms))} if learning.pseudo_weight else {})


def with_model(settings: Settings, name: str, **changes: Any) -> Settings:
    return replace(settings, models=settings.models | {name: replace(settings.models[name], **changes)})


def tune(history: History, settings: Settings, names: Sequence[str], advance: Advance = ignore) -> Tuning:
    """Takes the whole history, and uses only its warm-up. `advance` is called with 1 for each name."""
    warmup, tuned, untuned = None, {}, []
    for name in names:
        if keys := open_settings(settings, name):
            warmup = warmup or history.warmup()
            if can_tune(warmup, settings, name):
                settings, tuned[name] = _search(warmup, settings, name, [key for key in keys if key in _GRIDS]), keys
                settings = _calibrate(warmup, settings, name) if keys[-1] in _PLATT else settings
            else:
                untuned.append(name)
        advance(1)
    return Tuning(settings, tuned, untuned)


def can_tune(warmup: History, settings: Settings, name: str) -> bool:
    clicked = warmup.labels(Hyperparameters.of(settings, name).target)[warmup.scored]
    return bool(FEWEST_CLICKS <= clicked.sum() < len(clicked))


def best_of(warmup: History, name: str, candidates: Sequence[Settings], known: dict[ModelSpec, float]) -> Settings:
    """Returns the first candidate unless another is clearly better. `known` caches each gain in log likelihood."""
    specs = [ModelSpec.of(settings, name) for settings in candidates]
    fresh = list(dict.fromkeys(spec for spec in specs if spec not in known))
    for spec, predicted in zip(fresh, warmup.predict_all(fresh, with_checksums=False), strict=True):
        quality = warmup.quality(predicted.pctr, spec.learning.target)
        # Pairs alone say nothing of the click rate. Platt's sigmoid will supply it.
        gain = quality.rig if spec.learning.learns_singles else quality.nrig
        assert gain is not None
        known[spec] = gain * quality.shown * entropy(quality.clicks / quality.shown)
    gains = [known[spec] for spec in specs]
    return candidates[int(np.argmax(gains)) if max(gains) > gains[0] + _LEAST_GAIN_NATS else 0]


def _search(warmup: History, settings: Settings, name: str, keys: Sequence[str]) -> Settings:
    start = _START | {"pseudo_window": min(_START["pseudo_window"], settings.join.pseudo_window)}
    settings = with_model(settings, name, **{key: start[key] for key in keys})
    known: dict[ModelSpec, float] = {}
    for _ in range(_MOST_ROUNDS):
        before = settings
        for key in keys:
            present = None
            while settings is not present:
                present = settings
                others = [with_model(present, name, **{key: value}) for value in _candidates(present, name, key)]
                settings = best_of(warmup, name, [present, *others], known)
        if settings is before:
            break
    rate = settings.models[name].learning_rate
    if "learning_rate" in keys and rate != _START["learning_rate"]:
        # A model that has just started wants a higher rate than it will over the run that follows.
        lower = max((value for value in _GRIDS["learning_rate"] if rate and value < rate), default=rate)
        settings = with_model(settings, name, learning_rate=lower)
    return settings


def _candidates(settings: Settings, name: str, key: str) -> Sequence[float]:
    grid = _GRIDS[key]
    if key == "learning_rate":
        index = int(np.searchsorted(grid, getattr(settings.models[name], key)))
        return grid[max(0, index - _REACH) : index + _REACH + 1]
    if key == "pseudo_window":
        return [*(window for window in grid if window < settings.join.pseudo_window), settings.join.pseudo_window]
    return grid


def _calibrate(warmup: History, settings: Settings, name: str) -> Settings:
    from pipeline.evaluation.tuning.platt import fit_platt

    model = settings.models[name]
    spec = ModelSpec.of(with_model(settings, name, platt_slope=1.0, platt_intercept=0.0), name)
    pctr, clicked = warmup.predict(spec).pctr[warmup.scored], warmup.labels(spec.learning.target)[warmup.scored]
    line = fit_platt(np.log(pctr) - np.log1p(-pctr), clicked, model.platt_slope, model.platt_intercept)
    fitted = {key: round(value, _PLATT_DIGITS) for key, value in zip(_PLATT, line, strict=True)}
    return with_model(settings, name, **{key: fitted[key] for key in _PLATT if getattr(model, key) is None})
