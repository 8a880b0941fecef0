"""The status as it is shown: what was last read from Kafka, what this scorer serves, and the health of both."""

from typing import TYPE_CHECKING, Literal, get_args

from msgspec import Struct, structs

if TYPE_CHECKING:
    from pipeline.ops.status_types import KafkaStatus

Severity = Literal["critical", "warning", "notice"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The worst comes first. A notice is worth knowing, and leaves the pipeline healthy."""


class Finding(Struct, frozen=True):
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
    findings: tuple[Finding, ...]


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
