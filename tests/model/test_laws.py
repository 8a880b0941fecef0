"""What every method must obey."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import wilcoxon
from sklearn.metrics import log_loss, roc_auc_score

from pipeline.config.settings import METHOD_NAMES
from pipeline.evaluation.comparison import compare
from pipeline.evaluation.tuning.search import tune
from pipeline.model.learner import Learner, ModelSpec
from pipeline.times import HOUR_MS
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Version
from pipeline.types.instances import SERVED, Instances
from tests.model.worlds import EVERY_METHOD, before, feed
from tests.support.driver import EPOCH_MS, history_of

pytestmark = pytest.mark.parametrize("name", METHOD_NAMES)

WARMUP_MS = 6 * HOUR_MS
LOG = feed(1500)


@pytest.fixture(scope="module")
def history():
    with history_of(EVERY_METHOD, LOG, WARMUP_MS) as history:
        yield history


@pytest.fixture(scope="module")
def noise():
    with history_of(EVERY_METHOD, feed(6000, chance=lambda _: 0.05), 2 * WARMUP_MS) as history:
        yield history


@pytest.fixture(scope="module")
def settings(history):
    return tune(history, EVERY_METHOD, METHOD_NAMES).settings


def pieces(history, count):
    whole = Instances.of(list(history.batches())).in_learning_order()
    times = whole.rows["time"]
    edges = [0, *np.searchsorted(times, np.sort(np.random.default_rng(0).choice(times, count - 1))), len(times)]
    return [whole.take(np.arange(start, end)) for start, end in pairwise(edges)]


def load(records):
    versions = list(map(Version.unpack, records))
    loaded = LoadedModel(versions[0].manifest.spec)
    for version in versions:
        loaded.apply(version, loaded.verify(version))
    return loaded


def test_it_learns_what_there_is_to_learn(history, settings, name):
    quality = history.quality(history.predict(ModelSpec.of(settings, name)).pctr)
    assert quality.nrig > 0.02
    assert quality.auc > 0.6


def test_it_finds_nothing_in_noise(noise, name):
    quality = noise.quality(noise.predict(ModelSpec.of(tune(noise, EVERY_METHOD, [name]).settings, name)).pctr)
    assert -0.02 < quality.nrig < 0.002
    assert quality.auc == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("cut_ms", [WARMUP_MS, WARMUP_MS + 62_000, 17 * HOUR_MS + 2500])
def test_cutting_the_log_after_the_warm_up_changes_no_earlier_prediction(history, settings, name, cut_ms):
    with history_of(EVERY_METHOD, before(LOG, EPOCH_MS + cut_ms), WARMUP_MS) as cut:
        earlier = cut.predict(ModelSpec.of(tune(cut, EVERY_METHOD, [name]).settings, name)).pctr
    assert len(earlier) > 1000
    np.testing.assert_array_equal(earlier, history.predict(ModelSpec.of(settings, name)).pctr[: len(earlier)])


def test_batching_changes_nothing(history, settings, name):
    def learned(batches):
        learner = Learner(ModelSpec.of(settings, name))
        return np.concatenate([learner.learn(batch)[1] for batch in batches]), learner.model.checksum()

    np.testing.assert_equal(learned(pieces(history, 60)), learned(pieces(history, 1)))


def test_batching_changes_nothing_when_instances_of_one_time_are_late_by_different_turns(history, settings, name):
    rows, heap = pieces(history, 1)[0].take(np.arange(3000))
    rows["turn"] = np.arange(len(rows)) // 20
    for column in "learn_ms", "time", "request_time", "skipped_request_time":
        rows[column] -= rows[column] % HOUR_MS
    rows["request_time"] = rows["time"]
    at_once, by_turn = (Learner(ModelSpec.of(settings, name)) for _ in range(2))
    at_once.learn(Instances(rows, heap))
    for start in range(0, len(rows), 20):
        by_turn.learn(Instances(rows[start : start + 20], heap))
    assert by_turn.model.checksum() == at_once.model.checksum()


def test_a_restart_from_published_versions_continues_exactly(history, settings, name):
    trainer, published = Trainer(settings, name, LoadedModel(ModelSpec.of(settings, name))), []
    for number, batch in enumerate(pieces(history, 9)):
        if number % 3 == 2:
            trainer = Trainer(settings, name, load(published))
        trainer.step(batch)
        version = trainer.publish(0 if trainer.snapshot_is_due else None)
        published = [*([] if version.is_snapshot else published), version.pack()]
    assert version.manifest.checksum == history.predict(ModelSpec.of(settings, name)).checksum
    assert version.manifest.metrics.clicks > 0


def test_a_published_version_scores_as_the_replay_predicted(history, settings, name):
    (whole,) = pieces(history, 1)
    row = np.flatnonzero(whole.rows["kind"] == SERVED)[3000]
    trainer = Trainer(settings, name, LoadedModel(ModelSpec.of(settings, name)))
    # The request teaches nothing, but it tells the time, by which earlier ads have waited long enough.
    trainer.step(whole.take(np.arange(row + 1)))
    score = load([trainer.publish(0).pack()]).learner.predict(whole.heap, whole.rows["place"][[row]].astype(np.int64))
    progressive = history.predict(ModelSpec.of(settings, name)).pctr[history.shown["key"] == whole.rows["key"][row]]
    assert score.tolist() == progressive.tolist()


cached_auc = cache(lambda labels, ranks: roc_auc_score(list(labels), list(ranks)))


def auc_of(clicked, pctr):
    """scikit-learn is slow on small inputs. An AUC depends only on the ranks, of which short lists have few."""
    return cached_auc(tuple(clicked.tolist()), tuple(np.unique(pctr, return_inverse=True)[1].tolist()))


def test_its_metrics_and_its_test_agree_with_scikit_learn_and_scipy(history, settings, name):
    other = "pointwise" if name == "default" else "default"
    comparison = compare(history, settings, [other, name])
    rows = {row.name: row for row in comparison.rows}
    clicked, request = history.labels()[history.scored], history.shown["request"][history.scored]
    pctr, quality = rows[name].pctr[history.scored], rows[name].quality
    entropy = log_loss(clicked, np.full(len(clicked), clicked.mean()))
    assert quality.log_loss == pytest.approx(log_loss(clicked, pctr))
    assert quality.rig == pytest.approx(1 - log_loss(clicked, pctr) / entropy)
    assert quality.nrig == pytest.approx(1 - log_loss(clicked, pctr * clicked.mean() / pctr.mean()) / entropy)

    mixed = [ads for key in np.unique(request) if 0 < clicked[ads := request == key].mean() < 1]
    aucs = {
        row.name: np.array([auc_of(clicked[ads], row.pctr[history.scored][ads]) for ads in mixed])
        for row in rows.values()
    }
    (contrast,) = [contrast for row in rows.values() for contrast in row.versus.values()]
    assert quality.auc == pytest.approx(aucs[name].mean())
    assert contrast.auc_p_value == pytest.approx(wilcoxon(aucs[name], aucs[other], method="approx").pvalue, rel=0.01)
