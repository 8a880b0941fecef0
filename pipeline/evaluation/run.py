"""Runs a whole replay: it reads and joins the events, tunes and compares the models, and writes what was asked for.

`pctr replay`, `pctr sweep`, `pctr ablate` and `pipeline.replay` all call `evaluate`.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from pipeline.config.settings import Settings
from pipeline.evaluation.comparison import Comparison, compare
from pipeline.evaluation.event_sources import read_history
from pipeline.evaluation.exports.files import InstanceFile, PredictionFile
from pipeline.evaluation.exports.rows import ExportOptions
from pipeline.evaluation.history import History
from pipeline.evaluation.model_selection import select_models
from pipeline.evaluation.options import HistoryOptions, Observer, Outputs, ReportOptions
from pipeline.evaluation.saving import trained_on
from pipeline.evaluation.studies.study import Study, StudyResults
from pipeline.evaluation.tuning import search
from pipeline.model.learner import ModelSpec
from pipeline.storage.atomic_file import replacing
from pipeline.storage.model_file import model_parts
from pipeline.types.counts import summarise, under


class Evaluation(NamedTuple):
    summary: dict[str, Any]
    """The counts and each model's figures, as `pctr replay --json` prints them."""
    comparison: Comparison
    findings: StudyResults


def evaluate(
    source: HistoryOptions,
    settings: Settings,
    method: str | None,
    tune: bool | None,
    observer: Observer,
    outputs: Outputs = Outputs(),  # noqa: B008 (it is immutable)
    studies: ReportOptions = ReportOptions(),  # noqa: B008
    *,
    only_studies: bool = False,
) -> Evaluation:
    """By default it tunes only if a method is named. With `only_studies`, it compares the models only for a report."""
    files = outputs.instances, outputs.predictions, outputs.model, studies.report
    source.require_apart(*files)
    wanted = ExportOptions(outputs.final_labels, outputs.pairs)
    instances = InstanceFile(outputs.instances, wanted) if outputs.instances else None
    predictions = PredictionFile(outputs.predictions) if outputs.predictions else None
    settings, names = select_models(settings, method)
    tune = method is not None if tune is None else tune
    to_tune = [name for name in names if tune and search.open_settings(settings, name)]
    needs_instances = to_tune or any(files) or studies.needs_instances
    only = None if needs_instances else [ModelSpec.of(settings, name) for name in names]
    with ExitStack() as stack:
        # The outputs are opened and the studies parsed first, so that a mistake costs no pass over the log.
        instances_out, predictions_out, model_out, report_out = (
            stack.enter_context(replacing(file)) if file else None for file in files
        )
        study = Study(studies, source, settings, names, tune, observer)
        readers = [study.see_requests, *([instances.see_requests] if instances else [])]
        history = stack.enter_context(read_history(source, settings, observer, *readers, only=only))
        settings, tuned, _ = tune_models(history, settings, to_tune, observer)
        comparison = Comparison([], names[0], None, 0)
        if report_out or not only_studies:
            with observer.progress("Comparing", len(names)) as advance:
                comparison = compare(history, settings, names, tuned, advance)
        findings = study.run(history)
        if report_out:
            report_out.write(study.report(history, comparison, findings).encode())
            observer.say(f"Report: {studies.report}")
        if instances and instances_out:
            with observer.progress("Writing instances", sum(under(history.counts, "instances").values())) as advance:
                instances.write(history, settings.slots[0], instances_out, advance)
        if predictions and predictions_out:
            predictions.write(history, comparison.rows[: len(names)], predictions_out)
        if model_out:
            with observer.progress(f"Saving {names[0]}", history.size) as advance:
                model_out.writelines(model_parts(trained_on(history, settings, names[0], source.skipped, advance)))
    summary = summarise(history.counts, live=False) | {
        "warmup_ms": history.scored_from_ms - history.start_ms,
        "baseline": comparison.baseline,
        "unusable_pctrs": comparison.unusable_pctrs,
        "models": {row.name: row.summary() for row in comparison.rows},
    }
    return Evaluation(summary, comparison, findings)


def tune_models(history: History, settings: Settings, names: Sequence[str], observer: Observer) -> search.Tuning:
    """Tunes the models with a progress bar, and warns of any whose warm-up has too few clicks."""
    with observer.progress("Tuning", len(names)) as advance:
        tuning = search.tune(history, settings, names, advance)
    if tuning.untuned:
        observer.say(
            f"Not tuned: {', '.join(tuning.untuned)}. The scored part of the warm-up needs {search.FEWEST_CLICKS} "
            "clicks and an unclicked ad, so the defaults are used. A longer --warmup may help."
        )
    return tuning
