import json
from collections import Counter
from dataclasses import fields
from importlib.resources import files
from random import Random

import msgspec
import numpy as np
import pytest
from jsonschema import Draft202012Validator

from pipeline.config.settings import Settings, Topics
from pipeline.config.streams import STREAMS
from pipeline.errors import PctrError
from pipeline.ingest.dead_letter import DeadLetter
from pipeline.ingest.step import Selection
from pipeline.ingest.validation import AD_MEMBERS, EVENT_MEMBERS
from pipeline.kafka.catalogue import catalogue
from pipeline.kafka.topics import TopicNames, require_writable_inputs
from pipeline.scoring.scores import score_stream
from pipeline.times import FOREVER
from pipeline.training.instance_filter import InstanceFilter, LearnedRange
from pipeline.training.versions import Manifest
from pipeline.types.raw_records import RawRecords
from tests.formats.catalogue import FOLDERS
from tests.ingest.parsing import NOW_MS, OMIT, reason_for, request, spell
from tests.support import specimens

SHIPPED = files("pctr_topics")
SCHEMAS = {spec.name: spec.schema for spec in catalogue().topics if spec.schema}


def validator(topic):
    return Draft202012Validator(json.loads((SHIPPED / SCHEMAS[topic]).read_text()))


def example(topic):
    return json.loads((SHIPPED / f"{topic}.example.json").read_text())


def test_every_topic_has_a_name_and_every_schema_a_topic():
    assert [spec.attribute for spec in catalogue().topics] == [field.name for field in fields(TopicNames)]
    assert set(SCHEMAS.values()) == {file.name for file in SHIPPED.iterdir() if file.name.endswith(".schema.json")}


@pytest.mark.parametrize("topic", SCHEMAS)
def test_each_example_fits_its_schema(topic):
    Draft202012Validator.check_schema(validator(topic).schema)
    validator(topic).validate(example(topic))


VALUES = [
    *(OMIT, None, True, 0, 7, 7.0, -1, 1.5, 10**6, 10**6 + 1, 10**20, "", "7", "x" * 256, "x" * 257),
    *([], ["a", 1], [{}], {}, {"a": {"b": [1]}}, [{"ad_id": 1}] * 1000, [{"ad_id": 1}] * 1001),
    *("1790000000", "1790000000000", "1790000000000000000", "20260921", "20260921141320", "1790000000.5"),
    *("2026-09-21", "2026-09-21T14:13:20Z", "2026-09-21 14:13:20.5+12:00", "2026-09-21T24:00:00", "2026-09-21T14:13Z!"),
]
FIELDS = [
    *((topic, name) for topic in STREAMS for name in (*EVENT_MEMBERS, "unknown")),
    *(("ad", name) for name in (*AD_MEMBERS, "unknown")),
]


@pytest.mark.parametrize(("where", "field"), FIELDS)
def test_an_event_schema_accepts_what_the_parser_does_and_no_more(where, field):
    """A schema cannot count bytes or values, or read a calendar or a clock. These values do not ask it to."""
    topic = "requests" if where == "ad" else where
    schema, event = validator(topic), example(topic)
    for value in VALUES:
        (event["ads"][0] if where == "ad" else event)[field] = value
        text = spell(event)
        is_valid = reason_for(text.encode(), STREAMS.index(topic), FOREVER) is None
        assert schema.is_valid(json.loads(text)) == is_valid, value


def random_value(random, depth=0):
    """Any JSON, and mostly near a limit of some field. Dates are real and past, and only ASCII is long."""
    digits = "".join(random.choices("0123456789", k=random.randrange(8, 20)))
    clock = f"{random.randrange(26):02}:{random.randrange(60):02}" + random.choice(["", ":07", ":07.25", ":07,5", ":7"])
    zone = random.choice(["", "Z", "z", "+12", "-0330", "+05:45", "+5", " UTC", "+01:60"])
    choices = [
        *(random.choice(VALUES[1:15]), random.choice(["é", "\n", " 7", "-1", "1e3"]), "x" * random.randrange(254, 259)),
        *(random.randrange(-2, 3), random.randrange(10**6 - 2, 10**6 + 2), random.random(), float(random.randrange(9))),
        *(f"1{digits}", f"{digits}.5", f"2021-0{random.randrange(1, 10)}-28{random.choice('Tt _')}{clock}{zone}"),
    ]
    if depth < 2:
        inner = [random_value(random, depth + 1) for _ in range(random.randrange(3))]
        choices += inner, {random.choice(AD_MEMBERS): value for value in inner}
    return random.choice(choices)


@pytest.mark.parametrize("topic", STREAMS)
def test_the_schema_and_the_parser_agree_on_events_that_are_changed_at_random(topic):
    random, schema, verdicts = Random(topic), validator(topic), Counter()
    for _ in range(1500):
        event = example(topic)
        places = [(event, EVENT_MEMBERS), (event, ["timestamp"]), *((ad, AD_MEMBERS) for ad in event.get("ads", ()))]
        for owner, members in random.choices(places, k=random.randrange(1, 3)):
            owner[random.choice(members)] = OMIT if random.random() < 0.1 else random_value(random)
        text = spell(event)
        is_valid = reason_for(text.encode(), STREAMS.index(topic), FOREVER) is None
        assert schema.is_valid(json.loads(text)) == is_valid, text
        verdicts[is_valid] += 1
    assert min(verdicts[True], verdicts[False]) > 300


def written_models():
    """An earlier release's stay in the topic, so they must fit too."""
    snapshot, delta = (version.manifest for version in specimens.versions())
    imported = msgspec.structs.replace(
        delta, instance_filter=InstanceFilter(learned=LearnedRange(NOW_MS, NOW_MS, NOW_MS - 1))
    )
    return [snapshot, imported, *(json.loads((folder / "manifest.json").read_bytes()) for folder in FOLDERS)]


def written_predictions():
    texts = RawRecords.of([request(user_id=7), request(ads=[])])
    (scored,) = score_stream({"default": specimens.prior()}, texts, np.full(2, NOW_MS), Selection(), 1)
    return list(map(json.loads, scored.records))


def written_dead_letters():
    letters = []
    for content in None, b"\xff", request(timestamp=-1):
        reason, headers = reason_for(content or b""), [("trace", content)]
        letter = DeadLetter(
            topic="t", partition=0, offset=0, timestamp=-1, code=reason.code, reason=reason.text, headers=headers
        )
        letter.keep("value", content)
        letter.keep("key", content)
        letters.append(letter)
    return letters


@pytest.mark.parametrize(
    ("topic", "written"),
    [("models", written_models), ("predictions", written_predictions), ("dead-letters", written_dead_letters)],
)
def test_an_output_schema_describes_every_field_that_is_written_and_no_other(topic, written):
    records, schema = json.loads(msgspec.json.encode(written())), validator(topic)
    for record in records:
        schema.validate(record)
    assert set().union(*records) == set(schema.schema["properties"])
    assert set(records[0]).intersection(*records) == set(schema.schema["required"])


def test_the_example_version_and_dead_letter_are_ones_that_pctr_reads():
    assert Manifest.decode(json.dumps(example("models")).encode()).version == 42
    letter = DeadLetter.decode(json.dumps(example("dead-letters")).encode())
    assert reason_for(letter.value.encode(), STREAMS.index("impressions")).text == letter.reason


def test_a_name_is_the_prefix_and_its_own_unless_overridden():
    names = TopicNames.of(Settings(prefix="ads.", topics=Topics(impressions="views", dead_letters="bin")))
    assert names.inputs == ("ads.requests", "views", "ads.engagements")
    assert (names.join_changelog, names.dead_letters) == ("ads.join-changelog", "bin")


@pytest.mark.parametrize("topics", [Topics(impressions="log", engagements="log"), Topics(requests="pctr.by-user")])
def test_two_topics_cannot_share_a_name(topics):
    with pytest.raises(PctrError, match="would hold both"):
        TopicNames.of(Settings(topics=topics))


def test_an_overridden_input_is_written_only_with_leave():
    require_writable_inputs(Settings(topics=Topics(predictions="scores")))
    require_writable_inputs(Settings(topics=Topics(requests="served", write_overridden_inputs=True)))
    with pytest.raises(PctrError, match=r"topics\.requests names served.*write_overridden_inputs"):
        require_writable_inputs(Settings(topics=Topics(requests="served")))
