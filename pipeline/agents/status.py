"""The state of the whole pipeline, from its checkpoints alone."""

from collections import Counter
from contextlib import closing
from typing import Any

import msgspec

from pipeline.adapters.checkpoints import Checkpoint, Checkpoints
from pipeline.adapters.kafka import Cluster
from pipeline.adapters.topics import TopicNames
from pipeline.agents.states import IngestState, JoinState, TrainState, state_of
from pipeline.counts import summarise, total, under
from pipeline.settings import DEFAULT_MODEL, ROLES, Settings
from pipeline.times import NEVER


class Status:
    def __init__(self, settings: Settings) -> None:
        self._names, self._cluster = TopicNames.of(settings), Cluster(settings)
        self._cluster.partition_counts([*self._names.inputs, self._names.checkpoints])
        self._checkpoints = Checkpoints(settings, self._cluster)

    def close(self) -> None:
        self._checkpoints.close()

    def now(self) -> dict[str, Any]:
        """What `pctr status --json` prints."""
        self._checkpoints.refresh(past_open_transactions=False)
        saved = {role: list(self._checkpoints.of(role).values()) for role in (*ROLES, *self._checkpoints.roles())}
        counts = total(checkpoint.counts for role in ROLES for checkpoint in saved[role])
        joins = [state_of(checkpoint, JoinState) for checkpoint in saved["join"]]
        trainers = (checkpoint for role in saved if role.startswith("train") for checkpoint in saved[role])
        manifests = [state_of(checkpoint, TrainState).manifest for checkpoint in trainers]
        learned = sum(sum(each.counts.values()) for each in manifests if each and each.model == DEFAULT_MODEL)
        return {
            "lag": {
                "ingest": self._unread("ingest", self._names.inputs),
                "join": _unjoined(saved["ingest"], joins),
                "train": max(0, sum(under(counts, "instances").values()) - learned),
                "score": self._unread("score", (self._names.requests,)),
            },
            "clock": {
                "release_ms": _earliest([join.mark.time_ms for join in joins]),
                "expiry_ms": _earliest([join.horizon_ms for join in joins]),
            },
            **summarise(counts, live=True),
            "predictions": counts["predictions"],
            "lost": _lost(saved),
            "models": {manifest.model: msgspec.to_builtins(manifest) for manifest in manifests if manifest},
        }

    def _unread(self, role: str, topics: tuple[str, ...]) -> int:
        starts, read = self._cluster.start_offsets(topics), self._checkpoints.read_by(role)
        ends = self._cluster.end_offsets(topics)
        return sum(max(0, end - max(starts[place], read.get(place, 0))) for place, end in ends.items())


def read_status(settings: Settings) -> dict[str, Any]:
    with closing(Status(settings)) as status:
        return status.now()


def _unjoined(ingests: list[Checkpoint], joins: list[JoinState]) -> int:
    """How many input records ingest has passed on since the last that the slowest partition of the join has seen."""
    states = [state_of(checkpoint, IngestState) for checkpoint in ingests]
    passed_on = sum(source.offset for state in states for source in state.sources)
    seen = min(join.mark.turn // 2 for join in joins) if states and len(joins) == states[0].user_partitions else 0
    read = sum(count for checkpoint in ingests for name, count in checkpoint.counts.items() if name.endswith(".read"))
    return max(0, min(passed_on - seen, read))


def _earliest(times: list[int]) -> int | None:
    return min(times) if times and min(times) > NEVER // 2 else None


def _lost(saved: dict[str, list[Checkpoint]]) -> dict[str, int]:
    lost: Counter[str] = Counter()
    for role, checkpoints in saved.items():
        for position in (position for checkpoint in checkpoints for position in checkpoint.positions if position.lost):
            lost[f"{position.topic} ({role})"] += position.lost
    return dict(lost)
