"""Replays a log, so that every learner is scored on the same ads after the same warm-up."""

from contextlib import closing, contextmanager

from pipeline.config.limits import MAX_TIME_MS
from pipeline.config.settings import DEFAULT_MODEL, Model, Settings
from pipeline.config.streams import STREAMS
from pipeline.evaluation.replay import Replay
from pipeline.evaluation.tuning.search import tune
from pipeline.ingest.step import Selection
from pipeline.model.learner import ModelSpec
from pipeline.types.ads import ids_of
from pipeline.types.raw_records import RawRecords
from tools.quality.peer import best_of_grid

_LINES_AT_ONCE = 2000


@contextmanager
def replayed(log):
    with closing(Replay(Settings(), Selection())) as replay:
        for stream, name in enumerate(STREAMS):
            for start in range(0, len(log[name]), _LINES_AT_ONCE):
                texts = RawRecords.of(log[name][start : start + _LINES_AT_ONCE])
                assert not replay.read(texts, stream, MAX_TIME_MS, are_lines=True)
        yield replay.history()


def _quality(history, settings, name):
    return history.quality(history.predict(ModelSpec.of(settings, name)).pctr)


def default(history, **settings):
    return _quality(history, Settings(models={DEFAULT_MODEL: Model(**settings)}), DEFAULT_MODEL)


def without_pairs(history):
    return default(history, pair_weight=0, pseudo_weight=0)


def tuned_pointwise(history):
    settings = tune(history, Settings(models={"pointwise": Model()}), ["pointwise"]).settings
    return _quality(history, settings, "pointwise")


def vowpal_wabbit(log, history):
    ads = [ad for heap, places in history.ads() for ad in zip(*ids_of(heap, places)[1:], strict=True)]
    return best_of_grid(log, ads, history.shown["request_time"], history.labels(), history.quality)
