"""Each published update, worked by hand on ads of two or three features."""

import math

import msgspec
import numpy as np
import pytest

from pipeline.config.settings import Model, Settings
from pipeline.features.coordinates import LASTING, USER_FADING
from pipeline.features.expand import Examples
from pipeline.model import state
from pipeline.model.learner import ModelSpec
from pipeline.model.methods import METHODS, Hyperparameters
from pipeline.times import HOUR_MS, Duration
from pipeline.types.instances import INSTANCE, NEGATIVE, POSITIVE, PSEUDO_PAIR, SERVED, SESSION_PAIR
from tests.model.worlds import feed
from tests.support.driver import history_of

A, B = {0: 1.0, 1: 0.5}, {0: 1.0, 2: 1.0}
"""Each maps the indices of weights to values. The two share weight 0."""
EACH_WEIGHT = [{0: 1.0}, {1: 1.0}, {2: 1.0}]


def sigmoid(score):
    return 1 / (1 + math.exp(-score))


class Worked:
    def __init__(self, method, **settings):
        model = Model(method=method, **{"learning_rate": 0.1, "l2": 0.0} | settings)
        self.learning, self.model = Hyperparameters.of(Settings(models={"m": model}), "m"), state.ModelState.prior(10)

    def learn(self, kind, ad, skipped=None, fading=LASTING, gap_ms=0, formed_by_click=True):
        examples, rows, count = Examples.empty(), np.zeros(1, INSTANCE), 0
        rows["kind"], rows["formed_by_click"], rows["time"], rows["request_time"] = (
            kind,
            formed_by_click,
            gap_ms,
            gap_ms,
        )
        for side, features in enumerate([ad, skipped or {}]):
            examples.spans[0, side] = count, count + len(features)
            for index, x in features.items():
                coordinate, count = examples.coordinates[count], count + 1
                coordinate["index"], coordinate["fading"], coordinate["x"] = index, fading, x
        self.answer = np.full(1, np.nan)
        method = METHODS[self.learning.method]
        method.learn(self.model, examples, self.learning.narrowed(rows), self.learning, self.answer, {})
        return self

    def predict(self, ad):
        return self.learn(SERVED, ad).answer[0]

    def weights(self):
        return pytest.approx([4 + math.log(p / (1 - p)) for p in map(self.predict, EACH_WEIGHT)], abs=1e-6)


@pytest.mark.parametrize("method", ["pointwise", "combined", "pseudo"])
def test_an_impression_and_then_its_click_each_take_a_plain_step(method):
    worked = Worked(method).learn(NEGATIVE, A)
    assert worked.weights() == [-0.00179862, -0.00089931, 0]
    # The score is now -4.00224828, so p is 0.01794654 and the step is 0.1 (1 - p).
    assert worked.learn(POSITIVE, A).weights() == [0.09640673, 0.04820336, 0]


def test_pairwise_steps_along_the_difference():
    worked = Worked("pairwise").learn(SESSION_PAIR, A, B)
    assert worked.weights() == [0, 0.025, -0.05]
    # A now leads by 0.0625, so the step is 0.1 (1 - sigmoid(0.0625)) = 0.04843801.
    assert worked.learn(SESSION_PAIR, A, B).weights() == [0, 0.04921900, -0.09843801]


@pytest.mark.parametrize("method", ["combined", "pseudo"])
def test_a_session_pair_counts_for_w_p(method):
    assert Worked(method, pair_weight=20).learn(SESSION_PAIR, A, B).weights() == [0, 0.5, -1]


@pytest.mark.parametrize(("gap_h", "weight"), [(0, 1), (1, 1), (2, math.log(2)), (4, 0)])
def test_a_pseudo_pair_counts_for_its_own_weight_and_not_w_p(gap_h, weight):
    worked = Worked("pseudo", pair_weight=20, pseudo_window=Duration.parse("4h"))
    assert worked.learn(PSEUDO_PAIR, A, B, gap_ms=gap_h * HOUR_MS).weights() == [0, 0.025 * weight, -0.05 * weight]


@pytest.mark.parametrize(
    ("method", "kind"),
    [
        ("pointwise", SESSION_PAIR),
        ("pointwise", PSEUDO_PAIR),
        ("pairwise", NEGATIVE),
        ("pairwise", POSITIVE),
        ("pairwise", PSEUDO_PAIR),
        ("combined", PSEUDO_PAIR),
    ],
)
def test_a_method_learns_from_no_other_kind_of_instance(method, kind):
    worked = Worked(method, pair_weight=1, pseudo_weight=1)
    assert worked.learn(kind, A, B if kind >= SESSION_PAIR else None).weights() == [0, 0, 0]


def test_a_pair_that_an_impression_formed_is_learned_only_on_request():
    assert Worked("combined").learn(SESSION_PAIR, A, B, formed_by_click=False).weights() == [0, 0, 0]
    both = Worked("combined", pairing="both")
    assert both.learn(SESSION_PAIR, A, B, formed_by_click=False).weights() == [0, 0.025, -0.05]


def test_fading_copies_are_left_alone():
    assert Worked("pointwise").learn(POSITIVE, A, fading=USER_FADING).weights() == [0, 0, 0]


def test_l2_shrinks_every_weight_at_every_update():
    worked, weights = Worked("pointwise", l2=0.5), np.zeros(3)
    for kind, ad in (POSITIVE, A), (NEGATIVE, B), (POSITIVE, B), (NEGATIVE, B), (POSITIVE, A), (NEGATIVE, B):
        x = np.array([ad.get(index, 0) for index in range(3)])
        weights = (1 - 0.1 * 0.5) * weights + 0.1 * ((kind == POSITIVE) - sigmoid(-4 + weights @ x)) * x
        assert worked.learn(kind, ad).weights() == weights.tolist()


def test_platts_sigmoid_turns_the_score_into_the_prediction():
    worked = Worked("pairwise", platt_slope=2, platt_intercept=5).learn(SESSION_PAIR, A, B)
    assert worked.predict(B) == pytest.approx(sigmoid(2 * (-4 - 0.05) + 5))


@pytest.mark.parametrize("l2", [0, 1])
def test_the_wildest_settings_still_give_probabilities(l2):
    wild = Model(bits=10, learning_rate=10, l2=l2, pair_weight=1000, pseudo_weight=1000, platt_slope=1000)
    settings = Settings(models={"pseudo": wild})
    with history_of(settings, feed(300)) as history:
        pctr = history.predict(ModelSpec.of(settings, "pseudo")).pctr
    assert ((pctr > 0) & (pctr < 1)).all()


@pytest.mark.parametrize("key", ["learning_rate", "l2", "platt_slope", "platt_intercept", "pair_weight"])
@pytest.mark.parametrize("value", [-1e4, 1e300])
def test_a_version_with_a_setting_out_of_range_is_refused(key, value):
    damaged = msgspec.json.encode(msgspec.structs.replace(Worked("pseudo").learning, **{key: value}))
    with pytest.raises(msgspec.ValidationError, match=key):
        msgspec.json.decode(damaged, type=Hyperparameters)
