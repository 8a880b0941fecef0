import json

import numpy as np
import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.times import DAY_MS, HOUR_MS

MONDAY_MS = 1_767_571_200_000


class Log:
    def __init__(self, folder):
        self.folder, self.lines = folder, {"requests": [], "impressions": [], "engagements": []}

    def request(self, user, request, arm, ads=(), at=0, shown=(), clicked=(), click_delay=5000):
        ids = {"user_id": user, "request_id": request}
        self.lines["requests"].append(ids | {"timestamp": MONDAY_MS + at, "arm": arm, "ads": list(ads)})
        for stream, ad_ids, delay in ("impressions", shown, 1000), ("engagements", clicked, click_delay):
            self.lines[stream] += [ids | {"ad_id": ad, "timestamp": MONDAY_MS + at + delay} for ad in ad_ids]

    def crowd(self, arm, users, ctr, price=1.0):
        """Four requests each, over two days, for an ad that is three times as good as another."""
        rng = np.random.default_rng(users)
        for user in range(users):
            for request in range(4):
                name, pctr = [("good", 1.5 * ctr), ("poor", 0.5 * ctr)][rng.integers(2)]
                ad, clicked = {"ad_id": name, "price": price, "pctr": pctr}, [name] * (rng.random() < pctr)
                self.request(
                    f"{arm}{user}", request, arm, [ad], request * 12 * HOUR_MS + user * 40_000, [name], clicked
                )

    def run(self, *options):
        for stream, events in self.lines.items():
            (self.folder / f"{stream}.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events[::-1]))
        return CliRunner().invoke(main, ["experiment", str(self.folder), "--set", "models.default.bits=16", *options])

    def results(self, *options):
        result = self.run("--json", *options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path)


def counts(figures):
    return [figures[name] for name in ("users", "requests", "ads", "impressions", "clicks", "revenue")]


def test_every_request_counts_once_with_or_without_ads_and_only_a_shown_ads_click_is_paid(log):
    x, y = {"ad_id": "x", "price": 0.5}, {"ad_id": "y", "price": 2}
    for _ in range(2):
        log.request("u1", "whole", "a", [x, y], shown="xy", clicked="x")
        log.request("u2", "empty", "a")
    log.request("u1", "in parts", "a", [x], shown="x")
    log.request("u1", "in parts", "a", [y], at=10, clicked="y")
    log.request("u2", "whole", "a", [y], shown="y", clicked="y")
    log.request("u3", "before", None, [y], shown="y")
    log.request("u3", None, "a")
    results = log.results()
    arm = results["arms"]["a"]
    assert counts(arm) == [2, 4, 5, 4, 2, 2.5]
    assert [arm[name]["value"] for name in ("ctr", "rpmq", "ads_per_request")] == [0.5, 625, 1.25]
    assert arm["ctr"]["interval"] is None
    assert counts(results["no_arm"]) == [1, 1, 1, 1, 0, 0]
    assert "No verdict" in log.run().stdout


def test_a_request_id_that_is_used_again_after_the_window_is_another_request(log):
    for day, arm in enumerate("aab"):
        log.request("u", "r", arm, [{"ad_id": "x", "price": 1 + day}], day * DAY_MS, shown="x", clicked="x")
    results = log.results()
    assert [counts(results["arms"][arm]) for arm in "ab"] == [[1, 2, 2, 2, 2, 3], [1, 1, 1, 1, 1, 3]]
    assert results["split"]["users_in_several_arms"] == 1
    assert "Not every arm ran on every day" in log.run().stdout


def test_a_click_belongs_to_its_requests_day_even_when_it_comes_after_until(log):
    for request, at in enumerate([-1, DAY_MS - 1, DAY_MS]):
        log.request("u", request, "a", [{"ad_id": "x", "price": 1}], at, "x", "x", click_delay=HOUR_MS)
    day = log.results()["days"]["2026-01-05"]
    assert counts(day["a"]) == [1, 1, 1, 1, 1, 1]
    assert log.results("--since", "2026-01-05", "--until", "2026-01-06")["days"] == {"2026-01-05": day}


def test_a_skipped_time_range_loses_its_requests_as_well_as_its_clicks(log):
    for day in range(3):
        log.request("u", day, "a", [{"ad_id": "x", "price": 1}], day * DAY_MS, "x", "x")
    assert counts(log.results("--skip", "2026-01-06..2026-01-07")["arms"]["a"]) == [1, 2, 2, 2, 2, 2]


def test_a_team_with_its_own_auction_and_no_config_gets_a_verdict_and_the_quality_of_its_model(log):
    log.crowd("New", 900, ctr=0.3)
    log.crowd("Control", 850, ctr=0.2)
    results = log.results("--warmup", "12h")
    low, high = results["arms"]["New"]["ctr"]["relative_interval"]
    assert 0.2 < low < 0.5 < high < 0.9
    assert (results["baseline"], results["winners"], results["split"]["ok"]) == ("Control", ["New"], None)
    assert list(results["days"]) == ["2026-01-05", "2026-01-06"]
    served, model = results["quality"]["New"].values()
    assert served["shown"] == model["shown"] == 2700
    assert served["calibration"] == pytest.approx(1, abs=0.1)
    assert served["nrig"] > 0.05 < model["nrig"] != served["nrig"]
    assert "Better than Control: New." in log.run("--split", "New=50%,Control=50%").stdout
    assert log.results("--baseline", "New")["verdicts"]["Control"]["outcome"] == "loses"


@pytest.mark.parametrize("plan", [["--split", "a=1,b=1"], ["--set", "arms.a.bins=0-9", "--set", "arms.b.bins=10-19"]])
def test_no_arm_wins_if_the_users_are_not_split_as_planned(log, plan):
    log.crowd("a", 600, ctr=0.1)
    log.crowd("b", 400, ctr=0.3)
    assert log.results()["winners"] == ["b"]
    assert log.results(*plan)["winners"] == []
    assert "a 60.0%, b 40.0%, in place of a 50.0%, b 50.0%" in log.run(*plan).stdout


def test_without_prices_there_is_no_rpmq_and_so_no_winner(log):
    log.crowd("a", 301, ctr=0.1, price=None)
    log.crowd("b", 300, ctr=0.3, price=-1)
    results = log.results()
    assert results["arms"]["b"]["rpmq"]["value"] is None
    assert results["verdicts"]["b"] == {
        "outcome": "undecided",
        "reason": "CTR rises, and RPMq is unknown without prices",
    }


def test_an_arms_name_cannot_drive_the_terminal(log):
    for user, arm in enumerate(["\x1b[2Ja", "\x1b[2Jb"]):
        log.request(user, "r", arm, [{"ad_id": "x"}], user * DAY_MS, shown="x")
    shown = log.run("--split", "\x1b[2Ja=1,c=1").stdout
    assert shown.count("\\x1b[2Jb") == 6
    log.request("u", "r", "\x9b2J\u202e")
    assert log.run("--json").stdout.isascii()


@pytest.mark.parametrize("option", ["--tolerance", "--sample-users"])
def test_nan_is_no_fraction(log, option):
    assert "nan is not a number" in log.run(option, "nan").output


def test_an_arm_that_shows_no_ads_loses(log):
    log.crowd("control", 100, ctr=0.2)
    for user in range(100):
        log.request(user, "r", "broken")
    assert "broken: loses. RPMq falls to 0." in log.run().stdout


@pytest.mark.parametrize(
    ("arms", "options", "message"),
    [
        (2, ["--baseline", "x"], 'No request is in the baseline arm "x". Use --baseline with one of: 0, 1.'),
        (2, ["--split", "0=1,1"], '"1" is not a further arm and its share'),
        (2, ["--model", "x"], 'there is no model "x"'),
        (2, ["--since", "2026-01-05T01:00:00Z"], "no valid requests"),
        (201, [], "more than 200 arms"),
    ],
)
def test_a_mistake_gets_one_line(log, arms, options, message):
    for arm in range(arms):
        log.request(arm, "r", arm)
    result = log.run(*options)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert message in result.output
