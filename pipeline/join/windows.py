"""A window for each set of target kinds. They share the stored ads, and see the same requests and impressions."""

import numpy as np

from pipeline.counts import Counts
from pipeline.events import ENGAGEMENTS
from pipeline.instances import Mark
from pipeline.join.table import ENTRIES, Table
from pipeline.join.window import Formed, Window
from pipeline.kernels import Array
from pipeline.packing import take_rows
from pipeline.settings import Settings
from pipeline.targets import DEFAULT_TARGET, targets_of
from pipeline.times import FOREVER


class Windows:
    def __init__(self, settings: Settings, table: Table, counts: Counts, horizon_ms: int, serial: int) -> None:
        self._table, self._counts, self._targets = table, counts, targets_of(settings)
        self._windows = [Window(settings.join, table, target.tag, horizon_ms, serial) for target in self._targets]
        self._digests: list[Array] = []
        # With one target, ingest has passed on just its kinds, and the join is spared loading the parser.
        if len(self._targets) > 1:
            from pipeline.features.parse import kind_digests

            self._digests = [kind_digests(target.kinds) for target in self._targets]

    @property
    def horizon_ms(self) -> int:
        return self._windows[0].horizon_ms

    @property
    def serial(self) -> int:
        return max(window.serial for window in self._windows)

    def apply(self, events: Array, learn_at: Mark, enough: int = FOREVER) -> tuple[list[Formed], int]:
        """Takes events up to the instant by which they give the default model `enough` instances. Says how many."""
        parts, taken = [], len(events)
        for number, (target, window) in enumerate(zip(self._targets, self._windows, strict=True)):
            own = events[:taken]
            if self._digests:
                own = take_rows(own, (own["stream"] != ENGAGEMENTS) | np.isin(own["digest"], self._digests[number]))
            formed = window.apply(own, learn_at, enough if target.tag == DEFAULT_TARGET else FOREVER)
            if formed.events < len(own):
                taken = int(np.searchsorted(events["time"], own["time"][formed.events]))
            parts += [formed] if target.teaches else []
        self._collect_counts()
        return parts, taken

    def expire(self, horizon_ms: int) -> None:
        for window in self._windows:
            window.expire(horizon_ms)
        self._collect_counts()
        self._table.changes.update(dict.fromkeys(self._table.committed_keys(ENTRIES, before=horizon_ms)))

    def _collect_counts(self) -> None:
        for target, window in zip(self._targets, self._windows, strict=True):
            for name, count in window.counts.items():
                if target.tag == DEFAULT_TARGET or (target.counts and name.startswith("engagements.")):
                    self._counts[name] += count
            window.counts.clear()
