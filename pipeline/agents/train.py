"""The train role, for one model. Its group only elects: one task reads every partition of `instances`."""

import time
from contextlib import closing

import msgspec

from pipeline.adapters.framing import pieces
from pipeline.adapters.kafka import Offsets
from pipeline.adapters.published import WeightsReader, piece_key
from pipeline.adapters.transactions import Outgoing
from pipeline.adapters.vectors import ready_to_learn
from pipeline.agents.feeds import Fetched
from pipeline.agents.orders import Orders
from pipeline.agents.role import Assignment, Commit, Messages, Role, Task
from pipeline.agents.states import TrainState, require_same_partitions
from pipeline.instances import InstanceBatch
from pipeline.model.learner import Recipe
from pipeline.model.versions import Loaded
from pipeline.settings import DEFAULT_MODEL
from pipeline.stages.merge import Merge
from pipeline.stages.train import Trainer
from pipeline.times import HOUR_MS, now_ms

_PUBLISH_EVERY_S = 0.5
_PUBLISHING_SHARE = 0.05
"""In a backlog a delta is most of the model, so versions are spaced to take only this share of the time."""
_UNSAVED_FOR_S = 3600.0
"""Requests with no impressions teach nothing, but after this long they are saved, to stay ahead of retention."""
_KEEP_OLD_CHAINS_MS = HOUR_MS


class TrainRole(Role):
    def __init__(self, name: str, orders: Orders) -> None:
        super().__init__(name, orders)
        self.settings = ready_to_learn(self.settings, [self.model])

    @property
    def model(self) -> str:
        return self.name.partition(".")[2] or DEFAULT_MODEL

    def is_owed_all_of(self, topic: str) -> bool:
        """A model that is added later starts from the instances that there still are."""
        return self.model == DEFAULT_MODEL

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.names.instances,)

    @property
    def writes(self) -> tuple[str, ...]:
        return self.names.models, self.names.weights

    def task_of(self, partition: int) -> int:
        return 0

    def open(self, assignment: Assignment) -> Task:
        partitions = len(assignment.feeds)
        state = assignment.saved(TrainState) or TrainState(partitions)
        require_same_partitions(self.names.instances, partitions, state.user_partitions)
        if state.manifest:
            with closing(WeightsReader(self.settings, assignment.cluster, self.model)) as weights:
                start = weights.load(state.manifest.address)
        else:
            start = Loaded(Recipe.for_prior(self.settings, self.model))
        return _TrainTask(self, assignment, state, Trainer(self.settings, self.model, start))


class _TrainTask(Task):
    def __init__(self, role: TrainRole, assignment: Assignment, state: TrainState, trainer: Trainer) -> None:
        self._names, self._cluster, self._state, self._trainer = role.names, assignment.cluster, state, trainer
        self._model = role.model
        self._messages = {feed: Messages(feed.position) for feed in assignment.feeds.values()}
        self._merge = Merge(len(self._messages), state.done)
        self._resume = self._read()
        self._has_news = True
        self._unsaved_since: float | None = None
        self._committed_at = self._commit_took_s = 0.0

    def step(self, fetched: list[Fetched], *, finishing: bool) -> Commit | None:
        for batch in fetched:
            for offset, message in self._messages[batch.feed].add(batch):
                self._merge.add(batch.feed.place[1], offset, InstanceBatch.unpack(message))
        instances = self._merge.take()
        for feed in self._messages:
            feed.held = self._merge.waiting_bytes(feed.place[1]) > feed.allowance
        if len(instances.rows):
            self._trainer.step(instances)
            self._unsaved_since = self._unsaved_since or time.monotonic()
        self._has_news |= bool(fetched)
        due_in_s = self.due_in_s()
        return self._commit() if due_in_s is not None and (due_in_s <= 0 or finishing) else None

    def due_in_s(self) -> float | None:
        if not self._has_news:
            return None
        in_backlog = any(feed.is_backlogged and not feed.held for feed in self._messages)
        pause_s = max(_PUBLISH_EVERY_S, self._commit_took_s / _PUBLISHING_SHARE if in_backlog else 0)
        return min(self._committed_at + pause_s - time.monotonic(), _PUBLISH_EVERY_S)

    def _commit(self) -> Commit:
        started, records = time.monotonic(), []
        if self._trainer.has_learned or started > (self._unsaved_since or started) + _UNSAVED_FOR_S:
            records, self._unsaved_since = self._publish(), None
        if self._unsaved_since is None:
            self._state.done, self._resume = self._merge.done, self._read()
            for place in self._resume:
                if (offset := self._merge.resume_offset(place[1])) is not None:
                    self._resume[place] = offset

        def note_time(_: int) -> None:
            self._committed_at, self._commit_took_s = time.monotonic(), time.monotonic() - started

        self._has_news = False
        return Commit(records, self._read(), self._state, resume=self._resume, then=note_time)

    def _publish(self) -> list[Outgoing]:
        state, topic, offset = self._state, self._names.weights, None
        if self._trainer.snapshot_is_due:
            offset = self._cluster.end_offsets([topic], committed=False)[topic, 0]
            state.retired.append((state.next_piece, now_ms()))
        version = self._trainer.publish(offset, self._merge.done)
        last_good = state.manifest.servable if state.manifest and version.manifest.held else None
        state.manifest = msgspec.structs.replace(version.manifest, published_ms=now_ms(), last_good=last_good)
        packed = version._replace(manifest=state.manifest).pack()
        # A snapshot is as large as the model, so it is let go before Kafka's client makes its own copy.
        del version

        records = []
        for piece, headers in pieces(packed):
            records.append(Outgoing(topic, 0, piece_key(self._model, state.next_piece), piece, headers))
            state.next_piece += 1
        while state.retired and state.retired[0][1] < now_ms() - _KEEP_OLD_CHAINS_MS:
            first, (state.first_piece, _) = state.first_piece, state.retired.pop(0)
            records += [
                Outgoing(topic, 0, piece_key(self._model, number), None) for number in range(first, state.first_piece)
            ]
        return [*records, Outgoing(self._names.models, 0, self._model.encode(), msgspec.json.encode(state.manifest))]

    def _read(self) -> Offsets:
        return {feed.place: messages.position for feed, messages in self._messages.items()}
