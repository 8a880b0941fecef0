"""The join role. Task N owns partition N of `by-user`, of the changelog and of `instances`.

RocksDB is written only after the transaction has committed. If the process dies between the two, it reads the missing
changes from the changelog. A state folder that still has buffered events which the changelog deleted is rebuilt.
"""

import time
from pathlib import Path

from pipeline.errors import PctrError
from pipeline.join.by_user import EventBatch
from pipeline.join.state_table import StaleTable
from pipeline.join.step import Join
from pipeline.kafka.transactions import Outgoing, framed
from pipeline.runtime.feeds import Fetched
from pipeline.runtime.role import Assignment, Commit, Messages, Role, Task
from pipeline.runtime.role_states import JoinState, require_same_partitions
from pipeline.storage.rocks import DamagedStore, RocksStore

_IDLE_COMMIT_EVERY_S = 60.0
"""Heartbeats that change nothing still move the position, which must not fall behind retention."""


class JoinRole(Role):
    compresses = False

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.names.by_user,)

    @property
    def writes(self) -> tuple[str, ...]:
        return self.names.instances, self.names.join_changelog

    def open(self, assignment: Assignment) -> Task:
        names, cluster, state = self.names, assignment.cluster, assignment.saved(JoinState)
        partitions = cluster.partition_counts(self.reads)[names.by_user]
        require_same_partitions(names.by_user, partitions, state.user_partitions if state else partitions)
        folder = Path(self.settings.state_dir) / self.name / str(assignment.number)
        store = RocksStore(folder, cluster.topic_id(names.join_changelog), partitions)
        try:
            store.restore(self.settings, cluster, (names.join_changelog, assignment.number), assignment.is_revoked)
            join = Join(self.settings, store, partitions)
            if state and join.joiner.watermark != state.watermark:
                raise PctrError(
                    f"{names.join_changelog}[{assignment.number}] does not hold the window that the join left there. "
                    "It has been emptied or made again. To start afresh, use a new --prefix."
                )
        except StaleTable:
            store.destroy()
            raise DamagedStore(f"The state in {folder} has missed deletions. Rebuilding it from Kafka.") from None
        except BaseException:
            store.close()
            raise
        return _JoinTask(self, assignment, store, join, partitions)


class _JoinTask(Task):
    def __init__(self, role: JoinRole, assignment: Assignment, store: RocksStore, join: Join, partitions: int) -> None:
        self._names, self._store, self._join, self._partitions = role.names, store, join, partitions
        (self._feed,) = assignment.feeds.values()
        self._messages = Messages(self._feed.position)
        self._committed_at = -_IDLE_COMMIT_EVERY_S
        self._state: JoinState | None = None

    def step(self, fetched: list[Fetched], *, finishing: bool) -> Commit | None:
        messages = [message for batch in fetched for _, message in self._messages.add(batch)]
        join, joiner = self._join, self._join.joiner
        batches = join.step(map(EventBatch.unpack, messages))
        # Input waits in Kafka, not in the table, while the join works through what it holds.
        self._feed.held = self._join.has_work
        is_stalled = bool(join.waiting_ms) and join.is_idle
        state = JoinState(self._partitions, joiner.watermark, joiner.horizon_ms, join.waiting_ms, is_stalled)
        is_due = finishing or time.monotonic() >= self._committed_at + _IDLE_COMMIT_EVERY_S
        if not batches and state == self._state and not is_due:
            return None
        self._committed_at, self._state = time.monotonic(), state

        partition, changes = self._feed.tp[1], join.take_changes()
        records = [each for batch in batches for each in framed(self._names.instances, partition, None, batch.pack())]
        records += [Outgoing(self._names.join_changelog, partition, key, value) for key, value in changes.items()]
        return Commit(
            records,
            read={self._feed.tp: self._messages.position},
            state=state,
            counts=joiner.counts,
            then=lambda offset: self._store.write(changes, offset + 1),
        )

    def due_in_s(self) -> float | None:
        return 0 if self._join.has_work else None

    def close(self) -> None:
        self._store.close()
