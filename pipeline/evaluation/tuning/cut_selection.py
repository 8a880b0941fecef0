"""Gives each model the trees' cuts, if they help it on the warm-up."""

from collections.abc import Sequence
from functools import cache

from pipeline.config.settings import Settings
from pipeline.config.targets import target_tag
from pipeline.evaluation.history import History
from pipeline.evaluation.names import Names
from pipeline.evaluation.tuning.cuts import fit_cuts
from pipeline.evaluation.tuning.search import best_of, can_tune, with_model
from pipeline.features.settings import FeatureSettings

Cuts = dict[str, tuple[float, ...]]


def helpful_cuts(history: History, settings: Settings, models: Sequence[str], names: Names) -> dict[str, Cuts]:
    """Returns all the cuts of each model that gains. It skips fields that the user cuts, drops or marks as ids."""
    warmup, helpful = history.warmup(), {}
    fitted = cache(lambda target: fit_cuts(warmup, names, target))
    for name in models:
        if not can_tune(warmup, settings, name):
            continue
        model, features = settings.models[name], FeatureSettings.of(settings, name)
        decided = {*dict(features.cuts), *features.drop, *features.ids}
        if new := {field: at for field, at in fitted(target_tag(settings, name)).items() if field not in decided}:
            with_cuts = with_model(settings, name, cuts=model.cuts | new)
            if best_of(warmup, name, [settings, with_cuts], {}) is with_cuts:
                helpful[name] = model.cuts | new
    return helpful
