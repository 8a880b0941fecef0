import json

import numpy as np
import pytest

from pipeline.config.arms import bin_of
from pipeline.config.limits import MAX_EVENT_BYTES
from pipeline.config.settings import Arm, Auction, Model, Settings
from pipeline.ingest.parse import parse
from pipeline.model.learner import ModelSpec
from pipeline.scoring.auction import Auctioneer
from pipeline.scoring.scores import BadRequest, UnknownModel, score_one
from pipeline.times import HOUR_MS
from pipeline.training.versions import LoadedModel
from pipeline.types.events import REQUESTS
from pipeline.types.raw_records import RawRecords
from tests.ingest.parsing import NOW_MS, OMIT, request


def opinionated(seed):
    loaded = LoadedModel(ModelSpec.of(Settings(models={"default": Model(bits=12)}), "default"))
    loaded.model.weights["weight"] = np.random.default_rng(seed).normal(0, 0.1, len(loaded.model.weights))
    return loaded


MODELS = {"default": opinionated(0), "other": opinionated(1)}
ADS = [{"ad_id": f"a{n}", "bid": 1 + n % 3 / 10, "features": {"colour": n}} for n in range(8)]


def auction(body, **settings):
    return Auctioneer(Settings(models={"other": Model()}, **settings)).run(MODELS, body, NOW_MS)


def scores(ads, position):
    scored = score_one(MODELS, request(ads=[ad | {"position": position} for ad in ads]))["ads"]
    return {ad["ad_id"]: ad["pctr"] for ad in scored}


def test_candidates_are_ranked_in_the_first_slot_and_each_winner_is_predicted_in_its_own():
    first, lower = scores(ADS, 3), scores(ADS, 9)
    ranked = sorted(((ad["bid"] * first[ad["ad_id"]], ad["ad_id"]) for ad in ADS), reverse=True)
    (_, best), (second_value, second), (third_value, _) = ranked[:3]
    misplaced = [ad | {"position": n} for n, ad in enumerate(ADS)]
    assert lower[second] != first[second]
    assert auction(request(ads=misplaced), slots=(3, 9)).answer["winners"] == [
        {"ad_id": best, "position": 3, "pctr": first[best], "price": pytest.approx(second_value / first[best])},
        {"ad_id": second, "position": 9, "pctr": lower[second], "price": pytest.approx(third_value / first[second])},
    ]


def test_training_sees_the_features_that_serving_saw_however_they_were_spelled():
    big = 2**70 + 1
    body = b"""\xef\xbb\xbf{"user_id": %d, "request_id": 7.0, "user": {"code": %d, "x": 1e3, "n": 0.10000000000000001},
      "ads": [{"ad_id": %d, "bid": 2, "text": "caf\\u00e9", "price": 9, "pctr": 1, "features": {"k": [%d]}},
              {"ad_id": "loser", "bid": 0.001}, {"ad_id": "b", "bid": 0.02, "position": 40}]}""" % ((big,) * 4)
    answer, event = auction(body)
    assert answer["request_id"] == "7"
    assert b"\n" not in event
    assert event.count(b"%d" % big) == 4
    (parsed,) = parse(RawRecords.of([event]), REQUESTS, NOW_MS)
    learned = MODELS["default"].learner.predict(parsed.events.heap, parsed.events.rows["place"])
    assert learned.tolist() == [winner["pctr"] for winner in answer["winners"]]
    written = json.loads(event)
    assert [(str(ad["ad_id"]), ad["bid"], ad["position"], ad["price"], ad["pctr"]) for ad in written["ads"]] == [
        (won["ad_id"], bid, won["position"], won["price"], won["pctr"])
        for won, bid in zip(answer["winners"], (2, 0.02), strict=True)
    ]
    assert (written["arm"], written["model"], written["version"]) == (None, "default", 0)


@pytest.mark.parametrize("absent", [OMIT, None])
def test_an_id_and_a_time_are_made_up_and_sending_them_back_gives_the_same_auction(absent):
    arms = {"all": Arm(bins="0-199", random_share=0.5)}
    outcomes = [auction(request(ads=ADS, request_id=absent, timestamp=absent), arms=arms) for _ in range(10)]
    assert len({outcome.answer["request_id"] for outcome in outcomes}) == 10
    for answer, event in outcomes:
        assert json.loads(event)["request_id"] == answer["request_id"]
        assert json.loads(event)["timestamp"] == answer["timestamp"] == NOW_MS
        assert auction(request(ads=ADS[::-1], request_id=answer["request_id"]), arms=arms).answer == answer


@pytest.mark.parametrize("ads", [[], ADS])
def test_a_request_that_nothing_wins_is_still_an_event(ads):
    answer, event = auction(request(ads=ads), auction=Auction(pctr_floor=0.9))
    assert answer["winners"] == json.loads(event)["ads"] == []


def test_a_users_bin_decides_the_arm_and_the_model_whatever_the_request_says():
    arms = {"a": Arm(bins="0-79"), "b": Arm(bins="80-159", model="other", reserve_price=5)}
    seen = set()
    for user in range(30):
        answer, event = auction(request(ads=ADS, user_id=user, arm="mine", model="other"), arms=arms)
        expected = [("a", "default", 2), ("b", "other", 0), (None, "default", 2)][bin_of("experiment", str(user)) // 80]
        assert (answer["arm"], answer["model"], len(answer["winners"])) == expected
        assert json.loads(event)["arm"] == answer["arm"]
        seen.add(expected)
    assert len(seen) == 3


def test_with_no_arms_the_caller_may_name_its_own_arm_and_model():
    answer, event = auction(request(ads=ADS, arm=2**70, model="other"))
    assert (answer["arm"], answer["model"]) == (json.loads(event)["arm"], "other") == (str(2**70), "other")
    with pytest.raises(UnknownModel, match='no model "third"'):
        auction(request(ads=ADS, model="third"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "the record is empty"),
        (b"[1]", "is not a JSON object"),
        (b'{"\xff": 1}', "not UTF-8"),
        (b'{"user": ' + b"[" * 100_000, "nested more than"),
        (request(user_id=OMIT, request_id=OMIT), "user_id is missing"),
        (request(ads=ADS, timestamp=NOW_MS + 2 * HOUR_MS), "in the future"),
        (request(ads=[ADS[0], {"ad_id": "x"}]), r"ads\[1\].bid is missing"),
        (request({"bid": "0.5"}), r'ads\[0\].bid "0.5" is not a finite number'),
        (request({"bid": -1}), r"ads\[0\].bid -1 is not from 0"),
        (request({"bid": 1e300}), r"ads\[0\].bid 1e\+300 is not from 0"),
        (request(ads=[{"ad_id": 7, "bid": 1}, ADS[0], {"ad_id": "7", "bid": 2}]), r"ads\[2\].ad_id repeats .*\[0\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_reason(body, message):
    with pytest.raises(BadRequest, match=message):
        auction(body)


def test_an_event_that_ingest_would_reject_as_too_long_is_refused():
    spare = MAX_EVENT_BYTES - len(request({"bid": 1}, note=""))
    with pytest.raises(BadRequest, match="would be longer"):
        auction(request({"bid": 1}, note="x" * spare))
