"""Detects when this worker's roles have processed all that was in the topics at the start, for `--until-caught-up`.

It reads the checkpoints, so it also sees the partitions that other workers own.
"""

import logging
from collections.abc import Generator, Iterator

from pipeline.agents.monitor import MonitorState
from pipeline.config.settings import Settings
from pipeline.errors import KafkaTrouble
from pipeline.kafka.checkpoints import Checkpoints
from pipeline.kafka.clients import Cluster, Offsets
from pipeline.kafka.topics import TopicNames
from pipeline.ops.model_admin import AwaitedCommands
from pipeline.runtime.role_states import IngestState, JoinState, state_of
from pipeline.runtime.worker_options import process_names

log = logging.getLogger(__name__)


class CatchUp:
    def __init__(self, settings: Settings, roles: list[str]) -> None:
        self._roles = process_names(settings, roles)
        self._names, self._cluster = TopicNames.of(settings), Cluster(settings)
        self.ends = self._cluster.end_offsets(self._names.inputs)
        self._starts = self._cluster.start_offsets(self._names.inputs)
        self._checkpoints = Checkpoints(settings, self._cluster)
        self._lost_before, self._resets_before = self._sum("lost"), self._sum("resets")
        (self._began_at,) = self._cluster.end_offsets([self._names.checkpoints], committed=False).values()
        self._commands = AwaitedCommands(settings, self._cluster, self._checkpoints, self._roles)
        self._stages = self._wait_for_each_role()
        self.size = sum(self.ends.values()) - sum(self._starts.values())

    def close(self) -> None:
        self._checkpoints.close()

    def waiting_for(self) -> str | None:
        """Returns the first role that is not done, or None."""
        self._checkpoints.refresh(past_open_transactions=False)
        return next(self._stages, None)

    def ingested(self) -> int:
        """Returns how many records ingest has read, out of `size`."""
        read = self._checkpoints.read_by("ingest")
        return sum(max(0, min(read.get(tp, 0), end) - self._starts[tp]) for tp, end in self.ends.items())

    def lost(self) -> int:
        """How many records retention has been found to have deleted unread, since the start."""
        return self._sum("lost") - self._lost_before

    def resets(self) -> int:
        """How many partitions have been found truncated or made again, since the start."""
        return self._sum("resets") - self._resets_before

    def _sum(self, field: str) -> int:
        checkpoints = self._checkpoints.refresh(past_open_transactions=False)
        found = (checkpoint for role in self._roles for checkpoint in checkpoints.of(role).values())
        return sum(getattr(position, field) for checkpoint in found for position in checkpoint.positions)

    def _wait_for_each_role(self) -> Iterator[str]:
        if "ingest" in self._roles:
            yield from self._wait_until_read("ingest", self.ends)
        if "join" in self._roles:
            yield from self._wait_for_join()
        if "train" in self._roles:
            yield from self._commands.wait()
            instances = yield from self._ends_of(self._names.instances, "train")
            for trainer in (role for role in self._roles if role.startswith("train")):
                yield from self._wait_until_read(trainer, instances)
        if "score" in self._roles:
            requests = {tp: end for tp, end in self.ends.items() if tp[0] == self._names.requests}
            yield from self._wait_until_read("score", requests)
        if "monitor" in self._roles:
            yield from self._wait_for_monitor()

    def _ends_of(self, topic: str, role: str) -> Generator[str, None, Offsets]:
        while True:
            try:
                return self._cluster.end_offsets([topic], committed=False)
            except KafkaTrouble:
                yield role

    def _wait_for_monitor(self) -> Iterator[str]:
        instances = yield from self._ends_of(self._names.instances, "monitor")
        scores = yield from self._ends_of(self._names.scores, "monitor")
        yield from self._wait_until_read("monitor", instances)
        while True:
            read, tasks = self._checkpoints.read_by("monitor"), self._checkpoints.of("monitor")
            behind = [tasks[tp[1]] for tp, end in scores.items() if read[tp] < end]
            # Scores that are far ahead of the join wait for it, and it may not be running.
            if all(state_of(checkpoint, MonitorState).waits_for_join for checkpoint in behind):
                return
            yield "monitor"

    def _wait_until_read(self, role: str, ends: Offsets) -> Iterator[str]:
        # An older position may be in records that the partition has since lost. Every task commits when it starts.
        while any(self._checkpoints.read_by(role, self._began_at).get(tp, -1) < end for tp, end in ends.items()):
            yield role

    def _wait_for_join(self) -> Iterator[str]:
        ingested = [state_of(checkpoint, IngestState) for checkpoint in self._checkpoints.of("ingest").values()]
        sources = [source for state in ingested for source in state.sources]
        if not sources:
            return
        turn, reach_ms = 2 * sum(source.offset for source in sources), max(source.reach_ms for source in sources)

        def is_done(join: JoinState) -> bool:
            if join.is_stalled:
                return join.watermark.turn >= turn
            # It has released everything; or more input has come, through another worker, and it has got past ours.
            return join.watermark.turn > turn and (join.watermark.turn % 2 == 1 or join.watermark.time_ms > reach_ms)

        while True:
            joins = [state_of(checkpoint, JoinState) for checkpoint in self._checkpoints.of("join").values()]
            if len(joins) == ingested[0].user_partitions and all(map(is_done, joins)):
                for stream in dict.fromkeys(stream for join in joins for stream in join.waiting_ms):
                    log.warning("The %s are behind. Later events are kept, and are joined once they catch up.", stream)
                return
            yield "join"
