"""The trainer's step, which learns from instances and makes model versions."""

from collections import Counter

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.features.word_vectors import NO_VECTORS
from pipeline.model.journal import Journal
from pipeline.model.learner import Learner, ModelSpec
from pipeline.training.gates import Gates
from pipeline.training.scoreboard import RecentScoreboard
from pipeline.training.versions import Chain, LoadedModel, Manifest, Version
from pipeline.types.counts import INSTANCE_KINDS
from pipeline.types.instances import START, Instances, Watermark, count_kinds

# These ensure that loading a model reads at most a few times its size, in a bounded number of records.
_DELTAS_PER_SNAPSHOT = 3600
_SNAPSHOT_SIZES_OF_DELTAS = 3
_SMALLEST_CHAIN_BYTES = 16 << 20


class Trainer:
    """Resumes from a published version of one model, under the present settings, and makes the next."""

    def __init__(self, settings: Settings, name: str, start: LoadedModel) -> None:
        spec, before = ModelSpec.of(settings, name), start.learner.spec
        for setting, now, then in (
            ("bits", spec.features.bits, before.features.bits),
            ("method", spec.learning.method, before.learning.method),
        ):
            if now != then:
                raise PctrError(
                    f"models.{name}.{setting} is {now}, but the published model's is {then}, and its weights would "
                    "mean nothing. Set it back, and give the new model a name of its own."
                )
        self._name, self._model, self.manifest = name, start.model, start.manifest
        self._learner = Learner(spec, start.model, start.learner.pending)
        self._journal, self._board = Journal(self._model), RecentScoreboard()
        self._counts = Counter(self.manifest.counts if self.manifest else dict.fromkeys(INSTANCE_KINDS, 0))
        self._gates = Gates(
            self._model,
            self.manifest.guard_state if self.manifest else {},
            are_on=settings.models[name].gates,
            waits_for_labels=spec.learning.waits_for_labels,
        )
        # A new trainer starts a new chain: it does not know how long the published one is, and its spec may differ.
        self._chain_room = self._published_rows = 0
        self._published_totals = self._model.totals.tobytes()

    @property
    def has_learned(self) -> bool:
        """Whether anything has been learned since the last version."""
        has_counted = self._counts.total() > (sum(self.manifest.counts.values()) if self.manifest else 0)
        return has_counted or self._model.totals.tobytes() != self._published_totals

    @property
    def snapshot_is_due(self) -> bool:
        return (
            self._chain_room <= 0
            or self.manifest is None
            or self.manifest.version - self.manifest.weights.snapshot >= _DELTAS_PER_SNAPSHOT
        )

    def step(self, instances: Instances) -> None:
        target = self._learner.spec.learning.target
        rows, predictions = self._learner.learn(instances, self._journal)
        self._board.add(rows, predictions)
        self._gates.see(rows, predictions)
        self._counts.update(count_kinds(instances.rows, target))

    def publish(self, snapshot_offset: int | None, through: Watermark = START) -> Version:
        """Returns a delta, or a snapshot if it is given the offset in the weights topic from which that is written."""
        parent = self.manifest.version if self.manifest else 0
        indices, digests = self._journal.take()
        vectors = NO_VECTORS if snapshot_offset is None else self._learner.spec.vectors
        pending, queued = self._learner.pending, int(self._model.totals["queued"][0])
        added = pending.last(queued - self._published_rows if snapshot_offset is None else len(pending.rows))
        changes = self._model.changes(indices if snapshot_offset is None else self._model.rows_in_use())
        size = self._model.size_of(changes) + added.rows.nbytes + added.heap.nbytes + vectors.rows.nbytes
        if snapshot_offset is not None:
            chain = Chain(parent + 1, snapshot_offset)
            self._chain_room = max(_SNAPSHOT_SIZES_OF_DELTAS * size, _SMALLEST_CHAIN_BYTES)
        else:
            assert self.manifest
            chain, self._chain_room = self.manifest.weights, self._chain_room - size
        if not changes.are_finite():
            # A restart must be able to load what is published. Only the rows in `changes` can have gone bad.
            self._model.reset_non_finite()
            self._gates.note_repair(self._counts["positive"])
            self._journal = Journal(self._model)
            changes, digests = self._model.changes(changes.indices), self._model.digests()
        self.manifest = self._next_manifest(chain, through, changes.checksum(digests))
        self._published_rows, self._published_totals = queued, self._model.totals.tobytes()
        return Version(self.manifest, changes, vectors, added)

    def _next_manifest(self, chain: Chain, through: Watermark, checksum: str) -> Manifest:
        parent, (totals,) = self.manifest.version if self.manifest else 0, self._model.totals
        held = self._gates.judge(self._counts["positive"])
        return Manifest(
            model=self._name,
            version=parent + 1,
            parent=parent,
            event_time=int(totals["time_ms"]),
            through=through,
            held=held,
            guard_state=self._gates.guard_state(),
            checksum=checksum,
            checksum_kind=2,
            counts=dict(self._counts),
            metrics=self._board.quality(),
            features=self._learner.spec.features,
            learning=self._learner.spec.learning,
            weights=chain,
        )
