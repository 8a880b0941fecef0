"""Decides which of an existing topic's settings would lose state or data, and which are merely unwise."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from confluent_kafka.admin import TopicMetadata  # type: ignore[attr-defined]

from pipeline.kafka.catalogue import TopicSpec
from pipeline.times import Duration

SAFE_REPLICAS = 3
SAFE_IN_SYNC = 2
MAX_MESSAGE_BYTES = 1_048_588
"""This is Kafka's own default."""

_UNLIMITED = -1
# librdkafka fills a batch up to this size.
_LARGEST_BATCH_BYTES = 1_000_000


@dataclass(frozen=True)
class Problem:
    message: str
    """It names the topic, the cause and the way out, in one line."""
    fatal: bool = True
    """Whether workers refuse to start. A problem that is not fatal is advice."""


def topic_problems(
    spec: TopicSpec, topic: TopicMetadata, config: Mapping[str, str] | None, broker_count: int
) -> Iterator[Problem]:
    """`config` is None if it may not be read. A setting that the cluster does not report is taken to be right."""
    name = str(topic.topic)
    if spec.partitioning == "single" and len(topic.partitions) > 1:
        yield Problem(
            f"{name} has {len(topic.partitions)} partitions, and only one keeps its records in order. "
            "Make it again with one, or use a new --prefix.",
            fatal=spec.compacted,
        )
    replicas = min(len(partition.replicas) for partition in topic.partitions.values())
    if replicas < min(SAFE_REPLICAS, broker_count):
        yield Problem(
            f"{name} has a replication factor of {replicas}, so a broker's failure can stop it or lose records. "
            f"Raise it to {min(SAFE_REPLICAS, broker_count)}.",
            fatal=False,
        )
    if config is None:
        yield Problem(f"{name} was not checked for retention: this user lacks DescribeConfigs on it.", fatal=False)
        return
    rules = _table_faults if spec.compacted else _stream_faults
    for fault in (*rules(spec, config), *_write_faults(spec, config, replicas)):
        yield Problem(
            f"{name} has {fault.setting}={config[fault.setting]}, so {fault.harm}. Set {fault.setting}={fault.remedy}.",
            fault.fatal,
        )


@dataclass(frozen=True)
class _Fault:
    setting: str
    harm: str
    remedy: object
    fatal: bool = False


def _table_faults(spec: TopicSpec, config: Mapping[str, str]) -> Iterator[_Fault]:
    policy = config.get("cleanup.policy", "compact")
    if "delete" in policy and (_is_limited(config, "retention.ms") or _is_limited(config, "retention.bytes")):
        yield _Fault("cleanup.policy", "retention deletes state that is still needed", "compact", fatal=True)
    elif "compact" not in policy:
        yield _Fault("cleanup.policy", "it grows without end", "compact")
    if _is_below(config, "min.compaction.lag.ms", lag_ms := int(spec.config.get("min.compaction.lag.ms", 0))):
        yield _Fault("min.compaction.lag.ms", f"its history is kept for less than {Duration(lag_ms)}", lag_ms)
    if _is_below(config, "delete.retention.ms", kept_ms := int(spec.config.get("delete.retention.ms", 0))):
        yield _Fault("delete.retention.ms", "a worker that was away may have to restore all its state", kept_ms)


def _stream_faults(spec: TopicSpec, config: Mapping[str, str]) -> Iterator[_Fault]:
    policy = config.get("cleanup.policy", "delete")
    if "compact" in policy:
        # An input's producer may give each event a key of its own, which makes compaction harmless.
        yield _Fault("cleanup.policy", "of records with one key only the last is kept", "delete", spec.kind != "input")
    if "delete" not in policy:
        return
    wanted_ms = int(spec.config["retention.ms"])
    if _is_limited(config, "retention.ms") and _is_below(config, "retention.ms", wanted_ms):
        kept = Duration(config["retention.ms"])
        yield _Fault("retention.ms", f"a record is lost unless it is read within {kept}", wanted_ms)
    if _is_limited(config, "retention.bytes"):
        yield _Fault("retention.bytes", "a backlog can be deleted before it is read", _UNLIMITED)


def _write_faults(spec: TopicSpec, config: Mapping[str, str], replicas: int) -> Iterator[_Fault]:
    if spec.kind != "input" and _is_below(config, "max.message.bytes", _LARGEST_BATCH_BYTES):
        yield _Fault("max.message.bytes", "it refuses pctr's largest records", MAX_MESSAGE_BYTES, fatal=True)
    if replicas >= SAFE_REPLICAS and _is_below(config, "min.insync.replicas", SAFE_IN_SYNC):
        yield _Fault("min.insync.replicas", "a record that only one broker holds counts as written", SAFE_IN_SYNC)
    if replicas > 1 and config.get("unclean.leader.election.enable") == "true":
        yield _Fault("unclean.leader.election.enable", "a change of leader can lose committed records", "false")


def _is_limited(config: Mapping[str, str], setting: str) -> bool:
    return int(config.get(setting, _UNLIMITED)) >= 0


def _is_below(config: Mapping[str, str], setting: str, least: int) -> bool:
    return int(config.get(setting, least)) < least
