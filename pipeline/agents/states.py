"""What each role keeps in its checkpoints. `pctr status` reads them too."""

from typing import TypeVar

import msgspec

from pipeline.adapters.checkpoints import Checkpoint
from pipeline.adapters.topics import RESCALE
from pipeline.errors import FormatError, PctrError
from pipeline.instances import START, Mark
from pipeline.join.sources import Source
from pipeline.model.versions import Manifest

_T = TypeVar("_T")


class IngestState(msgspec.Struct):
    since_ms: int
    user_partitions: int
    sources: list[Source]


class JoinState(msgspec.Struct):
    user_partitions: int
    mark: Mark
    horizon_ms: int


class TrainState(msgspec.Struct):
    user_partitions: int
    manifest: Manifest | None = None
    done: Mark = START
    """What the model that a restart would load has learned."""
    first_piece: int = 0
    next_piece: int = 0
    """The keys in the weights topic count up. Those from `first_piece` on are not deleted."""
    retired: list[tuple[int, int]] = []
    """For each chain that is no longer the newest, the piece after its last and when that was written."""


class ScoreState(msgspec.Struct):
    since_ms: int


def state_of(checkpoint: Checkpoint, shape: type[_T]) -> _T:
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
