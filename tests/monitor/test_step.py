from random import Random

import msgspec
import orjson
import pytest
from msgspec.structs import replace

from pipeline.config.settings import Arm, Model
from pipeline.errors import FormatError, PctrError
from pipeline.model.metrics import measure
from pipeline.monitor import step, sums
from pipeline.monitor.facts import Facts
from pipeline.monitor.overview import MOST_ARMS
from pipeline.monitor.time_series import SPANS
from pipeline.monitor.window import MOST_UNKNOWN_ARMS
from pipeline.times import DAY_MS, HOUR_MS
from pipeline.training.instance_filter import InstanceFilter, LearnedRange
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from tests.join.logs import steady_log, time_of
from tests.support.driver import EPOCH_MS, settings_with
from tests.support.monitoring import Monitored, compacted
from tests.support.timeline import Timeline

SETTINGS = settings_with()
MODELS = {"default": Model(bits=12), "shadow": Model(bits=12), "dislikes": Model(bits=12, targets=("dismiss",))}
THREE_MODELS = replace(SETTINGS, models=MODELS)


def traffic(seed, requests, every_ms=100):
    """From an auction of the team's own, whose predictions are twice too high."""
    random, log = Random(seed), []
    for number in range(requests):
        ids, time = {"user_id": f"u{random.randrange(300)}", "request_id": f"r{number}"}, EPOCH_MS + number * every_ms
        ads = [
            {"ad_id": f"a{ad}", "pctr": random.randrange(1, 100) / 128, "price": random.randrange(300) / 100}
            for ad in random.sample(range(30), random.choice([0, 1, 2, 4]))
        ]
        log.append((REQUESTS, ids | {"timestamp": time, "ads": ads, "arm": random.choice(["a", "b/é"])}))
        for ad in (ad for ad in ads if random.random() < 0.9):
            callback = ids | {"ad_id": ad["ad_id"]}
            log.append((IMPRESSIONS, callback | {"timestamp": time + random.randrange(10 * every_ms)}))
            for kind, share in ("click", ad["pctr"] / 2), ("dismiss", 0.05):
                if random.random() < share:
                    late_ms = random.randrange(50 * every_ms)
                    log.append((ENGAGEMENTS, callback | {"timestamp": time + late_ms, "kind": kind}))
    return sorted(log, key=time_of)


def parts(log, size):
    return [log[start : start + size] for start in range(0, len(log), size)]


def requests_in(log, arm=None):
    return [event for stream, event in log if stream == REQUESTS and arm in (None, event["arm"])]


def ads_with(log, stream, kind=None):
    return {(event["request_id"], event["ad_id"]) for of, event in log if of == stream and event.get("kind") == kind}


def assert_as_measured(found, log, records, kind="click"):
    """`records` are requests or predictions: anything with ads that have a pctr."""
    shown, clicked = ads_with(log, IMPRESSIONS), ads_with(log, ENGAGEMENTS, kind)
    rows = [
        (ad["pctr"], (record["request_id"], ad["ad_id"]) in clicked, int(record["request_id"][1:]))
        for record in records
        for ad in record["ads"]
        if (record["request_id"], ad["ad_id"]) in shown
    ]
    expected = msgspec.structs.asdict(measure(*zip(*rows, strict=True)))
    assert None not in expected.values()
    assert found["nrig"] == pytest.approx(expected.pop("nrig"), abs=0.0005)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def busy():
    log, live = traffic(1, 3000), Monitored(THREE_MODELS)
    for part in parts(log, 500):
        live.serve(part)
    return log, live, live.figures()


def test_each_model_is_measured_as_a_replay_would_against_its_own_target(busy):
    log, live, figures = busy
    assert list(figures["models"]) == ["default", "dislikes", "shadow"]
    for name, found in figures["models"].items():
        records = [record for record in live.predictions if record["model"] == name]
        assert_as_measured(found, log, records, "dismiss" if name == "dislikes" else "click")
        in_arm = {request["request_id"] for request in requests_in(log, "a")}
        records = [record for record in records if record["request_id"] in in_arm]
        assert_as_measured(figures["arms"]["a"]["models"][name], log, records, MODELS[name].targets[0])


def test_what_was_served_is_measured_in_all_and_by_arm_and_over_time(busy):
    log, _, figures = busy
    assert_as_measured(figures["total"]["served"], log, requests_in(log))
    for arm in "a", "b/é":
        assert_as_measured(figures["arms"][arm]["served"], log, requests_in(log, arm))
    assert (figures["span"], len(figures["series"])) == ("10m", 60)
    point = figures["series"][7]
    then = [each for each in requests_in(log) if 0 <= each["timestamp"] - point["time_ms"] < figures["bucket_ms"]]
    assert_as_measured(point["total"]["served"], log, then)
    assert orjson.loads(orjson.dumps(figures)) == figures


def test_an_arm_earns_the_prices_of_its_clicks_over_all_its_requests(busy):
    log, _, figures = busy
    requests, shown = requests_in(log, "a"), ads_with(log, IMPRESSIONS)
    prices = {(request["request_id"], ad["ad_id"]): ad["price"] for request in requests for ad in request["ads"]}
    paid = [prices[ad] for ad in ads_with(log, ENGAGEMENTS, "click") if ad in prices]
    expected = {
        "requests": len(requests),
        "ads_per_request": len(prices) / len(requests),
        "ctr": len(paid) / len(shown & prices.keys()),
        "rpmq": 1000 * sum(paid) / len(requests),
    }
    assert {name: figures["arms"]["a"][name] for name in expected} == pytest.approx(expected)


def test_the_reliability_curve_shows_predictions_that_are_twice_too_high(busy):
    served = busy[2]["total"]["served"]
    assert sum(point["shown"] for point in served["reliability"]) == served["shown"]
    ratios = [point["pctr"] / point["ctr"] for point in served["reliability"] if point["shown"] > 400]
    assert len(ratios) >= 4
    assert ratios == pytest.approx([2] * len(ratios), rel=0.3)


def test_every_span_has_the_same_totals(busy):
    _, live, figures = busy
    assert all(live.figures(span)["total"] == figures["total"] for span in SPANS)
    with pytest.raises(PctrError, match="one of 10m"):
        live.figures("5y")


def run_at_random(live, random, steps):
    for _ in range(steps):
        task = random.choice(live.tasks)
        task.read(random.choice(["scores", "instances"]), random.randrange(3))
        random.choices([task.commit, task.restart, lambda: None], [4, 1, 2])[0]()


@pytest.mark.parametrize("seed", range(3))
def test_the_figures_do_not_depend_on_batches_crashes_or_who_is_heard_first(busy, seed):
    _, live, figures = busy
    live.start_monitor()
    run_at_random(live, Random(seed), 120)
    assert live.figures() == figures


def test_old_ads_are_forgotten_and_the_figures_survive_that_and_crashes(monkeypatch):
    settings = settings_with(label_window="10s", session_window=0, pseudo_window=0, allowed_lateness=0)
    log, random, live = traffic(2, 3000), Random(0), Monitored(settings)
    monkeypatch.setattr(step, "LEAST_SWEPT", 100)
    for part in parts(log, 100):
        live.serve(part)
        for task in live.tasks:
            task.finish()
            if random.random() < 0.1:
                task.restart()
    figures = live.figures()
    kept = sum(len(Facts.unpack(block).rows) for task in live.tasks for block in compacted(task.changelog).values())
    assert kept < len(log) / 5
    assert all(task.monitor.saved.swept_size < 400 for task in live.tasks)

    monkeypatch.undo()
    live.start_monitor()
    assert live.figures() == figures


def test_topics_that_are_loaded_one_after_another_lose_no_ad(monkeypatch):
    monkeypatch.setattr(step, "LEAST_SWEPT", 1)
    log, live = steady_log(90, HOUR_MS), Monitored(SETTINGS)
    for stream in REQUESTS, ENGAGEMENTS, IMPRESSIONS:
        figures = live.serve([entry for entry in log if entry[0] == stream]).figures()
    assert (figures["models"]["default"]["shown"], figures["models"]["default"]["clicks"]) == (90, 30)


def counted(live):
    figures = live.figures()
    return figures["models"].get("default", {"shown": 0})["shown"], figures["total"]["left_out"]


def test_in_a_backfill_a_version_is_never_judged_on_an_ad_that_it_has_passed():
    live, old, new = Monitored(THREE_MODELS), steady_log(60, 1000), steady_log(30, 1000, start=60)
    live.settle(old)
    live.publish()
    live.score(old + new)
    live.settle(new)
    assert counted(live) == (30, 60)
    # The other models were still at their priors, but are to be compared on the same ads.
    assert {model["shown"] for model in live.figures()["models"].values()} == {30}
    assert live.figures()["total"]["impressions"] == 90


def test_an_imported_version_is_not_judged_on_the_log_that_it_came_from():
    live, log = Monitored(SETTINGS), steady_log(60, 1000)
    live.publish()
    learned = LearnedRange(time_ms=EPOCH_MS + HOUR_MS, request_ms=EPOCH_MS + 39_000)
    live.models["default"].manifest = replace(
        live.models["default"].manifest, instance_filter=InstanceFilter(learned=learned)
    )
    assert counted(live.serve(log)) == (20, 40)


def test_whether_an_ad_is_left_out_does_not_depend_on_its_label():
    """The version has seen neither click, and only one impression."""
    first = Timeline().request("r1", ["a1", "a2"], at="0s").impression("r1", "a1", at="1s")
    later = Timeline().impression("r1", "a2", at="8s").click("r1", "a1", at="9s").click("r1", "a2", at="9s")
    for rest in later.log, later.log[:1]:
        live = Monitored(SETTINGS)
        live.settle(first.log)
        live.publish()
        live.score(first.log)
        live.settle(rest)
        assert counted(live) == (0, 2)


@pytest.mark.parametrize("every_ms", [1, 1000, HOUR_MS])
def test_live_predictions_count_however_slowly_requests_come(every_ms):
    live = Monitored(SETTINGS)
    for number in range(12):
        live.serve(steady_log(1, every_ms, start=number)).publish()
    assert counted(live) == (12, 0)


def test_live_predictions_count_in_steady_traffic():
    live = Monitored(SETTINGS)
    for part in parts(steady_log(300, 20), 25):
        live.score(part)
        live.flow(part)
        live.publish()
    assert live.models["default"].manifest.counts["negative"] > 100
    live.settle()
    assert counted(live) == (300, 0)


@pytest.mark.parametrize(("at", "timing"), [("5s", "late"), ("50m", "ahead")])
@pytest.mark.parametrize("scored_first", [True, False])
def test_an_event_out_of_turn_goes_by_when_it_was_learned_and_not_by_its_time(at, timing, scored_first):
    live, odd = Monitored(SETTINGS), Timeline().shown("odd", "a1", at=at).log
    live.serve(steady_log(30, 1000)).publish()
    before = live.count(timing)
    if scored_first:
        live.score(odd)
    live.settle(odd)
    live.publish()
    live.score(odd)
    assert live.count(timing) == before + 2
    assert counted(live) == (30 + scored_first, 1 - scored_first)


def test_a_request_counts_once_however_it_comes():
    story = Timeline().request("empty", [], at="0s", arm="a").request("empty", [], at="0s", arm="a")
    story.request("empty", [], at="7s", arm="a")
    story.request("twice", ["a1"], at="1s").request("twice", ["a1"], at="1s").request("twice", ["a1"], at="8s")
    story.request("split", ["a1"], at="2s").request("split", ["a2"], at="9s")
    story.impression("split", "a1", at="10s").impression("split", "a2", at="10s").click("split", "a2", at="11s")
    for log in story.log, story.log[2::-1] + story.log[3:]:
        live = Monitored(SETTINGS)
        for entry in log:
            figures = live.serve([entry]).figures()
        assert {arm: (of["requests"], of["ads"]) for arm, of in figures["arms"].items()} == {
            "(none)": (2, 3),
            "a": (1, 0),
        }
        assert [point["total"]["requests"] for point in figures["series"]] == [3, 0]
        assert figures["models"]["default"]["auc"] in (0, 1)


def test_with_no_scorer_it_measures_what_was_served():
    log, live = traffic(3, 500), Monitored(SETTINGS)
    live.settle(log)
    figures = live.figures()
    assert_as_measured(figures["total"]["served"], log, requests_in(log))
    assert figures["models"] == {}
    assert figures["total"]["unscored"] == figures["total"]["impressions"]


def test_an_arms_predictions_are_judged_by_its_models_target():
    log = traffic(4, 800)
    figures = Monitored(replace(THREE_MODELS, arms={"a": Arm(model="dislikes")})).serve(log).figures()
    assert figures["arms"]["a"]["served"]["clicks"] == figures["arms"]["a"]["models"]["dislikes"]["clicks"]
    assert figures["arms"]["a"]["clicks"] == figures["arms"]["a"]["models"]["default"]["clicks"]
    assert_as_measured(figures["arms"]["b/é"]["served"], log, requests_in(log, "b/é"))


def test_a_model_can_be_added_between_an_ad_and_its_click():
    live = Monitored(SETTINGS, user_partitions=1)
    live.serve(Timeline().shown("r1", "a1", at="0s").log).figures()
    live.tasks[0].settings = THREE_MODELS
    live.tasks[0].restart()
    models = live.serve(Timeline().click("r1", "a1", at="9s").log).figures()["models"]
    assert {name: model["clicks"] for name, model in models.items()} == {"default": 1}


def test_absurd_prices_and_predictions_spoil_no_figure():
    amounts = [(-1, -5), (1e300, 1e300), (0, None), (1, 2), (None, 3)]
    ads = [{"ad_id": f"a{number}", "pctr": pctr, "price": price} for number, (pctr, price) in enumerate(amounts)]
    story = Timeline()
    story.log.append((REQUESTS, {"user_id": "u1", "request_id": "r1", "timestamp": EPOCH_MS, "ads": ads}))
    for ad in ads:
        story.impression("r1", ad["ad_id"], at="1s").click("r1", ad["ad_id"], at="2s")
    figures = Monitored(SETTINGS).serve(story.log).figures()
    assert (figures["total"]["served"]["shown"], figures["total"]["revenue"]) == (2, pytest.approx(1e12))
    assert orjson.loads(orjson.dumps(figures)) == figures


def test_any_number_of_arms_takes_bounded_room_and_crowds_out_none_that_is_configured():
    story, live = Timeline(), Monitored(replace(SETTINGS, arms={"ours": Arm()}), user_partitions=1)
    for number in range(900):
        story.request(f"r{number}", ["a1"] * (number % 2), at=0, arm=f"arm {number}")
    live.serve(story.log).figures()
    figures = live.serve(Timeline().request("x", [], at=1, arm="ours").request("y", [], at=1, arm="ours").log).figures()
    assert len(compacted(live.tasks[0].quality)) <= len(SPANS) * (MOST_UNKNOWN_ARMS + 2) + 1
    assert len(figures["arms"]) == MOST_ARMS
    assert (figures["arms"]["ours"]["requests"], figures["total"]["requests"]) == (2, 902)


def test_history_is_bounded_and_finer_for_recent_time():
    live = Monitored(SETTINGS, user_partitions=1)
    for part in parts(steady_log(600, 3 * HOUR_MS), 200):
        figures = live.serve(part).figures()
    assert len(compacted(live.tasks[0].quality)) == sum(span.buckets for span in SPANS.values()) + 1
    assert (figures["span"], len(figures["series"])) == ("30d", pytest.approx(120, abs=1))
    assert figures["total"]["requests"] == pytest.approx(30 * DAY_MS / (3 * HOUR_MS), abs=2)
    assert 8 <= live.figures("1d")["total"]["requests"] <= 10


def test_scores_that_are_far_ahead_wait_for_the_join(monkeypatch):
    monkeypatch.setattr(step, "MOST_SCORES_AHEAD", 100)
    log, live = steady_log(200, 1000), Monitored(SETTINGS, user_partitions=1)
    live.score(log)
    live.figures()
    assert live.tasks[0].monitor.waits_for_join
    live.settle(log)
    live.figures()
    assert not live.tasks[0].monitor.waits_for_join


def test_with_no_events_every_ratio_is_null():
    figures = Monitored(SETTINGS).figures()
    assert (figures["series"], figures["arms"], figures["models"], figures["clock_ms"]) == ([], {}, {}, None)
    assert (figures["total"]["ctr"], figures["total"]["rpmq"], figures["total"]["served"]["nrig"]) == (None,) * 3


def test_a_damaged_record_is_refused_or_does_no_harm():
    live, random = Monitored(SETTINGS, user_partitions=1), Random(0)
    live.serve(traffic(5, 6)).figures()
    (task,), refused = live.tasks, 0
    cell = next(iter(compacted(task.quality).values()))
    for record, read in (
        (live.scores[0][0], lambda data: task.monitor.observe_scores(Facts.unpack(data))),
        (cell, sums.unpack),
    ):
        for at in range(len(record)):
            try:
                read(record[:at] + bytes([random.randrange(256)]) + record[at + 1 :])
            except FormatError:
                refused += 1
    task.commit()
    assert refused > 100
