"""Runs history through the same ingest and join as the live agents."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from pipeline.config.settings import Settings
from pipeline.config.targets import all_kinds
from pipeline.evaluation.history import History
from pipeline.evaluation.shards import shards_for
from pipeline.evaluation.sorting import TimeSorter
from pipeline.evaluation.spool import Spool
from pipeline.evaluation.warmup import Span, default_warmup_ms
from pipeline.ingest.step import Ingest, IngestedEvents, Rejection, Selection
from pipeline.join.joiner import STEP_ROWS, JoinBounds, Joiner, JoinerState
from pipeline.join.state_table import MemoryStore, StateTable
from pipeline.model.learner import ModelSpec
from pipeline.native.kernels import Array
from pipeline.system.progress import Advance, ignore
from pipeline.times import FOREVER
from pipeline.training.instance_filter import InstanceFilter, TimeRange
from pipeline.types.counts import Counts
from pipeline.types.events import REQUESTS, Events
from pipeline.types.instances import Instances
from pipeline.types.raw_records import RawRecords


class Replay:
    """Call `read` with all the events, in any order. Then take the `history`, or just `run` the join."""

    def __init__(self, settings: Settings, selection: Selection, skipped: Iterable[TimeRange] = ()) -> None:
        self._settings, self._instance_filter = settings, InstanceFilter().skipping(skipped)
        self.counts: Counts = Counter()
        self._ingest = Ingest(all_kinds(settings), selection, self.counts)
        self._sorter, self._spool = TimeSorter(), Spool()
        self._requests = Span()

    def close(self) -> None:
        self._sorter.close()
        self._spool.close()

    @property
    def rows(self) -> int:
        """Returns how many rows `run` will join."""
        return self._sorter.rows

    def read(
        self,
        texts: RawRecords,
        stream: int,
        written_ms: Array | int,
        *,
        are_lines: bool,
        on_ingested: Callable[[IngestedEvents], None] = ignore,
    ) -> list[Rejection]:
        """Ingests records that are already in pctr's own shape, and returns the rejections."""
        rejections = []
        for part in self._ingest.step(texts, stream, written_ms, are_lines=are_lines):
            self._sorter.add(part.events)
            rejections += part.rejections
            if stream == REQUESTS:
                self._requests.add(part.times)
            on_ingested(part)
        return rejections

    def run(self, advance: Advance) -> Iterator[Instances]:
        """Runs the join, and yields the instances in consecutive batches of the learning order."""
        for instances in joined(self._settings, self._sorter.in_order(STEP_ROWS // 2), self.counts, advance):
            yield self._instance_filter.apply(instances)

    def history(
        self,
        warmup_ms: int | None = None,
        advance: Advance = ignore,
        only: Sequence[ModelSpec] | None = None,
    ) -> History:
        """Runs the join and returns its history, which lasts until the replay is closed.

        With `only`, those models learn during the join and no instance is stored, so no other model can be run.
        """

        def stored() -> Iterator[Instances]:
            for instances in self.run(advance):
                self._spool.add(instances)
                yield instances

        def batches() -> Spool:
            assert only is None, "the instances were not stored"
            return self._spool

        start_ms, end_ms = self._requests.ends_ms
        if warmup_ms is None:
            warmup_ms = default_warmup_ms(max(0, end_ms - start_ms))
        return History(
            stored() if only is None else self.run(advance),
            batches,
            start_ms=start_ms,
            end_ms=end_ms,
            scored_from_ms=start_ms + warmup_ms,
            counts=self.counts,
            specs=only or (),
            shards=shards_for(self.rows),
        )


def joined(
    settings: Settings,
    batches: Iterable[tuple[Events, int]],
    counts: Counts,
    advance: Advance = ignore,
) -> Iterator[Instances]:
    """Joins batches of events, each with its watermark. A batch is fetched only once those before it are joined."""
    store = MemoryStore()
    table = StateTable(store)
    joiner = Joiner(settings, table, JoinerState(), settings.join.cache_mb << 20)
    for events, through_ms in batches:
        bounds = JoinBounds(release_ms=through_ms, expiry_ms=through_ms, turn=0, idle=False)
        advance(len(events.rows))
        while joiner.has_work(bounds):
            instances = joiner.step(events, bounds).instances
            store.write(table.take_changes())
            yield instances
            events = events.between(0, 0)
    joiner.expire(FOREVER)
    counts.update(joiner.counts)
