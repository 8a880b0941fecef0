"""The join's step: takes batches of events from ingest, and returns instances and changes to the window's table."""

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
    watermarks: WatermarkState = msgspec.field(name="clocks")


class Join:
    """Joins one partition of users. Write each step's changes to the store before the next step."""

    def __init__(self, settings: Settings, store: Store, partitions: int) -> None:
        self._table = StateTable(store)
        record = store.get(META)
        meta = decode_json(record, _Meta, "a window table", _FORMAT) if record else None
        cache_bytes = (settings.join.cache_mb << 20) // partitions
        self.joiner = Joiner(settings, self._table, meta.joiner if meta else JoinerState(), cache_bytes)
        self._watermarks = Watermarks(settings.join, meta.watermarks if meta else WatermarkState())
        self._bounds = self._watermarks.bounds()

    @property
    def has_work(self) -> bool:
        """Whether a step would do something even with no more input."""
        return self.joiner.has_work(self._bounds)

    @property
    def waiting_ms(self) -> dict[str, int]:
        """The event time that each stream has reached, for those that the join is waiting for."""
        return self._watermarks.waiting_ms

    @property
    def is_idle(self) -> bool:
        """Whether all input has stopped, and it has joined what it may."""
        return self._watermarks.is_idle and not self.has_work

    def step(self, inputs: Iterable[EventBatch]) -> list[InstanceBatch]:
        """Returns a batch of instances for each epoch that it worked in."""
        arrived: list[Events] = []
        batches: list[InstanceBatch] = []
        room = STEP_ROWS
        for given in inputs:
            if room > 0 and (bounds := self._idle_period_to_keep(arrived)):
                batches.append(self.joiner.step(Events.of(arrived), bounds))
                arrived, room = [], room - len(batches[-1].instances.rows)
            self._watermarks.observe(given.partition_counts, given.sources)
            arrived.append(given.events)
        self._bounds = self._watermarks.bounds()
        if self.has_work:
            batches.append(self.joiner.step(Events.of(arrived), self._bounds))
        epochs = (list(group) for _, group in groupby(batches, lambda batch: batch.through.epoch))
        return [group[-1]._replace(instances=Instances.of([batch.instances for batch in group])) for group in epochs]

    def take_changes(self) -> Changes:
        self._table.changes[META] = msgspec.json.encode(_Meta(_FORMAT, self.joiner.saved(), self._watermarks.saved()))
        return self._table.take_changes()

    def _idle_period_to_keep(self, arrived: list[Events]) -> JoinBounds | None:
        """Returns the bounds of an idle period at which this partition must stop and join, before it reads on.

        An idle period joins events ahead of the watermark, and they are learned at that point. Other partitions may
        have stopped there, so one that has such events must not pass over it.
        """
        if not self._watermarks.is_idle:
            return None
        bounds = self._watermarks.bounds()
        return bounds if bounds.idle and self.joiner.would_join_ahead(arrived, bounds) else None
