"""Makes a role's Faust app."""

import ssl
import uuid
from contextlib import suppress
from pathlib import Path

import faust
from faust.app.base import BootStrategy

from pipeline.config.settings import Security, Settings
from pipeline.kafka.clients import METADATA_EVERY_MS
from pipeline.storage.atomic_file import replacing

_INSTANCE_ID = "instance-id"


class _ConsumerOnly(BootStrategy):
    enable_kafka_producer = False
    enable_web = False


def group_name(settings: Settings, role: str) -> str:
    return f"{settings.prefix}{role}"


def make_app(settings: Settings, role: str) -> faust.App:
    folder = Path(settings.state_dir) / role
    folder.mkdir(parents=True, exist_ok=True)
    app = faust.App(
        group_name(settings, role),
        broker=[f"kafka://{server.strip().rpartition('://')[2]}" for server in settings.bootstrap_servers.split(",")],
        broker_credentials=_credentials(settings.security),
        broker_client_id="pctr",
        # Faust takes the path for a format string.
        datadir=str(folder).replace("{", "{{").replace("}", "}}"),
        # A dead worker's partitions wait this long for a new owner. Kafka allows no less by default.
        broker_session_timeout=6,
        broker_heartbeat_interval=0.5,
        # A worker that comes back under its old name gets its partitions at once.
        consumer_group_instance_id=_instance_id(settings, role),
        # "earliest" would skip what retention has deleted, in silence.
        consumer_auto_offset_reset="none",
        consumer_metadata_max_age_ms=METADATA_EVERY_MS,
        consumer_max_fetch_size=1 << 20,
        # Nothing is decoded here, since a value that Faust failed to decode would end the agent.
        key_serializer="raw",
        value_serializer="raw",
        stream_recovery_delay=0,
        stream_wait_empty=False,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )
    app.boot_strategy = _ConsumerOnly(app)
    return app


def new_instance_id(settings: Settings, role: str) -> str:
    """Gives this worker a new name in the role's group, and keeps it for the next start."""
    fresh = str(uuid.uuid4())
    # Without the file, a restart only has to wait for its partitions.
    with suppress(OSError), replacing(Path(settings.state_dir) / role / _INSTANCE_ID) as out:
        out.write(fresh.encode())
    return fresh


def _instance_id(settings: Settings, role: str) -> str:
    try:
        return str(uuid.UUID((Path(settings.state_dir) / role / _INSTANCE_ID).read_text()))
    except FileNotFoundError, ValueError:
        return new_instance_id(settings, role)


def _credentials(security: Security) -> faust.SASLCredentials | faust.SSLCredentials | None:
    context = None
    if security.protocol.endswith("ssl"):
        context = ssl.create_default_context(cafile=security.ca_file)
        # From Python 3.13 this would refuse certificates that every other client of the cluster accepts.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if security.certificate_file:
            context.load_cert_chain(security.certificate_file, security.key_file, security.key_password or "")
    if security.protocol.startswith("sasl"):
        return faust.SASLCredentials(
            username=security.username,
            password=security.password,
            ssl_context=context,
            mechanism=security.sasl_mechanism,
        )
    return faust.SSLCredentials(context) if context else None
