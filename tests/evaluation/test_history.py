import json

import numpy as np
import pytest

from pipeline.config.settings import Model, Settings
from pipeline.evaluation import replay, shards, sorting
from pipeline.evaluation.comparison import compare
from pipeline.model.learner import ModelSpec
from pipeline.storage import spill
from pipeline.types.ads import ids_of
from pipeline.types.events import ENGAGEMENTS
from tests.model.worlds import EVERY_METHOD, before, feed
from tests.support.driver import EPOCH_MS, history_of

LOG = feed(400)
SPECS = [ModelSpec.of(EVERY_METHOD, name) for name in EVERY_METHOD.models]


@pytest.fixture
def in_many_batches(monkeypatch):
    monkeypatch.setattr(replay, "STEP_ROWS", 200)
    monkeypatch.setattr(sorting, "_PAGE_BYTES", 4096)
    monkeypatch.setattr(spill, "_IN_MEMORY_BYTES", 1)
    monkeypatch.setattr(shards, "_ROWS_PER_SHARD", 400)
    monkeypatch.setattr(shards, "_BUFFER_BYTES", 3000)


def plain(predictions):
    return [(predicted.pctr, *predicted[1:]) for predicted in predictions]


def ids_in(history):
    return [ids for heap, places in history.ads() for ids in zip(*ids_of(heap, places), strict=True)]


def test_models_side_by_side_from_disk_predict_as_each_does_alone(request):
    with history_of(EVERY_METHOD, LOG) as history:
        alone = [history.predict(spec) for spec in SPECS]
    request.getfixturevalue("in_many_batches")
    with history_of(EVERY_METHOD, LOG) as history:
        assert len(list(history.batches())) > 10
        np.testing.assert_equal(plain(history.predict_all(SPECS)), plain(alone))


@pytest.mark.usefixtures("in_many_batches")
def test_the_warm_up_is_the_log_as_it_stood_then():
    a_click_ms = [event["timestamp"] for stream, event in LOG if stream == ENGAGEMENTS][80]
    with (
        history_of(EVERY_METHOD, LOG, a_click_ms - EPOCH_MS) as whole,
        history_of(EVERY_METHOD, before(LOG, a_click_ms)) as cut,
    ):
        warmup = whole.warmup()
        assert ids_in(warmup) == ids_in(cut)
        assert warmup.labels().tolist() == cut.labels().tolist() != whole.labels()[: len(cut.shown)].tolist()
        np.testing.assert_equal(plain(warmup.predict_all(SPECS)), plain(cut.predict_all(SPECS)))


@pytest.mark.usefixtures("in_many_batches")
def test_ads_users_and_each_targets_labels_line_up():
    log = [(stream, event | {"kind": "dismiss"} if event.get("ad_id") == "a4" else event) for stream, event in LOG]
    settings = Settings(models={"default": Model(bits=12), "dislike": Model(bits=12, targets=("dismiss",))})
    engaged = {(each["user_id"], each["request_id"], each["ad_id"]) for stream, each in log if stream == ENGAGEMENTS}
    with history_of(settings, log) as history:
        ids, dislike = ids_in(history), ModelSpec.of(settings, "dislike")
        assert history.labels().tolist() == [ad in engaged and ad[2] != "a4" for ad in ids]
        assert history.labels(dislike.learning.target).tolist() == [ad in engaged and ad[2] == "a4" for ad in ids]
        assert history.quality(history.predict(dislike).pctr, dislike.learning.target).auc > 0.8
    users = [user for user, _, _ in ids]
    assert (
        len(set(zip(users, history.shown["user"], strict=True))) == len(set(users)) == len(set(history.shown["user"]))
    )


def test_a_trial_predicts_the_same_without_reading_the_whole_model(monkeypatch):
    with history_of(EVERY_METHOD, LOG) as history:
        usual = history.predict_all(SPECS)
        monkeypatch.delattr("pipeline.model.tables.State.digests")
        trials = history.predict_all(SPECS, with_checksums=False)
    np.testing.assert_equal(plain(trials), plain(predicted._replace(checksum=None) for predicted in usual))


def test_a_comparison_by_shards_holds_no_whole_column_and_gives_the_same_figures(request, monkeypatch):
    def figures():
        with history_of(EVERY_METHOD, LOG) as history:
            rows = compare(history, EVERY_METHOD, ["default", "pointwise"]).rows
            summaries = json.dumps([row.summary() for row in rows])
            return history._shown.count, json.loads(summaries, parse_float=lambda text: round(float(text), 9))

    one, whole = figures()
    request.getfixturevalue("in_many_batches")
    monkeypatch.delattr("pipeline.evaluation.history.PerAd.whole")
    many, sharded = figures()
    assert (one, sharded) == (1, whole)
    assert many > 3
    assert whole[0]["versus"]["pointwise"]["auc_requests"]
