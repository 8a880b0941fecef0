"""What pctr stores comes back as it was, or is refused with a FormatError."""

import json
import struct
import zlib
from contextlib import suppress
from functools import cache
from random import Random

import msgspec
import numpy as np
import pytest

from pipeline.errors import FormatError
from pipeline.formats.container import decode_json
from pipeline.formats.framing import PIECE_BYTES, Assembler, pieces
from pipeline.ingest.dead_letter import DeadLetter
from pipeline.join.by_user import EventBatch
from pipeline.kafka.checkpoints import Checkpoint, Position
from pipeline.model.state import ModelState
from pipeline.model.tables import digest_of
from pipeline.training.versions import LoadedModel, Manifest, Version
from pipeline.types.instances import NEGATIVE, POSITIVE, PSEUDO_PAIR, SESSION_PAIR, InstanceBatch, count_kinds
from tests.support import specimens


def dead_letter(value=b"{", key=b"\xff"):
    letter = DeadLetter(topic="t", partition=1, offset=2, timestamp=3, code="c", reason="r", headers=[("h", b"\0")])
    letter.keep("value", value)
    letter.keep("key", key)
    return letter


def checkpoint():
    positions = [Position("t", "id", 0, read=9, resume=7)]
    return Checkpoint(role="join", task=0, positions=positions, counts={"n": 1}, state=msgspec.Raw(b'{"a":1}'))


def read_checkpoint(record):
    return decode_json(record, Checkpoint, "a checkpoint", checkpoint().format)


BINARY = {
    "a batch of events": (specimens.delivery, EventBatch.unpack),
    "a batch of instances": (specimens.instance_batch, InstanceBatch.unpack),
    "a version's weights": (lambda: specimens.versions()[0], Version.unpack),
}
JSON = {
    "a model version": (lambda: specimens.versions()[0].manifest, Manifest.decode),
    "a checkpoint": (checkpoint, read_checkpoint),
    "a dead letter": (dead_letter, DeadLetter.decode),
}
FORMATS = BINARY | JSON


def write(value):
    return msgspec.json.encode(value) if isinstance(value, msgspec.Struct) else value.pack()


@cache
def record_of(name):
    return write(FORMATS[name][0]())


def read(name, record):
    return FORMATS[name][1](record)


@pytest.mark.parametrize("name", FORMATS)
def test_a_record_comes_back_as_it_was_written(name):
    np.testing.assert_equal(read(name, record_of(name)), FORMATS[name][0]())


def test_the_specimen_holds_every_kind_of_instance():
    assert all(count_kinds(specimens.instance_batch().instances.rows, 0).values())


@pytest.mark.parametrize("name", FORMATS)
def test_an_unknown_format_version_is_refused_by_name_whatever_follows_it(name):
    record = record_of(name)[:4] + struct.pack("<H", 999) + bytes(10) if name in BINARY else b'{"format": 999}'
    with pytest.raises(FormatError, match=f"Found {name} in format 999, and this release reads format"):
        read(name, record)


@pytest.mark.parametrize("name", FORMATS)
def test_a_record_of_another_kind_or_none_is_refused(name):
    others = [record_of(other) for other in FORMATS if other != name]
    for record in [*others, b"null", b'{"format": "1"}', b'{"\xff": 1}', b'{"x":' + b"[" * 100_000]:
        with pytest.raises(FormatError, match=name):
            read(name, record)


@pytest.mark.parametrize("name", FORMATS)
def test_a_record_that_is_cut_short_or_runs_on_is_refused(name):
    record = record_of(name)
    for wrong in [*(record[:size] for size in range(len(record))), record + b"\0", record + bytes(8), record * 2]:
        with pytest.raises(FormatError):
            read(name, wrong)


def with_each_byte_changed(record):
    random = Random(0)
    for at in range(len(record)):
        yield record[:at] + bytes([record[at] ^ random.choice([1, 0x40, 0x80, 0xFF])]) + record[at + 1 :]


@pytest.mark.parametrize("name", FORMATS)
def test_a_changed_byte_is_refused_or_read_and_raises_nothing_else(name):
    """Kafka's own checksum guards the content. What matters here is that the shape is never trusted."""
    accepted = 0
    for record in with_each_byte_changed(record_of(name)):
        with suppress(FormatError):
            read(name, record)
            accepted += 1
    assert accepted < (1 if name == "a version's weights" else len(record_of(name)))


@pytest.mark.parametrize(
    ("field", "value"),
    [("place", 1), ("place", -2), ("place", 10**6), ("place", -1), ("stream", 3), ("stream", 1), ("time", -1)],
)
def test_an_event_that_is_out_of_range_is_refused(field, value):
    batch = specimens.delivery()
    batch.events.rows[field][0] = value
    with pytest.raises(FormatError):
        EventBatch.unpack(batch.pack())


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("place", 1), ("place", -1), ("skipped_place", 0), ("kind", 4), ("kind", -1), ("weight", np.nan)),
        *(("time", 2**60), ("request_time", -1)),
    ],
)
def test_an_instance_that_is_out_of_range_is_refused(field, value):
    batch = specimens.instance_batch()
    batch.instances.rows[field][0] = value
    with pytest.raises(FormatError):
        InstanceBatch.unpack(batch.pack())


@pytest.mark.parametrize(("word", "bits"), [(0, 0xFFFF), (0, 0xFF << 16), (1, 0x100), (1, 1 << 56)])
def test_an_ad_that_overruns_its_place_in_the_heap_is_refused(word, bits):
    batch = specimens.instance_batch()
    batch.instances.heap[word] |= bits
    with pytest.raises(FormatError):
        InstanceBatch.unpack(batch.pack())


@pytest.mark.parametrize(
    "change",
    [
        {"features": {"bits": 40, "default_position": 1}},
        {"features": {"bits": 0, "default_position": 1}},
        {"features": {"bits": 10, "default_position": 2**63}},
        {"weights": {"snapshot": 1, "offset": 2**63}},
        {"event_time": 2**62},
        {"version": -1},
        {"checksum": "\x1b[2J"},
        {"counts": {}},
    ],
    ids=str,
)
def test_a_manifest_that_could_not_be_loaded_or_shown_is_refused(change):
    manifest = json.loads(record_of("a model version"))
    for name, value in change.items():
        manifest[name] = manifest[name] | value if value and isinstance(value, dict) else value
    with pytest.raises(FormatError, match="a model version that is damaged"):
        Manifest.decode(json.dumps(manifest).encode())


def load(loaded, record):
    version = Version.unpack(record)
    loaded.apply(version, loaded.verify(version))


def test_a_snapshot_and_its_delta_load_to_the_published_checksum():
    loaded, versions = specimens.prior(), specimens.versions()
    for version in versions:
        load(loaded, version.pack())
    assert (loaded.version, loaded.model.checksum()) == (2, versions[1].manifest.checksum)


def test_the_specimen_versions_hold_weights_and_every_kind_of_row_of_the_queue():
    for version in specimens.versions():
        assert version.changes.rows["weights"]["weight"].any()
        assert set(version.added.rows["kind"]) == {NEGATIVE, POSITIVE, SESSION_PAIR, PSEUDO_PAIR}


def test_a_delta_is_refused_without_its_parent():
    with pytest.raises(FormatError, match="Version 2 of default does not follow version 0"):
        load(specimens.prior(), specimens.versions()[1].pack())


@pytest.mark.parametrize(
    ("array", "field", "value"),
    [
        ("indices", ..., 2**31),
        ("indices", ..., 0),
        ("seen", ..., 2**20),
        ("seen", ..., -1),
        ("weights", "weight", np.inf),
        ("weights", "precision", -1),
        ("families", "prior_precision", 0),
        ("families", "prior_precision", 1e-300),
        ("totals", "families", 2**20),
        ("totals", "time_ms", 2**62),
        ("totals", "pending", -1),
        ("totals", "pending", 1000),
        ("totals", "queued", -1),
        ("totals", "unclicked", -1e308),
        ("totals", "usual_clicks", 1e308),
        ("totals", "log_delay", -1e9),
        ("added.rows", "place", 1),
        ("added.rows", "place", 10**6),
        ("added.rows", "skipped_place", -2),
        ("added.rows", "kind", 0),
        ("added.rows", "kind", 5),
        ("added.rows", "weight", np.nan),
        ("added.rows", "time", -1),
        ("added.rows", "clock_ms", -1),
        ("added.heap", 0, 0xFFFF),
    ],
)
def test_weights_that_pass_their_crc_and_checksum_but_are_unsound_leave_the_model_as_it_was(array, field, value):
    snapshot, _ = specimens.versions()
    indices, rows, added = snapshot.changes.indices["weights"], snapshot.changes.rows, snapshot.added
    table = {**rows, "indices": indices, "added.rows": added.rows, "added.heap": added.heap}[array]
    (table[:1] if field == 0 else table[field])[-1] = value
    fitting = snapshot.changes.checksum({"weights": digest_of(indices, rows["weights"])})
    record = snapshot._replace(manifest=msgspec.structs.replace(snapshot.manifest, checksum=fitting)).pack()
    loaded = specimens.prior()
    assert record[-4:] == struct.pack("<I", zlib.crc32(record[:-4]))
    with pytest.raises(FormatError, match="damaged"):
        load(loaded, record)
    assert (loaded.version, loaded.model.weights["weight"].any(), len(loaded.learner.pending.rows)) == (0, False, 0)


@pytest.mark.parametrize(
    ("array", "field"),
    [
        (array, field)
        for array, table in ModelState.tables().items()
        for field in table.row.names or ()
        if field not in ("families", "pending")
    ],
)
def test_the_checksum_covers_every_part_of_the_state(array, field):
    snapshot = Version.unpack(record_of("a version's weights"))
    model = LoadedModel.of(snapshot).model
    snapshot.changes.rows[array][field][0] += 1
    with pytest.raises(FormatError, match="fail their checksum"):
        load(specimens.prior(), snapshot.pack())
    first = {"weights": snapshot.changes.indices["weights"][0], "families": model.seen[0], "totals": 0}[array]
    getattr(model, array)[field][first] += 1
    assert model.checksum() != snapshot.manifest.checksum


@pytest.mark.parametrize("content", [None, b"", "é\0".encode(), b"\xe9", b"\xed\xa0\x80"])
def test_a_dead_letter_keeps_any_bytes_whole(content):
    letter = DeadLetter.decode(write(dead_letter(content, content)))
    for text, binary in (letter.value, letter.value_base64), (letter.key, letter.key_base64):
        assert (binary or (None if text is None else text.encode())) == content


LONG = Random(0).randbytes(2 * PIECE_BYTES + 1)


@pytest.mark.parametrize(("size", "count"), [(0, 1), (PIECE_BYTES, 1), (PIECE_BYTES + 1, 2), (len(LONG), 3)])
def test_a_message_is_split_only_if_it_must_be_and_comes_back_whole(size, count):
    records, assembler = list(pieces(LONG[:size])), Assembler()
    assert [assembler.add(*record) for record in records] == [*[None] * (count - 1), LONG[:size]]
    assert (records[0][1] is None, assembler.is_between_messages) == (count == 1, True)


def test_the_pieces_of_two_producers_may_be_interleaved():
    assembler, turns = Assembler(), zip(pieces(LONG), [(b"small", None)] * 3, pieces(LONG[::-1]), strict=True)
    messages = [message for turn in turns for record in turn if (message := assembler.add(*record))]
    assert messages == [b"small", b"small", LONG, b"small", LONG[::-1]]


def test_a_message_whose_start_was_not_read_is_passed_over():
    assembler = Assembler()
    assert [assembler.add(*record) for record in list(pieces(LONG))[1:]] == [None, None]
    assert assembler.is_between_messages


def test_a_message_that_is_read_again_from_its_start_is_not_lost():
    assembler, records = Assembler(), list(pieces(LONG))
    assert [assembler.add(*record) for record in records[:2] + records][-1] == LONG


def test_a_message_with_a_piece_missing_is_not_lost_in_silence():
    assembler, (first, _, third) = Assembler(), pieces(LONG)
    assembler.add(*first)
    with pytest.raises(FormatError, match="3 pieces that lacks piece 2"):
        assembler.add(*third)


@pytest.mark.parametrize("header", [b"", b"id", b"id 0", b"id 0 2 3", b"id x 2", b"id 0 0", b"id -1 2", b"id 2 2"])
def test_a_damaged_piece_header_is_refused(header):
    with pytest.raises(FormatError, match="header is damaged"):
        Assembler().add(b"piece", [("pctr-piece", header)])
