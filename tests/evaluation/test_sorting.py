from contextlib import closing
from random import Random

import orjson
import pytest

from pipeline.evaluation import sorting
from pipeline.ingest.parse import parse
from pipeline.storage import spill
from pipeline.times import FOREVER, NEVER
from pipeline.types.ads import ids_of
from pipeline.types.events import IMPRESSIONS, REQUESTS
from pipeline.types.raw_records import RawRecords
from tests.support.driver import EPOCH_MS


@pytest.fixture
def sorter(monkeypatch):
    monkeypatch.setattr(sorting, "_RUN_BYTES", 8000)
    monkeypatch.setattr(sorting, "_PAGE_BYTES", 500)
    monkeypatch.setattr(spill, "_IN_MEMORY_BYTES", 10_000)
    with closing(sorting.TimeSorter()) as sorter:
        yield sorter


def fill(sorter, random, span_ms):
    """Gives the rows that it has added."""
    rows = []
    for batch in range(40):
        ads = [{"ad_id": f"a{number}"} for number in range(random.randint(1, 6))]
        ids = [{"user_id": "u", "request_id": f"r{batch}.{number}", "ad_id": "a"} for number in range(8)]
        texts = [orjson.dumps(each | {"timestamp": EPOCH_MS + random.randrange(span_ms), "ads": ads}) for each in ids]
        for part in parse(RawRecords.of(texts), random.choice([REQUESTS, IMPRESSIONS]), FOREVER):
            rows += described(part.events)
            sorter.add(part.events)
    return rows


def described(events):
    """Each row's time, fingerprint and, if it has an ad, the ids that lie in the heap."""
    rows = events.rows
    ids = zip(*ids_of(events.heap, rows["place"][rows["stream"] == REQUESTS]), strict=True)
    return [(int(row["time"]), int(row["ad"]), next(ids) if row["stream"] == REQUESTS else ()) for row in rows]


@pytest.mark.parametrize("span_ms", [1, 10, 100_000])
@pytest.mark.parametrize("batch_rows", [1, 50, 100_000])
def test_each_batch_holds_just_the_events_up_to_its_time_with_their_ads(sorter, span_ms, batch_rows):
    added, before_ms = fill(sorter, Random(span_ms), span_ms), NEVER
    assert sorter.rows == len(added)
    for events, through_ms in sorter.in_order(batch_rows):
        assert through_ms >= before_ms
        assert sorted(described(events)) == sorted(row for row in added if before_ms < row[0] <= through_ms)
        before_ms = through_ms
    assert before_ms == max(added)[0]


def test_the_rows_of_a_request_stay_together(sorter):
    fill(sorter, Random(0), 10)
    for events, _ in sorter.in_order(50):
        rows = events.rows
        assert rows["first"][:1].all()
        assert ((rows["first"][1:] != 0) == (rows["request"][1:] != rows["request"][:-1])).all()


def test_batches_stay_small_however_shuffled_the_input_is(sorter):
    fill(sorter, Random(0), 100_000)
    assert max(len(events.rows) for events, _ in sorter.in_order(20)) < sorter.rows / 8


def test_no_events_give_no_batches(sorter):
    assert list(sorter.in_order(10)) == []
