"""`pctr replay`: evaluates on history."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
import msgspec

from pipeline.cli.history_options import Source, read_history, with_history_options
from pipeline.cli.tables import describe_counts, describe_metrics
from pipeline.counts import summarise
from pipeline.settings import DEFAULT_MODEL, Settings


@click.command("replay")
@click.option("--instances", type=Path, metavar="FILE", help="Writes every instance, as JSON lines.")
@click.option("--predictions", type=Path, metavar="FILE", help="Writes each shown ad's prediction and label.")
@click.option("--json", "as_json", is_flag=True, help="Prints the summary as JSON.")
@with_history_options
def command(
    source: Source, instances: Path | None, predictions: Path | None, as_json: bool, settings: Settings
) -> None:
    """Learns from the events in FOLDER, or else in the topics, and says how well it predicted them.

    Each ad is predicted at its request's time, before anything later is learned. Nothing is written to Kafka.
    """
    from pipeline.adapters.files import replacing
    from pipeline.evaluation.exports import write_instances, write_predictions
    from pipeline.model.learner import Recipe

    source.require_apart(instances, predictions)
    recipe = Recipe.of(settings, DEFAULT_MODEL)
    with ExitStack() as stack:
        instances_out = instances and stack.enter_context(replacing(instances))
        predictions_out = predictions and stack.enter_context(replacing(predictions))
        history = stack.enter_context(
            read_history(source, settings, only=None if instances or predictions else [recipe])
        )
        pctr, checksum = history.predict(recipe)
        if instances_out:
            write_instances(history, instances_out)
        if predictions_out:
            write_predictions(history, DEFAULT_MODEL, pctr, recipe.learning.target, predictions_out)
    summary = summarise(history.counts, live=False) | {
        "warmup_ms": history.scored_from_ms - history.start_ms,
        "models": {DEFAULT_MODEL: msgspec.structs.asdict(history.quality(pctr)) | {"checksum": checksum}},
    }
    click.echo(json.dumps(summary) if as_json else _describe(summary))


def _describe(summary: dict[str, Any]) -> str:
    lines = [describe_counts(summary), ""]
    for name, model in summary["models"].items():
        lines += [
            f"Model {name}, on the {model['shown']:,} shown ads and {model['clicks']:,} clicks after the warm-up:",
            f"  {describe_metrics(model)}",
            f"  checksum {model['checksum']}",
        ]
    return "\n".join(lines)
