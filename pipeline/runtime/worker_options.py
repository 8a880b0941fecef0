"""Defines the options of each role's process. `pctr run` pipes them in, since arguments would show secrets."""

from collections.abc import Iterable
from dataclasses import dataclass

import orjson

from pipeline.config.loading import dump_settings, restore_settings
from pipeline.config.settings import DEFAULT_MODEL, Settings
from pipeline.kafka.clients import Offsets
from pipeline.times import NEVER

EXIT_FATAL = 78
"""The exit status of a role that has said what is wrong, and would only say it again if it were restarted."""
EXIT_WITHOUT_KAFKA = 75
"""The exit status of a role that could not reach Kafka, or lacks a topic. It is restarted for as long as that lasts."""
HTTP = "http"
"""The name of the process that answers calls. It is no role, since it is in no consumer group."""


def process_names(settings: Settings, roles: Iterable[str]) -> list[str]:
    """Returns the roles' processes. Training has one for each model: `train`, and `train.NAME` for the others."""
    trainers = ["train" if model == DEFAULT_MODEL else f"train.{model}" for model in settings.models]
    return [name for role in roles for name in (trainers if role == "train" else [role])]


@dataclass(frozen=True)
class WorkerOptions:
    settings: Settings
    since_ms: int = NEVER
    ends: Offsets | None = None
    """Where to stop reading the input topics."""
    listener: int | None = None
    """The file descriptor of the HTTP socket."""
    roles: tuple[str, ...] = ()
    """All the roles that this worker runs."""

    def encode(self) -> bytes:
        ends = self.ends and [(*tp, offset) for tp, offset in self.ends.items()]
        return orjson.dumps([dump_settings(self.settings), self.since_ms, ends, self.listener, self.roles])

    @classmethod
    def decode(cls, encoded: bytes) -> WorkerOptions:
        settings, since_ms, ends, listener, roles = orjson.loads(encoded)
        offsets = ends and {(topic, partition): offset for topic, partition, offset in ends}
        return cls(restore_settings(settings), since_ms, offsets, listener, tuple(roles))
