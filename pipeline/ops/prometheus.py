"""Lists every metric of pctr's in `CATALOGUE`, and works out those that come from the status.

Every label has few values: roles, models, streams, reason codes, and the arms that the monitor tells apart.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from operator import attrgetter
from typing import Any

from msgspec.structs import asdict
from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from pipeline.ops.health import CHECKS
from pipeline.ops.status_types import SEVERITIES, KafkaStatus, StatusReport
from pipeline.serving.metrics import HTTP_METRICS, MetricSpec
from pipeline.times import SECOND_MS
from pipeline.types.counts import STREAM_OUTCOMES

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_YIELD_GIL_S = 0.0002

type _Samples = Iterable[tuple[Any, ...]]
"""Each sample has the value of each label, and then the metric's. A value of None is unknown, and is left out."""

_STATUS_METRICS: dict[MetricSpec, Callable[[StatusReport], _Samples]] = {}


def _metric(name: str, labels: str, help: str, samples: Callable[[StatusReport], _Samples]) -> None:
    spec = MetricSpec(name, "counter" if name.endswith("_total") else "gauge", tuple(labels.split()), help)
    _STATUS_METRICS[spec] = samples


def _kafka_metric(name: str, labels: str, help: str, samples: Callable[[KafkaStatus], _Samples]) -> None:
    """Adds a metric that has no samples until Kafka has been read."""
    _metric(name, labels, help, lambda report: samples(report.kafka) if report.kafka else ())


def _each[T](items: Mapping[str, T], value: Callable[[T], float | None]) -> _Samples:
    return ((name, value(item)) for name, item in items.items())


def _seconds(time_ms: int | None) -> float | None:
    return None if time_ms is None else time_ms / SECOND_MS


def _health(report: StatusReport) -> _Samples:
    # The worst finding of a check comes first, and so is written last.
    worst = {finding.check: finding.severity for finding in reversed(report.health.findings)}
    return ((check, len(SEVERITIES) - SEVERITIES.index(worst[check]) if check in worst else 0) for check in CHECKS)


def _events(*fields: str) -> Callable[[KafkaStatus], _Samples]:
    return lambda status: ((stream, name, getattr(of, name)) for stream, of in status.events.items() for name in fields)


def _monitor_metric(label: str, field: str, title: str) -> None:
    _kafka_metric(
        f"pctr_{label}_{field.removeprefix('served.')}",
        label,
        f"{title}, over the last two hours of events.",
        lambda status: _each(getattr(status.monitor, f"{label}s"), attrgetter(field)),
    )


_metric("pctr_health", "check", "The check's result: 0 is fine, 1 a notice, 2 a warning and 3 critical.", _health)
_metric(
    "pctr_kafka_up",
    "",
    "Whether this worker can read Kafka.",
    lambda report: [] if report.health.verdict == "unknown" else [(not report.kafka_error,)],
)
_metric(
    "pctr_status_age_seconds",
    "",
    "How long ago this worker read the pipeline's figures from Kafka.",
    lambda report: [(_seconds(report.now_ms - report.kafka.read_ms),)] if report.kafka else [],
)
_kafka_metric(
    "pctr_lag", "role", "Records that the role has yet to process, or instances for train.", lambda s: s.lag.items()
)
_kafka_metric(
    "pctr_wait_seconds",
    "process",
    "The least time that the process's oldest unread record has waited. It is 0 under a minute, and rises in steps.",
    lambda s: _each(s.processes, lambda process: _seconds(process.wait_ms)),
)
_kafka_metric(
    "pctr_clock_timestamp_seconds",
    "clock",
    "The join's watermarks of order (release) and of retention (expiry), and when the last event was read.",
    lambda s: ((name.removesuffix("_ms"), _seconds(time_ms)) for name, time_ms in asdict(s.clock).items()),
)
_kafka_metric("pctr_events_read_total", "stream", "Events read.", lambda s: _each(s.events, lambda of: of.read))
_kafka_metric("pctr_events_total", "stream outcome", "Events by what became of them.", _events(*STREAM_OUTCOMES))
_kafka_metric(
    "pctr_events_pending",
    "stream",
    "Events whose outcome is not known yet.",
    lambda s: _each(s.events, lambda of: of.pending),
)
_kafka_metric(
    "pctr_events_out_of_order_total", "stream timing", "Events joined late or ahead.", _events("late", "ahead")
)
_kafka_metric(
    "pctr_dead_letters_total",
    "stream reason",
    "Rejected events.",
    lambda s: ((stream, *counted) for stream, reasons in s.rejected_reasons.items() for counted in reasons.items()),
)
_kafka_metric(
    "pctr_instances_total", "kind", "Training instances that the join has made.", lambda s: s.instances.items()
)
_kafka_metric("pctr_predictions_total", "", "Records written to the predictions topic.", lambda s: [(s.predictions,)])
_kafka_metric(
    "pctr_lost_records_total",
    "",
    "Records that retention deleted before they were read.",
    lambda s: [(sum(s.lost.values()),)],
)
_kafka_metric(
    "pctr_partition_resets_total",
    "",
    "Times that a role found a partition truncated or recreated.",
    lambda s: [(sum(s.resets.values()),)],
)
_kafka_metric(
    "pctr_model_newest_version",
    "model",
    "The newest version published.",
    lambda s: _each(s.models, lambda newest: newest.version),
)
_kafka_metric(
    "pctr_model_published_timestamp_seconds",
    "model",
    "When the newest version was published.",
    lambda s: _each(s.models, lambda newest: _seconds(newest.published_ms or None)),
)
_kafka_metric(
    "pctr_model_held",
    "model",
    "Whether the newest version is held back.",
    lambda s: _each(s.models, lambda newest: bool(newest.held)),
)
_kafka_metric(
    "pctr_model_pinned_version",
    "model",
    "The version that is pinned, or 0.",
    lambda s: (dict.fromkeys(s.models, 0) | s.pins).items(),
)
_metric(
    "pctr_model_served_version",
    "model",
    "The version that this scorer serves.",
    lambda report: _each(report.serving, lambda served: served.version),
)
_metric(
    "pctr_model_age_seconds",
    "model",
    "How long ago the version that this scorer serves was published.",
    lambda report: _each(
        report.serving, lambda of: _seconds(report.now_ms - of.published_ms if of.published_ms else None)
    ),
)
_metric(
    "pctr_model_staleness_seconds",
    "model",
    "The age of the served version if there is a newer one or Kafka cannot be read, and otherwise 0.",
    lambda report: _each(report.serving, lambda served: _seconds(served.stale_ms)),
)
for _field, _title in ("nrig", "NRIG"), ("auc", "AUC"), ("calibration", "calibration"), ("log_loss", "log loss"):
    _monitor_metric("model", _field, f"The model's {_title}")
    _monitor_metric("arm", f"served.{_field}", f"The {_title} of the predictions that the arm served")
for _field, _title in (
    ("ctr", "click rate"),
    ("rpmq", "revenue per thousand requests"),
    ("ads_per_request", "ads per request"),
):
    _monitor_metric("arm", _field, f"The arm's {_title}")

CATALOGUE: tuple[MetricSpec, ...] = (*_STATUS_METRICS, *HTTP_METRICS)


class _Scrape(Collector):
    def __init__(self, report: StatusReport) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        for family in chain(map(self._family, _STATUS_METRICS), REGISTRY.collect()):
            # This lets a waiting call have the GIL.
            time.sleep(_YIELD_GIL_S)
            yield family

    def _family(self, spec: MetricSpec) -> Metric:
        kind = CounterMetricFamily if spec.type == "counter" else GaugeMetricFamily
        family = kind(spec.name, spec.help, labels=spec.labels)
        for *labels, value in _STATUS_METRICS[spec](self._report):
            if value is not None:
                family.add_metric(labels, value)
        return family


def exposition(report: StatusReport) -> bytes:
    """Returns the text of /metrics: the status's metrics, and then this process's own."""
    return generate_latest(_Scrape(report))
