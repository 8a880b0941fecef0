"""Turns the scorer's facts and the join's instances into changes to the monitor's window and sums.

A prediction counts only if no model's version had reached the ad's request in the learning order. The rule ignores the
label, because leaving out only the clicks that a version had seen would bias the rest. An ad is left out for all models
at once, which keeps them comparable.
"""

import msgspec
import numpy as np

from pipeline.config.settings import Settings
from pipeline.config.targets import target_tag
from pipeline.errors import FormatError
from pipeline.join.state_table import Changes
from pipeline.model.matching import outcome_rows
from pipeline.monitor.facts import REQUESTED, SHOWN, Facts
from pipeline.monitor.sums import terms_of
from pipeline.monitor.time_series import CLOCK_KEY, TimeSeries, pack_clock
from pipeline.monitor.window import AdWindow
from pipeline.times import NEVER
from pipeline.types.ads import amounts_of, arms_of
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED, InstanceBatch

MOST_SCORES_AHEAD = 200_000
"""How many of the scorer's facts may wait for the join's watermark."""
LEAST_SWEPT = 50_000
"""A smaller window is left as it is, so a short log gives the same figures however far one role lags."""
_SWEEP_GROWTH = 1.25
_BLOCK_BYTES = 800_000
_ROWS_PER_BLOCK = 16
"""The overhead of a changelog record, counted in rows."""


class MonitorProgress(msgspec.Struct):
    """The part of the state that is in neither the changelog nor the `quality` topic."""

    clock_ms: int = NEVER
    horizon_ms: int = NEVER
    """The join's retention watermark. It has dropped the ads that were requested before this."""
    next_block: int = 0
    swept_block: int = 0
    swept_ms: int = NEVER
    """Facts before this time, in the blocks before that one, have been dropped."""
    swept_size: int = 0


class Monitor:
    """Monitors one partition. Its window is saved as the facts that made it, in numbered blocks."""

    def __init__(self, settings: Settings, saved: MonitorProgress) -> None:
        self.saved = saved
        models = list(settings.models)
        self._targets = np.array([target_tag(settings, name) for name in models])
        self._label_models = {
            name: models.index(arm.model) for name, arm in settings.arms.items() if arm.model in models
        }
        self._window, self._series = AdWindow(models, settings.arms), TimeSeries()
        self._blocks: dict[int, int] = {}
        """The latest request time in each block."""
        self._pending: list[Facts] = []
        self._scores_ahead: list[tuple[int, int]] = []
        self._published_clock_ms = saved.clock_ms
        self.scores_ms = NEVER
        """The approximate event time that the scorer's facts have reached."""
        self.unapplied = 0

    def restore_window(self, changes: Changes) -> None:
        parts = [self._window.blank(0)]
        for key, value in changes.items():
            if not key.isdigit():
                raise FormatError("Found a record of the monitor's window whose key is damaged.")
            if not value:
                self._blocks.pop(int(key), None)
                continue
            facts = Facts.unpack(value)
            times = facts.rows["request_time"]
            self._blocks[int(key)] = int(times.max(initial=0))
            swept_ms = self.saved.swept_ms if int(key) < self.saved.swept_block else NEVER
            parts.append(self._window.adopt(facts.take(np.flatnonzero(times >= swept_ms))))
        self._window.apply(Facts.of(parts))

    def restore_sums(self, changes: Changes) -> None:
        for key, value in changes.items():
            if key != CLOCK_KEY:
                self._series.restore(key, value)

    def observe_scores(self, facts: Facts) -> None:
        if len(facts.rows):
            self.scores_ms = int(np.median(facts.rows["request_time"]))
            if self.scores_ms > self.saved.clock_ms:
                self._scores_ahead.append((self.scores_ms, len(facts.rows) + _ROWS_PER_BLOCK))
            self._enqueue(self._window.adopt(facts))

    def observe_instances(self, batch: InstanceBatch) -> None:
        # Both go back when the join's watermark does.
        self.saved.horizon_ms = batch.horizon_ms
        if batch.through.time_ms != NEVER:
            self.saved.clock_ms = batch.through.time_ms
        self._scores_ahead = [each for each in self._scores_ahead if each[0] > self.saved.clock_ms]
        rows, heap = outcome_rows(batch.instances.rows), batch.instances.heap
        if not len(rows):
            return
        facts, kinds, places = self._window.blank(len(rows)), rows["kind"], rows["place"].astype(np.int64)
        for name in "key", "request", "request_time", "learn_ms", "turn":
            facts.rows[name] = rows[name]
        facts.rows["flags"] = (kinds == SERVED) * REQUESTED + (kinds == NEGATIVE) * SHOWN
        facts.rows["price"] = amounts_of(heap, places, "price")
        facts.rows["served_pctr"] = amounts_of(heap, places, "pctr").clip(-1, 2)
        facts.rows["arm"] = self._window.arm_codes(*arms_of(heap, places))
        facts.clicked[:] = (kinds == POSITIVE)[:, None] & (rows["target"][:, None] == self._targets)
        self._enqueue(facts)

    @property
    def waits_for_join(self) -> bool:
        """Returns whether reading more of the scorer's facts would only take up memory."""
        return sum(count for _, count in self._scores_ahead) > MOST_SCORES_AHEAD

    def step(self) -> tuple[Changes, Changes]:
        """Applies the pending facts. Returns the records of the window and of the sums, to commit with `saved`."""
        window: Changes = {}
        if self._pending:
            facts, self._pending, self.unapplied = Facts.of(self._pending), [], 0
            self._count(facts)
            window = self._as_blocks(facts)
        if self._size() >= max(LEAST_SWEPT, _SWEEP_GROWTH * self.saved.swept_size):
            window |= self._sweep()
        sums = self._series.take_changes()
        if self.saved.clock_ms != self._published_clock_ms:
            sums[CLOCK_KEY], self._published_clock_ms = pack_clock(self.saved.clock_ms), self.saved.clock_ms
        return window, sums

    def _enqueue(self, facts: Facts) -> None:
        self._pending.append(facts)
        self.unapplied += len(facts.rows)

    def _count(self, facts: Facts) -> None:
        """Replaces all that these facts' requests have added so far: one click can change a request's AUC."""
        before, after = self._window.apply(facts)
        label_models = np.array([self._label_models.get(arm, 0) for arm in facts.arms])
        self._series.add(after, terms_of(after, label_models).minus(terms_of(before, label_models)))

    def _as_blocks(self, facts: Facts) -> Changes:
        blocks: Changes = {}
        count = 1 + (facts.rows.nbytes + facts.pctr.nbytes + facts.clicked.nbytes) // _BLOCK_BYTES
        for block in map(facts.take, np.array_split(np.arange(len(facts.rows)), count)):
            blocks[b"%d" % self.saved.next_block] = block.pack()
            self._blocks[self.saved.next_block] = int(block.rows["request_time"].max())
            self.saved.next_block += 1
        return blocks

    def _size(self) -> int:
        return len(self._window) + _ROWS_PER_BLOCK * len(self._blocks)

    def _sweep(self) -> Changes:
        saved = self.saved
        self._window.expire(saved.horizon_ms)
        expired = [number for number, latest_ms in self._blocks.items() if latest_ms < saved.horizon_ms]
        for number in expired:
            del self._blocks[number]
        saved.swept_block, saved.swept_ms, saved.swept_size = saved.next_block, saved.horizon_ms, self._size()
        return dict.fromkeys(b"%d" % number for number in expired)
