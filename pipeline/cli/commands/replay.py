"""`pctr replay`: evaluates on history."""

import json
from contextlib import ExitStack
from pathlib import Path

import click

from pipeline.cli.options.history import HistoryOptions, read_history, tune_models, with_history_options
from pipeline.cli.options.report import ReportOptions, with_method_options, with_replay_report_options
from pipeline.cli.output.comparison import describe_comparison
from pipeline.cli.output.progress import progress
from pipeline.cli.output.tables import describe_counts
from pipeline.config.settings import Settings
from pipeline.evaluation.model_selection import select_models
from pipeline.types.counts import summarise, under

_EXAMPLES = """\b
Examples:
  pctr replay events
  pctr replay events --method all --report report.html
  pctr replay --since 7d --sample-users 0.1 --json
  pctr replay events --instances ads.parquet --final-labels --no-pairs
  pctr replay events --instances train.vw --predictions predictions.parquet
"""


@click.command("replay", epilog=_EXAMPLES)
@with_method_options
@click.option(
    "--instances", type=Path, metavar="FILE", help="Writes every instance: .jsonl, or with features .parquet or .vw."
)
@click.option(
    "--final-labels", is_flag=True, help="In --instances, each shown ad once, with whether it was ever clicked."
)
@click.option("--no-pairs", is_flag=True, help="Leaves the pairs out of --instances.")
@click.option(
    "--predictions", type=Path, metavar="FILE", help="Writes a row for each shown ad and model: .jsonl or .parquet."
)
@click.option("--save-model", type=Path, metavar="FILE", help="Saves the first model, for `pctr model import`.")
@with_replay_report_options
@click.option("--json", "as_json", is_flag=True, help="Prints the summary as JSON.")
@with_history_options
def command(
    source: HistoryOptions,
    method: str | None,
    tune: bool,
    instances: Path | None,
    final_labels: bool,
    no_pairs: bool,
    predictions: Path | None,
    save_model: Path | None,
    report_options: ReportOptions,
    as_json: bool,
    settings: Settings,
) -> None:
    """Learns from the events in FOLDER, or else in the topics, and says how well each model predicted them.

    Each ad is predicted at its request's time, before anything later is learned. Nothing is written to Kafka.
    """
    from pipeline.evaluation.studies.study import studying
    from pipeline.evaluation.comparison import compare
    from pipeline.evaluation.exports.files import InstanceFile, PredictionFile
    from pipeline.evaluation.exports.rows import Wanted
    from pipeline.evaluation.saving import trained_on
    from pipeline.evaluation.tuning.search import open_settings
    from pipeline.model.learner import ModelSpec
    from pipeline.storage.atomic_file import replacing
    from pipeline.storage.model_file import model_parts
    from pipeline.types.raw_records import RawRecords

    source.require_apart(instances, predictions, save_model, report_options.report)
    if (final_labels or no_pairs) and not instances:
        raise click.UsageError("--final-labels and --no-pairs shape an export. Add --instances FILE.")
    instance_file = InstanceFile(instances, Wanted(final_labels, not no_pairs)) if instances else None
    prediction_file = PredictionFile(predictions) if predictions else None
    settings, names = select_models(settings, method)
    to_tune = [name for name in names if tune and open_settings(settings, name)]
    needs_instances = to_tune or instances or predictions or save_model or report_options.needs_instances
    only = None if needs_instances else [ModelSpec.of(settings, name) for name in names]
    with ExitStack() as stack:
        instances_out = instances and stack.enter_context(replacing(instances))
        predictions_out = predictions and stack.enter_context(replacing(predictions))
        model_out = save_model and stack.enter_context(replacing(save_model))
        study = stack.enter_context(studying(report_options, source, settings, names, tune))

        def see_requests(requests: RawRecords) -> None:
            study.see_requests(requests)
            if instance_file:
                instance_file.see_requests(requests)

        history = stack.enter_context(read_history(source, settings, see_requests, only))
        settings, tuned, _ = tune_models(history, settings, to_tune)
        with progress("Comparing", len(names)) as advance:
            comparison = compare(history, settings, names, tuned, advance)
        findings = study.run(history, comparison)
        if instance_file and instances_out:
            with progress("Writing instances", sum(under(history.counts, "instances").values())) as advance:
                instance_file.write(history, settings.slots[0], instances_out, advance)
        if prediction_file and predictions_out:
            prediction_file.write(history, comparison.rows[: len(names)], predictions_out)
        if model_out:
            with progress(f"Saving {names[0]}", history.size) as advance:
                model_out.writelines(model_parts(trained_on(history, settings, names[0], source.skipped, advance)))
    summary = summarise(history.counts, live=False) | {
        "warmup_ms": history.scored_from_ms - history.start_ms,
        "baseline": comparison.baseline,
        "unusable_pctrs": comparison.unusable_pctrs,
        "models": {row.name: row.summary() for row in comparison.rows},
    }
    if as_json:
        click.echo(json.dumps(summary | findings.summary()))
        return
    click.echo("\n\n".join([describe_counts(summary), describe_comparison(comparison), *findings.tables()]))
    if tuned:
        click.echo("\nFor the same weights live, write these settings to a config with `pctr tune --no-cuts`.")
