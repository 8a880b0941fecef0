"""Join: deliveries in; a batch of instances and changes to the window table out."""

from collections.abc import Iterable
from itertools import groupby

import msgspec

from pipeline.config.settings import Settings
from pipeline.formats.container import decode_json
from pipeline.join.by_user import EventBatch
from pipeline.join.joiner import STEP_ROWS, JoinBounds, Joiner, JoinerState
from pipeline.join.state_table import META, Changes, StateTable, Store
from pipeline.join.watermarks import Watermarks, WatermarkState
from pipeline.types.events import Events
from pipeline.types.instances import InstanceBatch, Instances

_FORMAT = 1


class _Meta(msgspec.Struct):
    format: int
    joiner: JoinerState
    clocks: WatermarkState


class Join:
    """One partition. Write each step's changes to the store before the next."""

    def __init__(self, settings: Settings, store: Store, partitions: int) -> None:
        self._table = StateTable(store)
        record = store.get(META)
        meta = decode_json(record, _Meta, "a window table", _FORMAT) if record else None
        cache_bytes = (settings.join.cache_mb << 20) // partitions
        self.joiner = Joiner(settings, self._table, meta.joiner if meta else JoinerState(), cache_bytes)
        self._clocks = Watermarks(settings.join, meta.clocks if meta else WatermarkState())
        self._limits = self._clocks.limits()

    @property
    def has_work(self) -> bool:
        """Whether a step would do something even with no more input."""
        return self.joiner.has_work(self._limits)

    @property
    def waiting_ms(self) -> dict[str, int]:
        """Each stream that is behind, and the time that it has got to."""
        return self._clocks.waiting_ms

    @property
    def is_idle(self) -> bool:
        """Whether all input has stopped, and it has joined what it may."""
        return self._clocks.is_quiet and not self.has_work

    def step(self, deliveries: Iterable[EventBatch]) -> list[InstanceBatch]:
        """A batch for each epoch that it worked in."""
        arrived: list[Events] = []
        batches: list[InstanceBatch] = []
        room = STEP_ROWS
        for delivery in deliveries:
            if room > 0 and (limits := self._idle_period_to_keep(arrived)):
                batches.append(self.joiner.step(Events.of(arrived), limits))
                arrived, room = [], room - len(batches[-1].instances.rows)
            self._clocks.hear(delivery.partition_counts, delivery.sources)
            arrived.append(delivery.events)
        self._limits = self._clocks.limits()
        if self.has_work:
            batches.append(self.joiner.step(Events.of(arrived), self._limits))
        epochs = (list(group) for _, group in groupby(batches, lambda batch: batch.through.epoch))
        return [group[-1]._replace(instances=Instances.of([batch.instances for batch in group])) for group in epochs]

    def take_changes(self) -> Changes:
        self._table.changes[META] = msgspec.json.encode(_Meta(_FORMAT, self.joiner.saved(), self._clocks.saved()))
        return self._table.take_changes()

    def _idle_period_to_keep(self, arrived: list[Events]) -> JoinBounds | None:
        """Events that an idle period joins early are learned at that point, before any that are left for later.

        So a partition that has such events must not read past a idle period, where the others may have stopped.
        """
        if not self._clocks.is_quiet:
            return None
        limits = self._clocks.limits()
        return limits if limits.quiet and self.joiner.would_join_ahead(arrived, limits) else None
