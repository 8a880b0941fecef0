"""Whatever a release has stored still opens. `write.py` wrote the folders, which never change."""

import shutil
import struct
import zlib
from contextlib import closing

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from pipeline.agents.monitor import MonitorState
from pipeline.cli.commands.simulate import command as simulate
from pipeline.config.settings import ROLES, Model, Settings
from pipeline.errors import FormatError
from pipeline.formats.container import decode_json
from pipeline.formats.framing import Assembler
from pipeline.formats.migrations import MIGRATIONS
from pipeline.ingest.dead_letter import DeadLetter
from pipeline.join import window
from pipeline.join.index import CLICKED, ENTRY, SKIPPED
from pipeline.join.progress import SOURCE
from pipeline.join.state_table import BLOCK, BLOCK_RANGE, ENTRIES, HELD, META
from pipeline.kafka import releases
from pipeline.model.learner import Learner
from pipeline.model.state import TOTALS
from pipeline.monitor.step import Monitor
from pipeline.runtime.role_states import ScoreState, TrainState
from pipeline.serving.disk_cache import DiskCache, Label
from pipeline.storage import rocks
from pipeline.storage.model_file import read_model, write_model
from pipeline.times import DAY_MS
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Version
from pipeline.types.events import REQUESTS
from pipeline.types.instances import NEGATIVE, Instances
from tests.formats.catalogue import FOLDERS, stored_formats
from tests.formats.release import Release
from tests.support.driver import EPOCH_MS, OnRocks, expected


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: folder.name)
def release(request):
    return Release(request.param)


def test_every_stored_format_has_a_fixture_at_its_present_version():
    held = {pair for folder in FOLDERS for pair in Release(folder).recorded["formats"].items()}
    assert set(stored_formats().items()) - held == set(), "Run python -m tests.formats.write"


def test_every_role_has_a_checkpoint_among_the_newest_fixtures():
    assert [Release(FOLDERS[-1]).checkpoint(role).role for role in ROLES] == list(ROLES)


def test_the_window_holds_every_kind_of_record(release):
    values, formats = release.changelog().store.values, release.recorded["formats"]
    assert {key[:1] for key in values} == {META, BLOCK, BLOCK_RANGE, ENTRIES, HELD}
    assert {tag.encode() + struct.pack("<H", formats[tag]) for tag in ("PCWE", "PCHE")} <= {
        value[:6] for value in values.values()
    }
    assert any(value is None for _, value in release.records("join-changelog"))


def test_a_migrated_window_keeps_every_field_of_its_entries():
    values = Release(FOLDERS[0]).changelog().store.values
    entries = np.concatenate([window._FORMAT.unpack(value)[0] for key, value in values.items() if key[:1] == ENTRIES])
    shown = entries[np.isin(entries["state"], [SKIPPED, CLICKED])]
    assert len(shown)
    assert (shown["state_ms"] >= shown["time"]).all()


@pytest.mark.parametrize(
    ("tag", "position", "present", "dropped"),
    [(b"PCEV", 1, SOURCE, 0), (b"PCWE", 0, ENTRY, 0), (b"PCWT", 5, TOTALS, 21)],
)
def test_no_migration_loses_a_field_to_a_rename(tag, position, present, dropped):
    lost = set(MIGRATIONS[tag, 1].old_types[position].names) - set(present.names)
    assert len(lost) == dropped, lost


def test_the_join_goes_on_from_its_changelog_and_the_batches_that_were_waiting(release):
    release.require_all_joined(release.finished())


def test_the_join_goes_on_from_its_state_folder(release, tmp_path):
    with closing(OnRocks(shutil.copytree(release.folder / "state/join/0", tmp_path / "state"))) as disk:
        origin = decode_json(disk.store.get(rocks._ORIGIN_KEY), rocks._Origin, "the state", rocks._FORMAT)
        assert (origin.topic_id, origin.offset) == ("topic", release.recorded["changelog_offset"])
        release.require_all_joined(release.finished(disk))


def test_retraining_from_a_batch_of_instances_gives_the_published_weights():
    """Only the newest fixtures are of today's default learner."""
    release = Release(FOLDERS[-1])
    learner = Learner(release.chain().learner.spec)
    learner.learn(release.batch.instances)
    assert learner.model.checksum() == release.manifest.checksum
    assert len(learner.pending.rows) > 0


def test_a_batch_of_instances_gives_a_published_method_its_recorded_scores(release):
    loaded = read_model(release.folder / "pseudo.model")
    loaded.model.cleared()
    loaded.learner.learn(release.batch.instances)
    release.require_scores(loaded, "pseudo", "scores")


SOURCES = {
    "the topics": Release.chain,
    "a scorer's copy": lambda release: DiskCache(release.folder / "state/http/models/default.copy").read().loaded,
    "a file": lambda release: read_model(release.folder / "default.model"),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_model_gives_the_same_scores_and_learns_on(release, source):
    loaded, later = SOURCES[source](release), release.finished().instances_from(0)
    assert msgspec.structs.replace(loaded.manifest, weights=release.manifest.weights) == release.manifest
    release.require_scores(loaded, "default", "scores")
    loaded.learner.learn(later)
    recorded = release.recorded["models"]["default"]
    if release.folder == FOLDERS[-1]:
        assert loaded.model.checksum() == recorded["later_checksum"]
    # An earlier release's learner differed. Today's must still move the scores much as it did.
    before, theirs, ours = map(np.ravel, (recorded["scores"], recorded["later_scores"], release.scores(loaded)))
    assert np.corrcoef(ours - before, theirs - before)[0, 1] > 0.9
    assert np.abs(ours - theirs).mean() < np.abs(before - theirs).mean()
    assert loaded.model.totals["time_ms"] > release.manifest.event_time


def test_a_trainer_goes_on_from_a_version_and_publishes_what_a_scorer_can_load(release):
    start, (rows, heap) = release.chain(), release.finished().instances_from(0).in_learning_order()
    trainer = Trainer(Settings(models={"default": Model(bits=start.model.bits)}), "default", start)
    assert trainer.snapshot_is_due
    loaded = LoadedModel.of(Version.unpack(trainer.publish(0).pack()))
    trainer.step(Instances(rows, heap))
    loaded.advance(Version.unpack(trainer.publish(None).pack()))
    manifest, shown = loaded.manifest, release.manifest.counts["negative"] + (rows["kind"] == NEGATIVE).sum()
    assert (manifest.version, manifest.held, manifest.counts["negative"]) == (release.manifest.version + 2, None, shown)
    assert (manifest.checksum_kind, manifest.checksum) == (2, start.model.checksum())
    assert (manifest.guard_state["outages"], manifest.guard_state["unlearned"]) == (0, 0)


def test_a_version_can_be_pinned_exported_and_copied_to_disk(release, tmp_path):
    write_model(tmp_path / "model", release.chain())
    copy = DiskCache(tmp_path / "copy")
    copy.start(Label(servers="kafka:9092", topic="t", topic_id="id"), LoadedModel.of(release.version("snapshot")))
    copy.extend([release.version("delta")])
    pinned = LoadedModel.of(Version.unpack(release.chain().copy().whole().pack()))
    for loaded in pinned, read_model(tmp_path / "model"), copy.read().loaded:
        assert (loaded.manifest.checksum, loaded.model.checksum()) == (
            release.manifest.checksum,
            release.chain().model.checksum(),
        )
        release.require_scores(loaded, "default", "scores")


@pytest.mark.parametrize("name", ["snapshot", "delta"])
def test_a_version_with_a_changed_weight_fails_its_checksum_though_its_crc_fits(release, name):
    weights = release.version(name).changes.rows["weights"]["weight"]
    weight, packed = weights[weights != 0][0], release.read(f"{name}.bin")[:-4]
    damaged = packed.replace(weight.tobytes(), np.nextafter(weight, np.inf).tobytes(), 1)
    version = Version.unpack(damaged + struct.pack("<I", zlib.crc32(damaged)))
    with pytest.raises(FormatError, match="fail their checksum"):
        LoadedModel.of(version) if version.is_snapshot else LoadedModel.of(release.version("snapshot")).advance(version)


def test_a_model_of_a_published_method_gives_the_same_scores_before_and_after_learning_on(release):
    """Its checksum depends on the last bit of the system's `exp`."""
    loaded = read_model(release.folder / "pseudo.model")
    release.require_scores(loaded, "pseudo", "scores")
    loaded.learner.learn(release.finished().instances_from(0))
    release.require_scores(loaded, "pseudo", "later_scores")


def test_the_trainer_and_the_scorer_find_their_places(release):
    state, manifest = release.state("train", TrainState), release.manifest
    assert (state.manifest, state.done, state.user_partitions) == (manifest, release.batch.through, 1)
    assert state.passed == sum(manifest.counts.values()) > 0
    assert state.retention.find(manifest.version) == manifest.address
    assert tuple(position.resume for position in release.checkpoint("train").positions) == manifest.bookmark.offsets
    requests = sum(stream == REQUESTS for stream, _ in release.log)
    assert release.state("score", ScoreState).since_ms == 0
    assert [position.read for position in release.checkpoint("score").positions] == [requests]


def test_a_pin_and_a_command_still_name_their_versions(release):
    pin, command = (
        decode_json(release.read(f"{shape.__name__.lower()}.json"), shape, "a wish", releases._FORMAT)
        for shape in (releases.Pin, releases.Command)
    )
    snapshot, restart = release.version("snapshot").manifest, command.restart
    assert (pin.id, pin.manifest, pin.copy) == ("p", release.manifest, releases.Copy("default.p", 2, 1))
    assert (command.id, command.title, command.copy) == ("c", "rewind to version 1", releases.Copy("default.c", 3, 1))
    assert (restart.through, restart.bookmark) == (snapshot.through, snapshot.bookmark)
    assert restart.instance_filter.skipped == ((EPOCH_MS + DAY_MS, EPOCH_MS + 2 * DAY_MS),)


def test_the_monitor_goes_on_to_the_same_figures(release):
    run, sums = release.finished(), dict(release.records("quality"))
    (task,) = run.tasks
    task.monitor = Monitor(release.settings, release.state("monitor", MonitorState).saved)
    task.monitor.restore_window(dict(release.records("monitor-changelog")))
    task.monitor.restore_sums(sums)
    task.quality.append(sums)
    run.scores[0] += [value for _, value in release.records("scores")]
    figures, kinds = (
        run.figures("1d"),
        [instance.kind for instance in expected(release.settings, release.log).instances],
    )
    total, model = figures["total"], figures["models"]["default"]
    assert (total["impressions"], total["clicks"]) == (kinds.count("negative"), kinds.count("positive"))
    assert (total["revenue"], sorted(figures["arms"])) == (0.5 * total["clicks"], ["a", "b"])
    assert {key: model[key] for key in release.recorded["monitor"]} == pytest.approx(release.recorded["monitor"])


def test_a_dead_letter_still_holds_its_record(release):
    letter = DeadLetter.decode(release.read("dead-letter.json"))
    assert (letter.topic, letter.partition, letter.offset, letter.code) == ("pctr.impressions", 1, 7, "not_json")
    assert (letter.value_base64, letter.key, letter.headers) == (b'{"caf\xe9"', "é", [("trace", b"\0\1"), ("x", None)])


def test_a_message_in_pieces_is_put_together(release):
    pieces = msgspec.json.decode(release.read("pieces.json"), type=list[tuple[bytes, list[tuple[str, bytes]]]])
    assembler = Assembler()
    assert [assembler.add(*piece) for piece in pieces] == [None] * (len(pieces) - 1) + [
        release.read("dead-letter.json")
    ]


def test_the_simulator_knows_its_own_folder(release, tmp_path):
    folder = shutil.copytree(release.folder / "simulated", tmp_path / "events")
    assert CliRunner().invoke(simulate, [str(folder), "--requests", "2"]).exit_code == 0
    assert (folder / "requests.jsonl").read_text().count("\n") == 2
