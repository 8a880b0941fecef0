"""A learner declares its tables in one place, and versions, checksums, files and copies handle whatever they are."""

from typing import Annotated, NamedTuple

import numpy as np
import pytest

from pipeline.config.settings import Model, Settings
from pipeline.errors import FormatError
from pipeline.formats.container import record_type
from pipeline.model.journal import touch
from pipeline.model.learner import ModelSpec
from pipeline.model.methods import METHODS, Method
from pipeline.model.state import TOTALS
from pipeline.model.tables import Dense, Sparse, State
from pipeline.serving.double_buffer import DoubleBuffer
from pipeline.storage.model_file import read_model, write_model
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Version
from pipeline.types.instances import NEGATIVE
from tests.support import specimens

SETTINGS = Settings(models={"default": Model(bits=10, method="pointwise")})
EMBEDDING = record_type(key="u8", vector="4f4")


class _Tables(NamedTuple):
    bits: int
    embeddings: Annotated[np.ndarray, Sparse(EMBEDDING, lambda bits: 1 << bits)]
    layer: Annotated[np.ndarray, Dense(np.dtype("<f4"), lambda _: 4)]
    uses: Annotated[np.ndarray, Sparse(np.dtype("<i8"), lambda bits: 2 << bits, indexed_by_features=True)]
    totals: Annotated[np.ndarray, Dense(TOTALS, lambda _: 1)]


class OtherState(_Tables, State):
    """It has a hash table with 64-bit keys, a dense layer that does not start at zero, and no `weights`."""

    def initialise(self):
        self.layer[:] = 1, 2, 3, 4


def learn(model, examples, rows, learning, out, touched):
    out[:] = 0.5
    for row in np.flatnonzero(rows["kind"] == NEGATIVE):
        key = int(rows["key"][row]) % 2**64
        slot = key % len(model.embeddings)
        model.embeddings[slot] = key, model.layer
        touch(touched["embeddings"], slot)
        model.layer[:] *= 0.9
        model.uses[examples.coordinates["index"][slice(*examples.spans[row, 0])]] += 1


@pytest.fixture
def trained(monkeypatch):
    """The trainer, its state, and a packed snapshot and delta."""
    monkeypatch.setitem(METHODS, "pointwise", Method("", learn, lambda *_: None, defaults={}, state=OtherState))
    start = LoadedModel(ModelSpec.of(SETTINGS, "default"))
    trainer, records = Trainer(SETTINGS, "default", start), []
    for instances in specimens.told(2):
        trainer.step(instances)
        records.append(trainer.publish(None if records else 0).pack())
    return trainer, start.model, records


def test_a_snapshot_and_a_delta_rebuild_every_table(trained):
    _, state, records = trained
    snapshot, delta = map(Version.unpack, records)
    loaded = LoadedModel.of(snapshot)
    assert loaded.model.checksum() == snapshot.manifest.checksum != delta.manifest.checksum
    loaded.advance(delta)
    np.testing.assert_equal(loaded.model, state)
    assert loaded.model.checksum() == delta.manifest.checksum
    assert state.embeddings["key"].max() > 2**32
    assert state.uses.any()
    assert (len(delta.changes.rows["embeddings"]), len(loaded.whole().changes.rows["embeddings"])) == (3, 6)


def test_a_model_file_and_a_double_buffer_hold_every_table(trained, tmp_path):
    _, state, records = trained
    snapshot, delta = map(Version.unpack, records)
    buffer = DoubleBuffer({"default": LoadedModel.of(snapshot)})
    buffer.advance("default", [delta])
    write_model(tmp_path / "model", buffer.models["default"])
    np.testing.assert_equal(read_model(tmp_path / "model").model, state)


@pytest.mark.parametrize("table", ["embeddings", "layer", "uses"])
def test_the_checksum_covers_every_word_of_a_row(trained, table):
    snapshot = Version.unpack(trained[2][0])
    words = snapshot.changes.rows[table][:1].view(np.uint32)
    for number in range(len(words)):
        words[number] ^= 1
        with pytest.raises(FormatError, match="fail their checksum"):
            LoadedModel.of(Version.unpack(snapshot.pack()))
        words[number] ^= 1


def test_a_dense_table_of_the_wrong_size_is_refused(trained):
    snapshot = Version.unpack(trained[2][0])
    snapshot.changes.rows["layer"] = np.ones(5, np.float32)
    with pytest.raises(FormatError, match="damaged"):
        LoadedModel.of(Version.unpack(snapshot.pack()))


def test_numbers_that_are_not_finite_are_reset_in_any_table(trained):
    trainer, state, _ = trained
    slot = state.rows_in_use()["embeddings"][0]
    state.embeddings["vector"][slot, 2] = state.layer[1] = np.nan
    loaded = LoadedModel.of(Version.unpack(trainer.publish(0).pack()))
    assert "not finite" in loaded.manifest.held
    assert (loaded.model.embeddings["key"][slot], np.flatnonzero(loaded.model.layer).tolist()) == (0, [0, 2, 3])


def test_a_cleared_state_is_the_prior_and_leaves_its_copy_alone(trained):
    _, state, _ = trained
    checksum, copied = state.checksum(), state.copy()
    np.testing.assert_equal(state.cleared(), OtherState.prior(10))
    assert (state.layer.tolist(), copied.checksum()) == ([1, 2, 3, 4], checksum)
