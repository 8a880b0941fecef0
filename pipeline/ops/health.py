"""Whether the pipeline is healthy, and if not, why and what to do.

These are the only health rules. `pctr status` and the dashboard show their findings, and /metrics has a gauge for each
check, which the alert rules read. A check takes what `pctr status --json` prints, and looks at nothing else.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, get_args

from pipeline.config.settings import DEFAULT_MODEL
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS, Duration, format_instant

Severity = Literal["critical", "warning", "notice"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The worst first. A notice is worth knowing, and leaves the pipeline healthy."""
Status = Mapping[str, Any]

_STOPPED_AFTER_MS = _STALE_AFTER_MS = MINUTE_MS
_LONGEST_IDLE_PERIOD_MS = 10 * MINUTE_MS
_VERSIONS_IN_FLIGHT = 10
_FEWEST_FAULTS = 10
_MOST_REJECTED, _MOST_LATE = 0.01, 0.05
_CALIBRATION_FACTOR, _CALIBRATION_SIGMAS = 1.5, 4
_FEWEST_UNSHOWN_REQUESTS = 1000
_BACKLOG_RECORDS = 10_000
_LEARNING_ROLES = ("ingest", "join", "train")


class Finding(NamedTuple):
    severity: Severity
    summary: str
    next_step: str
    """Commands and settings are in backticks."""
    subject: str | None = None
    """The process, model or stream that it is about."""


def assess(status: Status) -> dict[str, Any]:
    """The verdict is "healthy", "warning", "critical", or "unknown" if Kafka has neither answered nor failed yet."""
    is_read = "events" in status
    checks = CHECKS if is_read else _CHECKS_WITHOUT_KAFKA
    findings = [{"check": name, **found._asdict()} for name, check in checks.items() for found in check(status)]
    findings.sort(key=lambda finding: SEVERITIES.index(finding["severity"]))
    worst = findings[0]["severity"] if findings else "notice"
    return {"verdict": worst if worst != "notice" else "healthy" if is_read else "unknown", "findings": findings}


def stale_ms(served: Mapping[str, Any], status: Status) -> int:
    """The age of a served version, if a newer one exists or might. The newest is not stale, however old it is."""
    is_newest = served["version"] >= served["newest"] and not status["kafka_error"]
    published_ms = served["published_ms"] or served["newest_published_ms"]
    return 0 if is_newest or not published_ms else max(0, int(status["now_ms"] - published_ms))


def _kafka(status: Status) -> Iterator[Finding]:
    if not status["kafka_error"]:
        return
    summary = "Kafka cannot be read, so the model may have stopped learning."
    if (served := status.get("serving", {}).get(DEFAULT_MODEL)) and served["version"]:
        age = _about(stale_ms(served, status))
        summary = f"Kafka cannot be read. This scorer still serves version {served['version']}, which is {age} old."
    yield Finding("critical", summary, status["kafka_error"])


def _stale_model(status: Status) -> Iterator[Finding]:
    for model, served in status.get("serving", {}).items():
        behind = served["newest"] - served["version"]
        if behind <= 0 or served["held"] or served["pinned"] is not None or status["kafka_error"]:
            continue
        # After a idle period the served version is old, in the moment that it takes to load the next.
        has_had_time = status["now_ms"] - (served["newest_published_ms"] or 0) > _STALE_AFTER_MS
        if has_had_time or (behind > _VERSIONS_IN_FLIGHT and served["stale_ms"] > _STALE_AFTER_MS):
            yield Finding(
                "critical" if model == DEFAULT_MODEL else "warning",
                f"This scorer serves version {served['version']} of {model}, which is {_about(served['stale_ms'])} "
                f"old. The newest is {served['newest']}.",
                "Its log says why it cannot load that. If the weights are damaged, restart the trainer: "
                "it then publishes them whole.",
                model,
            )


def _is_stopped(process: Mapping[str, Any], status: Status) -> bool:
    is_silent = process["committed_ms"] is None or status["read_ms"] - process["committed_ms"] > _STOPPED_AFTER_MS
    return bool(process["is_gone"] or (process["wait_ms"] and is_silent))


def _stopped(status: Status) -> Iterator[Finding]:
    for name, process in status["processes"].items():
        if _is_stopped(process, status):
            what = "has never run" if process["committed_ms"] is None else "has stopped"
            wait = f"has waited over {_about(process['wait_ms'])}" if process["wait_ms"] else "is waiting"
            harm = " The model is going stale." if name.partition(".")[0] in _LEARNING_ROLES else ""
            yield Finding(
                "critical" if name in _LEARNING_ROLES else "warning",
                f"The {name} role {what}, and its input {wait}.{harm}",
                f"Look at its worker's log, or start one: `pctr run {name.partition('.')[0]}`.",
                name,
            )


def _lag(status: Status) -> Iterator[Finding]:
    for name, process in status["processes"].items():
        if process["wait_ms"] and not _is_stopped(process, status):
            cure = "give it a core of its own" if name.startswith("train") else f"add a worker: `pctr run {name}`"
            yield Finding(
                "warning",
                f"The {name} role is over {_about(process['wait_ms'])} behind.",
                f"After a backfill or a restart, wait. If its lag does not fall, {cure}.",
                name,
            )


def _data_lost(status: Status) -> Iterator[Finding]:
    if lost := status["lost"]:
        is_new = status["recent"]["lost"] > 0
        yield Finding(
            "critical" if is_new else "notice",
            f"{'Data has been lost' if is_new else 'Data was lost earlier'}: retention deleted "
            f"{sum(lost.values()):,} records before they were read, from {', '.join(lost)}.",
            "They cannot be recovered. Raise `retention.ms` on those topics.",
        )
    if resets := status["resets"]:
        is_new = status["recent"]["resets"] > 0
        yield Finding(
            "critical" if is_new else "notice",
            f"Kafka {'has lost' if is_new else 'earlier lost'} records of {', '.join(resets)}: a partition was "
            "truncated, or its topic was made again. Any that had not been read are gone.",
            "Reading has gone on, and the role's log has the offsets. If the events are kept elsewhere, send them "
            "again. `pctr topics check` finds settings that allow truncation.",
        )


def _behind(status: Status) -> Iterator[Finding]:
    # In a backlog, ingest may take one topic before another.
    for stream, since_ms in {} if status["lag"]["ingest"] > _BACKLOG_RECORDS else status["behind"].items():
        if stream == "engagements" and DEFAULT_MODEL in _outages(status):
            continue
        what = "have not begun" if since_ms is None else f"have got only to {format_instant(since_ms)}"
        yield Finding(
            "warning",
            f"The {stream}, or some of their partitions, {what}, while other events go on. Learning waits for them, "
            "and scorers serve the last version.",
            "If they are loaded or uploaded later, wait. Otherwise check whatever logs them.",
            stream,
        )


def _clicks_stopped(status: Status) -> Iterator[Finding]:
    if outages := _outages(status):
        # The other models may have targets of their own.
        which = "Engagements" if DEFAULT_MODEL in outages else f"The engagements that train {', '.join(outages)}"
        yield Finding(
            "critical" if DEFAULT_MODEL in outages else "warning",
            f"{which} stopped at {format_instant(min(outages.values()))}, while impressions go on.",
            "Check the click logger. Once clicks are back, learning goes on by itself.",
        )


def _outages(status: Status) -> dict[str, int]:
    """When each model's began. A model that is being retrained meets outages that are long over."""
    outages = {
        model: int(since_ms)
        for model, manifest in _in_training(status).items()
        if (since_ms := manifest["standing"].get("outage_since_ms")) and model not in status["retraining"]
    }
    # While the join waits for them, no trainer sees that they have stopped.
    if (since_ms := status["behind"].get("engagements")) and not status["recent"]["events"]["engagements"]["read"]:
        outages.setdefault(DEFAULT_MODEL, since_ms)
    return outages


def _in_training(status: Status) -> dict[str, Any]:
    """The newest versions, but for those of models that were taken out of the settings, whose holds never end."""
    since_ms = (
        max((manifest["published_ms"] for manifest in status["models"].values()), default=0) - _LONGEST_IDLE_PERIOD_MS
    )
    return {
        model: manifest
        for model, manifest in status["models"].items()
        if model == DEFAULT_MODEL or f"train.{model}" in status["processes"] or manifest["published_ms"] > since_ms
    }


def _impressions_stopped(status: Status) -> Iterator[Finding]:
    recent, ever = status["recent"]["events"], status["events"]
    # Only once some have come, and ingest is keeping up: it may take one topic of a backlog before another.
    is_expected = ever["impressions"]["read"] and not status["processes"]["ingest"]["wait_ms"]
    requests = recent["requests"]["read"]
    if is_expected and requests >= _FEWEST_UNSHOWN_REQUESTS and not recent["impressions"]["read"]:
        yield Finding(
            "warning",
            f"There have been {requests:,} requests lately, and no impressions. Nothing is learned without them.",
            "Check whatever logs impressions, and that ads are winning.",
        )


def _held(status: Status) -> Iterator[Finding]:
    for model, manifest in _in_training(status).items():
        if not manifest["held"] or model in _outages(status):
            continue
        if model in status["retraining"]:
            step = (
                f"Wait: it has got to {format_instant(manifest['event_time'])}. Scorers keep the model from before the "
                f"rewind meanwhile, unless you choose another: `pctr model pin VERSION{_model_flag(model)}`."
            )
        else:
            step = (
                "Scorers keep the last good version until a newer one is fit. If bad events caused this, retrain "
                f"without them: `pctr model rewind VERSION --skip FROM..TO{_model_flag(model)}`."
            )
        summary = f"Version {manifest['version']} of {model} is held back. {manifest['held']}"
        yield Finding("warning", summary, step, model)


def _pinned(status: Status) -> Iterator[Finding]:
    for model, version in status["pins"].items():
        yield Finding(
            "warning",
            f"Version {version} of {model} is pinned, so nothing learned since is served.",
            f"When the newest is good again: `pctr model unpin{_model_flag(model)}`.",
            model,
        )


def _calibration(status: Status) -> Iterator[Finding]:
    # The monitor's figures go by event time, so without events they would stay as they are for ever.
    if _quiet_ms(status) > _LONGEST_IDLE_PERIOD_MS:
        return
    for model, settled in status["monitor"]["settled"].items():
        predicted, clicks = settled["predicted"], settled["clicks"]
        is_far = max(predicted, clicks) > _CALIBRATION_FACTOR * min(predicted, clicks)
        if is_far and abs(predicted - clicks) > _CALIBRATION_SIGMAS * math.sqrt(max(predicted, clicks)):
            yield Finding(
                "warning",
                f"Calibration is off: {model} predicted {predicted:,.0f} clicks lately, and there were {clicks:,}.",
                "Check that engagements are all logged, and for bots. To go back, see `pctr model list`, then "
                f"`pctr model pin VERSION{_model_flag(model)}`.",
                model,
            )


def _rejected(status: Status) -> Iterator[Finding]:
    for stream, share in _streams_with_many(status, "rejected", _MOST_REJECTED):
        reasons = status["recent"]["rejected_reasons"].get(stream)
        mostly = f", mostly for {max(reasons, key=reasons.get)}" if reasons else ""
        yield Finding(
            "warning",
            f"{share:.1%} of recent {stream} were rejected{mostly}.",
            "`pctr dead-letters` shows them. Mend their sender, and resend them.",
            stream,
        )


def _late(status: Status) -> Iterator[Finding]:
    for stream, share in _streams_with_many(status, "late", _MOST_LATE):
        yield Finding(
            "warning",
            f"{share:.1%} of recent {stream} came late. They are learned out of order, and may miss their pairs.",
            "Check their sender's clock and batching, or raise `join.max_disorder`.",
            stream,
        )


def _no_events(status: Status) -> Iterator[Finding]:
    if status["lag"]["ingest"]:
        return
    if not any(counts["read"] for counts in status["events"].values()):
        step = "Send some to the topics. To try it: `pctr simulate events`, then `pctr produce events`."
        yield Finding("notice", "No events have arrived yet.", step)
    elif (quiet_ms := _quiet_ms(status)) > _LONGEST_IDLE_PERIOD_MS:
        yield Finding(
            "notice", f"No events have arrived for {_about(quiet_ms)}.", "If some should, check their senders."
        )


def _quiet_ms(status: Status) -> int:
    return int(status["read_ms"] - (status["clock"]["last_event_ms"] or status["read_ms"]))


def _streams_with_many(status: Status, outcome: str, most: float) -> Iterator[tuple[str, float]]:
    for stream, counts in status["recent"]["events"].items():
        if counts[outcome] >= _FEWEST_FAULTS and counts[outcome] > most * counts["read"]:
            yield stream, counts[outcome] / max(counts["read"], counts[outcome])


def _model_flag(model: str) -> str:
    return "" if model == DEFAULT_MODEL else f" --model {model}"


def _about(time_ms: int) -> Duration:
    unit_ms = next((unit_ms for unit_ms in (DAY_MS, HOUR_MS, MINUTE_MS) if time_ms >= unit_ms), SECOND_MS)
    return Duration(time_ms // unit_ms * unit_ms)


_Check = Callable[[Status], Iterator[Finding]]
_CHECKS_WITHOUT_KAFKA: dict[str, _Check] = {"kafka": _kafka, "stale_model": _stale_model}
CHECKS: dict[str, _Check] = _CHECKS_WITHOUT_KAFKA | {
    "stopped": _stopped,
    "data_lost": _data_lost,
    "behind": _behind,
    "clicks_stopped": _clicks_stopped,
    "impressions_stopped": _impressions_stopped,
    "held": _held,
    "pinned": _pinned,
    "calibration": _calibration,
    "lag": _lag,
    "rejected": _rejected,
    "late": _late,
    "no_events": _no_events,
}
