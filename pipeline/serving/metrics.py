"""The Prometheus metrics that an HTTP process keeps about its own calls."""

from typing import Literal, NamedTuple

from prometheus_client import Counter, Histogram


class MetricSpec(NamedTuple):
    name: str
    type: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


HTTP_METRICS: list[MetricSpec] = []


def _counter(name: str, labels: tuple[str, ...], help: str) -> Counter:
    HTTP_METRICS.append(MetricSpec(name, "counter", labels, help))
    return Counter(name, help, labels)


def _histogram(name: str, labels: tuple[str, ...], help: str, buckets: tuple[float, ...]) -> Histogram:
    HTTP_METRICS.append(MetricSpec(name, "histogram", labels, help))
    return Histogram(name, help, labels, buckets=buckets)


CALLS = _counter("pctr_http_requests_total", ("route", "status"), "HTTP calls that were answered.")
CALL_SECONDS = _histogram(
    "pctr_http_request_duration_seconds",
    ("route",),
    "The time from a call's headers to its answer.",
    (0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
)
CONNECTIONS_DROPPED = _counter(
    "pctr_http_connections_dropped_total", ("reason",), "Connections that were closed while waiting for their callers."
)
EVENTS_WRITTEN = _counter(
    "pctr_http_events_written_total", ("stream",), "Events from HTTP calls that Kafka has acknowledged."
)
WRITE_FAILURES = _counter(
    "pctr_http_write_failures_total", ("stream",), "HTTP calls whose events could not be written."
)
AUCTIONS = _counter("pctr_auctions_total", ("arm", "outcome"), "Auctions that were held and recorded.")
