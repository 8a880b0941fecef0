"""Runs the sweeps and ablations that a command was asked for, and writes its report."""

import difflib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import IO, Any, NamedTuple

import click
import msgspec

from pipeline.cli.options.history import HistoryOptions, read_history, tune_models
from pipeline.cli.options.report import ReportOptions
from pipeline.evaluation.studies.variations import parse_variation
from pipeline.cli.output.progress import progress
from pipeline.cli.output.studies import describe_ablation, describe_sweep
from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.evaluation.comparison import Comparison, compare
from pipeline.evaluation.history import History
from pipeline.evaluation.model_selection import select_models
from pipeline.evaluation.names import Names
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
from pipeline.features.field_names import full_name
from pipeline.storage.atomic_file import replacing
from pipeline.types.raw_records import RawRecords

MOST_ADS_UNASKED = 200_000
"""Up to this many shown ads, the usual sweeps and ablations cost seconds rather than minutes."""


class Findings(NamedTuple):
    sweeps: list[Sweep]
    ablations: list[Ablation]

    def summary(self) -> dict[str, Any]:
        return {name: msgspec.to_builtins(found) for name, found in self._asdict().items() if found}

    def tables(self) -> list[str]:
        return [*map(describe_sweep, self.sweeps), *map(describe_ablation, self.ablations)]


class Study:
    """Make one with `studying`, give `see_requests` to `read_history`, and `run` it on that history."""

    def __init__(
        self,
        report_options: ReportOptions,
        source: HistoryOptions,
        settings: Settings,
        models: Sequence[str],
        tune: bool,
        out: IO[bytes] | None,
    ) -> None:
        self._report_options, self._source, self._out = report_options, source, out
        self._settings, self._models, self._tune = settings, models, tune
        self._variations = [parse_variation(text, settings, models) for text in report_options.sweeps]
        if report_options.usual_sweeps:
            self._variations = self._usual_variations(models)
            if not self._variations:
                raise PctrError(f"No pairs are learned by {', '.join(models)}. Name a setting with --vary NAME=A,B.")
        self._fields = list(dict.fromkeys(map(full_name, report_options.ablate_fields)))
        self._names = Names(["advertiser_id", *report_options.slices] if out else [])

    def see_requests(self, requests: RawRecords) -> None:
        if self._out or self._fields:
            self._names.see(requests)

    def run(self, history: History, comparison: Comparison | None) -> Findings:
        """Gives what was asked for by name. A report needs the comparison."""
        present = list(dict.fromkeys([*self._names.seen.values(), "position"]))
        for field in *self._fields, *map(full_name, self._report_options.slices):
            _require_present(field, present)
        fields = field_removals(self._fields, present)
        findings = Findings(
            [self._sweep(history, self._models, variation) for variation in self._variations],
            [
                self._ablate(history, model, removals)
                for model in self._models
                if (removals := [*(self._groups(model) if self._report_options.ablate_groups else ()), *fields])
            ],
        )
        if self._out and comparison:
            from pipeline.evaluation.report.page import Contents, render

            shown = self._filled(findings, history, comparison) if self._report_options.fill_report else findings
            contents = Contents(
                _title(self._source),
                self._settings,
                history,
                comparison,
                self._names,
                self._report_options.slices,
                *shown,
            )
            self._out.write(render(contents).encode())
            click.echo(f"Report: {click.format_filename(str(self._report_options.report))}", err=True)
        return findings

    def _filled(self, asked: Findings, history: History, comparison: Comparison) -> Findings:
        """Only for the model that the report is about, since tuning the others at every value would take minutes."""
        subject = subject_of(comparison)
        if history.size > MOST_ADS_UNASKED or subject.quality.clicks < FEWEST_CLICKS:
            return asked
        models = [subject.name]
        return Findings(
            asked.sweeps or [self._sweep(history, models, variation) for variation in self._usual_variations(models)],
            asked.ablations or [self._ablate(history, subject.name, self._groups(subject.name))],
        )

    def _usual_variations(self, models: Sequence[str]) -> list[Variation]:
        return [each for each in usual_variations(self._settings) if each.models_among(self._settings, models)]

    def _groups(self, model: str) -> list[Removal]:
        return group_removals(self._settings.models[model])

    def _sweep(self, history: History, models: Sequence[str], variation: Variation) -> Sweep:
        rejoin = partial(read_history, self._source)
        with progress(f"Sweeping {variation.setting}", len(variation.values) * len(models)) as advance:
            return sweep(history, self._settings, models, variation, tune=self._tune, rejoin=rejoin, advance=advance)

    def _ablate(self, history: History, model: str, removals: Sequence[Removal]) -> Ablation:
        with progress(f"Ablating {model}", count_trials(removals)) as advance:
            return ablate(history, self._settings, model, removals, tune=self._tune, advance=advance)


@contextmanager
def studying(
    report_options: ReportOptions, source: HistoryOptions, settings: Settings, models: Sequence[str], tune: bool
) -> Iterator[Study]:
    """`settings` are those from before tuning. A bad option, or a report that cannot be written, fails at once."""
    source.require_apart(report_options.report)
    with replacing(report_options.report) if report_options.report else nullcontext() as out:
        yield Study(report_options, source, settings, models, tune, out)


def run_and_print(
    report_options: ReportOptions,
    source: HistoryOptions,
    settings: Settings,
    method: str | None,
    *,
    tune: bool,
    as_json: bool,
) -> None:
    """All that `pctr sweep` and `pctr ablate` do."""
    settings, models = select_models(settings, method)
    with (
        studying(report_options, source, settings, models, tune) as study,
        read_history(source, settings, study.see_requests) as history,
    ):
        # Also without a report, for its warning that the warm-up is too thin.
        tuning, comparison = tune_models(history, settings, models if tune else []), None
        if report_options.report:
            with progress("Comparing", len(models)) as advance:
                comparison = compare(history, tuning.settings, models, tuning.tuned, advance)
        findings = study.run(history, comparison)
    click.echo(json.dumps(findings.summary()) if as_json else "\n\n".join(findings.tables()))


def _require_present(field: str, present: Sequence[str]) -> None:
    if field not in present:
        nearest = difflib.get_close_matches(field, present, 1, 0)[0]
        raise PctrError(f"No request has the field {field!r}. Did you mean {nearest!r}?")


def _title(source: HistoryOptions) -> str:
    """Without the folder's path, which is of no use to whoever is sent the report."""
    title = click.format_filename(source.folder.resolve().name) if source.folder else "Kafka topics"
    return title if source.share_of_users == 1 else f"{title}, {100 * source.share_of_users:g}% of users"
