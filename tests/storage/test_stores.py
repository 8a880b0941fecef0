"""One contract for the window table's two stores."""

from random import Random

import pytest

from pipeline.join.state_table import BLOCK, ENTRIES, HELD, StateTable, make_key, numbers_in
from pipeline.storage.rocks import DamagedStore, RocksStore
from pipeline.times import FOREVER, NEVER
from tests.support.driver import InMemory, OnRocks


@pytest.fixture(params=["memory", "rocksdb"])
def disk(request, tmp_path):
    disk = InMemory() if request.param == "memory" else OnRocks(tmp_path / "store")
    yield disk
    disk.close()


def test_a_value_is_read_back_until_it_is_replaced_or_deleted(disk):
    disk.commit({b"kept": b"1", b"replaced": b"2", b"deleted": b"3", b"empty": b""})
    disk.commit({b"replaced": b"4", b"deleted": None, b"absent": None})
    keys = b"kept", b"replaced", b"deleted", b"absent", b"empty"
    assert [disk.store.get(key) for key in keys] == [b"1", b"4", None, None, b""]


def test_a_range_holds_its_start_and_not_its_end(disk):
    disk.commit(dict.fromkeys([b"d", b"c\xff", b"c", b"b", b"a"], b""))
    assert list(disk.store.keys(b"b", b"d")) == [b"b", b"c", b"c\xff"]
    assert list(disk.store.keys(b"e", b"z")) == list(disk.store.keys(b"b", b"b")) == []


def test_keys_of_one_kind_come_in_the_order_of_their_numbers(disk):
    times = [NEVER, -1, 0, 255, 256, FOREVER]
    disk.commit({make_key(kind, time, 7): b"" for kind in (BLOCK, ENTRIES, HELD) for time in reversed(times)})
    table = StateTable(disk.store)
    assert [numbers_in(key) for key in table.committed_keys(ENTRIES)] == [[time, 7] for time in times]
    assert [numbers_in(key)[0] for key in table.committed_keys(ENTRIES, before=255)] == [NEVER, -1, 0]


def test_a_table_shows_its_changes_before_they_are_written(disk):
    disk.commit({b"old": b"1"})
    table = StateTable(disk.store)
    table.changes |= {b"old": None, b"new": b"2"}
    assert (table.get(b"old"), table[b"new"], disk.store.get(b"new")) == (None, b"2", None)
    with pytest.raises(KeyError):
        table[b"old"]


def test_a_store_agrees_with_a_dict_through_writes_and_restarts(disk):
    random, keys, model = Random(0), [make_key(BLOCK, number) for number in range(200)], {}
    for round_number in range(30):
        changes = {key: random.choice([None, b"", random.randbytes(20_000)]) for key in random.sample(keys, 40)}
        disk.commit(changes)
        model |= changes
        if round_number % 7 == 6:
            disk.reopen()
        assert list(disk.store.keys(keys[0], HELD)) == [key for key in keys if model.get(key) is not None]
    assert {key: disk.store.get(key) for key in model} == model


@pytest.mark.parametrize("pattern", ["*.sst", "MANIFEST*", "CURRENT"])
def test_a_damaged_copy_is_thrown_away_and_opens_empty_in_the_same_process(tmp_path, pattern):
    folder, keys = tmp_path / "table", [b"k%05d" % number for number in range(5000)]
    store = RocksStore(folder, "topic", 1)
    store.write(dict.fromkeys(keys, bytes(100)), 1)
    store.close()
    for file in folder.glob(pattern):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 0xFF
        file.write_bytes(content)

    with pytest.raises(DamagedStore) as kept:
        RocksStore(folder, "topic", 1).keys(b"k", b"l")

    assert "Rebuilding it" in str(kept.value)
    store = RocksStore(folder, "topic", 1)
    assert list(store.keys(b"k", b"l")) == []
    store.close()
