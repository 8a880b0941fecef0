"""Replays of logs with coarse times, slates, bots, shared ids and outlying timestamps, under the default learner."""

import re
from functools import cache

import numpy as np
import orjson
import pytest

from pipeline.evaluation.comparison import compare
from pipeline.evaluation.names import Names
from pipeline.evaluation.report.breakdown import curve_of
from pipeline.evaluation.report.page import Contents, render
from pipeline.model.learner import Learner, ModelSpec
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from pipeline.types.instances import Instances
from tests.support.driver import EPOCH_MS, history_of
from tests.support.untidy import SETTINGS, clicked, honest, in_order, scores, shown
from tools.quality.comparison import default, replayed
from tools.quality.events import Log, draw_clicks, zipf


@cache
def steady(*, tick_ms=1, slate=1, user="u{}".format, rate=0.1, seed=5):
    """The quality on three weeks of a world that never changes. Clicks depend on the ad, the user and its segment."""
    rng, log, requests = np.random.default_rng(seed), Log(), 42_000 // slate
    users = rng.integers(300, size=requests)
    ads = np.argsort(-np.log(zipf(40, 0.5)) - rng.gumbel(size=(requests, 40)))[:, :slate]
    log_odds = (
        rng.normal(0, 0.6, 40)[ads] + (rng.normal(0, 0.5, 300)[users] + rng.normal(0, 0.5, 6)[users % 6])[:, None]
    )
    delays_ms = draw_clicks(rng, log_odds.ravel(), rate).reshape(ads.shape)
    for number, (at_ms, who) in enumerate(zip(np.sort(rng.uniform(0, 21 * DAY_MS, requests)), users, strict=True)):
        offered = [{"ad_id": f"a{ad}"} for ad in ads[number]]
        log.show(user(who, number), at_ms, offered, delays_ms[number], user={"segment": f"s{who % 6}"})
    for stream, lines in log.items() if tick_ms > 1 else ():
        events = map(orjson.loads, lines)
        log[stream] = [orjson.dumps(each | {"timestamp": each["timestamp"] // tick_ms * tick_ms}) for each in events]
    with replayed(log) as history:
        return default(history, bits=18)


@pytest.mark.parametrize("tick_ms", [HOUR_MS, DAY_MS], ids=["hours", "days"])
def test_coarse_times_keep_the_calibration_and_nine_tenths_of_the_nrig(tick_ms):
    coarse = steady(tick_ms=tick_ms)
    assert coarse.calibration == pytest.approx(1, abs=0.05)
    assert coarse.nrig > 0.9 * steady().nrig > 0.05


def test_slates_are_not_over_predicted():
    slates = steady(slate=20)
    assert slates.calibration == pytest.approx(1, abs=0.05)
    assert slates.nrig > 0.05


def test_an_id_that_many_share_costs_no_more_than_no_id_where_clicks_are_rare():
    """Most users are not logged in. On one log of 200 clicks, chance alone moves the ratio by several percent."""

    def nrig(id_of_request):
        def user(who, number):
            return id_of_request(number) if who < 210 else f"u{who}"

        return np.mean([steady(rate=0.005, user=user, seed=seed).nrig for seed in range(4)])

    assert nrig(lambda _: "anonymous") > 0.97 * nrig("r{}".format) > 0.01


ATTACKED, ATTACK_MS = 5, EPOCH_MS + 60 * MINUTE_MS


@cache
def people():
    return honest("people", 10_000, 500)


@cache
def scores_of_the_attacked_ad(user=None, clicks=150):
    """For known users, each 5 s from the start of a minute's burst until 20 minutes after."""
    log = in_order(people() + clicked("bot", clicks, ATTACK_MS, ad=ATTACKED, user=user and (lambda _: user)))
    with history_of(SETTINGS, log) as history:
        rows, heap = Instances.of(list(history.batches())).in_learning_order()
    learner, found = Learner(ModelSpec.of(SETTINGS, "default")), []
    edges = np.searchsorted(rows["time"], ATTACK_MS + 5 * SECOND_MS * np.arange(252))
    for part in np.split(rows, edges)[:-1]:
        learner.learn(Instances(part, heap).take(np.arange(len(part))))
        found.append(scores(learner, [ATTACKED]).mean())
    return np.array(found)


@pytest.mark.parametrize(("user", "most"), [("bot", 1.15), (None, 2)], ids=["one id", "fresh ids"])
def test_150_clicks_in_a_minute_barely_move_an_ad_for_known_users(user, most):
    ratios = scores_of_the_attacked_ad(user) / scores_of_the_attacked_ad(clicks=0)
    assert 1 / most < ratios.min() < ratios.max() < most


@pytest.mark.parametrize("outlier_ms", [0, EPOCH_MS + 300 * DAY_MS], ids=["at 0", "far ahead"])
def test_a_stray_timestamp_changes_neither_the_warm_up_nor_the_reports_span(outlier_ms):
    def outline(log):
        with history_of(SETTINGS, log, None) as history:
            comparison = compare(history, SETTINGS, ["default"])
            page = render(Contents("a log", SETTINGS, history, comparison, Names()))
            curve = curve_of(history, comparison.rows)
            return history.start_ms, history.scored_from_ms, re.search("a log</bdi>(.* UTC)", page)[1], curve.starts_ms

    log = honest("people", 2000, 3 * MINUTE_MS)
    assert outline(log + shown("stray", "u1", 1, outlier_ms)) == outline(log)
