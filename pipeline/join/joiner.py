"""Joins one partition of users: buffers events until the watermark passes them, and then applies the rules."""

from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np

from pipeline.config.settings import Join, Settings
from pipeline.config.streams import STREAMS
from pipeline.config.targets import DEFAULT_TARGET
from pipeline.join.blocks import Blocks
from pipeline.join.event_buffer import EventBuffer
from pipeline.join.retention import RetentionLimit
from pipeline.join.rules import ON_TIME
from pipeline.join.state_table import StaleTable, StateTable
from pipeline.join.target_windows import TargetWindows
from pipeline.join.window import Cutoff, Emitted, Expiry
from pipeline.native.kernels import Array
from pipeline.times import FOREVER, NEVER
from pipeline.types.counts import Counts
from pipeline.types.events import REQUESTS, Events, in_time_order
from pipeline.types.instances import START, InstanceBatch, Instances, Watermark, count_kinds, move_places

STEP_ROWS = 32_768
"""About the most events that one step releases, which bounds its memory and its transaction."""
_STEP_INSTANCES = 8 * STEP_ROWS
"""A step also ends at this many instances, since a few events can form many pairs."""
_STEP_BYTES = 64 << 20
"""A step also ends at this many bytes of ads, since an ad can have very many features."""
_SWEEPS_PER_WINDOW = 16


class JoinBounds(NamedTuple):
    """How far the join may go, given how far its input has got."""

    release_ms: int
    """Events up to here may be joined."""
    expiry_ms: int
    """No event older than this is expected."""
    turn: int
    """An even number that rises with every event read, and so orders late events alike in all partitions."""
    idle: bool
    """Whether all input is idle, so that no event may be left in the buffer."""
    epoch: int = 0
    """When it rises, the watermark starts again, from wherever `release_ms` is."""


class JoinerState(msgspec.Struct):
    """The join's state beside the window, which is saved with each step."""

    watermark: Watermark = msgspec.field(default=START, name="mark")
    horizon_ms: int = NEVER
    next_block: int = 0
    next_run: int = 0
    held_tally: int = 0
    serial: int = 0
    ad_bytes: float = 0
    counts: dict[str, int] = {}
    cutoffs: list[Cutoff] = []
    expired: list[tuple[int, int]] = []
    retention: RetentionLimit = msgspec.field(default_factory=RetentionLimit)


def retention_ms(settings: Join) -> int:
    return max(settings.label_window, settings.session_window, settings.pseudo_window) + settings.allowed_lateness


class Joiner:
    def __init__(self, settings: Settings, table: StateTable, saved: JoinerState, cache_bytes: int) -> None:
        self.watermark, self._ad_bytes, self._retention = saved.watermark, saved.ad_bytes, saved.retention
        self.counts: Counts = Counter(saved.counts)
        self._retention_ms = retention_ms(settings.join)
        self._buffer = EventBuffer(table, saved.next_run)
        # Any other key whose deletion was missed is of something that has expired, and goes at the next sweep.
        if self._buffer.serial_sum != saved.held_tally:
            raise StaleTable
        expiry = Expiry(saved.horizon_ms, saved.cutoffs, saved.expired)
        self._window = TargetWindows(settings, table, self.counts, expiry, saved.serial)
        self._blocks = Blocks(table, saved.next_block, cache_bytes)

    def saved(self) -> JoinerState:
        return JoinerState(
            watermark=self.watermark,
            horizon_ms=self.horizon_ms,
            next_block=self._blocks.next_number,
            next_run=self._buffer.next_serial,
            held_tally=self._buffer.serial_sum,
            serial=self._window.serial,
            ad_bytes=self._ad_bytes,
            counts=self.counts,
            cutoffs=self._window.expiry.cutoffs,
            expired=self._window.expiry.ranges,
            retention=self._retention,
        )

    @property
    def horizon_ms(self) -> int:
        return self._window.expiry.horizon_ms

    def has_work(self, bounds: JoinBounds) -> bool:
        time_ms, turn, epoch = self.watermark
        return bounds.release_ms > time_ms or bounds.turn + bounds.idle > turn or bounds.epoch > epoch

    def would_join_ahead(self, arrived: list[Events], bounds: JoinBounds) -> bool:
        """Whether a step in an idle period would join events that the watermark does not reach."""
        watermark_ms = max(self.watermark.time_ms if bounds.epoch == self.watermark.epoch else NEVER, bounds.release_ms)
        return self._buffer.has_any_after(watermark_ms) or any(
            (part.rows["time"] > watermark_ms).any() for part in arrived
        )

    def step(self, arrived: Events, bounds: JoinBounds) -> InstanceBatch:
        """Takes new events, and joins those that are due. Call it again while it `has_work`.

        The heap of `arrived` must hold just its ads, in order. Its rows are changed.
        """
        if bounds.epoch > self.watermark.epoch:
            self._count(arrived.rows[arrived.rows["time"] <= self.watermark.time_ms], "late")
            self._buffer.rewind(self.watermark.time_ms)
            self.watermark = Watermark(NEVER, self.watermark.turn, bounds.epoch)
        watermark_ms, passed = self.watermark.time_ms, np.empty(0, np.int64)
        if watermark_ms < self.horizon_ms and (arrived.rows["time"] < self.horizon_ms).any():
            self._window.reopen(self._blocks.next_number)
        if ads := int((arrived.rows["stream"] == REQUESTS).sum()):
            # This is a decaying maximum of the size of an ad.
            self._ad_bytes = max(arrived.heap.nbytes / ads, 0.99 * self._ad_bytes)
        self._blocks.store(arrived, watermark_ms)
        rows = in_time_order(arrived.rows)
        late = int(np.searchsorted(rows["time"], watermark_ms, side="right"))
        self._buffer.add(rows[late:])
        parts = self._join_out_of_order(rows[:late], Watermark(watermark_ms, bounds.turn), "late")

        through_ms = max(watermark_ms, self._buffer.reach_within(STEP_ROWS, bounds.release_ms))
        if through_ms > watermark_ms:
            due, enough = self._buffer.due(watermark_ms, through_ms), int(_STEP_BYTES / (self._ad_bytes + 1))
            emitted, taken = self._window.apply(
                due, Watermark(ON_TIME, bounds.turn), watermark_ms, min(enough, _STEP_INSTANCES)
            )
            through_ms = through_ms if taken == len(due) else int(due["time"][taken]) - 1
            self._buffer.release(through_ms)
            parts, passed = parts + emitted, due["time"][:taken]

        flush = bounds.idle and through_ms >= bounds.release_ms
        self.watermark = Watermark(through_ms, max(self.watermark.turn, bounds.turn + flush), self.watermark.epoch)
        if flush and self._buffer:
            # The watermark does not follow these few, since their times may be wrong.
            parts += self._join_out_of_order(self._buffer.due(through_ms, FOREVER), self.watermark, "ahead")
            self._buffer.release(FOREVER)
        self._buffer.save()

        instances = Instances.of([self._with_ads(part) for part in parts])
        trusted_ms = self._retention.follow(np.append(passed, through_ms), self._retention_ms)
        horizon_ms = min(bounds.expiry_ms, trusted_ms) - self._retention_ms
        if self._is_sweep_due(horizon_ms):
            self.expire(horizon_ms)
        return InstanceBatch(self.watermark, instances, self.horizon_ms)

    def expire(self, horizon_ms: int) -> None:
        self._window.expire(horizon_ms)
        self._blocks.expire(horizon_ms)

    def _is_sweep_due(self, horizon_ms: int) -> bool:
        step_ms = self._retention_ms // _SWEEPS_PER_WINDOW
        # When the watermark returns from history, what it joined there is kept a little longer for its callbacks.
        if any(0 <= horizon_ms - cutoff.horizon_ms < 2 * step_ms for cutoff in self._window.expiry.cutoffs):
            return False
        return horizon_ms > self.horizon_ms + step_ms

    def _join_out_of_order(self, events: Array, learn_at: Watermark, timing: str) -> list[Emitted]:
        if not len(events):
            return []
        self._count(events, timing)
        return self._window.apply(events, learn_at, learn_at.time_ms)[0]

    def _count(self, events: Array, timing: str) -> None:
        counts = np.bincount(events["stream"][events["first"] != 0], minlength=len(STREAMS)).tolist()
        self.counts.update({f"{stream}.{timing}": count for stream, count in zip(STREAMS, counts, strict=True)})

    def _with_ads(self, emitted: Emitted) -> Instances:
        rows, (heap, places) = emitted.instances, self._blocks.load(emitted.places)
        move_places(rows, places)
        self.counts.update({f"instances.{kind}": count for kind, count in count_kinds(rows, DEFAULT_TARGET).items()})
        return Instances(rows, heap)
