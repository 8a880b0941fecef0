from collections import defaultdict
from math import isfinite, log
from statistics import fmean

import numpy as np
import pytest
from msgspec.structs import asdict

from pipeline.model.metrics import Quality, measure


def obvious_quality(pctr, clicked, request):
    def log_loss(predictions):
        return -fmean(log(p if label else 1 - p) for p, label in zip(predictions, clicked, strict=True))

    rate = fmean(clicked)
    entropy = log_loss([rate] * len(pctr))
    scale = rate / fmean(pctr)
    lists = defaultdict(lambda: {True: [], False: []})
    for p, label, key in zip(pctr, clicked, request, strict=True):
        lists[key][label].append(p)
    aucs = [
        fmean((click > skip) + (click == skip) / 2 for click in ads[True] for skip in ads[False])
        for ads in lists.values()
        if ads[True] and ads[False]
    ]
    return {
        "nrig": (entropy - log_loss([p * scale for p in pctr])) / entropy,
        "rig": (entropy - log_loss(pctr)) / entropy,
        "auc": fmean(aucs),
        "log_loss": log_loss(pctr),
        "calibration": 1 / scale,
        "shown": len(pctr),
        "clicks": sum(clicked),
    }


def shown_ads(seed, requests, rows=3000):
    """Few distinct predictions, so that ties are common, and keys from the whole range of int64."""
    rng = np.random.default_rng(seed)
    pctr = rng.choice([0.01, 0.02, 0.05, 0.2, 0.6], rows)
    keys = rng.integers(-(2**63), 2**63 - 1, requests)
    return pctr, rng.random(rows) < 0.7 * pctr, rng.choice(keys, rows)


def test_a_worked_example():
    quality = measure([0.8, 0.4, 0.4, 0.4], [True, False, False, False], [1, 1, 2, 2])
    assert asdict(quality) == pytest.approx(
        {
            "log_loss": 0.438905,  # -(ln 0.8 + 3 ln 0.6) / 4
            "rig": 0.219495,  # against an entropy of 0.562335
            "nrig": 0.295029,  # halved: -(ln 0.4 + 3 ln 0.8) / 4 = 0.396430
            "calibration": 2,
            "auc": 1,
            "shown": 4,
            "clicks": 1,
        },
        abs=1e-5,
    )


def test_auc_weighs_each_request_alike_and_counts_a_tie_as_half():
    won = [(0.3, True, 1), (0.2, False, 1), (0.1, False, 1), (0.1, False, 1)]
    lost = [(0.8, True, 2), (0.9, False, 2)]
    tied = [(0.9, True, 3), (0.9, False, 3)]
    one_label = [(0.5, True, 4), (0.6, True, 4), (0.7, False, 5)]
    assert measure(*zip(*won, *lost, *one_label, strict=True)).auc == 0.5
    assert measure(*zip(*lost, *tied, *one_label, strict=True)).auc == 0.25


@pytest.mark.parametrize("requests", [1, 30, 1000, 10_000])
@pytest.mark.parametrize("seed", range(3))
def test_the_metrics_equal_their_slow_definitions(seed, requests):
    columns = shown_ads(seed, requests)
    assert asdict(measure(*columns)) == pytest.approx(obvious_quality(*(column.tolist() for column in columns)))


def test_the_order_of_rows_does_not_matter():
    columns = shown_ads(seed=0, requests=500)
    backwards = measure(*(column[::-1] for column in columns))
    assert asdict(backwards) == pytest.approx(asdict(measure(*columns)), rel=1e-12)


def test_nrig_forgives_a_wrong_scale_and_rig_does_not():
    pctr, clicked, request = shown_ads(seed=0, requests=500)
    plain, shrunk = measure(pctr, clicked, request), measure(pctr / 10, clicked, request)
    assert shrunk.nrig == pytest.approx(plain.nrig)
    assert shrunk.rig < 0 < plain.rig


@pytest.mark.parametrize(
    ("pctr", "clicked", "defined"),
    [
        pytest.param([0.1, 0.2], [False, False], {"log_loss"}, id="no clicks"),
        pytest.param([0.1, 0.2], [True, True], {"log_loss", "calibration"}, id="only clicks"),
        pytest.param([0.0, 0.0], [True, False], {"log_loss", "calibration", "rig", "auc"}, id="nothing to scale"),
        pytest.param([0.1, np.nan], [True, False], set(), id="not a number"),
        pytest.param([0.0, 1.0], [True, False], {"log_loss", "calibration", "rig", "auc", "nrig"}, id="sure and wrong"),
    ],
)
def test_a_metric_is_finite_or_none(pctr, clicked, defined):
    values = {name: value for name, value in asdict(measure(pctr, clicked, [7, 7])).items() if value is not None}
    assert set(values) == defined | {"shown", "clicks"}
    assert all(isfinite(value) for value in values.values())


def test_a_prediction_scaled_past_one_is_kept_below_it():
    assert -100 < measure([0.9, 0.01, 0.01, 0.01], [False, True, True, True], range(4)).nrig < 0


def test_one_ad_requests_have_no_auc():
    assert measure([0.2, 0.1], [True, False], [1, 2]).auc is None


def test_no_rows_give_no_metrics():
    assert measure([], [], []) == Quality(shown=0, clicks=0)


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="do not line up"):
        measure([0.1, 0.2], [True], [1, 1])
