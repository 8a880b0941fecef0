"""What is served, from a trainer that publishes often."""

from functools import cache
from random import Random

import numpy as np
import pytest

from pipeline.cli.output.comparison import describe_comparison
from pipeline.config.settings import Model, Settings
from pipeline.evaluation.comparison import compare
from pipeline.model.learner import Learner, ModelSpec
from pipeline.model.outage import Unlearned
from pipeline.times import SECOND_MS
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Version
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS
from pipeline.types.instances import NEGATIVE, Instances
from tests.support.driver import EPOCH_MS, history_of


def usual(ad):
    return 0.02 + 0.04 * (ad % 5)


def silent(_):
    return 0


def halved(ad):
    return usual(ad) / 2


def with_a_hit(ad):
    return 0.9 if ad < 4 else usual(ad)


def events(*phases):
    """Ten requests a second, of one ad each. A phase is how many, and each ad's chance of a click."""
    random, log = Random(0), []
    for number, chance in enumerate(chance for count, chance in phases for _ in range(count)):
        ids, ad = {"request_id": f"r{number}", "user_id": f"u{random.randrange(2000)}"}, random.randrange(20)
        at_ms = EPOCH_MS + number * SECOND_MS // 10
        log.append((REQUESTS, ids | {"timestamp": at_ms, "ads": [{"ad_id": f"a{ad}"}]}))
        log.append((IMPRESSIONS, ids | {"ad_id": f"a{ad}", "timestamp": at_ms + 50}))
        if random.random() < chance(ad):
            log.append((ENGAGEMENTS, ids | {"ad_id": f"a{ad}", "timestamp": at_ms + random.randrange(5 * SECOND_MS)}))
    return log


@cache
def traffic(*phases):
    with history_of(Settings(), events(*phases)) as history:
        return Instances.of(list(history.batches())).in_learning_order()


OUTAGE = (4000, usual), (10_000, silent), (6000, usual)


class Releases:
    def __init__(self, **model):
        self.manifests, self.served = [], []
        """The mean prediction of the last good version, after each version."""
        self._records = []
        self.restart(**model)

    def restart(self, **model):
        self.settings = Settings(models={"default": Model(bits=14, **model)})
        self.loaded = LoadedModel(self.manifests[-1].spec if self.manifests else ModelSpec.of(self.settings, "default"))
        for version in map(Version.unpack, self._records):
            self.loaded.apply(version, self.loaded.verify(version))
        self._trainer = Trainer(self.settings, "default", self.loaded)

    def learn(self, instances, start=0, end=10**9, every=50):
        """The requests from `start` to `end`, with a version after every so many."""
        rows, heap = instances
        sample = rows["place"][rows["kind"] == NEGATIVE][:200].astype(np.int64)
        numbers = (rows["learn_ms"] - EPOCH_MS) * 10 // SECOND_MS
        for first in range(start, min(end, numbers[-1] + 1), every):
            self._trainer.step(Instances(rows[slice(*np.searchsorted(numbers, [first, first + every]))], heap))
            version = self._trainer.publish(0 if self._trainer.snapshot_is_due else None)
            self._records = [*([] if version.is_snapshot else self._records), version.pack()]
            self.manifests.append(version.manifest)
            if not (version.manifest.held and self.served):
                level = Learner(version.manifest.spec, self.loaded.model).predict(heap, sample).mean()
            else:
                level = self.served[-1]
            self.served.append(level)
        return self

    @property
    def held(self):
        return [manifest.held for manifest in self.manifests if manifest.held]

    @property
    def last(self):
        return self.manifests[-1]


@pytest.mark.parametrize(("method", "dated_within_s"), [("default", 10), ("pointwise", 30)])
def test_what_is_served_stays_up_through_an_outage_and_is_new_again_after_it(method, dated_within_s):
    """The default learns none of it, so it needs no hold. Another method's outage dates from when it was noticed."""
    releases = Releases(method=method).learn(traffic(*OUTAGE), end=4000)
    before = releases.served[-1]
    releases.learn(traffic(*OUTAGE), 4000, 14_000)
    assert not releases.held if method == "default" else releases.last.held.startswith("Clicks have stopped")
    since_s = (releases.last.guard_state["outage_since_ms"] - EPOCH_MS) / SECOND_MS
    assert since_s == pytest.approx(400, abs=dated_within_s)
    assert releases.served[-1] > 0.8 * before
    releases.learn(traffic(*OUTAGE), 14_000)
    assert min(releases.served[80:]) > 0.6 * before
    assert (releases.last.held, releases.last.guard_state.get("outage_since_ms")) == (None, None)


@pytest.mark.parametrize(("method", "least", "most"), [("default", 0.06, 0.12), ("pointwise", 0, 0.02)])
def test_with_the_gates_off_nothing_is_held_and_only_the_default_keeps_its_rate(method, least, most):
    releases = Releases(method=method, gates=False).learn(traffic(*OUTAGE), end=14_000, every=1000)
    assert not releases.held
    assert least < releases.served[-1] < most


@pytest.mark.parametrize("method", ["default", "pointwise"])
def test_restarts_in_an_outage_keep_it_going_and_give_the_weights_of_a_replay(method):
    releases = Releases(method=method)
    for start in range(0, 21_000, 3000):
        releases.learn(traffic(*OUTAGE), start, start + 3000, every=500).restart(method=method)
    during = releases.manifests[9:28]
    assert len({manifest.guard_state["outage_since_ms"] for manifest in during}) == 1
    assert {bool(manifest.held) for manifest in during} == {method == "pointwise"}
    replay = Learner(ModelSpec.of(releases.settings, "default"))
    replay.learn(traffic(*OUTAGE))
    assert releases.last.checksum == replay.model.checksum()
    if method == "default":
        assert 9500 < releases.last.guard_state["unlearned"] == Unlearned.of(replay.model, True).impressions < 10_200


def test_a_replay_says_what_each_model_left_unlearned():
    settings = Settings(models={name: Model(bits=14) for name in ("default", "pointwise")})
    with history_of(settings, events((2000, usual), (3000, silent))) as history:
        comparison = compare(history, settings, list(settings.models))
    default, pointwise = (row.summary()["unlearned"] for row in comparison.rows)
    assert (default["outages"], pointwise) == (1, {"outages": 0, "impressions": 0})
    assert 2600 < default["impressions"] < 3000
    assert f"so {default['impressions']:,} impressions were not learned" in describe_comparison(comparison)


def test_a_backfill_that_ends_in_an_outage_is_served_if_nothing_better_was():
    releases = Releases().learn(traffic(*OUTAGE), end=14_000, every=14_000)
    assert releases.last.held is None
    assert releases.served[-1] > 0.06


@pytest.mark.parametrize(
    "phases", [((60, usual),), ((4000, usual), (4000, halved)), ((4000, usual), (2000, with_a_hit), (2000, usual))]
)
@pytest.mark.parametrize("every", [50, 3000])
def test_honest_learning_is_not_held(phases, every):
    assert not Releases().learn(traffic(*phases), every=every).held


def test_a_miscalibrated_version_is_held_until_the_setting_is_mended():
    instances = traffic((12_000, usual))
    releases = Releases(method="pointwise", learning_rate=0.02).learn(instances, end=4000)
    releases.restart(method="pointwise", learning_rate=0.02, platt_intercept=2)
    assert releases.learn(instances, 4000, 6000).last.held.startswith("It is miscalibrated: it predicts")
    releases.restart(method="pointwise", learning_rate=0.02)
    assert releases.learn(instances, 6000).last.held is None


def test_a_version_that_ranks_backwards_is_held():
    releases = Releases(method="pointwise", learning_rate=0.05, platt_slope=-1, platt_intercept=-4.5)
    assert releases.learn(traffic((12_000, usual)), every=500).last.held.startswith("It predicts worse than a constant")


@pytest.mark.parametrize(("table", "column"), [("weights", "weight"), ("families", "gradient"), ("totals", "centre")])
def test_weights_that_are_not_finite_are_held_even_with_the_gates_off_and_then_relearned(table, column):
    instances = traffic((16_000, usual))
    releases = Releases(gates=False).learn(instances, end=2000, every=500)
    numbers = getattr(releases.loaded.model, table)[column]
    numbers[np.abs(numbers).argmax()] = np.nan
    assert "not finite" in releases.learn(instances, 2000, 2500, every=500).last.held
    releases.restart(gates=False)
    assert "not finite" in releases.learn(instances, 2500, 3000, every=500).last.held
    assert releases.learn(instances, 3000, every=500).last.held is None
    assert releases.served[-1] == pytest.approx(0.1, abs=0.025)
