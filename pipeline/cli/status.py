"""`pctr status`: how the pipeline is doing."""

import json
from typing import Any

import click

from pipeline.cli.options import with_kafka_settings
from pipeline.cli.tables import describe_counts, describe_version, listed
from pipeline.settings import Settings
from pipeline.times import format_instant


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Prints it as JSON.")
@with_kafka_settings
def command(as_json: bool, settings: Settings) -> None:
    """Shows lag, the clock, what became of each event, and the newest model version. Needs only Kafka."""
    from pipeline.agents.status import read_status

    status = read_status(settings)
    click.echo(json.dumps(status) if as_json else _describe(status))


def _describe(status: dict[str, Any]) -> str:
    lag, clock_ms = status["lag"], status["clock"]["release_ms"]
    lines = [
        f"Lag: ingest {lag['ingest']:,} records, join {lag['join']:,} records, "
        f"train {lag['train']:,} instances, score {lag['score']:,} requests",
        f"Clock: {'not started' if clock_ms is None else format_instant(clock_ms)}",
        "",
        describe_counts(status),
        f"Predictions: {status['predictions']:,}",
        "",
        *([describe_version(manifest) for manifest in status["models"].values()] or ["No model version yet."]),
    ]
    if status["lost"]:
        lines += ["", f"DATA LOST: retention deleted records before they were read: {listed(status['lost'])}"]
    return "\n".join(lines)
