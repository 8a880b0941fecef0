"""Train: instances in, model versions out."""

from collections import Counter

import numpy as np

from pipeline.counts import INSTANCE_KINDS
from pipeline.errors import PctrError
from pipeline.instances import Instances, count_kinds
from pipeline.kernels import Array
from pipeline.model.journal import Journal
from pipeline.model.learner import learn_all
from pipeline.model.scoreboard import RecentScoreboard, Scoreboard
from pipeline.model.state import CELL, Model, checksum
from pipeline.model.versions import Chain, Features, Loaded, Manifest, Version
from pipeline.settings import DEFAULT_MODEL, Settings

# So that loading a model reads at most a few times its size, in a bounded number of records.
_DELTAS_PER_SNAPSHOT = 3600
_SNAPSHOT_SIZES_OF_DELTAS = 3
_SMALLEST_CHAIN_CELLS = 1 << 20


def features_from(settings: Settings) -> Features:
    return Features(settings.models.default.bits, settings.slots[0])


def train(
    settings: Settings, model: Model, instances: Instances, board: Scoreboard, journal: Journal | None
) -> Instances:
    """Learns all the instances of some stretch of the learning order, and gives them back in that order."""
    ordered = instances.in_learning_order()
    board.add(ordered.rows, learn_all(model, ordered, settings.models.default.pair_weight, journal))
    return ordered


class Trainer:
    """Goes on from a published version, and publishes the next."""

    def __init__(self, settings: Settings, start: Loaded) -> None:
        self._settings, self._features = settings, features_from(settings)
        self._model, self.manifest = start.model, start.manifest
        if self._model.bits != self._features.bits:
            raise PctrError(
                f"The published model has {self._model.bits} bits, and models.default.bits is {self._features.bits}. "
                "A model cannot be resized: set it back, or train a new one under another --prefix."
            )
        self._model.spec["default_position"] = self._features.default_position
        self._journal, self._board = Journal(self._model, start.digest), RecentScoreboard()
        self._counts = Counter(self.manifest.counts if self.manifest else dict.fromkeys(INSTANCE_KINDS, 0))
        # Not knowing how long the published chain is, a new trainer starts another.
        self._chain_room = 0

    @property
    def has_learned(self) -> bool:
        """Since the last version."""
        return self._counts.total() > (sum(self.manifest.counts.values()) if self.manifest else 0)

    @property
    def snapshot_is_due(self) -> bool:
        return (
            self._chain_room <= 0
            or self.manifest is None
            or self.manifest.version - self.manifest.weights.snapshot >= _DELTAS_PER_SNAPSHOT
        )

    def step(self, instances: Instances) -> None:
        train(self._settings, self._model, instances, self._board, self._journal)
        self._counts.update(count_kinds(instances.rows))

    def publish(self, snapshot_offset: int | None) -> Version:
        """A delta; or, given the offset in the weights topic at or after which it will be written, a snapshot."""
        parent = self.manifest.version if self.manifest else 0
        numbers, digest = self._journal.take(self._model)
        if snapshot_offset is not None:
            numbers, chain = _cells_in_use(self._model.cells), Chain(parent + 1, snapshot_offset)
            self._chain_room = max(_SNAPSHOT_SIZES_OF_DELTAS * len(numbers), _SMALLEST_CHAIN_CELLS)
        else:
            assert self.manifest
            chain, self._chain_room = self.manifest.weights, self._chain_room - len(numbers)
        self.manifest = Manifest(
            model=DEFAULT_MODEL,
            version=parent + 1,
            parent=parent,
            event_time=int(self._model.totals["time_ms"][0]),
            checksum=checksum(digest),
            counts=dict(self._counts),
            metrics=self._board.quality(),
            features=self._features,
            weights=chain,
        )
        return Version.of(self.manifest, self._model, numbers)


def _cells_in_use(cells: Array) -> Array:
    halves = cells.view(np.int64).reshape(-1, CELL.itemsize // 8)
    return np.flatnonzero(halves[:, 0] | halves[:, 1]).astype(np.uint32)
