"""`pctr topics`: makes the topics that are missing, and says what is wrong with those that exist."""

import click

from pipeline.cli.options.common import with_kafka_settings
from pipeline.config.settings import Settings
from pipeline.wording import counted

_EXAMPLES = """\b
Examples:
  pctr topics create
  pctr topics check
"""
_CREATE_EXAMPLES = """\b
Examples:
  pctr topics create
  pctr topics create --partitions 12 --bootstrap-servers kafka:9092
"""
_CHECK_EXAMPLES = """\b
Examples:
  pctr topics check
  pctr topics check --prefix staging.
"""


@click.group("topics", epilog=_EXAMPLES)
def command() -> None:
    """Makes and checks the Kafka topics."""


@command.command(epilog=_CREATE_EXAMPLES)
@click.option(
    "--partitions",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Partitions for each new topic that is split. At most this many workers share the join. [default: 4]",
)
@with_kafka_settings
def create(settings: Settings, partitions: int | None) -> None:
    """Makes the topics that are missing, and changes none that exist."""
    from pipeline.kafka.clients import Cluster
    from pipeline.kafka.topics import TopicNames, create_topics

    made = create_topics(settings, partitions)
    by_user = TopicNames.of(settings).by_user
    counts = Cluster(settings).partition_counts([*made, by_user])
    for name in made:
        click.echo(f"Created {name} with {counted(counts[name], 'partition')}.")
    if partitions not in (None, counts[by_user]):
        click.echo(
            f"--partitions changes no topic that exists: the join stays at {counts[by_user]}. "
            "To rescale, use a new --prefix.",
            err=True,
        )
    _report(settings)


@command.command(epilog=_CHECK_EXAMPLES)
@with_kafka_settings
def check(settings: Settings) -> None:
    """Says what is wrong with the topics. Fails if workers would refuse to start."""
    _report(settings)


def _report(settings: Settings) -> None:
    from pipeline.kafka.topics import check_topics

    problems = check_topics(settings)
    for problem in problems:
        click.echo(f"{'error' if problem.fatal else 'advice'}: {problem.message}")
    if any(problem.fatal for problem in problems):
        raise click.exceptions.Exit(1)
    click.echo("The topics are ready.")
