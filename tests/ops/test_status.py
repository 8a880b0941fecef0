"""The JSON of the status, and its schema."""

import json

import pytest
from jsonschema import Draft202012Validator, ValidationError

from pipeline.ops.status_schema import status_schemas
from tests.support.commands import call
from tests.support.statuses import Pipeline, watched
from tools.harness import wait_for

SCHEMAS = status_schemas()
VALIDATOR = Draft202012Validator(SCHEMAS["Status"] | {"components": {"schemas": SCHEMAS}})


def answer_of(pipeline, key):
    with watched(pipeline) as url:
        return wait_for(lambda: (answer := call(f"{url}/v1/status?history=2h")[1]).get(key) and answer, key)


@pytest.mark.parametrize("is_empty", [False, True])
def test_the_answer_has_what_was_read_and_exactly_the_keys_of_its_schema(is_empty):
    answer = answer_of(pipeline := Pipeline(is_empty=is_empty), "history")
    VALIDATOR.validate(answer)
    assert answer.keys() == SCHEMAS["Status"]["properties"].keys()
    assert answer["history"] == json.loads(json.dumps(pipeline.figures))
    assert answer["serving"] == {"default": pipeline.served | {"stale_ms": 0}}
    assert answer["models"].keys() == pipeline.status.pop("models").keys()
    assert {key: answer[key] for key in pipeline.status} == pipeline.status
    del answer["lag"]
    with pytest.raises(ValidationError, match="lag"):
        VALIDATOR.validate(answer)


def test_a_worker_that_has_never_read_kafka_gives_only_the_required_keys():
    pipeline = Pipeline()
    pipeline.is_down = True
    answer = answer_of(pipeline, "kafka_error")
    VALIDATOR.validate(answer)
    assert answer.keys() == {*SCHEMAS["Status"]["required"], "history"}


def test_the_schemas_patterns_have_no_anchor_that_only_python_knows():
    assert SCHEMAS["Manifest"]["properties"]["checksum"]["pattern"] == "^[0-9a-f]{16}$"
