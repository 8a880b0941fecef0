"""Fuzz targets for the formats that pctr stores."""

import json
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import orjson

from pipeline.cli.output.tables import describe_version
from pipeline.config.settings import Model, Settings
from pipeline.errors import FormatError
from pipeline.formats.migrations import first_digest_of
from pipeline.join.by_user import EventBatch
from pipeline.join.state_table import MemoryStore
from pipeline.join.step import Join
from pipeline.model.tables import digest_of
from pipeline.monitor.facts import Facts
from pipeline.monitor.overview import Overview
from pipeline.monitor.step import Monitor, MonitorProgress
from pipeline.monitor.time_series import CLOCK_KEY, BucketKey
from pipeline.serving.disk_cache import DiskCache
from pipeline.storage.model_file import read_model
from pipeline.training.merge import Merge
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Manifest, Version
from pipeline.types.instances import START, InstanceBatch
from tests.features.worlds import with_vectors
from tests.formats.catalogue import FOLDERS
from tests.formats.release import Release
from tests.fuzzing.mutators import any_bytes, move_rows, mutator, replace_scalar, set_field
from tests.fuzzing.target import USES_EVERY_SETTING, Target, score
from tests.ingest.generating import damaged
from tests.support import specimens

_CRC_BYTES = 4
_EVERY_SETTING = {
    "bits": 10,
    "drop": ("ad_id", "ad_user:history"),
    "crosses": ("position * user.age", "user.interests * ad.text"),
    "ids": ("user.zip",),
    "numbers": ("user.followers",),
    "cuts": {"user.age": (2, 40.5)},
}


def event_batches() -> Target:
    valid = specimens.delivery().pack()

    def run(data: bytes) -> None:
        try:
            first = EventBatch.unpack(data)
        except FormatError:
            return
        store = MemoryStore()
        # A restart comes between the two, and the second meets what the first left in the window.
        for arrived in [first], [EventBatch.unpack(valid), EventBatch.unpack(data)]:
            join = Join(specimens.SETTINGS, store, 1)
            while arrived or join.has_work:
                for batch in join.step(arrived):
                    list(InstanceBatch.unpack(batch.pack()).instances.exported())
                store.write(join.take_changes())
                arrived = []

    return Target(
        run,
        mutator(set_field, set_field, move_rows),
        [valid, *(release.records("by-user")[0][1] for release in _releases())],
    )


def instances() -> Target:
    _, later = specimens.told(2)

    def run(data: bytes) -> None:
        try:
            batch = InstanceBatch.unpack(data)
        except FormatError:
            return
        orjson.dumps(list(batch.instances.exported()))
        merge, trainer, loaded = (
            Merge(1, START),
            Trainer(specimens.SETTINGS, "default", specimens.prior()),
            specimens.prior(),
        )
        merge.add(0, 0, batch)
        for taken in *merge.take(), later:
            trainer.step(taken)
        version = Version.unpack(trainer.publish(0).pack())
        loaded.apply(version, loaded.verify(version))

    return Target(
        run,
        mutator(set_field, set_field, move_rows),
        [specimens.instance_batch().pack(), *(release.read("instances.bin") for release in _releases())],
    )


def weights() -> Target:
    """Fuzzes a model version. Its CRC and checksum are made valid, so that the checks behind them are reached."""
    chains = [[version.pack() for version in specimens.versions()], [_snapshot_with_every_setting().pack()]]
    chains += [[release.read("snapshot.bin"), release.read("delta.bin")] for release in _releases()]
    parents = {
        Version.unpack(delta).manifest.checksum: Version.unpack(first) for first, *rest in chains for delta in rest
    }
    batches = list(specimens.told(5))[3:]

    def run(data: bytes) -> None:
        loaded = specimens.prior()
        try:
            version = Version.unpack(data + zlib.crc32(data).to_bytes(_CRC_BYTES, "little"))
            if version.is_snapshot and version.manifest.features.bits == loaded.model.bits:
                loaded = LoadedModel(version.manifest.spec)
            elif parent := parents.get(version.manifest.checksum):
                loaded = LoadedModel.of(parent)
            loaded.advance(_with_fitting_checksum(version, loaded))
        except FormatError:
            return
        assert loaded.manifest.checksum_kind == 1 or loaded.model.checksum() == loaded.manifest.checksum
        score(LoadedModel.of(Version.unpack(loaded.whole().pack())), USES_EVERY_SETTING)
        bits, method = loaded.manifest.kind
        trainer = Trainer(Settings(models={"default": Model(bits=bits, method=method)}), "default", loaded)
        for instances in batches:
            trainer.step(instances)
        trainer.publish(0)

    seeds = [packed[:-_CRC_BYTES] for chain in chains for packed in chain]
    return Target(run, mutator(set_field, set_field, move_rows), seeds)


def manifests() -> Target:
    def run(data: bytes) -> None:
        try:
            manifest = Manifest.decode(data)
        except FormatError:
            return
        assert Manifest.decode(msgspec.json.encode(manifest)) == manifest
        assert describe_version(manifest).isprintable()
        score(LoadedModel(manifest.spec), USES_EVERY_SETTING)

    versions = *specimens.versions(), _snapshot_with_every_setting()
    seeds = [msgspec.json.encode(version.manifest) for version in versions]
    seeds += [release.read("manifest.json") for release in _releases()]
    return Target(run, mutator(damaged, replace_scalar, replace_scalar), seeds)


def files() -> Target:
    """Fuzzes a model file and a scorer's cached copy. The `weights` target covers the version inside them."""
    folder = tempfile.TemporaryDirectory(prefix="pctr-fuzz-")

    def run(data: bytes) -> None:
        file = Path(folder.name, "model")
        file.write_bytes(data)
        if kept := DiskCache(file).read():
            score(kept.loaded, USES_EVERY_SETTING)
        with suppress(FormatError):
            score(read_model(file), USES_EVERY_SETTING)

    names = "default.model", "pseudo.model", "state/http/models/default.copy"
    seeds = [release.read(name) for release in _releases() for name in names]
    return Target(run, mutator(damaged, any_bytes), seeds)


def facts() -> Target:
    """Fuzzes the monitor's facts, as they come from the scorer and as they are restored from the changelog."""
    release = Release(FOLDERS[-1])

    def run(data: bytes) -> None:
        try:
            heard = Facts.unpack(data)
        except FormatError:
            return
        monitor, overview = Monitor(release.settings, MonitorProgress()), Overview()
        monitor.observe_scores(heard)
        monitor.observe_instances(release.batch)
        window, changed = monitor.step()
        Monitor(release.settings, monitor.saved).restore_window(window | {b"9": data})
        for key, value in changed.items():
            overview.observe(0, key, value)
        json.dumps(overview.figures(), allow_nan=False)

    seeds = [value for topic in ("scores", "monitor-changelog") for _, value in release.records(topic)]
    return Target(run, mutator(set_field, set_field, move_rows), seeds)


def sums() -> Target:
    """Fuzzes a record of the `quality` topic."""
    records = dict(Release(FOLDERS[-1]).records("quality"))
    clock = records.pop(CLOCK_KEY)
    key = next(key for key in records if BucketKey.of(key).span == "30d")

    def run(data: bytes) -> None:
        overview = Overview()
        overview.observe(0, CLOCK_KEY, clock)
        with suppress(FormatError):
            overview.observe(0, key, data)
            json.dumps(overview.figures("30d"), allow_nan=False)
        with suppress(FormatError):
            overview.observe(0, CLOCK_KEY, data)

    return Target(run, mutator(set_field, set_field, move_rows), [records[key], clock])


def _releases() -> list[Release]:
    """Returns the stored fixtures. Their records are seeds too, so that the migrations are fuzzed."""
    return list(map(Release, FOLDERS))


def _snapshot_with_every_setting() -> Version:
    trainer = Trainer(with_vectors({"tea": [1, 0], "chai": [1, 1]}, **_EVERY_SETTING), "default", specimens.prior())
    for instances in specimens.told(2):
        trainer.step(instances)
    return trainer.publish(0)


def _with_fitting_checksum(version: Version, loaded: LoadedModel) -> Version:
    cells, numbers = loaded.model.weights.copy(), np.arange(len(loaded.model.weights), dtype=np.uint32)
    cells.put(version.changes.indices["weights"], version.changes.rows["weights"], mode="clip")
    if version.manifest.checksum_kind == 1:
        fitting = f"{first_digest_of(numbers, cells, loaded.model.bits):016x}"
    else:
        fitting = version.changes.checksum({"weights": digest_of(numbers, cells)})
    return version._replace(manifest=msgspec.structs.replace(version.manifest, checksum=fitting))
