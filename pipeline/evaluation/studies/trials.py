"""Runs variants of models on one history, for sweeps and ablations."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline.config.settings import Settings
from pipeline.evaluation.comparison import quality_with_resamples
from pipeline.evaluation.history import History
from pipeline.evaluation.tuning import search
from pipeline.model.learner import ModelSpec
from pipeline.model.metrics import Quality
from pipeline.native.kernels import Array
from pipeline.system.progress import Advance

_AT_ONCE = 8
"""Each trial holds a prediction for every shown ad until it is scored."""


class Trial(NamedTuple):
    settings: Settings
    model: str


class TrialResult(NamedTuple):
    quality: Quality
    resampled_nrig: Array
    parameters: Mapping[str, float | str]


def run_trials(history: History, trials: Sequence[Trial], *, tune: bool, advance: Advance) -> list[TrialResult]:
    """With `tune`, each trial is tuned afresh, since a rate that suits one variant would be unfair to the next.

    Equal trials run once. `advance` is called with 1 for each trial.
    """
    distinct = [trial for index, trial in enumerate(trials) if trials.index(trial) == index]
    advance(len(trials) - len(distinct))
    outcomes = []
    for start in range(0, len(distinct), _AT_ONCE):
        batch = distinct[start : start + _AT_ONCE]
        if tune:
            batch = [Trial(search.tune(history, settings, [model]).settings, model) for settings, model in batch]
        specs = [ModelSpec.of(*trial) for trial in batch]
        results = history.predict_all(specs, advance, with_checksums=False)
        for trial, spec, predicted in zip(batch, specs, results, strict=True):
            scores = quality_with_resamples(history, spec.learning.target, predicted.predictions)
            outcomes.append(TrialResult(*scores, search.parameters_of(*trial)))
    return [outcomes[distinct.index(trial)] for trial in trials]
