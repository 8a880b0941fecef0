"""Records in other shapes, and behind a Schema Registry's header, are read as the same events in pctr's own."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.config.limits import MAX_ADS, MAX_EVENT_BYTES
from pipeline.config.loading import dump_settings, load_settings, restore_settings
from pipeline.config.settings import Settings, Topics
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.ingest.mapping import Mapper
from pipeline.ingest.step import Ingest, Selection
from pipeline.kafka.topics import TopicNames, refusal_to_write, require_writable_inputs
from pipeline.types.counts import under
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS, Events
from pipeline.types.raw_records import RawRecords
from tests.ingest.parsing import NOW_MS, callback, request
from tests.support.mapped import MAPPING, PAGE_VIEW, framed, theirs
from tests.support.traffic import traffic, write_folder
from tools.harness import environment_for

PAGE = (Path(__file__).parents[2] / "docs/connect.md").read_text()
EXAMPLES = re.findall(r"```toml\n([^`]*)```\n\n```json\n([^`]*)```[^`]*```json\n([^`]*)```", PAGE)
SHARED = Settings(topics=Topics(requests="log", impressions="log", engagements="log"), mapping=MAPPING)


class Read:
    """What a worker makes of one batch."""

    def __init__(self, settings, records, stream=REQUESTS):
        self.counts = Counter()
        ingest, times = Ingest(["click"], Selection(), self.counts), np.full(len(records), NOW_MS)
        self.ranges = list(ingest.read(Mapper(settings).translate(RawRecords.of(records), stream), times))
        self.events = Events.of([part.events for ingested in self.ranges for _, part in ingested.parts])
        self.reasons = {at: reason for ingested in self.ranges for at, reason in ingested.rejections.items()}

    @property
    def content(self):
        return self.events.rows.tolist(), self.events.heap.tolist()


def with_variables(**variables):
    return load_settings(environment={f"PCTR_{name.upper()}": text for name, text in variables.items()})


def from_toml(folder, text):
    (folder / "pctr.toml").write_text(text)
    return load_settings(folder / "pctr.toml", environment={})


@pytest.fixture
def flat(tmp_path):
    return from_toml(tmp_path, EXAMPLES[0][0])


def impression(**changes):
    return json.dumps({"type": "impression", "auction": 1, "uid": 2, "ts": NOW_MS, "creative": 3} | changes).encode()


@pytest.mark.parametrize("number", range(3))
def test_the_manuals_examples_are_read_as_it_says(tmp_path, number):
    config, given, expected = EXAMPLES[number]
    settings = from_toml(tmp_path, config)
    read = Read(settings, given.encode().splitlines())
    clean = [Read(Settings(), [line], stream).events for stream, line in enumerate(expected.encode().splitlines())]
    assert not read.reasons
    assert all(len(events.rows) for events in clean)
    assert read.content == (Events.of(clean).rows.tolist(), Events.of(clean).heap.tolist())
    assert load_settings(environment=environment_for(settings)) == settings == restore_settings(dump_settings(settings))


def test_with_no_mapping_a_batch_is_passed_on_untouched():
    texts = RawRecords.of([request(), request()])
    (mapped,) = Mapper(Settings()).translate(texts, REQUESTS).by_stream
    assert mapped.texts is texts


def test_a_shared_topic_replays_as_the_same_events_in_three_files(tmp_path):
    log = traffic(0, 300)
    clean, shared = write_folder(tmp_path / "clean", log), write_folder(tmp_path / "shared", [])
    lines = [theirs(*entry) for entry in log] + [PAGE_VIEW, b"", PAGE_VIEW]
    (shared / "requests.jsonl").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(lines))

    def replay(folder, settings, *flags):
        arguments = ["replay", str(folder), "--set", "models.default.bits=16", *flags]
        result = CliRunner().invoke(main, arguments, env=environment_for(settings), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    expected, found = json.loads(replay(clean, Settings(), "--json")), json.loads(replay(shared, SHARED, "--json"))
    assert found["unclaimed_types"] == {"page view": 2}
    assert [found[key] for key in ("events", "instances", "models")] == [
        expected[key] for key in ("events", "instances", "models")
    ]
    assert "Types that no stream claims: 2 page view" in replay(shared, SHARED)
    assert json.loads(replay(clean, SHARED, "--json", "--set", "mapping.enabled=false"))["models"] == expected["models"]


def test_each_record_of_a_shared_topic_is_accounted_for_once(flat):
    records = [impression(), impression(type="CLICK"), impression(type="scroll"), impression(type=7), b"[1]", b""]
    read = Read(flat, [*records, impression(type=None), impression(uid=None)])
    assert under(read.counts, "unclaimed_types") == {"7": 1, "scroll": 1}
    assert read.events.rows["stream"].tolist() == [REQUESTS, IMPRESSIONS, ENGAGEMENTS]
    assert {at: reason.text for at, reason in read.reasons.items()} == {
        4: "the event [1] is not a JSON object.",
        5: "the record is empty.",
        6: "type is missing. See mapping.type_field.",
        7: "uid is missing. See mapping.user_id.",
    }
    assert [read.counts[f"{stream}.rejected"] for stream in STREAMS] == [4, 1, 0]


def test_a_batch_that_no_stream_claims_is_still_passed_and_its_names_are_bounded(flat):
    read = Read(flat, [impression(type=f"t{number}") for number in range(150)])
    assert [ingested.end for ingested in read.ranges] == [150]
    assert under(read.counts, "unclaimed_types")["(others)"] == 50


def test_a_commit_in_the_middle_of_a_batch_has_every_stream_up_to_the_same_record():
    ids = {"user_id": 1, "request_id": 1, "timestamp": NOW_MS}
    wide = ids | {"user": {"tags": list(range(900))}, "ads": [{"ad_id": ad} for ad in range(MAX_ADS)]}
    records = [theirs(IMPRESSIONS, ids | {"ad_id": 1}), theirs(REQUESTS, wide), PAGE_VIEW] * 4
    counts, ends = Counter(), []
    result = Mapper(SHARED).translate(RawRecords.of(records), REQUESTS)
    for ingested in Ingest(["click"], Selection(), counts).read(result, np.full(12, NOW_MS)):
        ends.append(ingested.end)
        done = [counts[name] for name in ("impressions.read", "requests.read", "unclaimed_types.page view")]
        assert done == [len(range(first, ingested.end, 3)) for first in range(3)]
    assert len(ends) > 1
    assert ends[-1] == 12


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({"meta": {"what": "served", "at": "soon"}}, 'meta.at "soon" is not a time.'),
        ({"meta": {"what": "served", "at": "20260921"}}, 'meta.at "20260921" is not a time.'),
        ({"who": "u1"}, "who.id is missing. See mapping.user_id."),
        ({"slate": None}, 'slate is missing. Set mapping.requests.ads to where they are, or to "."'),
        ({"slate": 5}, "slate 5 is not a list."),
        ({"slate": [{"creative": 1}, {"creative": 1.5}]}, "slate[1].creative 1.5 is not an id."),
        ({"slate": [{"creative": 1}, 7]}, "slate[1].creative is missing."),
        ({"slate": [{"creative": 1, "position": "top"}]}, 'slate[0].position "top" is not a whole number'),
        ({"slate": [{"creative": 1}] * 3 * MAX_ADS}, "the request has more than 1,000 ads."),
        ({"padding": "x" * MAX_EVENT_BYTES}, "the event is longer than"),
    ],
)
def test_a_reason_names_the_senders_own_field(changes, text):
    valid = theirs(REQUESTS, json.loads(request()))
    read = Read(SHARED, [PAGE_VIEW, valid, json.dumps(json.loads(valid) | changes).encode()])
    assert list(read.reasons) == [2]
    assert read.reasons[2].text.startswith(text)


def test_damaged_records_are_rejected_or_read_and_never_stop_a_batch():
    record, random = theirs(REQUESTS, json.loads(request(user={"a": ["é", 1]}))), np.random.default_rng(0)
    records = [b"[" * 100_000, b'{"a":' * 100_000, b'{"meta":{"what":"\xff"}}', b"null"]
    for at in range(len(record)):
        for byte in (0, 0xFF, *b'"\\{', *random.integers(256, size=4).tolist()):
            records += [record[:at] + bytes([byte]) + record[at + 1 :], record[:at] + bytes([byte])]
    read = Read(SHARED, records)
    assert read.counts["requests.read"] + sum(under(read.counts, "unclaimed_types").values()) == len(records)
    assert all(reason.text and reason.code for reason in read.reasons.values())


def test_a_replay_warns_of_an_optional_path_that_no_record_has(flat, tmp_path):
    folder = write_folder(tmp_path / "events", [])
    (folder / "requests.jsonl").write_bytes(impression(country="NZ", format="video") + b"\n" + impression(slot=1))
    result = CliRunner().invoke(main, ["replay", str(folder)], env=environment_for(flat), catch_exceptions=False)
    warnings = [line for line in result.stderr.splitlines() if line.startswith("mapping")]
    assert warnings == [r"mapping.requests.context names os=device\.os, but no record has a value there."]


def test_numbers_in_quotes_are_read_whatever_their_neighbours(flat):
    plain = [impression(slot=slot) for slot in (1, 2, None, 3, 4)]
    quoted = [impression(slot=slot, ts=str(NOW_MS)) for slot in ("1", "2", None, 3, "40.0E-1")]
    assert Read(flat, quoted).content == Read(flat, plain).content


@pytest.mark.parametrize(
    ("time", "is_a_time"),
    [
        *((text, True) for text in ("1790000000", "1790000000.25", "1790000000000000", "2026-09-21T14:13:20Z")),
        *((text, False) for text in ("202601050930", "20260105093000", "20260105", "1790000000.", "1790000000.2.5")),
    ],
)
def test_a_time_in_quotes_is_read_the_same_with_and_without_a_mapping(time, is_a_time):
    mapped = Read(with_variables(mapping_impressions_timestamp="at"), [callback(at=time)], IMPRESSIONS)
    plain = Read(Settings(), [callback(timestamp=time)], IMPRESSIONS)
    assert mapped.content == plain.content
    assert len(plain.events.rows) == is_a_time


def test_one_stream_can_be_mapped_alone_and_only_it_refuses_pctrs_shape():
    settings = with_variables(mapping_impressions_ad_id="100%.0")
    read = Read(settings, [callback(ad_id="other", **{"100%": ["a1"]})], IMPRESSIONS)
    assert read.content == Read(Settings(), [callback()], IMPRESSIONS).content
    assert refusal_to_write(settings, "engagements") is None
    assert "impressions are read through a mapping" in refusal_to_write(settings, "impressions")


def test_a_shared_topic_is_someone_elses_if_any_stream_names_it():
    settings = with_variables(topics_impressions="pctr.engagements", mapping_engagements_types="click")
    assert TopicNames.of(settings).inputs == ("pctr.requests", "pctr.engagements", "pctr.engagements")
    with pytest.raises(PctrError, match="someone else's"):
        require_writable_inputs(settings)


@pytest.mark.parametrize(
    ("variables", "text"),
    [
        ({"mapping_user_id": "a..b"}, 'mapping.user_id: "a..b" is not a path'),
        ({"mapping_user_id": "$.imp[0]"}, "imp.0.id"),
        ({"mapping_user_id": ""}, "mapping.user_id: it cannot be empty"),
        ({"mapping_requests_ad_id": "imp.*.id"}, "mapping.requests.ad_id: a * gives many values"),
        ({"mapping_requests_ads": "a|b"}, "mapping.requests.ads: it takes one path"),
        ({"mapping_requests_user": "a.id,b.id"}, 'two fields would be named "id"'),
        ({"mapping_requests_user": "a="}, "is not PATH, NAME=PATH or PATH.*"),
        ({"mapping_impressions_userid": "uid"}, "Did you mean PCTR_MAPPING_IMPRESSIONS_USER_ID?"),
        ({"mapping_type_field": "event"}, "no stream lists its values"),
        ({"topics_impressions": "log", "topics_engagements": "log"}, "Tell them apart with mapping.engagements.types"),
    ],
)
def test_a_mistake_in_a_mapping_is_refused_when_it_is_loaded(variables, text):
    with pytest.raises(PctrError, match=re.escape(text)):
        with_variables(**variables)


@pytest.mark.parametrize("settings", [Settings(), SHARED], ids=["unmapped", "mapped"])
def test_a_schema_registrys_header_is_passed_over(settings):
    record = theirs(REQUESTS, json.loads(request())) if settings is SHARED else request()
    records = [framed(record), record, framed(record, 0x0A7B0A7B), b"\x01" + bytes(range(16)) + record]
    assert Read(settings, records).content == Read(Settings(), [request()] * 4).content


@pytest.mark.parametrize("settings", [Settings(), SHARED], ids=["unmapped", "mapped"])
@pytest.mark.parametrize(
    ("record", "code", "text"),
    [
        (framed(b"\x04r1\x04u1\x80\xb0\xa2\xc6\x98\x68"), "avro", PAGE.split("```text\n")[1].split("\n")[0]),
        (framed(b"\x00\x04r1\x04u1"), "avro", "Avro"),
        (framed(b"{\x04r1"), "avro", "Avro"),
        (framed(b"\x00\x0a\x02r1\x12\x02u1\x18\x80\x01"), "protobuf", "Protobuf, framed by a Schema Registry"),
        (framed(b"\x02\x02\x0a\x02r1\x15\0\0\0\0"), "protobuf", "(schema id 42)"),
        (b"Obj\x01\x04\x14avro.codec", "avro", "an Avro container file"),
        (b"\xc3\x01" + bytes(10), "avro", "single-object"),
        (framed(b'{"user_id": }'), "not_json", "at character 13"),
        ('{"user_id": 1}'.encode("utf-16-be"), "not_json", "not valid JSON"),
        (b"\0", "not_json", "not valid JSON"),
    ],
)
def test_a_binary_record_is_called_what_it_is(settings, record, code, text):
    (reason,) = Read(settings, [record]).reasons.values()
    assert reason.code == code
    assert text in reason.text
