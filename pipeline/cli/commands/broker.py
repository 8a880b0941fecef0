"""`pctr broker`: runs a local Apache Kafka, in the foreground."""

from contextlib import suppress
from pathlib import Path

import click

from pipeline.cli.options.common import with_settings
from pipeline.config.settings import Settings

_EXAMPLES = """\b
Examples:
  pctr broker
  pctr broker --data-dir scratch --port 0      on a free port
"""


@click.command("broker", epilog=_EXAMPLES)
@click.option(
    "--data-dir", type=Path, default="pctr-kafka", show_default=True, metavar="FOLDER", help="Where topics are kept."
)
@click.option("--port", type=click.IntRange(0, 65535), default=9092, show_default=True, help="0 takes a free one.")
@with_settings
def command(settings: Settings, data_dir: Path, port: int) -> None:
    """Runs a local Apache Kafka on 127.0.0.1, until Ctrl-C.

    It needs Java 25 or later, and fetches Kafka the first time. It prints its address once it answers.
    """
    from pipeline.kafka.local_broker import LocalBroker

    with suppress(KeyboardInterrupt), LocalBroker(data_dir, port) as broker:
        click.echo(f"Kafka is ready, with its topics in {data_dir}. Ctrl-C stops it.", err=True)
        click.echo(broker.address)
        broker.wait()
