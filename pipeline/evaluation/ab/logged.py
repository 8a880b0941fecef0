"""Fills a ledger from a log, through the same ingest and join as a replay."""

from collections.abc import Sequence
from typing import Any

from pipeline.config.settings import Settings
from pipeline.evaluation.ab.ledger import Accounts, Ledger
from pipeline.evaluation.replay import Replay
from pipeline.ingest.step import Rejection, Selection
from pipeline.model.learner import Learner, ModelSpec
from pipeline.native.kernels import Array
from pipeline.system.progress import Advance, ignore
from pipeline.training.instance_filter import TimeRange
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords


class Audit(Replay):
    """The selection applies to requests. Later callbacks still count, or the last requests would lose their clicks."""

    def __init__(self, settings: Settings, selection: Selection, skipped: Sequence[TimeRange] = ()) -> None:
        window_ms = settings.join.label_window
        wider = selection._replace(since_ms=selection.since_ms - window_ms, until_ms=selection.until_ms + window_ms)
        super().__init__(settings, wider, skipped)
        self._ledger = Ledger(selection, window_ms, skipped)

    def read(self, texts: RawRecords, stream: int, written_ms: Array | int, **options: Any) -> list[Rejection]:
        if stream == REQUESTS:
            self._ledger.add_requests(texts, written_ms)
        return super().read(texts, stream, written_ms, **options)

    def accounts(self, spec: ModelSpec, advance: Advance = ignore) -> Accounts:
        """Runs the join. The spec's model learns from the start of the log, and its targets say what a click is."""
        learner = Learner(spec)
        for instances in self.run(advance):
            self._ledger.add_instances(*learner.learn(instances), instances.heap)
        return self._ledger.accounts()
