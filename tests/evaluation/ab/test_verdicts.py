"""The statistics, on many experiments whose truth is known."""

import numpy as np
import pytest

from pipeline.evaluation.ab.ratios import Ratio
from pipeline.evaluation.ab.split import check_split
from pipeline.evaluation.ab.verdicts import RISK, judge

CROWDS = {
    "alike": lambda rng, users: np.full(users, 30),
    "log-normal": lambda rng, users: np.ceil(15 * rng.lognormal(0, 1.2, users)).astype(int),
    "pareto": lambda rng, users: np.ceil(10 * rng.pareto(1.1, users)).astype(int),
}


def arm(rng, crowd, users, number=0, ctr=1.0, price=1.0):
    """Users differ in how much they see, how keen they are and what their clicks are worth."""
    shown = CROWDS[crowd](rng, users)
    clicks = rng.binomial(shown, ctr * rng.beta(1, 40, users))
    revenue = clicks * price * rng.lognormal(0, 0.5, users)
    ids = number * users + np.arange(users)
    return {"CTR": Ratio.of(ids, clicks, shown), "RPMq": Ratio.of(ids, revenue, shown)}


def outcomes(seed, crowd, users, challengers=1, tolerance=0.05, **effects):
    rng = np.random.default_rng(seed)
    baseline, found = arm(rng, crowd, users), []
    for number in range(1, challengers + 1):
        ratios = {name: (ratio, baseline[name]) for name, ratio in arm(rng, crowd, users, number, **effects).items()}
        found.append(judge(ratios, challengers, tolerance).outcome)
    return found


def share(outcome, runs, *arguments, **effects):
    return np.mean([outcome in outcomes(seed, *arguments, **effects) for seed in range(runs)])


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize(("users", "challengers"), [(40, 1), (1000, 1), (300, 5)])
def test_an_a_a_test_finds_a_winner_no_more_often_than_chance(crowd, users, challengers):
    # With no tolerance to meet, any rise is a win: the hardest case.
    assert share("wins", 400, crowd, users, challengers, tolerance=1.0) <= RISK


@pytest.mark.parametrize("crowd", CROWDS)
def test_an_interval_covers_the_truth_95_times_in_100_and_is_not_needlessly_wide(crowd):
    rng = np.random.default_rng(0)
    changes = [arm(rng, crowd, 1000, 1, ctr=1.2)["CTR"].over(arm(rng, crowd, 1000)["CTR"]) for _ in range(600)]
    assert 0.93 <= np.mean([low <= 1.2 <= high for low, high in (change.bounds() for change in changes)]) <= 0.995


@pytest.mark.parametrize(
    ("effects", "outcome"),
    [
        ({"ctr": 1.2}, "wins"),
        ({"ctr": 1.2, "price": 1 / 1.2}, "wins"),
        ({"price": 1.2}, "wins"),
        ({"ctr": 1.2, "price": 0.7}, "trade-off"),
        ({"price": 0.85}, "loses"),
    ],
)
def test_a_real_difference_is_found(effects, outcome):
    assert share(outcome, 20, "alike", 30_000, **effects) >= 0.8


def test_a_real_gain_is_found_among_heavy_tailed_users():
    assert share("wins", 20, "log-normal", 20_000, ctr=1.2) >= 0.8


def test_an_arm_that_buys_clicks_with_revenue_does_not_win_because_the_sample_is_too_small_to_show_it():
    assert share("wins", 300, "alike", 500, ctr=1.5, price=0.94 / 1.5) <= RISK + 0.01


def test_a_few_users_give_no_verdict_however_different_they_look():
    assert outcomes(0, "alike", 9, ctr=5) == ["too few"]


@pytest.mark.parametrize("effects", [{"ctr": 0}, {"price": 0}])
def test_an_arm_that_gets_nothing_loses_unless_it_is_small(effects):
    assert outcomes(0, "alike", 200, **effects) == ["loses"]
    assert outcomes(0, "alike", 5, **effects) == ["too few"]


def test_a_user_in_both_arms_is_compared_with_themselves():
    rng = np.random.default_rng(0)
    users, shown, keenness = np.arange(500), np.full(500, 2000), rng.beta(1, 40, 500)
    first, second = (Ratio.of(users, rng.binomial(shown, keenness), shown) for _ in range(2))
    assert second.over(first).error < second._replace(users=users + 500).over(first).error / 4


@pytest.mark.parametrize("shares", [(1, 1), (1, 199), (1, 1, 1, 5)])
def test_the_split_check_raises_a_false_alarm_about_once_in_a_thousand_at_most(shares):
    planned = dict(zip("abcd", shares, strict=False))
    draws = np.random.default_rng(0).multinomial(200, np.array(shares) / sum(shares), 2000)
    checks = [check_split(dict(zip(planned, map(np.arange, counts), strict=True)), planned) for counts in draws]
    assert sum(not check.ok for check in checks) <= 5


def test_the_split_check_notices_lost_users_and_an_arm_with_none():
    assert check_split({"a": np.arange(10_000), "b": np.arange(9400)}, {"a": 1, "b": 1}).ok is False
    assert check_split({"a": np.arange(30)}, {"a": 1, "b": 1}).ok is False
    assert check_split({"a": np.arange(30), "b": np.arange(9400)}, {}).ok is None
