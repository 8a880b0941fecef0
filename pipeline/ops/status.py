"""Reads the pipeline's status from Kafka: from the roles' checkpoints, the pins and the monitor's figures."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import msgspec

from pipeline.config.settings import ROLES, Settings
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.kafka.checkpoints import RECENT_MS, Checkpoint, Checkpoints
from pipeline.kafka.clients import Cluster, Offsets
from pipeline.kafka.groups import group_is_empty
from pipeline.kafka.quality import QualityReader
from pipeline.kafka.reader import was_written
from pipeline.kafka.releases import read_pins
from pipeline.kafka.topics import TopicNames
from pipeline.ops.lag import Lag
from pipeline.ops.status_types import (
    CheckpointStatus,
    Clocks,
    KafkaStatus,
    LiveEventCounts,
    MonitorHistory,
    MonitorStatus,
    ProcessStatus,
    RecentCounts,
    SettledClicks,
)
from pipeline.runtime.role_states import IngestState, JoinState, TrainState, state_of
from pipeline.runtime.worker_options import process_names
from pipeline.times import FOREVER, MINUTE_MS, NEVER, SECOND_MS, now_ms
from pipeline.training.versions import Manifest
from pipeline.types.counts import Counts, summarise, total, under

_SILENT_MS = 10 * SECOND_MS
"""This is longer than it takes to restart a role, or for its group to notice that it has gone."""
_SPAN = "2h"
"""This is long enough to measure quality, and short enough to show a fault."""
_SETTLING_MS = 10 * MINUTE_MS
"""Ads newer than this still wait for many of their clicks."""
_CONSTANT_NRIG = 1e-4
"""Predictions with less NRIG than this are taken to be the prior's, which scores the whole of a backfill."""

_ByRole = dict[str, list[Checkpoint]]


class CheckpointStatusReader:
    def __init__(self, settings: Settings) -> None:
        self._names, self.cluster = TopicNames.of(settings), Cluster(settings)
        self.cluster.partition_counts([*self._names.inputs, self._names.checkpoints])
        self._checkpoints = Checkpoints(settings, self.cluster)
        self._settings, self._processes = settings, process_names(settings, ROLES)

    def close(self) -> None:
        self._checkpoints.close()

    def read(self) -> CheckpointStatus:
        if self.cluster.topic_id(self._names.checkpoints) != self._checkpoints.topic_id:
            raise PctrError(f"{self._names.checkpoints} has been made again.")
        self._checkpoints.refresh(past_open_transactions=False)
        self._checkpoints.require_kept("ingest", lambda: was_written(self._settings, self.cluster, self._names.by_user))
        read_ms = now_ms()
        latest, earlier = self._checkpoints_at(FOREVER), self._checkpoints_at(read_ms - RECENT_MS)
        counts, lag = _counts(latest), Lag(self._names, self.cluster, self._checkpoints, read_ms)
        recent, summary = counts - _counts(earlier), summarise(counts, live=True)
        joins = [state_of(checkpoint, JoinState) for checkpoint in latest["join"]]
        trainers = [state_of(each, TrainState) for role in latest if role.startswith("train") for each in latest[role]]
        passed = sum(state_of(checkpoint, TrainState).passed for checkpoint in latest["train"])
        unlearned = max(0, sum(under(counts, "instances").values()) - passed)
        lost, resets = _by_topic(latest, "lost"), _by_topic(latest, "resets")
        return CheckpointStatus(
            read_ms=read_ms,
            lag={role: unlearned if role == "train" else lag.records(role) for role in ROLES},
            processes={name: self._process(name, lag, read_ms) for name in self._processes},
            clock=_clocks(joins, latest["ingest"]),
            behind={stream: ms if ms >= 0 else None for join in joins for stream, ms in join.waiting_ms.items()},
            events=_events(summary),
            instances=summary["instances"],
            ignored_kinds=summary["ignored_kinds"],
            unclaimed_types=summary["unclaimed_types"],
            rejected_reasons=_rejected_reasons(counts),
            predictions=counts["predictions"],
            lost=dict(lost),
            resets=dict(resets),
            recent=RecentCounts(
                events=_events(summarise(recent, live=True)),
                rejected_reasons=_rejected_reasons(recent),
                lost=(lost - _by_topic(earlier, "lost")).total(),
                resets=(resets - _by_topic(earlier, "resets")).total(),
            ),
            models={trainer.manifest.model: trainer.manifest for trainer in trainers if trainer.manifest},
            retraining=[trainer.manifest.model for trainer in trainers if trainer.manifest and trainer.retraining],
        )

    def _process(self, name: str, lag: Lag, read_ms: int) -> ProcessStatus:
        committed_ms = self._checkpoints.committed_ms(name)
        is_suspect = committed_ms and read_ms - committed_ms > _SILENT_MS and lag.records(name)
        is_gone = bool(is_suspect) and group_is_empty(self._settings, name)
        return ProcessStatus(lag.wait_ms(name), committed_ms, is_gone)

    def _checkpoints_at(self, time_ms: int) -> _ByRole:
        roles = dict.fromkeys([*ROLES, *self._checkpoints.roles()])
        return {role: list(self._checkpoints.of(role, time_ms).values()) for role in roles}


class KafkaStatusReader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pins: dict[str, int] = {}
        self._pins_end: Offsets = {}
        with ExitStack() as stack:
            self._checkpoints = stack.enter_context(closing(CheckpointStatusReader(settings)))
            self._quality = stack.enter_context(closing(QualityReader(settings)))
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def read(self) -> KafkaStatus:
        cluster = self._checkpoints.cluster
        if (end := cluster.end_offsets([TopicNames.of(self._settings).releases])) != self._pins_end:
            self._pins, self._pins_end = read_pins(self._settings, cluster), end
        status = self._checkpoints.read()
        monitor = monitor_status(self.history(_SPAN), status.models)
        return KafkaStatus(**msgspec.structs.asdict(status), pins=self._pins, monitor=monitor)

    def history(self, span: str | None) -> MonitorHistory:
        return msgspec.convert(self._quality.now(span), MonitorHistory)


def monitor_status(history: MonitorHistory, manifests: Mapping[str, Manifest]) -> MonitorStatus:
    """Returns the history's totals, and each model's settled clicks since it last predicted a constant."""
    settled: dict[str, SettledClicks] = defaultdict(SettledClicks)
    # Up to the end of an outage it is the clicks that were wrong, and not the model.
    outages_ms = {model: manifest.guard_state.get("outage_ms", 0) for model, manifest in manifests.items()}
    # The monitor counts the first events before the join's watermark has started, and until then none has settled.
    settled_ms = (history.clock_ms or 0) - _SETTLING_MS
    for bucket in history.series:
        if bucket.time_ms + history.bucket_ms <= settled_ms:
            for model, quality in bucket.models.items():
                settled[model].predicted += quality.predicted
                settled[model].clicks += quality.clicks
                is_constant = quality.nrig is not None and abs(quality.nrig) < _CONSTANT_NRIG
                if is_constant or bucket.time_ms < outages_ms.get(model, 0):
                    del settled[model]
    return MonitorStatus(history.span, history.clock_ms, history.total, history.models, history.arms, dict(settled))


def _counts(checkpoints: _ByRole) -> Counts:
    return total(checkpoint.counts for role in ROLES for checkpoint in checkpoints[role])


def _events(summary: Mapping[str, Any]) -> dict[str, LiveEventCounts]:
    return {stream: LiveEventCounts(**each) for stream, each in summary["events"].items()}


def _rejected_reasons(counts: Counts) -> dict[str, dict[str, int]]:
    return {stream: reasons for stream in STREAMS if (reasons := under(counts, f"rejected_reasons.{stream}"))}


def _clocks(joins: list[JoinState], ingests: list[Checkpoint]) -> Clocks:
    sources = [source for checkpoint in ingests for source in state_of(checkpoint, IngestState).sources]
    times_ms = (
        min((join.watermark.time_ms for join in joins), default=NEVER),
        min((join.horizon_ms for join in joins), default=NEVER),
        max((source.read_ms for source in sources), default=NEVER),
    )
    return Clocks(*(time_ms if time_ms > NEVER // 2 else None for time_ms in times_ms))


def _by_topic(checkpoints: _ByRole, field: str) -> Counter[str]:
    """Sums a field of the positions for each topic and role, and leaves out sums of 0."""
    sums: Counter[str] = Counter()
    for role, of_role in checkpoints.items():
        for position in (position for checkpoint in of_role for position in checkpoint.positions):
            sums[f"{position.topic} ({role})"] += getattr(position, field)
    return +sums
