"""The score role: it writes every model's predictions for each record of the `requests` topic."""

import time
from collections import Counter
from itertools import chain, repeat

from pipeline.errors import KafkaTrouble
from pipeline.formats.framing import PIECE_BYTES
from pipeline.ingest.mapping import Mapper
from pipeline.ingest.step import Selection
from pipeline.kafka.transactions import ANY_PARTITION, Outgoing, framed
from pipeline.runtime.feeds import Fetched
from pipeline.runtime.role import Assignment, Commit, Role, Task
from pipeline.runtime.role_states import ScoreState
from pipeline.runtime.worker_options import WorkerOptions
from pipeline.scoring.scores import ScoredBatch, score_stream
from pipeline.serving.models import ModelFollower
from pipeline.types.events import REQUESTS

_READY_POLL_S = 0.05


class ScoreRole(Role):
    def __init__(self, name: str, options: WorkerOptions) -> None:
        super().__init__(name, options)
        self.serving = ModelFollower(self.settings)

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.names.requests,)

    @property
    def writes(self) -> tuple[str, ...]:
        return self.names.predictions, self.names.scores

    def open(self, assignment: Assignment) -> Task:
        while not (self.serving.ready.is_set() and self.serving.is_following):
            if assignment.is_revoked():
                raise KafkaTrouble("The partition was taken away before a model version was loaded.")
            time.sleep(_READY_POLL_S)
        return _ScoreTask(self, assignment)


class _ScoreTask(Task):
    def __init__(self, role: ScoreRole, assignment: Assignment) -> None:
        self._names, self._serving, self._models = role.names, role.serving, list(role.settings.models)
        self._user_partitions = assignment.cluster.partition_counts([role.names.scores])[role.names.scores]
        self._state = assignment.saved(ScoreState) or ScoreState(role.options.since_ms)
        self._read = {tp: feed.position for tp, feed in assignment.feeds.items()}
        self._counts = Counter(assignment.checkpoint.counts if assignment.checkpoint else {})
        self._mapper = Mapper(role.settings)
        self._has_committed = False

    def step(self, fetched: list[Fetched], *, finishing: bool) -> Commit | None:
        if self._has_committed and not fetched:
            return None
        records: list[Outgoing] = []
        for batch in fetched:
            for mapped in self._mapper.translate(batch.texts, REQUESTS, alone=True).by_stream:
                texts, written_ms = mapped.texts, batch.written_ms[mapped.numbers]
                with self._serving.current() as served:
                    models = {name: served[name] for name in self._models if name in served}
                    selection = Selection(self._state.since_ms)
                    for scored in score_stream(models, texts, written_ms, selection, self._user_partitions):
                        self._counts["predictions"] += len(scored.records)
                        records += self._outgoing(scored)
            self._read[batch.feed.tp] = batch.end
        self._has_committed = True
        return Commit(records, self._read, self._state, self._counts)

    def _outgoing(self, scored: ScoredBatch) -> list[Outgoing]:
        topic, (keys, values, facts) = self._names.predictions, scored
        if max(map(len, values)) <= PIECE_BYTES:
            records = list(map(Outgoing, repeat(topic), repeat(ANY_PARTITION), keys, values))
        else:
            records = list(chain.from_iterable(map(framed, repeat(topic), repeat(ANY_PARTITION), keys, values)))
        for partition, of_partition in facts.items():
            records += framed(self._names.scores, partition, None, of_partition.pack())
        return records
