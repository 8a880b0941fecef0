"""Asks a role's consumer group whether any worker runs the role."""

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from pipeline.config.settings import Settings
from pipeline.kafka.clients import client_config

_TIMEOUT_S = 2.0


def group_is_empty(settings: Settings, process: str) -> bool:
    """Returns True only if Kafka says so. A worker that has ended stays a member for the 6 s of its session."""
    # The client is new each time, since an old one can wait for good for a coordinator that has restarted.
    group, admin = settings.prefix + process, AdminClient(client_config(settings))
    try:
        return not admin.describe_consumer_groups([group], request_timeout=_TIMEOUT_S)[group].result().members
    except KafkaException as error:
        return bool(error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND)
