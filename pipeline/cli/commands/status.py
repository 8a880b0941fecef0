"""`pctr status`: shows how the pipeline is doing."""

import json
from contextlib import closing
from operator import attrgetter
from typing import TYPE_CHECKING

import click
import msgspec

from pipeline.cli.options.common import with_kafka_settings
from pipeline.cli.output.tables import describe_counts, describe_version, listed_counts, metric_titles, table
from pipeline.config.settings import Settings
from pipeline.times import format_instant
from pipeline.wording import printable

if TYPE_CHECKING:
    from pipeline.ops.status_types import Health, KafkaStatus, MonitorStatus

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
    """Shows health, lag, the watermark, what became of each event, model versions and quality. Needs only Kafka."""
    from pipeline.ops.health import assess
    from pipeline.ops.status import KafkaStatusReader
    from pipeline.ops.status_types import StatusReport

    with closing(KafkaStatusReader(settings)) as reader:
        status = reader.read()
    report = assess(StatusReport(status.read_ms, status))
    click.echo(json.dumps(msgspec.to_builtins(report.json_fields())) if as_json else describe(status, report.health))
    if check and report.health.verdict != "healthy":
        raise click.exceptions.Exit(_UNHEALTHY)


def describe(status: KafkaStatus, health: Health) -> str:
    parts = _health(health), _progress(status), _events(status), _versions(status), *_quality(status.monitor)
    return "\n\n".join("\n".join(lines) for lines in parts)


def _health(health: Health) -> list[str]:
    lines = [_VERDICTS[health.verdict]]
    for finding in health.findings:
        lines += [f"  {finding.severity:<9}{printable(finding.summary)}", f"  {'':<9}{finding.next_step}"]
    return lines


def _progress(status: KafkaStatus) -> list[str]:
    lags = (f"{role} {lag:,} {_LAG_UNITS.get(role, 'records')}" for role, lag in status.lag.items())
    clock_ms = status.clock.release_ms
    return [f"Lag: {', '.join(lags)}", f"Watermark: {'not started' if clock_ms is None else format_instant(clock_ms)}"]


def _events(status: KafkaStatus) -> list[str]:
    lines = [describe_counts(msgspec.to_builtins(status)), f"Predictions: {status.predictions:,}"]
    lines += [f"Rejected {stream}: {listed_counts(reasons)}" for stream, reasons in status.rejected_reasons.items()]
    if status.lost:
        lines.append(f"DATA LOST: retention deleted records before they were read: {listed_counts(status.lost)}")
    return lines


def _versions(status: KafkaStatus) -> list[str]:
    lines = [describe_version(manifest) for manifest in status.models.values()] or ["No model version yet."]
    for model, manifest in status.models.items():
        if manifest.held and model not in status.pins:
            served = f"v{manifest.last_good.version}" if manifest.last_good else "the prior"
            lines.append(f"{printable(model)} v{manifest.version} is held, so scorers serve {served}")
    return lines + [f"{printable(model)} is pinned to v{version}" for model, version in status.pins.items()]


def _quality(monitor: MonitorStatus) -> list[list[str]]:
    titles, metrics_of, parts = [metric_titles()[name] for name in _METRICS], attrgetter(*_METRICS), []
    if any(model.shown for model in monitor.models.values()):
        models = ([name, model.shown, model.clicks, *metrics_of(model)] for name, model in monitor.models.items())
        parts.append([table([["model", "shown", "clicks", *titles], *models])])
    if monitor.arms:
        arms = ([name, arm.requests, arm.ctr, arm.rpmq, *metrics_of(arm.served)] for name, arm in monitor.arms.items())
        parts.append([table([["arm", "requests", "CTR", "RPMq", *titles], *arms])])
    if parts:
        parts[0].insert(0, f"Live predictions, over the last {monitor.span} of events:")
    return parts
