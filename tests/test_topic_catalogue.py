import json
from dataclasses import fields
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator

from pipeline.adapters.catalogue import catalogue
from pipeline.adapters.topics import TopicNames, require_writable_inputs
from pipeline.errors import PctrError
from pipeline.settings import Settings, Topics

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


@pytest.mark.parametrize("topic", ["requests", "impressions", "engagements"])
@pytest.mark.parametrize(
    ("change", "valid"),
    [
        ({"user_id": 10**30}, True),
        ({"timestamp": "2026-09-21T14:13:20Z"}, True),
        ({"timestamp": 1790000000.25}, True),
        ({"unheard_of": [1]}, True),
        ({"user_id": ""}, False),
        ({"request_id": "x" * 257}, False),
        ({"request_id": None}, False),
        ({"timestamp": "yesterday"}, False),
        ({"ad_id": True, "ads": [{"position": 1}]}, False),
    ],
)
def test_the_event_schemas_tell_good_from_bad(topic, change, valid):
    assert validator(topic).is_valid(example(topic) | change) == valid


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
