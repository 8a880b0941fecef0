"""The catalogue of the pipeline's metrics, and their text for Prometheus.

Every label has few values: roles, models, streams, reason codes, and the arms that the monitor tells apart.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, Literal, NamedTuple

from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from pipeline.ops.health import CHECKS, SEVERITIES, Status
from pipeline.times import SECOND_MS
from pipeline.types.counts import STREAM_OUTCOMES

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_GIVE_WAY_S = 0.0002

_Row = tuple[Any, ...]
"""The value of each label, and then the metric's. None leaves the row out."""
_Rows = Callable[[Status], Iterable[_Row]]


class Entry(NamedTuple):
    name: str
    labels: tuple[str, ...]
    meaning: str
    rows: _Rows

    @property
    def kind(self) -> Literal["counter", "gauge"]:
        return "counter" if self.name.endswith("_total") else "gauge"


def _at(status: Status, path: str) -> Any:
    """Empty until Kafka has been read."""
    for name in path.split("."):
        status = status.get(name, {})
    return status


def _items(path: str) -> _Rows:
    return lambda status: _at(status, path).items()


def _each(path: str, value: str | Callable[[Mapping[str, Any]], float | None]) -> _Rows:
    def rows(status: Status) -> Iterator[_Row]:
        for name, each in _at(status, path).items():
            yield name, each[value] if isinstance(value, str) else value(each)

    return rows


def _in_seconds(rows: _Rows) -> _Rows:
    return lambda status: ((*labels, ms / SECOND_MS) for *labels, ms in rows(status) if ms is not None)


def _events(*names: str) -> _Rows:
    return lambda status: ((stream, name, of[name]) for stream, of in _at(status, "events").items() for name in names)


def _problems(status: Status) -> Iterator[_Row]:
    # The worst finding of a check comes first, and so is written last.
    worst = {finding["check"]: finding["severity"] for finding in reversed(status["health"]["findings"])}
    for check in CHECKS:
        yield check, len(SEVERITIES) - SEVERITIES.index(worst[check]) if check in worst else 0


def _kafka_up(status: Status) -> Iterator[_Row]:
    yield (None if status["health"]["verdict"] == "unknown" else not status["kafka_error"],)


def _clocks(status: Status) -> Iterator[_Row]:
    return ((name.removesuffix("_ms"), time_ms) for name, time_ms in _at(status, "clock").items())


def _dead_letters(status: Status) -> Iterator[_Row]:
    for stream, reasons in _at(status, "rejected_reasons").items():
        yield from ((stream, reason, count) for reason, count in reasons.items())


def _quality() -> Iterator[Entry]:
    for name, title in ("nrig", "NRIG"), ("auc", "AUC"), ("calibration", "Calibration"), ("log_loss", "Log loss"):
        yield Entry(
            f"pctr_model_{name}", ("model",), f"{title} over the last two hours.", _each("monitor.models", name)
        )
        yield Entry(
            f"pctr_arm_{name}",
            ("arm",),
            f"{title} of the predictions that the arm served, over the last two hours.",
            _each("monitor.arms", lambda arm, name=name: arm["served"][name]),  # type: ignore[misc]
        )
    for name, title in ("ctr", "CTR"), ("rpmq", "RPMq"), ("ads_per_request", "Ads per request"):
        yield Entry(f"pctr_arm_{name}", ("arm",), f"{title} over the last two hours.", _each("monitor.arms", name))


CATALOGUE = (
    Entry("pctr_health", ("check",), "0 if all is well, 1 for a notice, 2 a warning, 3 critical.", _problems),
    Entry("pctr_kafka_up", (), "Whether this worker can read Kafka.", _kafka_up),
    Entry(
        "pctr_status_age_seconds",
        (),
        "How long ago these figures were read from Kafka.",
        _in_seconds(lambda status: [(status["now_ms"] - status["read_ms"],)] if "read_ms" in status else []),
    ),
    Entry("pctr_lag", ("role",), "Records that the role has yet to deal with. For train, instances.", _items("lag")),
    Entry(
        "pctr_wait_seconds",
        ("process",),
        "Its oldest unread record has waited at least this long. It is 0 under a minute, and rises in steps.",
        _in_seconds(_each("processes", "wait_ms")),
    ),
    Entry(
        "pctr_clock_timestamp_seconds",
        ("clock",),
        "The join's release and expiry clocks, and when the last event was read.",
        _in_seconds(_clocks),
    ),
    Entry("pctr_events_read_total", ("stream",), "Events read.", _each("events", "read")),
    Entry("pctr_events_total", ("stream", "outcome"), "What became of them.", _events(*STREAM_OUTCOMES)),
    Entry("pctr_events_pending", ("stream",), "Events whose outcome is not known yet.", _each("events", "pending")),
    Entry(
        "pctr_events_out_of_order_total", ("stream", "timing"), "Events joined late or ahead.", _events("late", "ahead")
    ),
    Entry("pctr_dead_letters_total", ("stream", "reason"), "Rejected events.", _dead_letters),
    Entry("pctr_instances_total", ("kind",), "Training instances that the join has made.", _items("instances")),
    Entry(
        "pctr_predictions_total",
        (),
        "Records written to the predictions topic.",
        lambda status: [(status.get("predictions"),)],
    ),
    Entry(
        "pctr_lost_records_total",
        (),
        "Records that retention deleted before they were read.",
        lambda status: [(sum(status["lost"].values()),)] if "lost" in status else [],
    ),
    Entry("pctr_model_newest_version", ("model",), "The newest version published.", _each("models", "version")),
    Entry(
        "pctr_model_published_timestamp_seconds",
        ("model",),
        "When the newest version was published.",
        _in_seconds(_each("models", lambda manifest: manifest["published_ms"] or None)),
    ),
    Entry(
        "pctr_model_held",
        ("model",),
        "Whether the newest version is held back.",
        _each("models", lambda manifest: bool(manifest["held"])),
    ),
    Entry(
        "pctr_model_pinned_version",
        ("model",),
        "The version that is pinned, or 0.",
        lambda status: (dict.fromkeys(_at(status, "models"), 0) | _at(status, "pins")).items(),
    ),
    Entry("pctr_model_served_version", ("model",), "The version that this scorer serves.", _each("serving", "version")),
    Entry(
        "pctr_model_age_seconds",
        ("model",),
        "How long ago the version that this scorer serves was published.",
        _in_seconds(
            lambda status: (
                (model, status["now_ms"] - served["published_ms"])
                for model, served in _at(status, "serving").items()
                if served["published_ms"]
            )
        ),
    ),
    Entry(
        "pctr_model_staleness_seconds",
        ("model",),
        "That age if there is a newer version or Kafka cannot be read, and otherwise 0.",
        _in_seconds(_each("serving", "stale_ms")),
    ),
    *_quality(),
)


class _Scrape(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        for family in chain(map(self._family, CATALOGUE), REGISTRY.collect()):
            # Lets a waiting call have the GIL.
            time.sleep(_GIVE_WAY_S)
            yield family

    def _family(self, entry: Entry) -> Metric:
        kind = CounterMetricFamily if entry.kind == "counter" else GaugeMetricFamily
        family = kind(entry.name, entry.meaning, labels=entry.labels)
        for *labels, value in entry.rows(self._status):
            if value is not None:
                family.add_metric(labels, value)
        return family


def exposition(status: Status) -> bytes:
    """The catalogue's metrics, and then this process's own."""
    return generate_latest(_Scrape(status))
