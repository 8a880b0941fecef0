"""Generates the JSON schema of `/v1/status` from the status structs."""

from typing import Any

import msgspec

from pipeline.ops.status_types import Health, KafkaStatus, MonitorHistory, ServingStatus


class Status(KafkaStatus, kw_only=True):
    """The pipeline's status. Until Kafka has been read once, `read_ms` and all that comes with it are absent."""

    health: Health
    now_ms: int
    kafka_error: str | None
    serving: dict[str, ServingStatus]
    bootstrap_servers: str
    prefix: str
    history: MonitorHistory | None = None


def status_schemas() -> dict[str, Any]:
    """Returns `Status` and every schema that it refers to, as OpenAPI components."""
    _, generated = msgspec.json.schema_components([Status], ref_template="#/components/schemas/{name}")
    # JSON Schema's patterns are JavaScript's, which lack Python's anchors.
    text = msgspec.json.encode(generated).replace(rb"\\A", b"^").replace(rb"\\Z", b"$")
    schemas: dict[str, Any] = msgspec.json.decode(text)
    status, from_kafka = schemas["Status"], KafkaStatus.__struct_fields__
    status["required"] = [name for name in status["required"] if name not in from_kafka]
    status["dependentRequired"] = {"read_ms": list(from_kafka)}
    return schemas
