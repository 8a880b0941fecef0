"""Train: instances in, model versions out."""

from collections import Counter

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.features.word_vectors import NO_VECTORS
from pipeline.model.journal import Journal
from pipeline.model.learner import Learner, ModelSpec
from pipeline.model.state import CELL
from pipeline.training.gates import Gates
from pipeline.training.scoreboard import RecentScoreboard
from pipeline.training.versions import Chain, LoadedModel, Manifest, Version, cells_in_use
from pipeline.types.counts import INSTANCE_KINDS
from pipeline.types.instances import START, Instances, Watermark, count_kinds

# So that loading a model reads at most a few times its size, in a bounded number of records.
_DELTAS_PER_SNAPSHOT = 3600
_SNAPSHOT_SIZES_OF_DELTAS = 3
_SMALLEST_CHAIN_CELLS = 1 << 20


class Trainer:
    """Goes on from a published version of one model, under the present settings, and publishes the next."""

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
            self.manifest.standing if self.manifest else {},
            are_on=settings.models[name].gates,
            waits_for_labels=spec.learning.waits_for_labels,
        )
        # A new trainer starts a new chain: it does not know how long the published one is, and its spec may differ.
        self._chain_room = self._published_rows = 0
        self._published_totals = self._model.totals.tobytes()

    @property
    def has_learned(self) -> bool:
        """Since the last version."""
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
        """A delta; or, given the offset in the weights topic at or after which it will be written, a snapshot."""
        parent = self.manifest.version if self.manifest else 0
        numbers, digest = self._journal.take(self._model)
        vectors = NO_VECTORS if snapshot_offset is None else self._learner.spec.vectors
        pending, queued = self._learner.pending, int(self._model.totals["queued"][0])
        added = pending.last(queued - self._published_rows if snapshot_offset is None else len(pending.rows))
        self._published_rows, added_cells = queued, (added.rows.nbytes + added.heap.nbytes) // CELL.itemsize
        if snapshot_offset is not None:
            numbers, chain = cells_in_use(self._model), Chain(parent + 1, snapshot_offset)
            size = len(numbers) + added_cells + vectors.rows.nbytes // CELL.itemsize
            self._chain_room = max(_SNAPSHOT_SIZES_OF_DELTAS * size, _SMALLEST_CHAIN_CELLS)
        else:
            assert self.manifest
            chain, self._chain_room = self.manifest.weights, self._chain_room - len(numbers) - added_cells
        try:
            version = Version.of(self._judged(chain, through, digest), self._model, numbers, vectors, added)
        except FloatingPointError:
            # What is published must be something that a restart can load. Only cells in `numbers` can have gone bad.
            self._model.reset_non_finite()
            self._gates.note_repair(self._counts["positive"])
            digest = self._model.digest()
            self._journal = Journal(self._model)
            version = Version.of(self._judged(chain, through, digest), self._model, numbers, vectors, added)
        self.manifest, self._published_totals = version.manifest, version.totals.tobytes()
        return version

    def _judged(self, chain: Chain, through: Watermark, digest: int) -> Manifest:
        parent, (totals,) = self.manifest.version if self.manifest else 0, self._model.totals
        held = self._gates.judge(self._counts["positive"])
        return Manifest(
            model=self._name,
            version=parent + 1,
            parent=parent,
            event_time=int(totals["time_ms"]),
            through=through,
            held=held,
            standing=self._gates.standing(),
            checksum=self._model.checksum(digest),
            checksum_kind=2,
            counts=dict(self._counts),
            metrics=self._board.quality(),
            features=self._learner.spec.features,
            learning=self._learner.spec.learning,
            weights=chain,
        )
