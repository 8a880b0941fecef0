"""Runs the sweeps and ablations that were asked for, and renders the report."""

import difflib
import os
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.evaluation.comparison import Comparison
from pipeline.evaluation.event_sources import read_history
from pipeline.evaluation.history import History
from pipeline.evaluation.names import Names
from pipeline.evaluation.options import HistoryOptions, Observer, ReportOptions
from pipeline.evaluation.report.verdict import FEWEST_CLICKS, subject_of
from pipeline.evaluation.studies.ablations import (
    Ablation,
    Removal,
    ablate,
    count_trials,
    field_removals,
    group_removals,
)
from pipeline.evaluation.studies.sweeps import Sweep, Variation, sweep, usual_variations
from pipeline.evaluation.studies.variations import parse_variation
from pipeline.features.field_names import full_name
from pipeline.types.raw_records import RawRecords

MOST_ADS_UNASKED = 200_000
"""Up to this many shown ads, the usual sweeps and ablations cost seconds rather than minutes."""


class StudyResults(NamedTuple):
    sweeps: list[Sweep]
    ablations: list[Ablation]

    def summary(self) -> dict[str, Any]:
        return {name: msgspec.to_builtins(found) for name, found in self._asdict().items() if found}


class Study:
    """Pass `see_requests` to `read_history`, and then `run` the study on that history."""

    def __init__(
        self,
        options: ReportOptions,
        source: HistoryOptions,
        settings: Settings,
        models: Sequence[str],
        tune: bool,
        observer: Observer,
    ) -> None:
        """`settings` are those from before tuning, since each trial is tuned afresh."""
        self._options, self._source, self._observer = options, source, observer
        self._settings, self._models, self._tune = settings, models, tune
        self._variations = [parse_variation(text, settings, models) for text in options.sweeps]
        if options.usual_sweeps:
            self._variations = self._usual_variations(models)
            if not self._variations:
                raise PctrError(f"No pairs are learned by {', '.join(models)}. Name a setting with --vary NAME=A,B.")
        self._fields = list(dict.fromkeys(map(full_name, options.ablate_fields)))
        self._names = Names(["advertiser_id", *options.slices] if options.report else [])

    def see_requests(self, requests: RawRecords) -> None:
        if self._options.report or self._fields:
            self._names.see(requests)

    def run(self, history: History) -> StudyResults:
        """Runs the sweeps and ablations that were asked for explicitly."""
        present = list(dict.fromkeys([*self._names.seen.values(), "position"]))
        for field in *self._fields, *map(full_name, self._options.slices):
            _require_present(field, present)
        fields = field_removals(self._fields, present)
        return StudyResults(
            [self._sweep(history, self._models, variation) for variation in self._variations],
            [
                self._ablate(history, model, removals)
                for model in self._models
                if (removals := [*(self._groups(model) if self._options.ablate_groups else ()), *fields])
            ],
        )

    def report(self, history: History, comparison: Comparison, findings: StudyResults) -> str:
        """Returns the report, as an HTML page."""
        from pipeline.evaluation.report.page import Contents, render

        if self._options.fill_report:
            findings = self._filled(findings, history, comparison)
        title, slices = _title(self._source), self._options.slices
        return render(Contents(title, self._settings, history, comparison, self._names, slices, *findings))

    def _filled(self, asked: StudyResults, history: History, comparison: Comparison) -> StudyResults:
        """Adds the usual studies for the report's main model. Tuning the others at every value would take minutes."""
        subject = subject_of(comparison)
        if history.size > MOST_ADS_UNASKED or subject.quality.clicks < FEWEST_CLICKS:
            return asked
        models = [subject.name]
        return StudyResults(
            asked.sweeps or [self._sweep(history, models, variation) for variation in self._usual_variations(models)],
            asked.ablations or [self._ablate(history, subject.name, self._groups(subject.name))],
        )

    def _usual_variations(self, models: Sequence[str]) -> list[Variation]:
        return [each for each in usual_variations(self._settings) if each.models_among(self._settings, models)]

    def _groups(self, model: str) -> list[Removal]:
        return group_removals(self._settings.models[model])

    def _sweep(self, history: History, models: Sequence[str], variation: Variation) -> Sweep:
        rejoin = partial(read_history, self._source, observer=self._observer)
        with self._observer.progress(f"Sweeping {variation.setting}", len(variation.values) * len(models)) as advance:
            return sweep(history, self._settings, models, variation, tune=self._tune, rejoin=rejoin, advance=advance)

    def _ablate(self, history: History, model: str, removals: Sequence[Removal]) -> Ablation:
        with self._observer.progress(f"Ablating {model}", count_trials(removals)) as advance:
            return ablate(history, self._settings, model, removals, tune=self._tune, advance=advance)


def _require_present(field: str, present: Sequence[str]) -> None:
    if field not in present:
        nearest = difflib.get_close_matches(field, present, 1, 0)[0]
        raise PctrError(f"No request has the field {field!r}. Did you mean {nearest!r}?")


def _title(source: HistoryOptions) -> str:
    """Names the folder without its path, which is of no use to whoever is sent the report."""
    title = os.fsencode(source.folder.resolve().name).decode(errors="replace") if source.folder else "Kafka topics"
    return title if source.share_of_users == 1 else f"{title}, {100 * source.share_of_users:g}% of users"
