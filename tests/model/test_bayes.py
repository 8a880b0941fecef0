import math

import numpy as np
import pytest

from pipeline.features import families
from pipeline.features.coordinates import COORDINATE, LASTING, MAX_COORDINATES_PER_AD, USER_FADING
from pipeline.features.expand import Examples
from pipeline.features.field_names import key_of
from pipeline.model import bayes
from pipeline.model.learner import ModelSpec
from pipeline.model.metrics import measure
from pipeline.model.priors import TUNE_EVERY
from pipeline.model.state import ModelState
from pipeline.model.updates import LATE_CLICK, UPDATE
from pipeline.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from pipeline.types.instances import NEGATIVE, POSITIVE, SESSION_PAIR
from tests.features.worlds import coordinates, of_kind, settings_for
from tests.support.driver import EPOCH_MS
from tools.quality.comparison import default, replayed, without_pairs
from tools.quality.events import Log, draw_clicks
from tools.quality.news import news
from tools.quality.tables import table
from tools.quality.worlds import noise, timeline

BIAS = (0, 0, families.BIAS, LASTING, 1.0)
A = (1, 1, families.AD_HISTORY, LASTING, 0.5)
B = (2, 1, families.AD_HISTORY, LASTING, 1.0)
PASSING = (3, 2, families.USER_RECENT, USER_FADING, 1.0)
"""Each is an index, a family, a kind, a fading and a value. The families' first variances are 2, 0.06 and 0.02."""


def sigmoid(log_odds):
    return 1 / (1 + math.exp(-log_odds))


class Worked:
    def __init__(self):
        self.model, self._examples = ModelState.prior(10), Examples.empty()

    def learn(self, kind, ad, skipped=(), at_ms=0, requested_ms=None, weight=1.0):
        self._hold(ad, skipped)
        rows = np.zeros(1, UPDATE)
        rows["kind"], rows["weight"], rows["clock_ms"] = kind, weight, EPOCH_MS + at_ms
        rows["requested_ms"] = EPOCH_MS + (at_ms if requested_ms is None else requested_ms)
        bayes.learn(self.model, self._examples, rows, np.empty(1))
        return self

    def log_odds(self, *ad):
        self._hold(ad, ())
        out = np.empty(1)
        bayes.predict(self.model, self._examples, out)
        return math.log(out[0] / (1 - out[0]))

    def weight(self, coordinate):
        return pytest.approx((self.log_odds(coordinate) - self.log_odds()) / coordinate[-1], rel=1e-4, abs=1e-8)

    def variance(self, coordinate):
        return 1 / self.model.families["prior_precision"][coordinate[1]]

    def _hold(self, ad, skipped):
        both = np.array([*ad, *skipped], COORDINATE)
        self._examples.coordinates[: len(both)] = both
        self._examples.spans[0] = (0, len(ad)), (len(ad), len(both))


def test_a_new_model_answers_the_prior():
    assert Worked().log_odds(BIAS, A, PASSING) == pytest.approx(-4)


@pytest.mark.parametrize("kind", [NEGATIVE, POSITIVE])
def test_an_ad_takes_the_documented_step_for_its_label(kind):
    worked, p = Worked().learn(kind, [BIAS, A]), sigmoid(-4)
    r, h = (kind == POSITIVE) - p, p * (1 - p)
    d = 1 / (1 + h * (2 + 0.06 * 0.5**2))
    bias_n, a_n, centre = d * h, d * h * 0.5**2, d * r / 0.5
    bias, a = d * r * 2, d * r * 0.06 * 0.5 - a_n * centre / (1 / 0.06 + a_n)
    assert (worked.weight(BIAS), worked.weight(A), worked.weight(B)) == (bias, a, 0)
    assert worked.model.weights["precision"][:2] == pytest.approx([bias_n, a_n])


def test_a_late_click_takes_the_documented_step():
    worked, p = Worked().learn(LATE_CLICK, [BIAS]), sigmoid(-4)
    d = 1 / (1 + p * (1 - p) * 2)
    assert worked.weight(BIAS) == d * 2
    assert worked.model.weights["precision"][0] == pytest.approx(d * (1 - p))


@pytest.mark.parametrize("clicks", [10, 100, 1000])
def test_late_clicks_move_a_weight_by_about_the_logarithm_of_their_number(clicks):
    worked = Worked()
    # The overall rate is well known, so centring takes nothing away.
    worked.model.totals["curvature"] = 1e9
    for _ in range(clicks):
        worked.learn(LATE_CLICK, [B])
    assert worked.weight(B).expected == pytest.approx(math.log(1 + clicks * worked.variance(B)), rel=0.1)


def test_a_pair_moves_only_what_its_ads_do_not_share():
    worked = Worked().learn(SESSION_PAIR, [BIAS, A], [BIAS, B], weight=0.1)
    step = 0.1 * 0.5 / (1 + 0.1 * 0.25 * (2 + 0.06 * 0.5**2 + 2 + 0.06))
    assert (worked.weight(BIAS), worked.weight(A), worked.weight(B)) == (0, step * 0.06 * 0.5, -step * 0.06)


def test_a_passing_interest_is_half_gone_after_its_half_life_and_a_lasting_one_is_whole():
    worked = Worked().learn(POSITIVE, [PASSING, B])
    passing, lasting = worked.weight(PASSING).expected, worked.weight(B).expected
    worked.learn(NEGATIVE, [], at_ms=2 * HOUR_MS)
    assert (worked.weight(PASSING).expected, worked.weight(B).expected) == pytest.approx((passing / 2, lasting), 0.01)


def test_a_lasting_weight_forgets_only_when_it_is_well_known():
    worked = Worked().learn(NEGATIVE, [A, B])
    worked.model.weights["precision"][1:3] = 8, 100
    worked.learn(NEGATIVE, [A, B], at_ms=14 * DAY_MS)
    assert worked.model.weights["precision"][1:3] == pytest.approx([8, 50], abs=0.05)


@pytest.mark.parametrize(("requested_ms", "rises"), [(MINUTE_MS, True), (0, False)])
def test_a_variance_rises_only_for_foretelling_a_later_request(requested_ms, rises):
    worked = Worked()
    for at_ms in 0, requested_ms:
        worked.learn(POSITIVE, [B], at_ms=at_ms + 2 * SECOND_MS, requested_ms=at_ms)
    gradient = worked.model.families["gradient"][B[1]]
    assert gradient == pytest.approx(0.056 * rises, abs=0.002)
    for _ in range(TUNE_EVERY - 2):
        worked.learn(POSITIVE, [])
    assert worked.variance(B) == pytest.approx(0.06 * math.exp(0.6 * gradient / math.sqrt(0.996 * 0.02 + gradient**2)))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(lambda: timeline(5, 20_000, click_rate=0.05), id="timeline"),
        pytest.param(lambda: timeline(5, 10_000, click_rate=0.3), id="common-clicks"),
        pytest.param(lambda: news(5, 2000), id="long-lists"),
    ],
)
def history(request):
    with replayed(request.param()) as history:
        yield history


def test_it_is_calibrated(history):
    quality = default(history)
    assert quality.calibration == pytest.approx(1, abs=0.05)
    assert quality.nrig > 0.015


def test_pairs_cost_under_a_hundredth_of_nrig(history):
    paired, unpaired = default(history).nrig, without_pairs(history).nrig
    assert paired != unpaired
    assert paired > 0.99 * unpaired


def test_many_useless_fields_cost_next_to_nothing():
    with replayed(noise(5, 30_000)) as history:
        assert default(history).nrig > -0.004


def test_it_learns_a_table_whose_times_are_whole_hours_nearly_as_well():
    def quality(tick_ms):
        with replayed(table(5, 20_000, span_ms=2 * DAY_MS, tick_ms=tick_ms)) as history:
            return default(history)

    hourly = quality(HOUR_MS)
    assert hourly.nrig > 0.9 * quality(1).nrig > 0.03
    assert hourly.calibration == pytest.approx(1, abs=0.05)


def segments(spell, requests=20_000):
    """Clicks depend on a user's segment, an ad's style, and the two together."""
    rng, log = np.random.default_rng(5), Log()
    segment, style = rng.integers(12, size=requests), rng.integers(6, size=requests)
    log_odds = (
        rng.normal(0, 0.5, 12)[segment] + rng.normal(0, 0.5, 6)[style] + rng.normal(0, 0.7, (12, 6))[segment, style]
    )
    for row, delay_ms in enumerate(draw_clicks(rng, log_odds, 0.1)):
        ad = {"ad_id": f"a{row % 7}", "features": {"style": spell(int(style[row]))}}
        log.show(f"u{row}", row * 10 * SECOND_MS, [ad], [delay_ms], user={"segment": spell(int(segment[row]))})
    return log


@pytest.fixture(scope="module")
def nrig_of_text():
    with replayed(segments("c{}".format)) as history:
        return default(history).nrig


@pytest.mark.parametrize("first_code", [0, 90_210, 20_000_000, 10**15])
def test_integer_codes_learn_as_well_as_text(nrig_of_text, first_code):
    with replayed(segments(lambda code: first_code + code)) as history:
        assert default(history).nrig > 0.97 * nrig_of_text > 0.08


def test_a_bot_that_clicks_everything_barely_changes_what_others_are_told():
    def quality_for_people(bot_requests):
        log = segments("c{}".format)
        for number in range(bot_requests):
            ad = {"ad_id": "a0", "features": {"style": "c0"}}
            log.show("bot", DAY_MS + number * SECOND_MS, [ad], [300], user={"segment": "c0"})
        with replayed(log) as history:
            users, counts = np.unique(history.shown["user"], return_counts=True)
            people = history.scored & np.isin(history.shown["user"], users[counts == 1])
            pctr = history.predict(ModelSpec.of(settings_for(), "default")).pctr
            return measure(pctr[people], history.labels()[people], history.shown["request"][people])

    alone, beside_bot = quality_for_people(0), quality_for_people(5000)
    assert beside_bot.rig > 0.9 * alone.rig
    assert beside_bot.calibration == pytest.approx(alone.calibration, abs=0.05)


def test_a_value_that_the_user_shares_with_the_ad_is_a_feature():
    def matches(follows):
        found = coordinates(settings_for(), {"follows": follows}, features={"brand": "acme"})
        return [(first, second) for _, first, second, *_ in of_kind(found, families.USER_MATCH)]

    assert matches(["zenith", "acme"]) == [(key_of("user.follows"), key_of("ad.features.brand"))]
    assert matches(["zenith", "apex"]) == []


def test_the_largest_ad_fits_its_buffer_and_no_value_is_above_one():
    numbers = list(range(1001, 9001))
    for found in (
        coordinates(settings_for(), {"interests": numbers, "age": 30}, topics=numbers),
        coordinates(settings_for(), {f"f{number}": number for number in numbers}, features={"codes": numbers}),
    ):
        assert len(numbers) < len(found) <= MAX_COORDINATES_PER_AD
        assert all(0 < x <= 1 for *_, x in found)
