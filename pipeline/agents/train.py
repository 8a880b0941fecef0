"""The train role, for one model. Its consumer group only elects a leader, which reads all of `instances`.

Each model's trainer is a process with its own consumer group, so a model can be added, or fall behind, without moving
the others. A new version and the note that an import or a rewind was obeyed are one transaction, so each command takes
effect once.
"""

import logging
import time
from contextlib import closing

import msgspec

from pipeline.config.settings import DEFAULT_MODEL
from pipeline.errors import KafkaTrouble, PctrError, Reopen
from pipeline.kafka.clients import Cluster, Offsets
from pipeline.kafka.model_versions import WeightsReader, newest_manifests, piece_records, tombstones
from pipeline.kafka.reader import Reader
from pipeline.kafka.releases import IDLE_FETCH_MS, Command, Releases, deletion_of, sweep_draft
from pipeline.kafka.transactions import Outgoing
from pipeline.model.learner import ModelSpec
from pipeline.runtime.feeds import Fetched
from pipeline.runtime.role import Assignment, Commit, Messages, Role, Task
from pipeline.runtime.role_states import TrainState, require_same_partitions
from pipeline.runtime.worker_options import WorkerOptions
from pipeline.storage.word_vectors import ready_to_learn
from pipeline.times import now_ms
from pipeline.training.run import TrainingRun, require_fit
from pipeline.training.versions import LoadedModel
from pipeline.types.instances import InstanceBatch

log = logging.getLogger(__name__)

_PUBLISH_EVERY_S = 0.5
_PUBLISHING_SHARE = 0.03
"""In a backlog a delta is most of the model, so versions are spaced to take only this share of the time."""
_UNSAVED_FOR_S = 3600.0
"""Requests with no impressions teach nothing, but after this long they are saved, to stay ahead of retention."""
_POLL_COMMANDS_EVERY_S = 1.0


class TrainRole(Role):
    compresses = False

    def __init__(self, name: str, options: WorkerOptions) -> None:
        super().__init__(name, options)
        self.settings = ready_to_learn(self.settings, [self.model])

    @property
    def model(self) -> str:
        return self.name.partition(".")[2] or DEFAULT_MODEL

    def must_read_all_of(self, topic: str) -> bool:
        """A model that is added later starts from the instances that there still are."""
        return self.model == DEFAULT_MODEL

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.names.instances,)

    @property
    def writes(self) -> tuple[str, ...]:
        return self.names.models, self.names.weights

    def has_written(self, cluster: Cluster) -> bool:
        """Looks for this model's own manifest, since all models share the topics."""
        return super().has_written(cluster) and self.model in newest_manifests(self.settings, cluster)[0]

    def task_of(self, partition: int) -> int:
        return 0

    def open(self, assignment: Assignment) -> Task:
        """Runs a waiting import or rewind. The task's first commit records that, so it runs once whatever crashes."""
        partitions = len(assignment.feeds)
        state = assignment.saved(TrainState) or TrainState(user_partitions=partitions)
        require_same_partitions(self.names.instances, partitions, state.user_partitions)
        releases, training_run, deletions = Releases(self.settings, assignment.cluster), None, []
        with closing(WeightsReader(self.settings, assignment.cluster, self.model)) as weights:
            if command := releases.command_after(self.model, state.obeyed):
                state.obeyed, state.refusal, deletions = command.id, None, deletion_of(command.copy, self.names)
                try:
                    training_run = self._run_command(command, state, weights, assignment)
                    log.info("Model %s starts afresh, from the %s.", self.model, command.title)
                except KafkaTrouble:
                    raise
                except PctrError as error:
                    state.refusal = f"The {command.title} was refused. {error}"
                    log.error("%s", state.refusal)
            if not training_run:
                start = weights.load(state.manifest.address) if state.manifest else self._prior()
                training_run = TrainingRun(self.settings, self.model, state, start, partitions)
        return _TrainTask(self, assignment, state, training_run, releases, deletions)

    def _prior(self) -> LoadedModel:
        return LoadedModel(ModelSpec.for_prior(self.settings, self.model))

    def _run_command(
        self, command: Command, state: TrainState, weights: WeightsReader, assignment: Assignment
    ) -> TrainingRun:
        restart, topic, cluster = command.restart, self.names.instances, assignment.cluster
        if restart.bookmark.topic_id != cluster.topic_id(topic):
            raise PctrError(f"{topic} has been made again since.")
        start = weights.load_copy(command.copy) if command.copy else self._prior()
        if start.manifest:
            require_fit(self.settings, self.model, start.manifest)
        feeds, firsts = assignment.feeds, cluster.start_offsets([topic])
        offsets = {(topic, partition): offset for partition, offset in enumerate(restart.bookmark.offsets)}
        if restart.through is None:
            # Read on from here if that is earlier, so that every instance is counted.
            offsets = {tp: max(firsts[tp], min(offsets[tp], feed.position)) for tp, feed in feeds.items()}
        elif any(offsets[tp] < first for tp, first in firsts.items()):
            raise PctrError(f"Retention has since deleted instances that it needs from {topic}.")
        goes_back = any(offsets[tp] < feed.position for tp, feed in feeds.items())
        training_run = TrainingRun.restarted(self.settings, self.model, state, start, restart, goes_back=goes_back)
        for tp, feed in feeds.items():
            feed.position = offsets[tp]
        return training_run


class _TrainTask(Task):
    def __init__(
        self,
        role: TrainRole,
        assignment: Assignment,
        state: TrainState,
        training_run: TrainingRun,
        releases: Releases,
        deletions: list[Outgoing],
    ) -> None:
        self._names, self._cluster, self._state, self._training_run = (
            role.names,
            assignment.cluster,
            state,
            training_run,
        )
        self._model, self._topic_id = role.model, assignment.cluster.topic_id(role.names.instances)
        self._messages = {feed: Messages(feed.position) for feed in assignment.feeds.values()}
        self._resume = self._read()
        self._settings, self._releases, self._deletions = role.settings, releases, deletions
        self._commands = Reader(role.settings, wait_ms=IDLE_FETCH_MS).seek(releases.end)
        self._deferred: list[Fetched] = []
        self._has_changes = True
        self._unsaved_since: float | None = None
        self._committed_at = self._commit_took_s = 0.0

    def close(self) -> None:
        self._commands.close()

    def step(self, fetched: list[Fetched], *, finishing: bool) -> Commit | None:
        if self._training_run.is_restarting:
            # The version to go on from is published as it is.
            self._deferred = fetched
            return self._commit()
        if not finishing:
            self._poll_commands()
        fetched, self._deferred, merge = self._deferred + fetched, [], self._training_run.merge
        for batch in fetched:
            for offset, message in self._messages[batch.feed].add(batch):
                merge.add(batch.feed.tp[1], offset, InstanceBatch.unpack(message))
        if self._training_run.learn():
            self._unsaved_since = self._unsaved_since or time.monotonic()
        for feed in self._messages:
            feed.held = merge.waiting_bytes(feed.tp[1]) > feed.allowance
        self._has_changes |= bool(fetched)
        return self._commit() if self._has_changes and (self._commit_in_s() <= 0 or finishing) else None

    def due_in_s(self) -> float:
        return min(self._commit_in_s(), _POLL_COMMANDS_EVERY_S) if self._has_changes else _POLL_COMMANDS_EVERY_S

    def _commit_in_s(self) -> float:
        in_backlog = any(feed.is_backlogged and not feed.held for feed in self._messages)
        pause_s = max(_PUBLISH_EVERY_S, self._commit_took_s / _PUBLISHING_SHARE if in_backlog else 0)
        return self._committed_at + pause_s - time.monotonic()

    def _poll_commands(self) -> None:
        if records := self._commands.poll(0):
            self._releases.observe(records)
            if command := self._releases.command_after(self._model, self._state.obeyed):
                # Only a new generation can read `instances` from another place.
                raise Reopen(f"Model {self._model} has been given the {command.title}.")
        sweep_draft(self._settings, self._cluster, self._releases, self._model)

    def _commit(self) -> Commit:
        started, records, self._deletions = time.monotonic(), self._deletions, []
        pieces: list[Outgoing] = []
        if self._training_run.has_changes or started > (self._unsaved_since or started) + _UNSAVED_FOR_S:
            self._resume, self._unsaved_since = self._unfinished(), None
            pieces, announcement = self._publish()
            records += announcement
        elif self._unsaved_since is None:
            self._resume = self._unfinished()
            self._training_run.save()

        def note_time(_: int) -> None:
            self._committed_at, self._commit_took_s = time.monotonic(), time.monotonic() - started

        self._has_changes = False
        return Commit(records, self._read(), self._state, resume=self._resume, then=note_time, ahead=pieces)

    def _publish(self) -> tuple[list[Outgoing], list[Outgoing]]:
        """Returns the pieces of the weights, and the records that make them a version.

        No reader meets pieces that a crash leaves, since the next trainer starts a chain after them. It uses their keys
        again, so compaction removes them.
        """
        names, state, retention, now = self._names, self._state, self._state.retention, now_ms()
        ends: Offsets = {}
        if self._training_run.snapshot_is_due or retention.is_new_hour(now):
            ends = self._cluster.end_offsets([names.weights, names.models], committed=False)
        servable = state.manifest.servable if state.manifest else None, state.fit
        offsets = [offset for _, offset in sorted(self._resume.items())]
        version = self._training_run.publish(ends.get((names.weights, 0)), self._topic_id, offsets, now)
        manifest, packed = version.manifest, version.pack()
        # A snapshot is as large as the model, so it is let go before Kafka's client makes its own copy.
        del version

        pieces, records = piece_records(names.weights, self._model, retention.next_piece, packed), []
        for numbers in retention.add(manifest, len(pieces), servable, ends.get((names.models, 0), 0)):
            records += tombstones(names.weights, self._model, numbers)
        return pieces, [*records, Outgoing(names.models, 0, self._model.encode(), msgspec.json.encode(manifest))]

    def _unfinished(self) -> Offsets:
        """Returns the offsets to read from to get every batch that is not done."""
        waiting = {tp: self._training_run.merge.resume_offset(tp[1]) for tp in self._resume}
        return self._read() | {tp: offset for tp, offset in waiting.items() if offset is not None}

    def _read(self) -> Offsets:
        return {feed.tp: messages.position for feed, messages in self._messages.items()}
