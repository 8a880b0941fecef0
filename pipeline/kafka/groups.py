"""Whether any worker runs a role, going by its consumer group."""

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from pipeline.config.settings import Settings
from pipeline.kafka.clients import client_config

_TIMEOUT_S = 2.0


def is_deserted(settings: Settings, process: str) -> bool:
    """True only if Kafka says so. A worker that has ended stays a member for the 6 s of its session."""
    # A new client each time, since an old one can wait for good for a coordinator that has restarted.
    group, admin = settings.prefix + process, AdminClient(client_config(settings))
    try:
        return not admin.describe_consumer_groups([group], request_timeout=_TIMEOUT_S)[group].result().members
    except KafkaException as error:
        return bool(error.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND)
