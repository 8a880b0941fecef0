"""Each effect is looked for in the events and the truth, as a user of the simulator would see them."""

import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import orjson
import pytest
from click.testing import CliRunner
from msgspec.structs import asdict

from pipeline.cli.main import main
from pipeline.errors import PctrError
from pipeline.evaluation.simulator import START_MS, WEEK_MS, World, simulate
from pipeline.evaluation.simulator.folder import write_folder
from pipeline.evaluation.simulator.truth import Truth
from pipeline.evaluation.warmup import default_warmup_ms
from pipeline.model.metrics import measure
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

POSITIVE_KINDS = {"click", "retweet", "reply", "favorite"}


class Log:
    def __init__(self, slices):
        slices = list(slices)
        streams = defaultdict(list)
        for _, stream, _, line in events_of(slices):
            streams[stream].append(orjson.loads(line))
        self.requests, self.impressions, self.engagements = (
            streams[name] for name in ("requests", "impressions", "engagements")
        )
        self.truth = Truth.concatenate([piece.truth for piece in slices])
        self.sent = {
            (request["user_id"], request["request_id"], ad["ad_id"]): (request, ad)
            for request in self.requests
            for ad in request["ads"]
        }
        user_of = {request["request_id"]: request["user_id"] for request in self.requests}
        self.shown_keys = [
            (user_of[f"r{request}"], f"r{request}", f"a{ad}")
            for request, ad in zip(self.truth.request.tolist(), self.truth.ad.tolist(), strict=True)
        ]
        self.shown = [self.sent[key] for key in self.shown_keys]

    def delay_ms(self, callback):
        return callback["timestamp"] - self.sent[key_of(callback)][0]["timestamp"]

    def labels(self, window_ms):
        """The join's rules for single instances, said plainly."""
        shown = {key_of(event) for event in self.impressions if abs(self.delay_ms(event)) <= window_ms}
        clicked = {
            key_of(event)
            for event in self.engagements
            if abs(self.delay_ms(event)) <= window_ms and event["kind"] in POSITIVE_KINDS
        }
        return {key: key in clicked for key in shown}

    def lift(self, holds):
        """The click rate where `holds(request, ad)`, over the rate elsewhere."""
        where = np.array([bool(holds(request, ad)) for request, ad in self.shown])
        return self.truth.clicked[where].mean() / self.truth.clicked[~where].mean()


def events_of(slices):
    return [event for piece in slices for event in piece.events]


def key_of(callback):
    return callback["user_id"], callback["request_id"], callback["ad_id"]


def post_words(request):
    return set(re.findall(r"\w+", " ".join(request["context"]["posts"])))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)])


@pytest.fixture(scope="module")
def week():
    return Log(simulate(60_000, seed=1))


def test_the_same_seed_gives_the_same_bytes_however_they_are_sliced():
    events = events_of(simulate(9000, seed=3))
    assert events_of(simulate(9000, seed=3, slice_ms=DAY_MS)) == events
    assert events_of(simulate(9000, seed=4)) != events


@pytest.mark.parametrize(
    ("requests", "duration_ms", "slice_ms"),
    [(1, WEEK_MS, DAY_MS), (4097, WEEK_MS, HOUR_MS), (20_000, 10 * MINUTE_MS, 5 * SECOND_MS), (9000, 1, HOUR_MS)],
)
def test_slices_hold_exactly_the_requests_asked_for_in_order_of_time(requests, duration_ms, slice_ms):
    start_ms = START_MS + 12_345
    slices = list(simulate(requests, 0, start_ms, duration_ms, slice_ms=slice_ms))
    events = events_of(slices)
    assert [event[0] for event in events] == sorted(event[0] for event in events)
    for before, piece in itertools.pairwise(slices):
        assert piece.end_ms - before.end_ms == slice_ms
        times = [*(event[0] for event in piece.events), *piece.truth.request_ms]
        assert all(before.end_ms <= time_ms < piece.end_ms for time_ms in times)

    parsed = [orjson.loads(event[3]) for event in events]
    assert [(event["timestamp"], event["user_id"].encode()) for event in parsed] == [event[::2] for event in events]
    asked = [event for event in parsed if "ads" in event]
    assert len({request["request_id"] for request in asked}) == len(asked) == requests
    assert start_ms <= asked[0]["timestamp"] <= asked[-1]["timestamp"] < start_ms + duration_ms


def test_a_long_run_begins_without_being_made_in_full():
    slices = simulate(10**9, duration_ms=52 * WEEK_MS, world=World(users=50), slice_ms=MINUTE_MS)
    users = {user for _, _, user, _ in events_of(itertools.islice(slices, 10))}
    assert 40 <= len(users) <= 50


def test_the_true_labels_are_those_that_the_events_give(week):
    assert dict(zip(week.shown_keys, week.truth.clicked, strict=True)) == week.labels(8 * HOUR_MS)


@pytest.mark.parametrize("window_ms", [20 * SECOND_MS, 8 * HOUR_MS])
def test_the_true_probabilities_allow_for_engagements_that_are_lost_or_too_late(window_ms):
    log = Log(simulate(20_000, label_window_ms=window_ms, world=World(click_rate=0.2, loss_rate=0.3)))
    assert dict(zip(log.shown_keys, log.truth.clicked, strict=True)) == log.labels(window_ms)
    for rows in np.array_split(np.argsort(log.truth.pctr), 5):
        expected = log.truth.pctr[rows].sum()
        assert abs(log.truth.clicked[rows].sum() - expected) < 4 * np.sqrt(expected)


@pytest.mark.parametrize(("requests", "seed"), [(3000, 0), (3000, 1), (3000, 2), (10_000, 3), (40_000, 4)])
def test_the_click_rate_is_about_two_percent_at_any_size_and_seed(requests, seed):
    truth = Truth.concatenate([piece.truth for piece in simulate(requests, seed, slice_ms=DAY_MS)])
    assert truth.pctr.mean() == pytest.approx(0.02, rel=0.1)
    assert 0.01 < truth.clicked.mean() < 0.03


def test_most_requests_have_one_ad_and_none_has_an_ad_twice(week):
    lengths = Counter(len(request["ads"]) for request in week.requests)
    assert set(lengths) == {0, 1, 2}
    assert lengths[1] > 0.6 * len(week.requests)
    assert len(week.sent) == lengths[1] + 2 * lengths[2]


def test_a_long_list_fills_the_slots_in_order():
    slots = range(3, 90, 3)
    log = Log(simulate(50, slots=slots, world=World(list_lengths=(0,) * 20 + (1,))))
    assert {tuple(ad["position"] for ad in request["ads"]) for request in log.requests} == {tuple(slots[:20])}


def test_the_population_follows_the_size_and_a_few_users_make_much_of_the_traffic(week):
    counts = sorted(Counter(request["user_id"] for request in week.requests).values(), reverse=True)
    assert 1000 < len(counts) <= 60_000 / World().requests_per_user
    assert sum(counts[: len(counts) // 10]) > 0.35 * len(week.requests)


def test_requests_come_in_sessions(week):
    times = defaultdict(list)
    for request in week.requests:
        times[request["user_id"]].append(request["timestamp"])
    gaps_ms = np.concatenate([np.diff(each) for each in times.values()])
    assert np.mean(gaps_ms < 5 * MINUTE_MS) > 0.6
    assert np.mean(gaps_ms > HOUR_MS) > 0.1


@pytest.mark.parametrize(("country", "utc_offset_h"), [("US", -6), ("JP", 9)])
def test_each_country_sleeps_at_night(week, country, utc_offset_h):
    times_ms = (request["timestamp"] for request in week.requests if request["user"]["country"] == country)
    by_hour = Counter((time_ms // HOUR_MS + utc_offset_h) % 24 for time_ms in times_ms)
    assert by_hour[20] + by_hour[21] > 4 * (by_hour[3] + by_hour[4])


def test_ads_live_for_hours_to_days(week):
    times = defaultdict(list)
    for request, ad in week.sent.values():
        times[ad["ad_id"]].append(request["timestamp"])
    short, median, long = np.percentile([np.ptp(each) for each in times.values()], [10, 50, 90])
    assert short < 12 * HOUR_MS < median < 36 * HOUR_MS < long < 5 * DAY_MS


def test_a_lower_position_is_seen_less_and_clicked_less(week):
    sent = Counter(ad["position"] for _, ad in week.sent.values())
    shown = Counter(ad["position"] for _, ad in week.shown)
    assert shown[2] / sent[2] < shown[1] / sent[1] - 0.05
    assert week.lift(lambda _, ad: ad["position"] == 1) > 1.2


def test_an_ad_on_a_stated_interest_is_clicked_more(week):
    assert week.lift(lambda request, ad: set(ad["topics"]) & set(request["user"]["interests"])) > 1.5


def test_an_ad_that_shares_words_with_the_posts_is_clicked_more(week):
    assert week.lift(lambda request, ad: post_words(request) & set(ad["keywords"])) > 1.5


def test_users_have_lasting_tastes_that_they_do_not_state(week):
    # Each ad's mean and each user's are taken out, so that neither appeal nor eagerness counts as taste.
    ad_of = week.truth.ad
    log_pctr = np.log(week.truth.pctr)
    liking = log_pctr - np.bincount(ad_of, log_pctr)[ad_of] / np.bincount(ad_of)[ad_of]
    halves = defaultdict(lambda: defaultdict(lambda: ([], [])))
    for (request, ad), amount in zip(week.shown, liking, strict=True):
        if not request["user"]["interests"]:
            is_late = request["timestamp"] > START_MS + WEEK_MS / 2
            halves[request["user_id"]][ad["topics"][0]][is_late].append(amount)
    tables = [
        np.array([[np.mean(early), np.mean(late)] for early, late in topics.values() if early and late])
        for topics in halves.values()
    ]
    early, late = np.concatenate([table - table.mean(axis=0) for table in tables if len(table) > 3]).T
    # Liking for brands lasts too, but has a variance of only 0.09.
    assert np.cov(early, late)[0, 1] > 0.13


def test_an_interest_passes_within_hours():
    log = Log(simulate(20_000, world=World(users=1, ad_lifetime_ms=50 * DAY_MS, list_lengths=(0, 1))))
    favourite = np.bincount(log.truth.ad).argmax()
    rows = log.truth.ad == favourite
    times_ms, log_pctr = log.truth.request_ms[rows], np.log(log.truth.pctr[rows])
    keen = log_pctr > np.median(log_pctr) + 0.7

    def still_keen(after_ms):
        return np.interp(times_ms[keen] + after_ms, times_ms, keen).mean()

    assert still_keen(30 * MINUTE_MS) > 0.7
    assert still_keen(12 * HOUR_MS) < 0.3


def test_posts_follow_what_the_user_is_into_now(week):
    keywords = {word for _, ad in week.shown for word in ad["keywords"]}
    soon, later, previous = [], [], {}
    for request in week.requests[:30_000]:
        words = post_words(request) & keywords
        if request["user_id"] in previous:
            then_ms, then_words = previous[request["user_id"]]
            if not 10 * MINUTE_MS < request["timestamp"] - then_ms < 8 * HOUR_MS:
                (soon if request["timestamp"] - then_ms < HOUR_MS else later).append(len(words & then_words))
        previous[request["user_id"]] = request["timestamp"], words
    assert np.mean(soon) > 1.5 * np.mean(later)


def test_every_kind_of_engagement_occurs(week):
    kinds = Counter(event["kind"] for event in week.engagements)
    assert set(kinds) == POSITIVE_KINDS | {"dismiss"}
    assert kinds.most_common(1)[0][0] == "click"


@pytest.mark.parametrize("stream", ["impressions", "engagements"])
def test_callbacks_mostly_take_seconds_but_some_take_hours_or_come_twice(week, stream):
    callbacks = getattr(week, stream)
    delays_ms = [week.delay_ms(event) for event in callbacks]
    assert SECOND_MS < np.median(delays_ms) < MINUTE_MS
    assert max(delays_ms) > 4 * HOUR_MS
    assert 0.003 < 1 - len(set(map(key_of, callbacks))) / len(callbacks) < 0.02


def test_some_engagements_have_lost_their_impression(week):
    orphans = set(map(key_of, week.engagements)) - set(map(key_of, week.impressions))
    assert 0.005 < len(orphans) / len(week.engagements) < 0.05


def test_a_slow_clock_stamps_an_impression_a_little_before_its_request(week):
    assert -MINUTE_MS < min(map(week.delay_ms, week.impressions)) < -SECOND_MS


@pytest.mark.parametrize("knobs", [{"click_rate": 0}, {"click_rate": 0.99}, {"list_lengths": (1,)}, {"users": 0}])
def test_an_impossible_world_is_refused(knobs):
    with pytest.raises(ValueError, match=next(iter(knobs))):
        World(**knobs)


def test_the_warm_up_is_a_day_or_a_seventh_of_a_shorter_log():
    assert [default_warmup_ms(span_ms) for span_ms in (0, 7 * HOUR_MS, 30 * DAY_MS)] == [0, HOUR_MS, DAY_MS]


def test_the_command_writes_the_stream_and_scores_it_after_the_warm_up(tmp_path):
    result = run(tmp_path, "--requests", 5000, "--seed", 2, "--set", "slots=[4, 9]")
    assert result.exit_code == 0, result.output

    log = Log(simulate(5000, 2, slots=(4, 9)))
    record = json.loads((tmp_path / "simulation.json").read_text())
    for stream in ("requests", "impressions", "engagements"):
        assert list(map(json.loads, (tmp_path / f"{stream}.jsonl").read_text().splitlines())) == getattr(log, stream)
        assert record["events"][stream] == len(getattr(log, stream))

    earliest_ms, latest_ms = log.requests[0]["timestamp"], log.requests[-1]["timestamp"]
    scored = log.truth.request_ms >= earliest_ms + (latest_ms - earliest_ms) // 7
    best = measure(log.truth.pctr[scored], log.truth.clicked[scored], log.truth.request[scored])
    assert record["best"] == asdict(best)
    assert f"NRIG {best.nrig:.4f}" in result.stdout


def test_a_run_too_small_to_score_says_so(tmp_path):
    assert "NRIG n/a" in run(tmp_path, "--requests", 1).stdout


def test_the_command_replaces_its_own_files_and_leaves_the_rest(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert [run(tmp_path, "--requests", requests).exit_code for requests in (10, 20)] == [0, 0]
    assert (tmp_path / "requests.jsonl").read_text().count("\n") == 20
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("simulated_before", [False, True])
@pytest.mark.parametrize("name", ["requests.jsonl", "impressions.jsonl.gz", "engagements.jsonl.zst", "simulation.json"])
def test_the_command_refuses_a_folder_with_files_that_it_did_not_write(tmp_path, name, simulated_before):
    if simulated_before:
        run(tmp_path, "--requests", 10)
    (tmp_path / name).write_text('{"precious": true}\n')
    before = contents(tmp_path)
    result = run(tmp_path, "--requests", 10)
    assert result.exit_code == 1
    assert f"{name} was not written by `pctr simulate`" in result.stderr
    assert contents(tmp_path) == before


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    with pytest.raises(PctrError, match="was not written by"):
        write_folder(tmp_path, simulate(10), {}, lambda _: (tmp_path / "requests.jsonl").write_text("mine"))
    assert contents(tmp_path) == {"requests.jsonl": b"mine"}


@pytest.mark.parametrize("folder", [".", "new/nested"])
def test_an_interrupted_run_leaves_everything_as_it_was(tmp_path, folder):
    def interrupted():
        yield from itertools.islice(simulate(1000, seed=1), 500)
        raise KeyboardInterrupt

    run(tmp_path, "--requests", 10)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path / folder, interrupted(), {}, lambda _: None)
    assert contents(tmp_path) == before


def test_an_interruption_while_the_files_move_in_does_not_mix_two_simulations(tmp_path, monkeypatch):
    def replace_then_interrupt(path, target):
        monkeypatch.undo()
        path.replace(target)
        raise KeyboardInterrupt

    run(tmp_path / "whole", "--requests", 200)
    run(tmp_path / "interrupted", "--requests", 100)
    monkeypatch.setattr(Path, "replace", replace_then_interrupt)
    assert run(tmp_path / "interrupted", "--requests", 200).exit_code == 130
    assert contents(tmp_path / "interrupted") == contents(tmp_path / "whole")
