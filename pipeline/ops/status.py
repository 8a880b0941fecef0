"""The state of the whole pipeline, from its checkpoints alone."""

from collections import Counter
from contextlib import closing
from typing import Any

import msgspec

from pipeline.config.settings import ROLES, Settings
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.kafka.checkpoints import RECENT_MS, Checkpoint, Checkpoints
from pipeline.kafka.clients import Cluster
from pipeline.kafka.groups import is_deserted
from pipeline.kafka.reader import was_written
from pipeline.kafka.topics import TopicNames
from pipeline.ops.lag import Lag
from pipeline.runtime.role_states import IngestState, JoinState, TrainState, state_of
from pipeline.runtime.worker_options import process_names
from pipeline.times import FOREVER, NEVER, SECOND_MS, now_ms
from pipeline.types.counts import Counts, summarise, total, under

_SILENT_MS = 10 * SECOND_MS
"""Longer than it takes to restart a role, or for its group to notice that it has gone."""

_Saved = dict[str, list[Checkpoint]]


class Status:
    def __init__(self, settings: Settings) -> None:
        self._names, self.cluster = TopicNames.of(settings), Cluster(settings)
        self.cluster.partition_counts([*self._names.inputs, self._names.checkpoints])
        self._checkpoints = Checkpoints(settings, self.cluster)
        self._settings, self._processes = settings, process_names(settings, ROLES)

    def close(self) -> None:
        self._checkpoints.close()

    def now(self) -> dict[str, Any]:
        if self.cluster.topic_id(self._names.checkpoints) != self._checkpoints.topic_id:
            raise PctrError(f"{self._names.checkpoints} has been made again.")
        self._checkpoints.refresh(past_open_transactions=False)
        self._checkpoints.require_kept("ingest", lambda: was_written(self._settings, self.cluster, self._names.by_user))
        read_ms = now_ms()
        saved, earlier = self._saved(FOREVER), self._saved(read_ms - RECENT_MS)
        counts, lag = _counts(saved), Lag(self._names, self.cluster, self._checkpoints, read_ms)
        recent = counts - _counts(earlier)
        trainers = [state_of(each, TrainState) for role in saved if role.startswith("train") for each in saved[role]]
        manifests = {trainer.manifest.model: trainer.manifest for trainer in trainers if trainer.manifest}
        passed = sum(state_of(checkpoint, TrainState).passed for checkpoint in saved["train"])
        unlearned = max(0, sum(under(counts, "instances").values()) - passed)
        return {
            "read_ms": read_ms,
            "lag": {role: unlearned if role == "train" else lag.records(role) for role in ROLES},
            "processes": {name: self._process(name, lag, read_ms) for name in self._processes},
            "clock": _clocks(saved),
            "behind": _behind(saved),
            **summarise(counts, live=True),
            "rejected_reasons": _rejected_reasons(counts),
            "predictions": counts["predictions"],
            "lost": dict(_by_topic(saved, "lost")),
            "resets": dict(_by_topic(saved, "resets")),
            "recent": {
                "events": summarise(recent, live=True)["events"],
                "rejected_reasons": _rejected_reasons(recent),
                **{name: (_by_topic(saved, name) - _by_topic(earlier, name)).total() for name in ("lost", "resets")},
            },
            "models": msgspec.to_builtins(manifests),
            "retraining": [trainer.manifest.model for trainer in trainers if trainer.manifest and trainer.retraining],
        }

    def _process(self, name: str, lag: Lag, read_ms: int) -> dict[str, Any]:
        committed_ms = self._checkpoints.committed_ms(name)
        is_suspect = committed_ms and read_ms - committed_ms > _SILENT_MS and lag.records(name)
        is_gone = bool(is_suspect) and is_deserted(self._settings, name)
        return {"wait_ms": lag.wait_ms(name), "committed_ms": committed_ms, "is_gone": is_gone}

    def _saved(self, at_ms: int) -> _Saved:
        roles = dict.fromkeys([*ROLES, *self._checkpoints.roles()])
        return {role: list(self._checkpoints.of(role, at_ms).values()) for role in roles}


def read_status(settings: Settings) -> dict[str, Any]:
    with closing(Status(settings)) as status:
        return status.now()


def _counts(saved: _Saved) -> Counts:
    return total(checkpoint.counts for role in ROLES for checkpoint in saved[role])


def _rejected_reasons(counts: Counts) -> dict[str, dict[str, int]]:
    return {stream: reasons for stream in STREAMS if (reasons := under(counts, f"rejected_reasons.{stream}"))}


def _clocks(saved: _Saved) -> dict[str, int | None]:
    joins = [state_of(checkpoint, JoinState) for checkpoint in saved["join"]]
    sources = [source for checkpoint in saved["ingest"] for source in state_of(checkpoint, IngestState).sources]
    times = {
        "release_ms": min((join.watermark.time_ms for join in joins), default=NEVER),
        "expiry_ms": min((join.horizon_ms for join in joins), default=NEVER),
        "last_event_ms": max((source.read_ms for source in sources), default=NEVER),
    }
    return {name: time_ms if time_ms > NEVER // 2 else None for name, time_ms in times.items()}


def _behind(saved: _Saved) -> dict[str, int | None]:
    """Each stream that the join waits for, and the time that it has got to."""
    joins = [state_of(checkpoint, JoinState) for checkpoint in saved["join"]]
    return {stream: at_ms if at_ms >= 0 else None for join in joins for stream, at_ms in join.waiting_ms.items()}


def _by_topic(saved: _Saved, field: str) -> Counter[str]:
    """The sums of that field of the positions, where they are not 0."""
    sums: Counter[str] = Counter()
    for role, checkpoints in saved.items():
        for position in (position for checkpoint in checkpoints for position in checkpoint.positions):
            sums[f"{position.topic} ({role})"] += getattr(position, field)
    return +sums
