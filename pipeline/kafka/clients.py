"""Makes Kafka clients, all connected and secured from one set of settings."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
)
from confluent_kafka import TopicPartition as ClientPartition
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
    TopicMetadata,
)

from pipeline.config.settings import Security, Settings
from pipeline.errors import KafkaTrouble, PctrError
from pipeline.kafka.errors import MissingTopic, connection_error, failure, is_refusal

TopicPartition = tuple[str, int]
Offsets = dict[TopicPartition, int]

ANSWER_WITHIN_S = 4
"""A broker that takes longer to connect may have frozen with its sockets open, so another is asked."""
METADATA_EVERY_MS = 2000
"""A frozen leader cannot say that it has been replaced, so clients keep asking which brokers there are."""

_SILENCE_S = 15
"""A broker that leaves a request unanswered this long is disconnected. A quota can silence one for some seconds."""
_CONNECT_TIMEOUT_S = 8.0
_ALL_DOWN_TIMEOUT_S = 2.0
_REQUEST_TIMEOUT_S = 10.0
_CREATION_S = 60.0
"""A busy broker takes a while to make the folders of hundreds of partitions."""
_RETRY_EVERY_S = 0.05
# A cluster gives these answers while a topic is being made or a leader is being elected.
_TRANSIENT_ERRORS = {
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._TRANSPORT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
}


class TopicIdentity(NamedTuple):
    id: str
    """This changes when a topic is deleted and made again under the same name."""
    partitions: int


def client_config(settings: Settings) -> dict[str, Any]:
    """Returns the properties that every confluent-kafka client needs to reach the cluster."""
    security = settings.security
    _require_addresses(settings.bootstrap_servers)
    _require_consistent(security)
    config = {
        "bootstrap.servers": settings.bootstrap_servers,
        "client.id": "pctr",
        "security.protocol": security.protocol,
        "enable.ssl.certificate.verification": True,
        "ssl.endpoint.identification.algorithm": "https",
        "ssl.ca.location": security.ca_file,
        "ssl.certificate.location": security.certificate_file,
        "ssl.key.location": security.key_file,
        "ssl.key.password": security.key_password,
        "sasl.mechanism": security.sasl_mechanism if security.username else None,
        "sasl.username": security.username,
        "sasl.password": security.password,
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
        "socket.keepalive.enable": True,
        "socket.timeout.ms": 1000 * _SILENCE_S,
        "socket.connection.setup.timeout.ms": 1000 * ANSWER_WITHIN_S,
        "topic.metadata.refresh.interval.ms": METADATA_EVERY_MS,
        # By default it is three of those intervals, after which a client forgets its topics.
        "metadata.max.age.ms": 900_000,
        "reconnect.backoff.max.ms": 1000,
        # librdkafka would print every failed attempt to connect. What matters reaches the caller as an error.
        "log_level": 0,
        "log.queue": True,
    }
    return {name: value for name, value in config.items() if value not in (None, "")}


def producer(settings: Settings, **overrides: Any) -> Producer:
    """Returns an idempotent producer that partitions as Java's does. Overrides take librdkafka's names."""
    defaults = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        # A transaction that starts while the last one is still being closed has to retry.
        "retry.backoff.ms": 10,
        # How long a leader waits for its followers, one of which may be frozen, before the write is tried again.
        "request.timeout.ms": 1000 * ANSWER_WITHIN_S,
    }
    return _client(Producer, settings, defaults | overrides)


def consumer(settings: Settings, **overrides: Any) -> Consumer:
    """Returns a consumer of committed records, for `assign()`. It reports partitions' ends and deleted offsets."""
    defaults = {
        # librdkafka insists on a group, which this reader never joins or commits to.
        "group.id": f"{settings.prefix}reader",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 50,
        "fetch.error.backoff.ms": 50,
        # By default a full queue stops fetching for a second, which starves a fast reader.
        "fetch.queue.backoff.ms": 10,
    }
    return _client(Consumer, settings, defaults | overrides)


class Cluster:
    """Describes and creates topics, through one admin client. Any failure is a `PctrError`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        errors: list[KafkaError] = []
        self._admin = _client(AdminClient, settings, {"error_cb": errors.append})
        started = time.monotonic()
        # `describe_cluster` would abort the process if the answer listed no broker, as it can after a broker froze.
        self._any_topic = topic = f"{settings.prefix}checkpoints"
        ask = partial(self._admin.describe_topics, TopicCollection([topic]), request_timeout=_REQUEST_TIMEOUT_S)
        answer = ask()[topic]
        was_silent = False
        while True:
            try:
                answer.result(_RETRY_EVERY_S)
                return
            except TimeoutError:
                self._admin.poll(0)
            except KafkaException as error:
                # The client's own codes are negative. A broker's, such as for an unknown topic, is an answer.
                if error.args[0].code() > 0:
                    return
                self._admin.poll(_RETRY_EVERY_S)
                answer = ask()[topic]
            waited_s = time.monotonic() - started
            # A connection that times out is reported just as one that the server closes.
            was_silent |= not errors and waited_s > ANSWER_WITHIN_S - 1
            all_down = any(error.code() == KafkaError._ALL_BROKERS_DOWN for error in errors)
            hopeless = all_down and (waited_s > _ALL_DOWN_TIMEOUT_S or any(map(is_refusal, errors)))
            if hopeless or waited_s > _CONNECT_TIMEOUT_S:
                raise connection_error(settings, [] if was_silent else errors)

    @cached_property
    def broker_count(self) -> int:
        found = self._ask("list the brokers", self._admin.list_topics, self._any_topic, _REQUEST_TIMEOUT_S)
        return len(found.brokers)

    def existing(self, topics: Iterable[str]) -> dict[str, TopicMetadata]:
        """Returns the metadata of those topics that exist, in the order given."""
        found = {}
        for topic in topics:
            # Each is asked for by name, because the full list leaves out what this user may not describe.
            metadata = self._ask(f"describe {topic}", self._metadata, topic)
            if metadata is not None:
                found[topic] = metadata
        return found

    def partition_counts(self, topics: Iterable[str]) -> dict[str, int]:
        wanted = list(topics)
        found = self.existing(wanted)
        if missing := [topic for topic in wanted if topic not in found]:
            raise MissingTopic(
                f"Kafka at {self._settings.bootstrap_servers} has no topic {', '.join(missing)}. "
                "Run `pctr topics create`, or check --prefix."
            )
        return {topic: len(metadata.partitions) for topic, metadata in found.items()}

    def identities(self, topics: Iterable[str]) -> dict[str, TopicIdentity]:
        """Returns each topic's id and number of partitions, with one request."""
        wanted = list(dict.fromkeys(topics))

        def describe() -> dict[str, TopicIdentity]:
            answers = self._admin.describe_topics(TopicCollection(wanted), request_timeout=_REQUEST_TIMEOUT_S)
            try:
                found = {topic: answers[topic].result() for topic in wanted}
            except KafkaException as error:
                if error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                    self.partition_counts(wanted)
                raise
            return {topic: TopicIdentity(str(each.topic_id), len(each.partitions)) for topic, each in found.items()}

        return self._ask(f"describe {', '.join(wanted)}", describe)

    def topic_id(self, topic: str) -> str:
        return self.identities([topic])[topic].id

    def topic_config(self, topic: str) -> dict[str, str] | None:
        """Returns a topic's settings, or None if this user may not read them."""

        def describe() -> dict[str, str] | None:
            resource = ConfigResource(ResourceType.TOPIC, topic)
            try:
                entries = self._admin.describe_configs([resource], request_timeout=_REQUEST_TIMEOUT_S)[
                    resource
                ].result()
            except KafkaException as error:
                if error.args[0].code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    return None
                raise
            return {name: entry.value for name, entry in entries.items() if entry.value is not None}

        return self._ask(f"read the settings of {topic}", describe)

    def start_offsets(self, topics: Iterable[str]) -> Offsets:
        """Returns the first offset that retention has left in each partition."""
        earliest = OffsetSpec.earliest()  # type: ignore[no-untyped-call]
        return self._offsets(list(topics), earliest, IsolationLevel.READ_UNCOMMITTED)

    def end_offsets(self, topics: Iterable[str], committed: bool = True) -> Offsets:
        """Returns the last stable offsets, which stop at an open transaction, or else the high watermarks."""
        isolation = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED
        return self._offsets(list(topics), OffsetSpec.latest(), isolation)  # type: ignore[no-untyped-call]

    def offsets_at(self, topics: Iterable[str], time_ms: int) -> Offsets:
        """Returns each partition's first offset that was written at or after that time, or -1 if there is none."""
        written = OffsetSpec.for_timestamp(time_ms)
        return self._offsets(list(topics), written, IsolationLevel.READ_COMMITTED)

    def create(self, topics: Sequence[NewTopic]) -> list[str]:
        """Returns the names of those it made, once all have leaders. Someone else may have made the rest meanwhile."""
        if not topics:
            return []
        made, timeouts = [], {"operation_timeout": _CREATION_S, "request_timeout": 3 * _REQUEST_TIMEOUT_S}
        for topic, answer in self._admin.create_topics(list(topics), **timeouts).items():
            try:
                answer.result()
                made.append(topic)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise failure(self._settings, f"create {topic}", error.args[0]) from None
        names = [topic.topic for topic in topics]
        deadline = time.monotonic() + _CREATION_S
        while True:
            try:
                self._ask("find the new topics", self._require_known, names)
                # Only a partition's leader can answer this.
                self.end_offsets(names)
                return made
            except KafkaTrouble:
                if time.monotonic() > deadline:
                    raise

    def _metadata(self, topic: str) -> TopicMetadata | None:
        metadata = self._admin.list_topics(topic, timeout=_REQUEST_TIMEOUT_S).topics[topic]
        if metadata.error is None:
            return metadata
        if metadata.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return None
        raise KafkaException(metadata.error)

    def _require_known(self, topics: Iterable[str]) -> None:
        if any(self._metadata(topic) is None for topic in topics):
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))

    def _offsets(self, topics: list[str], which: OffsetSpec, isolation: IsolationLevel) -> Offsets:
        counts = self.partition_counts(topics)
        wanted = {ClientPartition(topic, index): which for topic, count in counts.items() for index in range(count)}

        def list_offsets() -> Offsets:
            answers = self._admin.list_offsets(wanted, isolation_level=isolation, request_timeout=_REQUEST_TIMEOUT_S)
            offsets = {(tp.topic, tp.partition): answers[tp].result().offset for tp in wanted}
            # librdkafka reports no error for a partition whose leader has just left the cluster.
            if OFFSET_INVALID in offsets.values():
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
            return offsets

        return self._ask(f"read the offsets of {', '.join(topics)}", list_offsets) if wanted else {}

    def _ask[T](self, purpose: str, request: Callable[..., T], *arguments: object) -> T:
        deadline = time.monotonic() + _REQUEST_TIMEOUT_S
        while True:
            try:
                return request(*arguments)
            except KafkaException as error:
                if error.args[0].code() not in _TRANSIENT_ERRORS or time.monotonic() > deadline:
                    raise failure(self._settings, purpose, error.args[0]) from None
            time.sleep(_RETRY_EVERY_S)


def _client[T](kind: Callable[[dict[str, Any]], T], settings: Settings, config: dict[str, Any]) -> T:
    try:
        return kind(client_config(settings) | config)
    except KafkaException as error:
        raise connection_error(settings, [error.args[0]]) from None


def _require_addresses(servers: str) -> None:
    for server in servers.split(","):
        address = re.fullmatch(r"(?:\w+://)?(?:[\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?", server.strip())
        if not address or not 0 < int(address[1] or 1) < 2**16:
            # It is not quoted, since it may be a URL with a password in it.
            raise PctrError("bootstrap_servers must be host:port, or several of those separated by commas.")


def _require_consistent(security: Security) -> None:
    """Refuses settings that would be ignored, so that nobody takes a plain connection for a secured one."""
    files = {name: getattr(security, name) for name in ("ca_file", "certificate_file", "key_file")}
    for name, file in files.items():
        if file and not security.protocol.endswith("ssl"):
            raise PctrError(f'security.{name} is set, so security.protocol must be "ssl" or "sasl_ssl".')
        if file and not Path(file).is_file():
            raise PctrError(f"security.{name}: there is no file {file}.")
    if bool(security.certificate_file) != bool(security.key_file):
        raise PctrError("Mutual TLS needs both security.certificate_file and security.key_file.")
    if security.protocol.startswith("sasl"):
        if not (security.username and security.password):
            raise PctrError(f'security.protocol "{security.protocol}" needs security.username and security.password.')
    elif security.username or security.password:
        raise PctrError('A user name or password is set, so security.protocol must be "sasl_ssl" or "sasl_plaintext".')
