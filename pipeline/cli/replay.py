"""`pctr replay`: evaluates on history."""

import json
from contextlib import ExitStack
from pathlib import Path

import click

from pipeline.cli.comparison_table import describe_comparison
from pipeline.cli.history_options import Source, read_history, tune_models, with_history_options
from pipeline.cli.progress import progress
from pipeline.cli.tables import describe_counts
from pipeline.counts import summarise
from pipeline.evaluation.lineup import line_up
from pipeline.settings import Settings


@click.command("replay")
@click.option(
    "--method",
    metavar="A,B",
    help="What to compare: default, pointwise, pairwise, combined, pseudo, a configured model's name, or all. "
    "[default: the configured models]",
)
@click.option(
    "--tune/--no-tune",
    default=None,
    help="Chooses the published methods' unset settings on the warm-up. Without it, each model runs as it would live. "
    "[default: on with --method]",
)
@click.option("--instances", type=Path, metavar="FILE", help="Writes every instance, as JSON lines.")
@click.option("--predictions", type=Path, metavar="FILE", help="Writes a line for each shown ad and model.")
@click.option("--json", "as_json", is_flag=True, help="Prints the summary as JSON.")
@with_history_options
def command(
    source: Source,
    method: str | None,
    tune: bool | None,
    instances: Path | None,
    predictions: Path | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Learns from the events in FOLDER, or else in the topics, and says how well each model predicted them.

    Each ad is predicted at its request's time, before anything later is learned. Nothing is written to Kafka.
    """
    from pipeline.adapters.files import replacing
    from pipeline.evaluation.comparison import compare
    from pipeline.evaluation.exports import write_instances, write_predictions
    from pipeline.evaluation.tuning import open_settings
    from pipeline.model.learner import Recipe

    source.require_apart(instances, predictions)
    settings, names = line_up(settings, method)
    tune = method is not None if tune is None else tune
    to_tune = [name for name in names if tune and open_settings(settings, name)]
    only = None if to_tune or instances or predictions else [Recipe.of(settings, name) for name in names]
    with ExitStack() as stack:
        instances_out = instances and stack.enter_context(replacing(instances))
        predictions_out = predictions and stack.enter_context(replacing(predictions))
        history = stack.enter_context(read_history(source, settings, only=only))
        settings, tuned, _ = tune_models(history, settings, to_tune)
        with progress("Comparing", len(names)) as advance:
            comparison = compare(history, settings, names, tuned, advance)
        if instances_out:
            write_instances(history, instances_out)
        if predictions_out:
            for row in comparison.rows[: len(names)]:
                write_predictions(history, row.name, row.pctr, row.target, predictions_out)
    summary = summarise(history.counts, live=False) | {
        "warmup_ms": history.scored_from_ms - history.start_ms,
        "baseline": comparison.baseline,
        "unusable_pctrs": comparison.unusable_pctrs,
        "models": {row.name: row.summary() for row in comparison.rows},
    }
    if as_json:
        click.echo(json.dumps(summary))
        return
    click.echo(f"{describe_counts(summary)}\n\n{describe_comparison(comparison)}")
    if tuned:
        click.echo("\nTo run these live with the same weights, write their settings to a config with `pctr tune`.")
