"""What each target does with an input, and what must then hold. Any exception that escapes is a finding."""

import codecs
import gzip
import inspect
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import atheris
import msgspec
import numpy as np
import orjson

from pipeline.adapters.vectors import load_vectors
from pipeline.cli.tables import describe_version
from pipeline.errors import FormatError, PctrError
from pipeline.features.texts import Texts
from pipeline.instances import START, InstanceBatch
from pipeline.join.table import MemoryStore
from pipeline.model.learner import Recipe
from pipeline.model.state import CELL, checksum, digest_of
from pipeline.model.versions import Loaded, Manifest, Version
from pipeline.stages.by_user import Delivery, by_user
from pipeline.stages.ingest import Ingest, Selection
from pipeline.stages.join import Join
from pipeline.stages.merge import Merge
from pipeline.stages.score import score_one, score_stream
from pipeline.stages.train import Trainer
from pipeline.streams import STREAMS
from tests import specimens
from tests.features.generating import damaged, is_json
from tests.features.parsing import NOW_MS, request
from tests.features.worlds import settings_for, with_vectors
from tools.fuzzing.mutators import SEPARATOR, add_event, move_rows, mutator, replace_scalar, set_field

_CRC_BYTES = 4
_EVERY_SETTING = {
    "bits": 10,
    "drop": ("ad_id", "ad_user:history"),
    "crosses": ("position * user.age", "user.interests * ad.text"),
    "ids": ("user.zip",),
    "numbers": ("user.followers",),
    "cuts": {"user.age": (2, 40.5)},
}
_USES_EVERY_SETTING = request(
    user={"interests": ["tea"], "age": 3, "zip": 10**10, "followers": [7, 10**10]},
    context={"posts": ["Green tea"]},
    ads=[{"ad_id": "a1", "text": "Chai and tea"}],
)


class Target(NamedTuple):
    run: Callable[[bytes], None]
    mutate: Callable[[bytes, int, int], bytes]
    seeds: list[bytes]


def require_bounds_checks() -> None:
    with suppress(IndexError):
        digest_of(np.zeros(2, np.uint32), np.zeros(2, CELL)[:1], 10)
        sys.exit("The kernels were compiled without bounds checks, so stray accesses would go unseen.")


def instrument() -> None:
    """Only once the kernels are compiled, and only plain functions: numba cannot compile instrumented code."""
    modules = [module for name, module in sys.modules.items() if name.startswith("pipeline.")]
    for module in modules:
        own = [item for item in vars(module).values() if getattr(item, "__module__", None) == module.__name__]
        members = [member for item in own if inspect.isclass(item) for member in vars(item).values()]
        for item in *own, *(getattr(member, "__func__", getattr(member, "fget", member)) for member in members):
            if inspect.isfunction(item) and item.__module__ == module.__name__:
                # When atheris traces a comparison it leaks the result, which here is often a whole array.
                item.__code__ = atheris.patch_code(item.__code__, trace_dataflow=False)


def events() -> Target:
    loaded, specimen = specimens.prior(), specimens.delivery()
    ingest = Ingest(["click"], Selection(), Counter())

    def run(data: bytes) -> None:
        records = data.split(SEPARATOR)
        texts, codes = Texts.of(records), {}
        for stream in range(len(STREAMS)):
            for parsed, _, rejections, *_ in ingest.step(texts, stream, NOW_MS):
                for number, reason in rejections:
                    codes[number] = reason.code
                    assert reason.text.encode().endswith(b".")
                for _, share in by_user(parsed, 2):
                    Delivery.unpack(specimen._replace(events=share).pack())
        for number, record in enumerate(records):
            if (code := codes.get(number)) != "too_nested":
                assert (code not in ("not_json", "empty")) == is_json(record.removeprefix(codecs.BOM_UTF8))
        for scored in score_stream({"default": loaded}, texts, np.full(len(records), NOW_MS), Selection(), 2):
            list(map(orjson.loads, scored.records))
        with suppress(PctrError):
            _score(loaded, records[-1])

    seeds = [files("pctr_topics").joinpath(f"{stream}.example.json").read_bytes() for stream in STREAMS]
    return Target(run, mutator(add_event, damaged, replace_scalar, replace_scalar), seeds)


def deliveries() -> Target:
    sound = specimens.delivery().pack()

    def run(data: bytes) -> None:
        try:
            delivery = Delivery.unpack(data)
        except FormatError:
            return
        store = MemoryStore()
        # A restart comes between the two, and the second meets what the first left in the window.
        for arrived in [delivery], [Delivery.unpack(sound), Delivery.unpack(data)]:
            join = Join(specimens.SETTINGS.join, store, 1)
            while arrived or join.has_work:
                if batch := join.step(arrived):
                    list(InstanceBatch.unpack(batch.pack()).instances.exported())
                store.write(join.take_changes())
                arrived = []

    return Target(run, mutator(set_field, set_field, move_rows), [sound])


def instances() -> Target:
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
        trainer.step(merge.take())
        version = Version.unpack(trainer.publish(0).pack())
        loaded.apply(version, loaded.verify(version))

    return Target(run, mutator(set_field, set_field, move_rows), [specimens.instance_batch().pack()])


def weights() -> Target:
    """The input lacks its CRC and may lack its checksum. Both are made to fit, so that all else is put to the test."""
    (snapshot, delta), taught = specimens.versions(), specimens.instance_batch().instances

    def run(data: bytes) -> None:
        loaded = specimens.prior()
        try:
            version = Version.unpack(data + zlib.crc32(data).to_bytes(_CRC_BYTES, "little"))
            if version.is_snapshot and version.manifest.features.bits == loaded.model.bits:
                loaded = Loaded(version.manifest.recipe)
            elif not version.is_snapshot:
                loaded.apply(snapshot, loaded.verify(snapshot))
            version = _with_fitting_checksum(version, loaded)
            loaded.apply(version, loaded.verify(version))
        except FormatError:
            return
        assert checksum(loaded.model.digest()) == version.manifest.checksum
        _score(loaded, _USES_EVERY_SETTING)
        Trainer(specimens.SETTINGS, "default", loaded).step(taught)

    seeds = [version.pack()[:-_CRC_BYTES] for version in (snapshot, delta, _snapshot_with_every_setting())]
    return Target(run, mutator(set_field, set_field, move_rows), seeds)


def manifests() -> Target:
    def run(data: bytes) -> None:
        try:
            manifest = Manifest.decode(data)
        except FormatError:
            return
        assert Manifest.decode(msgspec.json.encode(manifest)) == manifest
        assert describe_version(msgspec.to_builtins(manifest)).isprintable()
        _score(Loaded(manifest.recipe), _USES_EVERY_SETTING)

    versions = *specimens.versions(), _snapshot_with_every_setting()
    seeds = [msgspec.json.encode(version.manifest) for version in versions]
    return Target(run, mutator(damaged, replace_scalar, replace_scalar), seeds)


def vectors() -> Target:
    """A word2vec file, in any of its forms."""
    folder = tempfile.TemporaryDirectory(prefix="pctr-fuzz-")

    def run(data: bytes) -> None:
        file = Path(folder.name, "vectors")
        file.write_bytes(data)
        try:
            loaded = load_vectors("the file", str(file))
        except PctrError as error:
            assert str(error).isprintable()  # noqa: PT017 (this is no test)
            return
        _score(Loaded(Recipe.of(settings_for(bits=10, word_vectors=loaded), "default")), _USES_EVERY_SETTING)

    text = "tea 0.5 -1\nchai 4e-1 -1\n東京 0 1\n".encode()
    binary = b"2 2\n" + b"".join(word + np.array([0.3, -1], "<f4").tobytes() for word in (b"tea ", b"\nchai "))
    return Target(run, mutator(damaged, replace_scalar), [text, b"3 2\n" + text, binary, gzip.compress(text)])


def _snapshot_with_every_setting() -> Version:
    trainer = Trainer(with_vectors({"tea": [1, 0], "chai": [1, 1]}, **_EVERY_SETTING), "default", specimens.prior())
    trainer.step(specimens.instance_batch().instances)
    return trainer.publish(0)


def _score(loaded: Loaded, record: bytes) -> None:
    assert all(0 < ad["pctr"] < 1 for ad in score_one({"default": loaded}, record)["ads"])


def _with_fitting_checksum(version: Version, loaded: Loaded) -> Version:
    model = loaded.model._replace(cells=loaded.model.cells.copy())
    model.cells.put(version.numbers, version.cells, mode="clip")
    return version._replace(manifest=msgspec.structs.replace(version.manifest, checksum=checksum(model.digest())))
