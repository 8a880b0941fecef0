"""Versions outside Kafka: in a file, in a scorer's copy, and under its readers."""

import threading

import numpy as np
import pytest
from msgspec.structs import replace

from pipeline.config.settings import Model, Settings
from pipeline.errors import FormatError
from pipeline.model.learner import ModelSpec
from pipeline.serving.disk_cache import DiskCache, Label
from pipeline.serving.double_buffer import DoubleBuffer
from pipeline.storage.model_file import read_model, write_model
from pipeline.storage.word_vectors import ready_to_learn
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel
from tests.support.specimens import told, versions

LABEL = Label(servers="kafka:9092", topic="pctr.models", topic_id="id")


def loaded_from(snapshot, *deltas):
    loaded = LoadedModel.of(snapshot)
    for delta in deltas:
        loaded.advance(delta)
    return loaded


def test_a_file_holds_all_that_it_takes_to_go_on_learning(tmp_path):
    (tmp_path / "words.txt").write_text("tea 1 0\ncoffee 0.9 0.1\n")
    settings = ready_to_learn(Settings(models={"default": Model(bits=10, word_vectors=str(tmp_path / "words.txt"))}))
    *earlier, last = versions(4, settings)
    saved = loaded_from(*earlier)
    write_model(tmp_path / "model", saved)

    loaded = read_model(tmp_path / "model")
    np.testing.assert_equal(loaded.model, saved.model)
    assert len(loaded.learner.pending.rows) == len(saved.learner.pending.rows) > 0
    assert loaded.learner.spec == ModelSpec.of(settings, "default")
    trainer = Trainer(settings, "default", loaded)
    trainer.step(list(told(5))[-1])
    assert trainer.publish(0).manifest.checksum == last.manifest.checksum


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda whole: b"", "is not a model file"),
        (lambda whole: b'{"model": "default", "version": 1}', "is not a model file"),
        (lambda whole: whole[:8] + b"\x09" + whole[9:], "is in format 9"),
        (lambda whole: whole[:16], "damaged or cut short"),
        (lambda whole: whole[:-1], "damaged or cut short"),
        (lambda whole: whole[:-200] + bytes([whole[-200] ^ 1]) + whole[-199:], "damaged or cut short"),
    ],
)
def test_a_wrong_or_damaged_file_is_refused_by_name(tmp_path, spoil, reason):
    file = tmp_path / "model"
    write_model(file, loaded_from(*versions(1)))
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(FormatError, match=f"{file} .*{reason}"):
        read_model(file)


def test_a_copy_that_is_cut_anywhere_gives_a_version_that_was_served_or_none(tmp_path):
    first, second, held, fourth = versions(4)
    file = tmp_path / "default.copy"
    copy = DiskCache(file)
    copy.start(LABEL, loaded_from(first))
    copy.extend([second])
    copy.extend([held, fourth])
    whole, found = file.read_bytes(), []
    for size in [*range(0, len(whole), 97), len(whole) - 1, len(whole)]:
        file.write_bytes(whole[:size])
        found.append((kept := copy.read()) and kept.loaded.version)
    assert list(dict.fromkeys(found)) == [None, 1, 2, 4]
    assert (kept.label, kept.loaded.model.checksum()) == (LABEL, fourth.manifest.checksum)


def test_a_copy_that_cannot_be_written_is_logged_and_takes_no_delta_after_the_gap(tmp_path, caplog):
    first, second, third = versions(3)
    file = tmp_path / "default.copy"
    copy = DiskCache(file)
    copy.start(LABEL, loaded_from(first))
    file.rename(tmp_path / "away")
    copy.extend([second])
    (tmp_path / "away").rename(file)
    copy.extend([third])
    assert "Cannot write" in caplog.text
    assert (copy.is_current, copy.read().loaded.version) == (False, 1)


def test_a_reader_keeps_its_version_and_makes_no_later_reader_wait():
    first, *deltas = versions(4)
    double_buffer = DoubleBuffer({"default": loaded_from(first)})
    writer = threading.Thread(target=double_buffer.advance, args=["default", deltas[:2]])
    with double_buffer.current() as slow:
        writer.start()
        while double_buffer.models is slow and writer.is_alive():
            writer.join(0.001)
        with double_buffer.current() as later:
            assert later["default"].version == 3
        writer.join(0.05)
        assert slow["default"].model.checksum() == first.manifest.checksum
    writer.join()
    double_buffer.advance("default", deltas[2:])
    np.testing.assert_equal(double_buffer.models["default"].model, loaded_from(first, *deltas).model)


def test_if_a_later_delta_fails_none_before_it_is_shown():
    first, held, third = versions(3)
    double_buffer = DoubleBuffer({"default": loaded_from(first)})
    with pytest.raises(FormatError):
        double_buffer.advance("default", [held, third._replace(manifest=replace(third.manifest, checksum="0" * 16))])
    np.testing.assert_equal(double_buffer.models["default"].model, loaded_from(first).model)
    double_buffer.advance("default", [held, third])
    assert double_buffer.models["default"].version == 3
