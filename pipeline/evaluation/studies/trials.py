"""Runs variants of models on one history: what sweeps and ablations have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pipeline.config.settings import Settings
from pipeline.evaluation.comparison import judged
from pipeline.evaluation.history import History, PerAd
from pipeline.evaluation.tuning import search
from pipeline.model.learner import ModelSpec
from pipeline.model.metrics import Quality
from pipeline.native.kernels import Array

_AT_ONCE = 8
"""Each holds a prediction for every shown ad until it is scored."""


class Trial(NamedTuple):
    settings: Settings
    model: str


class TrialResult(NamedTuple):
    quality: Quality
    resampled_nrig: Array
    parameters: Mapping[str, float | str]


def run_trials(
    history: History, trials: Sequence[Trial], *, tune: bool, advance: Callable[[float], None]
) -> list[TrialResult]:
    """With `tune`, each is tuned afresh: a rate that suits one variant would be unfair to the next.

    Equal trials run once. `advance` is told of 1 for each trial.
    """
    distinct = [trial for index, trial in enumerate(trials) if trials.index(trial) == index]
    advance(len(trials) - len(distinct))
    outcomes = []
    for start in range(0, len(distinct), _AT_ONCE):
        batch = distinct[start : start + _AT_ONCE]
        if tune:
            batch = [Trial(search.tune(history, settings, [model]).settings, model) for settings, model in batch]
        predictions = history.predict_all([ModelSpec.of(*trial) for trial in batch], advance, with_checksums=False)
        outcomes += [_score(history, trial, each.answers) for trial, each in zip(batch, predictions, strict=True)]
    return [outcomes[distinct.index(trial)] for trial in trials]


def _score(history: History, trial: Trial, answers: PerAd) -> TrialResult:
    return TrialResult(*judged(history, ModelSpec.of(*trial).learning.target, answers), search.parameters_of(*trial))
