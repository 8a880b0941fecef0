import math

import numpy as np
import orjson
import pytest

from pipeline.config.settings import Model, Settings
from pipeline.ingest.step import Selection
from pipeline.model.learner import ModelSpec
from pipeline.scoring import scores
from pipeline.scoring.scores import BadRequest, UnknownModel, score_stream
from pipeline.times import HOUR_MS
from pipeline.training.versions import LoadedModel
from pipeline.types.raw_records import RawRecords
from tests.ingest.parsing import NOW_MS, OMIT, dense_request, request


def opinionated(default_position=1):
    """Returns a model with random weights, so that every feature moves a prediction."""
    loaded = LoadedModel(
        ModelSpec.of(Settings(slots=(default_position,), models={"default": Model(bits=12)}), "default")
    )
    loaded.model.weights["weight"] = np.random.default_rng(0).normal(0, 0.05, len(loaded.model.weights))
    return loaded


def score_one(loaded, record):
    return scores.score_one({"default": loaded}, record)


def pctr_of(loaded, record):
    return score_one(loaded, record)["ads"][0]["pctr"]


def streamed(loaded, records, **selection):
    parts = score_stream(
        {"default": loaded}, RawRecords.of(records), np.full(len(records), NOW_MS), Selection(**selection), 2
    )
    return [orjson.loads(record) for part in parts for record in part.records]


def test_before_any_version_the_prior_answers_as_version_0():
    prior = pytest.approx(1 / (1 + math.exp(4)))
    assert score_one(
        LoadedModel(ModelSpec.of(Settings(), "default")), request(ads=[{"ad_id": 7}, {"ad_id": "é", "text": "Tyres"}])
    ) == {
        "model": "default",
        "version": 0,
        "ads": [{"ad_id": "7", "pctr": prior}, {"ad_id": "é", "pctr": prior}],
    }


def test_a_request_to_score_needs_no_id_or_time_and_may_have_no_ads():
    loaded = opinionated()
    assert score_one(loaded, request(request_id=OMIT, timestamp=OMIT, model="default")) == score_one(loaded, request())
    assert score_one(loaded, request(ads=[]))["ads"] == []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "the record is empty"),
        (b"user_id=1", "not valid JSON"),
        (request(user_id=OMIT), "user_id is missing"),
        (request(ads=OMIT), "ads is missing"),
        (request(timestamp="soon"), 'timestamp "soon" is not a time'),
        (request(model=1), "model 1 is not text"),
    ],
)
def test_a_bad_request_is_refused_with_its_reason(body, message):
    with pytest.raises(BadRequest, match=message):
        score_one(opinionated(), body)


def test_a_model_that_does_not_exist_is_refused_by_name():
    with pytest.raises(UnknownModel, match='no model "tëst"'):
        score_one(opinionated(), request(model="tëst"))


def test_an_ad_with_no_position_is_in_the_first_slot():
    loaded = opinionated(default_position=4)
    unplaced, fourth, first = (pctr_of(loaded, request({"position": position})) for position in (OMIT, 4, 1))
    assert unplaced == fourth != first


def test_an_ads_score_depends_on_its_features_and_not_on_its_neighbours_or_its_bid():
    loaded, ads = opinionated(), [{"ad_id": "a", "features": {"colour": colour}} for colour in ("red", "green", "blue")]
    together = [ad["pctr"] for ad in score_one(loaded, request(ads=ads))["ads"]]
    assert together == [pctr_of(loaded, request(ad | {"bid": 9, "pctr": 0.5}, arm="b")) for ad in ads]
    assert len(set(together)) == 3


def test_scoring_changes_nothing_in_the_model():
    loaded = opinionated()
    before = [array.tobytes() for array in loaded.model[1:]]
    streamed(loaded, [request(user={"new": 1})])
    assert [array.tobytes() for array in loaded.model[1:]] == before


@pytest.mark.parametrize("middle", [request(ads=[]), dense_request(100, 2000)], ids=["no ads", "in parts"])
def test_the_stream_gives_each_valid_request_what_http_would(middle):
    loaded = opinionated()
    first = request(user_id=1, request_id="first", ads=[{"ad_id": 1}, {"ad_id": 2}])
    last = request({"text": "Tyres"}, user_id="é", request_id="last")
    assert streamed(loaded, [first, b"", request(timestamp=NOW_MS + 2 * HOUR_MS), middle, last]) == [
        {"request_id": request_id, "user_id": user_id, **score_one(loaded, record)}
        for request_id, user_id, record in [("first", "1", first), ("r1", "u1", middle), ("last", "é", last)]
    ]


def test_the_stream_passes_over_requests_before_its_start():
    loaded = opinionated()
    old, new = request({"ad_id": "old"}, timestamp=NOW_MS - 1), request({"ad_id": "new"})
    assert [scored["ads"] for scored in streamed(loaded, [old, new], since_ms=NOW_MS)] == [
        score_one(loaded, new)["ads"]
    ]
    assert streamed(loaded, [old], since_ms=NOW_MS) == streamed(loaded, []) == []


def test_the_stream_has_a_record_for_each_request_and_model_keyed_by_user():
    models = {"default": opinionated(), "shadow": opinionated(default_position=4)}
    requests = {"u1": request(), 'a "quoted"\n\u00e9': request(user_id='a "quoted"\n\u00e9')}
    (scored,) = score_stream(models, RawRecords.of(list(requests.values())), np.full(2, NOW_MS), Selection(), 2)
    assert [(key.decode(), orjson.loads(record)) for key, record in zip(scored.keys, scored.records, strict=True)] == [
        (user, {"request_id": "r1", "user_id": user, **score_one(loaded, record), "model": name})
        for name, loaded in models.items()
        for user, record in requests.items()
    ]
