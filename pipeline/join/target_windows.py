"""A window for each set of target kinds. They share the stored ads, and see the same requests and impressions."""

import numpy as np

from pipeline.config.settings import Settings
from pipeline.config.targets import DEFAULT_TARGET, targets_of
from pipeline.formats.container import take_rows
from pipeline.ingest.parse import kind_digests
from pipeline.join.retention import covering
from pipeline.join.state_table import ENTRIES, StateTable
from pipeline.join.window import Cutoff, Emitted, Expiry, Window
from pipeline.native.kernels import Array
from pipeline.times import FOREVER, NEVER
from pipeline.types.counts import Counts
from pipeline.types.events import ENGAGEMENTS
from pipeline.types.instances import Watermark


class TargetWindows:
    def __init__(self, settings: Settings, table: StateTable, counts: Counts, expiry: Expiry, serial: int) -> None:
        self._table, self._counts, self._targets, self.expiry = table, counts, targets_of(settings), expiry
        self._expired = np.array(expiry.ranges, np.int64).reshape(-1, 2)
        self._windows = [Window(settings.join, table, target.tag, expiry, serial) for target in self._targets]
        self._digests: list[Array] = []
        # With one target, ingest has passed on just its kinds.
        if len(self._targets) > 1:
            self._digests = [kind_digests(target.kinds) for target in self._targets]

    @property
    def serial(self) -> int:
        return max(window.serial for window in self._windows)

    def apply(
        self, events: Array, learn_at: Watermark, watermark_ms: int, enough: int = FOREVER
    ) -> tuple[list[Emitted], int]:
        """Joins events until the default target has `enough` instances. Also returns how many it took."""
        parts, taken = [], len(events)
        for number, (target, window) in enumerate(zip(self._targets, self._windows, strict=True)):
            own = events[:taken]
            if self._digests:
                own = take_rows(own, (own["stream"] != ENGAGEMENTS) | np.isin(own["digest"], self._digests[number]))
            own_enough = enough if target.tag == DEFAULT_TARGET else FOREVER
            emitted = window.apply(own, learn_at, own_enough, watermark_ms, self._expired)
            if emitted.events < len(own):
                taken = int(np.searchsorted(events["time"], own["time"][emitted.events]))
            parts += [emitted] if target.teaches else []
        self._collect_counts()
        return parts, taken

    def expire(self, horizon_ms: int) -> None:
        times, *_ = [window.expire(horizon_ms) for window in self._windows]
        self._expired = covering(self._expired, times)
        cutoffs = [cutoff for cutoff in self.expiry.cutoffs if cutoff.horizon_ms > horizon_ms]
        self.expiry = Expiry(horizon_ms, cutoffs, [(first, last) for first, last in self._expired.tolist()])
        self._collect_counts()
        self._table.changes.update(dict.fromkeys(self._table.committed_keys(ENTRIES, before=horizon_ms)))

    def reopen(self, next_block: int) -> None:
        """Lets in events from before the horizon, once the watermark has gone back there."""
        cutoff = Cutoff(self.expiry.horizon_ms, next_block, self.serial)
        for window in self._windows:
            window.reopen(cutoff.serial)
        self.expiry = Expiry(NEVER, [*self.expiry.cutoffs, cutoff], self.expiry.ranges)

    def _collect_counts(self) -> None:
        for target, window in zip(self._targets, self._windows, strict=True):
            for name, count in window.counts.items():
                if target.tag == DEFAULT_TARGET or (target.counts and name.startswith("engagements.")):
                    self._counts[name] += count
            window.counts.clear()
