import json
from collections import defaultdict

import msgspec
import numpy as np
import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.config.arms import ArmSplit
from pipeline.config.settings import Model, Settings
from pipeline.evaluation.ab import closed_loop
from pipeline.evaluation.ab.closed_loop import OPENING_MS, ClosedLoop, with_published_arms
from pipeline.evaluation.ab.results import AnalysisOptions, results_of
from pipeline.times import HOUR_MS

SETTINGS = with_published_arms(Settings(models={"default": Model(bits=18)}), random_share=0.5)


@pytest.fixture(scope="module", autouse=True)
def _long_ticks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(closed_loop, "TICK_MS", 2 * HOUR_MS)
        yield


@pytest.fixture(scope="module")
def week():
    events = []
    accounts, tuning = ClosedLoop(SETTINGS, 20_000, seed=0, on_events=events.extend).run()
    return results_of(accounts, AnalysisOptions.of(SETTINGS)), tuning, events


def test_the_loop_reports_what_pctr_experiment_makes_of_its_events(week, tmp_path):
    results, _, events = week
    lines = defaultdict(list)
    for _, stream, _, line in events:
        lines[stream].append(line)
    for stream, some in lines.items():
        (tmp_path / f"{stream}.jsonl").write_bytes(b"\n".join(some))
    options = ["--since", str(OPENING_MS), "--baseline", "random-pointwise", "--json"]
    logged = json.loads(CliRunner().invoke(main, ["experiment", str(tmp_path), *options]).stdout)
    ours = json.loads(msgspec.json.encode(results))
    assert len(lines["requests"]) == 20_000
    assert list(ours["arms"]) == ["random-pointwise", "pointwise", "combined", "default"]
    assert (logged["arms"], logged["days"], logged["verdicts"]) == (ours["arms"], ours["days"], ours["verdicts"])
    assert (len(ours["days"]), ours["no_arm"], ours["split"]["ok"]) == (6, None, True)


def test_each_user_gets_the_auction_of_their_arm_and_responds_only_to_its_winners(week):
    *_, events = week
    split, sent, at_reserve = ArmSplit(SETTINGS), set(), defaultdict(list)
    for request in (json.loads(line) for _, stream, _, line in events if stream == "requests"):
        sent |= {(request["request_id"], ad["ad_id"]) for ad in request["ads"]}
        if request["timestamp"] >= OPENING_MS:
            assert request["arm"] == split.terms_of(request["user_id"]).arm
            assert [ad["position"] for ad in request["ads"]] == [1, 2]
            assert all(0.01 <= ad["price"] <= ad["bid"] for ad in request["ads"])
            at_reserve[request["arm"]].append(request["ads"][0]["price"] == 0.01)
    callbacks = [json.loads(line) for _, stream, _, line in events if stream != "requests"]
    assert {(each["request_id"], each["ad_id"]) for each in callbacks} <= sent
    assert {arm: round(np.mean(flags), 1) for arm, flags in at_reserve.items()} == dict.fromkeys(SETTINGS.arms, 0) | {
        "random-pointwise": 0.5
    }


def test_the_published_methods_are_tuned_and_the_served_model_learns_without_seeing_the_future(week):
    results, tuning, _ = week
    assert set(tuning.tuned) == {"pointwise", "combined"}
    served, fresher = results.quality["default"].served, results.quality["default"].model
    assert 0.01 < served.nrig < fresher.nrig + 0.01


def test_the_command_runs_configured_arms_and_the_same_seed_gives_the_same_table():
    options = ["--requests", "1000", "--configured-arms", "--set", "models.default.bits=14"]
    options += ["--set", "arms.a.bins=0-99", "--set", "arms.b.bins=100-199", "--set", "arms.b.reserve_price=1000"]
    first, second = (CliRunner().invoke(main, ["simulate-experiment", *options]).stdout for _ in range(2))
    assert first == second
    assert "Relative to a" in first
    assert next(line for line in first.splitlines() if line.startswith("b ")).split()[-3:] == ["n/a", "0.00", "0.000"]


def test_the_command_runs_the_papers_arms_and_says_when_the_first_day_is_too_thin_to_tune_on():
    options = ["--requests", "1000", "--set", "models.default.bits=14", "--json"]
    results = json.loads(CliRunner().invoke(main, ["simulate-experiment", *options]).stdout)
    assert (results["baseline"], results["untuned"]) == ("random-pointwise", ["pointwise", "combined"])
    assert set(results["versus_pointwise"]) == set(results["arms"]) == set(SETTINGS.arms)
