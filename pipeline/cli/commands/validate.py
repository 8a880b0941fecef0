"""`pctr validate` says what the pipeline would reject or fail to match, and why."""

import json
from pathlib import Path

import click

from pipeline.cli.options.common import TIME, NumberRange, with_kafka_settings
from pipeline.cli.output.progress import progress
from pipeline.config.settings import Settings
from pipeline.times import FOREVER, NEVER

_EXAMPLES = """\b
Examples:
  pctr validate events
  pctr validate --since 1d                  the last day of the topics
  pctr validate --sample-users 0.1 --json
  pctr validate events --set join.label_window=24h
"""


@click.command("validate", epilog=_EXAMPLES, short_help="Says what would be rejected or fail to match, and why.")
@click.argument("folder", type=Path, required=False)
@click.option("--since", type=TIME, default=NEVER, help="Leaves out events before this time.")
@click.option("--until", type=TIME, default=FOREVER, help="Leaves out events from this time on.")
@click.option(
    "--sample-users",
    type=NumberRange(0, 1, min_open=True),
    default=1.0,
    metavar="FRACTION",
    help="Uses only this fraction of the users. If user ids differ between topics, sampling hides that cause.",
)
@click.option("--json", "as_json", is_flag=True, help="Prints the result as JSON.")
@with_kafka_settings
def command(
    folder: Path | None, since: int, until: int, sample_users: float, as_json: bool, settings: Settings
) -> None:
    """Says which events in FOLDER the pipeline would reject or fail to match, and why.

    Without FOLDER, it reads the input topics, and writes nothing to Kafka. It shows the match rate, the click rate,
    delays and disorder. The exit status is 1 if an event is rejected or a problem is found, and otherwise 0.
    """
    from pipeline.cli.output.validation import describe_validation
    from pipeline.evaluation.validation.run import validate
    from pipeline.ingest.step import Selection

    result = validate(folder, Selection(since, until, sample_users), settings, progress)
    click.echo(json.dumps(result) if as_json else describe_validation(result, settings.join.max_disorder))
    if not result["ok"]:
        raise click.exceptions.Exit(1)
