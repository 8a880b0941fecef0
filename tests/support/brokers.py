"""The one Kafka that the live tests share, also when they run in several processes."""

import os
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka.admin import AdminClient

from pipeline.config.settings import Settings
from pipeline.kafka.clients import client_config
from pipeline.kafka.local_broker import LocalBroker


@contextmanager
def any_kafka():
    """The address of the broker named by TEST_KAFKA, else of one in a container, else of one on this machine's Java."""
    if address := os.environ.get("TEST_KAFKA"):
        yield address
    elif _docker_answers():
        from testcontainers.community.kafka import KafkaContainer

        container = KafkaContainer().with_kraft()
        container.with_envs(
            KAFKA_AUTO_CREATE_TOPICS_ENABLE="false",
            KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS="1",
            KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR="1",
            KAFKA_TRANSACTION_STATE_LOG_MIN_ISR="1",
            KAFKA_TRANSACTION_ABORT_TIMED_OUT_TRANSACTION_CLEANUP_INTERVAL_MS="1000",
        )
        with container:
            yield container.get_bootstrap_server()
    else:
        # A deleted partition keeps its files open and mapped until they are removed.
        properties = {"log.segment.delete.delay.ms": "1000"}
        with tempfile.TemporaryDirectory(prefix="test-kafka-") as folder:  # noqa: SIM117
            with LocalBroker(Path(folder), properties=properties) as broker:
                yield broker.address


def _docker_answers():
    import docker

    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException, OSError:
        return False


def fresh_prefix():
    return f"test-{uuid.uuid4().hex[:12]}."


@contextmanager
def scratch_settings(address, **settings):
    """Settings for topics that do not exist yet. They are deleted afterwards: a small broker fails past a thousand."""
    scratch = Settings(bootstrap_servers=address, prefix=fresh_prefix(), **settings)
    try:
        yield scratch
    finally:
        admin = AdminClient(client_config(scratch))
        if names := [name for name in admin.list_topics(timeout=60).topics if name.startswith(scratch.prefix)]:
            for deleted in admin.delete_topics(names).values():
                deleted.result(60)
