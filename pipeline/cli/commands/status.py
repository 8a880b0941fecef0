"""`pctr status`: how the pipeline is doing."""

import json
from typing import Any

import click

from pipeline.cli.options.common import with_kafka_settings
from pipeline.cli.output.tables import describe_counts, describe_version, listed, metric_titles, table
from pipeline.config.settings import Settings
from pipeline.times import format_instant
from pipeline.wording import printable

_VERDICTS = {"healthy": "Healthy.", "warning": "Needs attention.", "critical": "UNHEALTHY."}
_LAG_UNITS = {"train": "instances", "score": "requests"}
_METRICS = ("nrig", "auc", "calibration")
_UNHEALTHY = 3
_EXAMPLES = """\b
Examples:
  pctr status
  pctr status --json | jq .health
  pctr status --check > /dev/null || echo "Look at the dashboard."
"""


@click.command("status", epilog=_EXAMPLES)
@click.option("--json", "as_json", is_flag=True, help="Prints it as JSON.")
@click.option("--check", is_flag=True, help=f"Exits with status {_UNHEALTHY} unless the pipeline is healthy.")
@with_kafka_settings
def command(as_json: bool, check: bool, settings: Settings) -> None:
    """Shows health, lag, the clock, what became of each event, model versions and quality. Needs only Kafka."""
    from pipeline.ops.full_status import read_full_status

    status = read_full_status(settings)
    click.echo(json.dumps(status) if as_json else describe(status))
    if check and status["health"]["verdict"] != "healthy":
        raise click.exceptions.Exit(_UNHEALTHY)


def describe(status: dict[str, Any]) -> str:
    parts = _health(status["health"]), _progress(status), _events(status), _versions(status), *_quality(status)
    return "\n\n".join("\n".join(lines) for lines in parts)


def _health(health: dict[str, Any]) -> list[str]:
    lines = [_VERDICTS[health["verdict"]]]
    for finding in health["findings"]:
        lines += [f"  {finding['severity']:<9}{printable(finding['summary'])}", f"  {'':<9}{finding['next_step']}"]
    return lines


def _progress(status: dict[str, Any]) -> list[str]:
    lags = (f"{role} {lag:,} {_LAG_UNITS.get(role, 'records')}" for role, lag in status["lag"].items())
    clock_ms = status["clock"]["release_ms"]
    return [f"Lag: {', '.join(lags)}", f"Clock: {'not started' if clock_ms is None else format_instant(clock_ms)}"]


def _events(status: dict[str, Any]) -> list[str]:
    lines = [describe_counts(status), f"Predictions: {status['predictions']:,}"]
    lines += [f"Rejected {stream}: {listed(reasons)}" for stream, reasons in status["rejected_reasons"].items()]
    if status["lost"]:
        lines.append(f"DATA LOST: retention deleted records before they were read: {listed(status['lost'])}")
    return lines


def _versions(status: dict[str, Any]) -> list[str]:
    lines = [describe_version(manifest) for manifest in status["models"].values()] or ["No model version yet."]
    for model, manifest in status["models"].items():
        if manifest["held"] and model not in status["pins"]:
            served = f"v{manifest['last_good']['version']}" if manifest["last_good"] else "the prior"
            lines.append(f"{printable(model)} v{manifest['version']} is held, so scorers serve {served}")
    return lines + [f"{printable(model)} is pinned to v{version}" for model, version in status["pins"].items()]


def _quality(status: dict[str, Any]) -> list[list[str]]:
    monitor, titles, parts = status["monitor"], [metric_titles()[name] for name in _METRICS], []
    models = [[name, of["shown"], of["clicks"], *map(of.get, _METRICS)] for name, of in monitor["models"].items()]
    if any(row[1] for row in models):
        parts.append([table([["model", "shown", "clicks", *titles], *models])])
    arms = [
        [name, of["requests"], of["ctr"], of["rpmq"], *map(of["served"].get, _METRICS)]
        for name, of in monitor["arms"].items()
    ]
    if arms:
        parts.append([table([["arm", "requests", "CTR", "RPMq", *titles], *arms])])
    if parts:
        parts[0].insert(0, f"What was served, over the last {monitor['span']} of events:")
    return parts
