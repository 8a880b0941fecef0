import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import bootstrap
from sklearn.linear_model import LogisticRegression

from pipeline.evaluation.significance import interval, resampled_nrig, signed_rank_p
from pipeline.evaluation.tuning.platt import fit_platt
from pipeline.model.metrics import measure


def resampled(pctr, clicked, user):
    return resampled_nrig([(pctr, clicked, user)], pctr.mean() / clicked.mean())


def ads(count):
    rng = np.random.default_rng(0)
    pctr = expit(rng.normal(-2, 1, count))
    return pctr, rng.random(count) < pctr, rng.integers(-(2**62), 2**62, count)


def test_the_interval_agrees_with_scipys_bootstrap():
    pctr, clicked, user = ads(3000)
    theirs = bootstrap(
        (pctr, clicked),
        lambda pctr, clicked: measure(pctr, clicked, user).nrig,
        paired=True,
        vectorized=False,
        n_resamples=500,
        method="percentile",
        random_state=0,
    )
    assert interval(resampled(pctr, clicked, user)) == pytest.approx(tuple(theirs.confidence_interval), abs=0.006)


def test_more_copies_of_the_same_users_do_not_narrow_the_interval():
    once = ads(500)
    tenfold = [np.tile(column, 10) for column in once]
    assert interval(resampled(*tenfold)) == pytest.approx(interval(resampled(*once)))


def test_there_is_no_interval_from_one_user_or_one_click():
    pctr, clicked, user = ads(500)
    assert interval(resampled(pctr, clicked, 0 * user)) is None
    assert interval(resampled(pctr, np.arange(500) == 0, user)) is None


def test_five_wins_out_of_five_have_the_textbook_p_value_and_ties_have_none():
    aucs = np.array([0.6, 0.7, 0.8, 0.9, 1, 0.5])
    assert signed_rank_p(aucs, np.full(6, 0.5)) == pytest.approx(2 / 2**5)
    assert signed_rank_p(aucs, aucs) is None


def test_platts_fit_agrees_with_scikit_learn():
    pctr, clicked, _ = ads(20_000)
    scores = 2 * np.log(pctr) - 4
    theirs = LogisticRegression(alpha=1e-9, tol=1e-10).fit(scores[:, None], clicked)
    assert fit_platt(scores, clicked) == pytest.approx((theirs.coef_[0, 0], theirs.intercept_[0]), rel=0.01)


@pytest.mark.parametrize("kept", [{"slope": 0.5}, {"intercept": -1.0}])
def test_platts_fit_keeps_what_is_given_and_fits_the_rest(kept):
    pctr, clicked, _ = ads(5000)
    slope, intercept = fit_platt(2 * logit(pctr) + 2, clicked, **kept)
    assert kept.items() <= {"slope": slope, "intercept": intercept}.items()
    assert (slope, intercept) == pytest.approx((0.5, -1), abs=0.1)


def test_platts_fit_neither_reverses_nor_steepens_the_scores():
    pctr, clicked, _ = ads(5000)
    assert fit_platt(-np.log(pctr), clicked)[0] > 0
    assert fit_platt(np.log(pctr) / 3, clicked)[0] == 1


def test_platts_fit_of_a_constant_score_is_the_click_rate():
    slope, intercept = fit_platt(np.full(1000, -4.0), np.arange(1000) < 100)
    assert expit(-4 * slope + intercept) == pytest.approx(0.1, rel=0.02)
