"""The pipeline's status, as structs. Each field is a key of `pctr status --json` and of `/v1/status`."""

from typing import Literal, get_args

from msgspec import Struct, structs

from pipeline.model.metrics import Quality
from pipeline.training.versions import Manifest


class Predictions(Quality, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The quality of the predictions for some shown ads. `predicted` is the number of clicks that they add up to."""

    predicted: float


class ReliabilityBin(Struct):
    """The mean prediction and the click rate of shown ads that had about the same prediction."""

    pctr: float
    ctr: float
    shown: int


class DetailedPredictions(Predictions, frozen=True, kw_only=True):
    reliability: list[ReliabilityBin]


class TrafficFigures(Struct, forbid_unknown_fields=True):
    """What was requested, shown and clicked. A ratio is null if its denominator is 0."""

    requests: int
    ads: int
    impressions: int
    clicks: int
    revenue: float
    ctr: float | None
    rpmq: float | None
    ads_per_request: float | None
    served: Predictions


class TotalTraffic(TrafficFigures):
    """The traffic of all arms. `left_out` and `unscored` count the shown ads that are not in the models' figures."""

    left_out: int
    unscored: int


class DetailedTotal(TotalTraffic):
    served: DetailedPredictions


class DetailedArm(TrafficFigures):
    served: DetailedPredictions
    models: dict[str, Predictions]


class Bucket(Struct, forbid_unknown_fields=True):
    """The monitor's figures for the requests in one interval of event time, which starts at `time_ms`."""

    time_ms: int
    total: TotalTraffic
    models: dict[str, Predictions]
    arms: dict[str, TrafficFigures]


class MonitorTotals(Struct, forbid_unknown_fields=True):
    span: str
    clock_ms: int | None
    total: DetailedTotal
    models: dict[str, DetailedPredictions]
    arms: dict[str, DetailedArm]


class MonitorHistory(MonitorTotals):
    """The monitor's figures over a span of event time that ends at `clock_ms`, in total and in buckets."""

    spans: list[str]
    bucket_ms: int
    series: list[Bucket]


class SettledClicks(Struct):
    """The clicks that a model predicted and those that came, on ads that are old enough to have had their clicks."""

    predicted: float = 0.0
    clicks: int = 0


class MonitorStatus(MonitorTotals):
    """The monitor's figures over the last two hours of event time."""

    settled: dict[str, SettledClicks]


class LiveEventCounts(Struct):
    """How many events of a stream were read, and their outcomes. `late` and `ahead` events also have an outcome."""

    read: int
    used: int
    duplicate: int
    unmatched: int
    ignored: int
    rejected: int
    pending: int
    late: int
    ahead: int


class ProcessStatus(Struct):
    wait_ms: int
    """Its oldest unread record has waited at least this long."""
    committed_ms: int | None
    is_gone: bool
    """Whether it has input to read while its consumer group is empty."""


class Clocks(Struct):
    """The join's watermarks of order and of retention, and when the last event was read. Each is null at first."""

    release_ms: int | None
    expiry_ms: int | None
    last_event_ms: int | None


class RecentCounts(Struct):
    """How much the counts have risen in the last ten minutes."""

    events: dict[str, LiveEventCounts]
    rejected_reasons: dict[str, dict[str, int]]
    lost: int
    resets: int


class CheckpointStatus(Struct):
    """What the roles' checkpoints say of the pipeline."""

    read_ms: int
    lag: dict[str, int]
    processes: dict[str, ProcessStatus]
    clock: Clocks
    behind: dict[str, int | None]
    """Each stream that the join waits for, and the event time that it has reached, if it has begun."""
    events: dict[str, LiveEventCounts]
    instances: dict[str, int]
    ignored_kinds: dict[str, int]
    unclaimed_types: dict[str, int]
    rejected_reasons: dict[str, dict[str, int]]
    predictions: int
    lost: dict[str, int]
    """For each topic and role, how many records retention deleted before they were read."""
    resets: dict[str, int]
    """For each topic and role, how often a partition was found truncated or made again."""
    recent: RecentCounts
    models: dict[str, Manifest]
    """The newest version of each model."""
    retraining: list[str]


class KafkaStatus(CheckpointStatus):
    """All that Kafka can say of the pipeline."""

    pins: dict[str, int]
    monitor: MonitorStatus


Severity = Literal["critical", "warning", "notice"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The worst comes first. A notice is worth knowing, and leaves the pipeline healthy."""


class HealthFinding(Struct, frozen=True):
    """A problem that a health check found. `subject` is the process, model or stream that it concerns."""

    severity: Severity
    summary: str
    next_step: str
    """Commands and settings are in backticks."""
    subject: str | None = None
    check: str = ""
    """`health.assess` fills this in."""


class Health(Struct, frozen=True):
    """The findings come worst first. The verdict is unknown while Kafka has neither answered nor failed."""

    verdict: Literal["healthy", "warning", "critical", "unknown"]
    findings: tuple[HealthFinding, ...]


class ServingStatus(Struct):
    """The version of a model that one scorer serves, and what the scorer knows of the newest. 0 is the prior."""

    version: int
    newest: int
    pinned: int | None
    held: str | None
    published_ms: int | None
    newest_published_ms: int | None
    answered_ms: int | None
    """When Kafka last answered the scorer."""
    stale_ms: int = 0
    """The age of the served version if a newer one exists or might. The newest is not stale, however old it is."""


class StatusReport(Struct):
    now_ms: int
    kafka: KafkaStatus | None
    """The last reading that succeeded, if any has."""
    kafka_error: str | None = None
    serving: dict[str, ServingStatus] = {}
    health: Health = Health("unknown", ())

    def json_fields(self) -> dict[str, object]:
        """Returns the members of the object that `pctr status --json` prints, in which Kafka's part is not nested."""
        from_kafka = structs.asdict(self.kafka) if self.kafka else {}
        return {"health": self.health, **from_kafka, "now_ms": self.now_ms, "kafka_error": self.kafka_error}
