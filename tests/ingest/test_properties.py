"""Laws of the parser, on seeded random input."""

import codecs
from collections import Counter
from random import Random

import numpy as np
import pytest

from pipeline.ingest.parse import parse
from pipeline.ingest.rejections import explain
from pipeline.ingest.validation import EMPTY, NOT_JSON, VALID
from pipeline.times import HOUR_MS
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS, Events
from pipeline.types.raw_records import RawRecords
from tests.ingest.generating import any_event, any_spelling, any_value, damaged, is_json
from tests.ingest.parsing import NOW_MS, content, dense_request, request


def verdicts_of(records):
    return np.concatenate([parsed.verdicts for parsed in parse(RawRecords.of(records), REQUESTS, NOW_MS)])


@pytest.mark.parametrize("stream", [REQUESTS, ENGAGEMENTS])
def test_two_spellings_of_the_same_json_give_the_same_rows_and_heap(stream):
    random = Random(stream)
    for _ in range(400):
        event = any_event(random)
        one, other = any_spelling(random, event), any_spelling(random, event)
        assert content(one, stream) == content(other, stream), (one, other)


def test_the_tokeniser_accepts_exactly_what_a_strict_parser_does():
    random = Random(0)
    records = [damaged(random, any_spelling(random, any_value(random, 2))) for _ in range(30_000)]
    accepted = Counter()
    for record, fault in zip(records, verdicts_of(records)["fault"].tolist(), strict=True):
        expected = is_json(record.removeprefix(codecs.BOM_UTF8))
        assert (fault not in (NOT_JSON, EMPTY)) == expected, record
        accepted[expected] += 1
    assert min(accepted[True], accepted[False]) > 3000


def test_no_record_is_completed_by_the_one_after_it():
    whole = request({"text": "é🚲"}, x=[True, -1.5e-7, None, "\0"])
    halves = [half for cut in range(1, len(whole)) for half in (whole[:cut], whole[cut:])]
    assert set(verdicts_of(halves)["fault"]) == {NOT_JSON}


def outcome(records, stream, written_ms):
    """The number of parts, each record's rejection, and the events."""
    texts = RawRecords.of(records)
    parts = list(parse(texts, stream, written_ms))
    rejections = [
        None if verdict["fault"] == VALID else explain(verdict, texts.record(number)).text
        for part in parts
        for number, verdict in enumerate(part.verdicts, part.first)
    ]
    return len(parts), rejections, Events.of([part.events for part in parts])


@pytest.mark.parametrize(
    ("stream", "large", "in_parts"),
    [
        (REQUESTS, request(), False),
        (IMPRESSIONS, request(), False),
        (ENGAGEMENTS, request(), False),
        (REQUESTS, dense_request(100, 2000), True),
        (REQUESTS, dense_request(1000, 2), True),
    ],
    ids=["requests", "impressions", "engagements", "many values", "many ads"],
)
def test_a_batch_gives_what_its_records_give_one_by_one(stream, large, in_parts):
    random = Random(stream)
    records = [any_spelling(random, any_event(random)) for _ in range(150)]
    records += [*(damaged(random, record) for record in records[:50]), b"", *[large] * 8]
    random.shuffle(records)
    written_ms = np.array(random.choices([NOW_MS, NOW_MS, NOW_MS - 200 * HOUR_MS], k=len(records)))

    parts, rejections, events = outcome(records, stream, written_ms)
    singles = [outcome([record], stream, written_ms[[index]]) for index, record in enumerate(records)]
    assert (parts > 1) == in_parts
    assert rejections == [rejection for _, (rejection,), _ in singles]
    expected = Events.of([single for _, _, single in singles])
    assert np.array_equal(events.rows, expected.rows)
    assert np.array_equal(events.heap, expected.heap)


def test_a_part_with_few_events_does_not_keep_the_parsers_buffers_alive():
    (parsed,) = parse(RawRecords.of([b"x"] * 1000 + [request()]), REQUESTS, NOW_MS)
    for array in parsed.events:
        assert np.asarray(array.base).nbytes == array.nbytes
