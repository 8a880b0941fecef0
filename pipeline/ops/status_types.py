"""The part of the status that is read from Kafka. Each field is a key of `pctr status --json` and of `/v1/status`.

Importing this loads numba, by way of `Manifest`, so modules that every HTTP process loads import it only for typing.
"""

from msgspec import Struct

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


class Traffic(Struct, forbid_unknown_fields=True):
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


class TotalTraffic(Traffic):
    """The traffic of all arms. `left_out` and `unscored` count the shown ads that are not in the models' figures."""

    left_out: int
    unscored: int


class DetailedTotal(TotalTraffic):
    served: DetailedPredictions


class DetailedArm(Traffic):
    served: DetailedPredictions
    models: dict[str, Predictions]


class Bucket(Struct, forbid_unknown_fields=True):
    """The monitor's figures for the requests in one interval of event time, which starts at `time_ms`."""

    time_ms: int
    total: TotalTraffic
    models: dict[str, Predictions]
    arms: dict[str, Traffic]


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


class EventCounts(Struct):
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

    events: dict[str, EventCounts]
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
    events: dict[str, EventCounts]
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
