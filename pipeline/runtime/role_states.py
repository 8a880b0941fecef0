"""Defines the state that each role keeps in its checkpoints. `pctr status` reads them too."""

import msgspec

from pipeline.errors import FormatError, PctrError
from pipeline.join.progress import ProgressTracker
from pipeline.kafka.checkpoints import Checkpoint
from pipeline.kafka.topics import RESCALE
from pipeline.training.retention import VersionRetention
from pipeline.training.run import RunState
from pipeline.types.instances import Watermark


class IngestState(msgspec.Struct):
    since_ms: int
    user_partitions: int
    sources: list[ProgressTracker]


class JoinState(msgspec.Struct):
    user_partitions: int
    watermark: Watermark = msgspec.field(name="mark")
    horizon_ms: int
    waiting_ms: dict[str, int] = {}
    """For each stream that is behind, the event time that it has reached."""
    is_stalled: bool = False
    """Whether all input has stopped meanwhile."""


class TrainState(RunState, kw_only=True):
    user_partitions: int
    retention: VersionRetention = msgspec.field(default_factory=VersionRetention, name="shelf")
    obeyed: str | None = None
    """The id of the last command that was carried out or refused."""
    refusal: str | None = None
    """Why that command was not carried out."""


class ScoreState(msgspec.Struct):
    since_ms: int


def state_of[T](checkpoint: Checkpoint, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(checkpoint.state, type=shape)
    except ValueError as error:
        raise FormatError(f"Found a checkpoint of {checkpoint.role} that is damaged: {error}.") from None


def require_same_partitions(topic: str, now: int, before: int) -> None:
    if now != before:
        raise PctrError(
            f"{topic} has {now} partitions, and had {before} when the pipeline last ran. "
            f"Users would be parted from their windows. {RESCALE}"
        )
