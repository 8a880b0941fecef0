"""Decides whether the pipeline is healthy, and if it is not, why and what to do.

These are the only health rules, and a check looks at nothing but the status. To add one, write a decorated function
here. `pctr status` and the dashboard then show its findings, /metrics has its result as `pctr_health{check="NAME"}`,
and the alerts PctrUnhealthy and PctrNeedsAttention fire on that.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.config.settings import DEFAULT_MODEL
from pipeline.ops.status_types import (
    SEVERITIES,
    Health,
    HealthFinding,
    KafkaStatus,
    LiveEventCounts,
    ProcessStatus,
    StatusReport,
)
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Duration, format_instant
from pipeline.training.versions import Manifest

_STOPPED_AFTER_MS = _STALE_AFTER_MS = MINUTE_MS
_LONGEST_IDLE_PERIOD_MS = 10 * MINUTE_MS
_VERSIONS_IN_FLIGHT = 10
_FEWEST_FAULTS = 10
_MOST_REJECTED, _MOST_LATE = 0.01, 0.05
_CALIBRATION_FACTOR, _CALIBRATION_SIGMAS = 1.5, 4
_FEWEST_UNSHOWN_REQUESTS = 1000
_BACKLOG_RECORDS = 10_000
_LEARNING_ROLES = ("ingest", "join", "train")


type _Rule[S] = Callable[[S], Iterable[HealthFinding]]


class Check(NamedTuple):
    meaning: str
    """What a finding of this check means, for the manual."""
    findings: _Rule[StatusReport]


CHECKS: dict[str, Check] = {}


def assess(report: StatusReport) -> StatusReport:
    """Returns the report with its health filled in."""
    found = (replace(finding, check=name) for name, check in CHECKS.items() for finding in check.findings(report))
    findings = tuple(sorted(found, key=lambda finding: SEVERITIES.index(finding.severity)))
    worst = findings[0].severity if findings else "notice"
    health = Health(worst if worst != "notice" else "healthy" if report.kafka else "unknown", findings)
    return replace(report, health=health)


def _check(name: str, meaning: str) -> Callable[[_Rule[StatusReport]], None]:
    return lambda rule: CHECKS.update({name: Check(meaning, rule)})


def _kafka_check(name: str, meaning: str) -> Callable[[_Rule[KafkaStatus]], None]:
    """Adds a check that finds nothing until Kafka has been read."""
    return lambda rule: _check(name, meaning)(lambda report: rule(report.kafka) if report.kafka else ())


@_check("kafka", "This worker cannot read Kafka.")
def _kafka(report: StatusReport) -> Iterator[HealthFinding]:
    if not report.kafka_error:
        return
    summary = "Kafka cannot be read, so the model may have stopped learning."
    if (served := report.serving.get(DEFAULT_MODEL)) and served.version:
        age = _rounded(served.stale_ms)
        summary = f"Kafka cannot be read. This scorer still serves version {served.version}, which is {age} old."
    yield HealthFinding("critical", summary, report.kafka_error)


@_check("stale_model", "This scorer has not loaded a newer version that is neither held nor pinned.")
def _stale_model(report: StatusReport) -> Iterator[HealthFinding]:
    for model, served in report.serving.items():
        behind = served.newest - served.version
        if behind <= 0 or served.held or served.pinned is not None or report.kafka_error:
            continue
        # After an idle period the served version is old for the moment that it takes to load the next.
        has_had_time = report.now_ms - (served.newest_published_ms or 0) > _STALE_AFTER_MS
        if has_had_time or (behind > _VERSIONS_IN_FLIGHT and served.stale_ms > _STALE_AFTER_MS):
            yield HealthFinding(
                "critical" if model == DEFAULT_MODEL else "warning",
                f"This scorer serves version {served.version} of {model}, which is {_rounded(served.stale_ms)} "
                f"old. The newest is {served.newest}.",
                "Its log says why it cannot load that. If the weights are damaged, restart the trainer: "
                "it then publishes them whole.",
                model,
            )


def _is_stopped(process: ProcessStatus, status: KafkaStatus) -> bool:
    is_silent = process.committed_ms is None or status.read_ms - process.committed_ms > _STOPPED_AFTER_MS
    return bool(process.is_gone or (process.wait_ms and is_silent))


@_kafka_check("stopped", "A role has input to read, and no worker is processing it.")
def _stopped(status: KafkaStatus) -> Iterator[HealthFinding]:
    for name, process in status.processes.items():
        if _is_stopped(process, status):
            what = "has never run" if process.committed_ms is None else "has stopped"
            wait = f"has waited over {_rounded(process.wait_ms)}" if process.wait_ms else "is waiting"
            harm = " The model is going stale." if name.partition(".")[0] in _LEARNING_ROLES else ""
            yield HealthFinding(
                "critical" if name in _LEARNING_ROLES else "warning",
                f"The {name} role {what}, and its input {wait}.{harm}",
                f"Look at its worker's log, or start one: `pctr run {name.partition('.')[0]}`.",
                name,
            )


@_kafka_check("data_lost", "Records were deleted or truncated before they were read.")
def _data_lost(status: KafkaStatus) -> Iterator[HealthFinding]:
    if lost := status.lost:
        is_new = status.recent.lost > 0
        yield HealthFinding(
            "critical" if is_new else "notice",
            f"{'Data has been lost' if is_new else 'Data was lost earlier'}: retention deleted "
            f"{sum(lost.values()):,} records before they were read, from {', '.join(lost)}.",
            "Raise `retention.ms` on those topics. If the events are kept elsewhere, send them again.",
        )
    if resets := status.resets:
        is_new = status.recent.resets > 0
        yield HealthFinding(
            "critical" if is_new else "notice",
            f"Kafka {'has lost' if is_new else 'earlier lost'} records of {', '.join(resets)}: a partition was "
            "truncated, or its topic was made again. Any that had not been read are gone.",
            "Reading has gone on, and the role's log has the offsets. If the events are kept elsewhere, send them "
            "again. `pctr topics check` finds settings that allow truncation.",
        )


@_kafka_check("behind", "The join waits for a stream that has fallen behind the others.")
def _behind(status: KafkaStatus) -> Iterator[HealthFinding]:
    # In a backlog, ingest may take one topic before another.
    for stream, since_ms in {} if status.lag["ingest"] > _BACKLOG_RECORDS else status.behind.items():
        if stream == "engagements" and DEFAULT_MODEL in _outages(status):
            continue
        what = "have not begun" if since_ms is None else f"have got only to {format_instant(since_ms)}"
        yield HealthFinding(
            "warning",
            f"The {stream}, or some of their partitions, {what}, while other events go on. Learning waits for them, "
            "and scorers serve the last version.",
            "If they are loaded or uploaded later, wait. Otherwise check whatever logs them.",
            stream,
        )


@_kafka_check("clicks_stopped", "Engagements have stopped while impressions go on.")
def _clicks_stopped(status: KafkaStatus) -> Iterator[HealthFinding]:
    if outages := _outages(status):
        # The other models may have targets of their own.
        which = "Engagements" if DEFAULT_MODEL in outages else f"The engagements that train {', '.join(outages)}"
        yield HealthFinding(
            "critical" if DEFAULT_MODEL in outages else "warning",
            f"{which} stopped at {format_instant(min(outages.values()))}, while impressions go on.",
            "Check the click logger. Once clicks are back, learning goes on by itself.",
        )


def _outages(status: KafkaStatus) -> dict[str, int]:
    """Returns when each model's outage of clicks began. One that is being retrained meets only outages of the past."""
    outages = {
        model: int(since_ms)
        for model, manifest in _in_training(status).items()
        if (since_ms := manifest.guard_state.get("outage_since_ms")) and model not in status.retraining
    }
    # While the join waits for them, no trainer sees that they have stopped.
    if (since_ms := status.behind.get("engagements")) and not status.recent.events["engagements"].read:
        outages.setdefault(DEFAULT_MODEL, since_ms)
    return outages


def _in_training(status: KafkaStatus) -> dict[str, Manifest]:
    """Returns the newest versions, except of models that were taken out of the settings, whose holds never end."""
    since_ms = max((manifest.published_ms for manifest in status.models.values()), default=0) - _LONGEST_IDLE_PERIOD_MS
    return {
        model: manifest
        for model, manifest in status.models.items()
        if model == DEFAULT_MODEL or f"train.{model}" in status.processes or manifest.published_ms > since_ms
    }


@_kafka_check("impressions_stopped", "Impressions have stopped while requests go on.")
def _impressions_stopped(status: KafkaStatus) -> Iterator[HealthFinding]:
    recent, ever = status.recent.events, status.events
    # They are expected once some have come, and not in a backlog, where ingest may take one topic before another.
    is_expected = ever["impressions"].read and not status.processes["ingest"].wait_ms
    requests = recent["requests"].read
    if is_expected and requests >= _FEWEST_UNSHOWN_REQUESTS and not recent["impressions"].read:
        yield HealthFinding(
            "warning",
            f"There have been {requests:,} requests lately, and no impressions. Nothing is learned without them.",
            "Check whatever logs impressions, and that ads are winning.",
        )


@_kafka_check("held", "A model's newest version is held back from scorers.")
def _held(status: KafkaStatus) -> Iterator[HealthFinding]:
    for model, manifest in _in_training(status).items():
        if not manifest.held or model in _outages(status):
            continue
        if model in status.retraining:
            step = (
                f"Wait: it has got to {format_instant(manifest.event_time)}. Scorers keep the model from before the "
                f"rewind meanwhile, unless you choose another: `pctr model pin VERSION{_model_flag(model)}`."
            )
        else:
            step = (
                "Scorers keep the last good version until a newer one is fit. If bad events caused this, retrain "
                f"without them: `pctr model rewind VERSION --skip FROM..TO{_model_flag(model)}`."
            )
        summary = f"Version {manifest.version} of {model} is held back. {manifest.held}"
        yield HealthFinding("warning", summary, step, model)


@_kafka_check("pinned", "A model is pinned, so nothing that it has learned since is served.")
def _pinned(status: KafkaStatus) -> Iterator[HealthFinding]:
    for model, version in status.pins.items():
        yield HealthFinding(
            "warning",
            f"Version {version} of {model} is pinned, so nothing learned since is served.",
            f"When the newest is good again: `pctr model unpin{_model_flag(model)}`.",
            model,
        )


@_kafka_check("calibration", "A model predicts far more or far fewer clicks than there are.")
def _calibration(status: KafkaStatus) -> Iterator[HealthFinding]:
    # The monitor's figures go by event time, so without events they would stay as they are for ever.
    if _quiet_ms(status) > _LONGEST_IDLE_PERIOD_MS:
        return
    for model, settled in status.monitor.settled.items():
        predicted, clicks = settled.predicted, settled.clicks
        is_far = max(predicted, clicks) > _CALIBRATION_FACTOR * min(predicted, clicks)
        if is_far and abs(predicted - clicks) > _CALIBRATION_SIGMAS * math.sqrt(max(predicted, clicks)):
            yield HealthFinding(
                "warning",
                f"Calibration is off: {model} predicted {predicted:,.0f} clicks lately, and there were {clicks:,}.",
                "Check that engagements are all logged, and for bots. To go back, see `pctr model list`, then "
                f"`pctr model pin VERSION{_model_flag(model)}`.",
                model,
            )


@_kafka_check("lag", "A role is running, but its oldest unread record has waited over a minute.")
def _lag(status: KafkaStatus) -> Iterator[HealthFinding]:
    for name, process in status.processes.items():
        if process.wait_ms and not _is_stopped(process, status):
            cure = "give it a core of its own" if name.startswith("train") else f"add a worker: `pctr run {name}`"
            yield HealthFinding(
                "warning",
                f"The {name} role is over {_rounded(process.wait_ms)} behind.",
                f"After a backfill or a restart, wait. If its lag does not fall, {cure}.",
                name,
            )


@_kafka_check("rejected", "Over 1% of a stream's recent events were rejected.")
def _rejected(status: KafkaStatus) -> Iterator[HealthFinding]:
    for stream, fraction in _streams_with_many(status, lambda counts: counts.rejected, _MOST_REJECTED):
        reasons = status.recent.rejected_reasons.get(stream)
        mostly = f", mostly for {max(reasons, key=reasons.__getitem__)}" if reasons else ""
        yield HealthFinding(
            "warning",
            f"{fraction:.1%} of recent {stream} were rejected{mostly}.",
            "`pctr dead-letters` shows them. Mend their sender, and resend them.",
            stream,
        )


@_kafka_check("late", "Over 5% of a stream's recent events came late.")
def _late(status: KafkaStatus) -> Iterator[HealthFinding]:
    for stream, fraction in _streams_with_many(status, lambda counts: counts.late, _MOST_LATE):
        yield HealthFinding(
            "warning",
            f"{fraction:.1%} of recent {stream} came late. They are learned out of order, and may miss their pairs.",
            "Check their sender's clock and batching, or raise `join.max_disorder`.",
            stream,
        )


@_kafka_check("no_events", "No events have arrived for ten minutes, or ever.")
def _no_events(status: KafkaStatus) -> Iterator[HealthFinding]:
    if status.lag["ingest"]:
        return
    if not any(counts.read for counts in status.events.values()):
        step = "Send some to the topics. To try it: `pctr simulate events`, then `pctr produce events`."
        yield HealthFinding("notice", "No events have arrived yet.", step)
    elif (quiet_ms := _quiet_ms(status)) > _LONGEST_IDLE_PERIOD_MS:
        yield HealthFinding(
            "notice", f"No events have arrived for {_rounded(quiet_ms)}.", "If some should, check their senders."
        )


def _quiet_ms(status: KafkaStatus) -> int:
    return status.read_ms - (status.clock.last_event_ms or status.read_ms)


def _streams_with_many(
    status: KafkaStatus, faults_of: Callable[[LiveEventCounts], int], most: float
) -> Iterator[tuple[str, float]]:
    """Yields each stream in which more than that fraction of recent events had a fault, with its fraction."""
    for stream, counts in status.recent.events.items():
        if (faults := faults_of(counts)) >= _FEWEST_FAULTS and faults > most * counts.read:
            yield stream, faults / max(counts.read, faults)


def _model_flag(model: str) -> str:
    return "" if model == DEFAULT_MODEL else f" --model {model}"


def _rounded(time_ms: int) -> Duration:
    unit_ms = next((unit_ms for unit_ms in (DAY_MS, HOUR_MS, MINUTE_MS) if time_ms >= unit_ms), SECOND_MS)
    return Duration(time_ms // unit_ms * unit_ms)
