"""Runs history through the same ingest, join and learner as the live agents, and scores the model as it goes."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from pipeline.counts import Counts, summarise
from pipeline.evaluation.sorting import TimeSorter
from pipeline.evaluation.warmup import default_warmup_ms
from pipeline.events import REQUESTS
from pipeline.features.parse import Texts
from pipeline.instances import Instances
from pipeline.join.joiner import STEP_ROWS, Joiner, Limits, Saved
from pipeline.join.table import MemoryStore, Table
from pipeline.kernels import Array
from pipeline.model.learner import Learner, Recipe
from pipeline.model.scoreboard import Scoreboard, Shown
from pipeline.model.state import checksum
from pipeline.settings import DEFAULT_MODEL, Settings
from pipeline.stages.ingest import Ingest, Rejection, Selection
from pipeline.targets import all_kinds
from pipeline.times import FOREVER, NEVER


class Replay:
    """`read` all the events, in any order; then `run`; then take the `summary`."""

    def __init__(self, settings: Settings, selection: Selection) -> None:
        self._settings = settings
        self.counts: Counts = Counter()
        self._ingest = Ingest(all_kinds(settings), selection, self.counts)
        self._sorter = TimeSorter()
        self._first_request_ms, self._last_request_ms = FOREVER, NEVER
        self._learner = Learner(Recipe.of(settings, DEFAULT_MODEL))
        self._board = Scoreboard()

    def close(self) -> None:
        self._sorter.close()

    @property
    def rows(self) -> int:
        """How much there is to `run`."""
        return self._sorter.rows

    def read(self, texts: Texts, stream: int, written_ms: Array | int, *, are_lines: bool) -> list[Rejection]:
        rejections = []
        for events, times, rejected, _ in self._ingest.step(texts, stream, written_ms, are_lines=are_lines):
            self._sorter.add(events)
            rejections += rejected
            if stream == REQUESTS:
                self._first_request_ms = int(times.min(initial=self._first_request_ms))
                self._last_request_ms = int(times.max(initial=self._last_request_ms))
        return rejections

    def run(self, advance: Callable[[float], None]) -> Iterator[Instances]:
        """Gives the instances, a stretch of the learning order at a time, as they are learned."""
        store = MemoryStore()
        table = Table(store)
        joiner = Joiner(self._settings, table, Saved(), self._settings.join.cache_mb << 20)
        for events, through_ms in self._sorter.in_order(STEP_ROWS // 2):
            limits = Limits(release_ms=through_ms, expiry_ms=through_ms, turn=0, quiet=False)
            advance(len(events.rows))
            while joiner.has_work(limits):
                instances = joiner.step(events, limits).instances
                store.write(table.take_changes())
                self._board.add(*self._learner.learn(instances))
                yield instances
                events = events.between(0, 0)
        joiner.expire(FOREVER)
        self.counts.update(joiner.counts)

    def shown(self) -> Shown:
        return self._board.shown()

    def summary(self, shown: Shown, warmup_ms: int | None) -> dict[str, Any]:
        if warmup_ms is None:
            warmup_ms = default_warmup_ms(max(0, self._last_request_ms - self._first_request_ms))
        quality = shown.quality(since_ms=self._first_request_ms + warmup_ms)
        metrics = {name: getattr(quality, name) for name in quality.__struct_fields__}
        return summarise(self.counts, live=False) | {
            "warmup_ms": int(warmup_ms),
            "models": {DEFAULT_MODEL: metrics | {"checksum": checksum(self._learner.model.digest())}},
        }
