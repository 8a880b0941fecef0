"""One small, real example of each record that pctr writes, made by the code that writes it."""

import numpy as np

from pipeline.config.settings import Model, Settings
from pipeline.evaluation.replay import Replay
from pipeline.ingest.step import Selection
from pipeline.join.by_user import EventBatch, by_user
from pipeline.join.progress import SOURCE, ProgressTracker
from pipeline.model.learner import ModelSpec
from pipeline.times import FOREVER, HOUR_MS, MINUTE_MS
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel
from pipeline.types.events import ENGAGEMENTS, IMPRESSIONS, REQUESTS, Events
from pipeline.types.instances import InstanceBatch, Instances, Watermark
from pipeline.types.raw_records import RawRecords
from tests.ingest.parsing import NOW_MS, callback, events_of, request

SETTINGS = Settings(models={"default": Model(bits=10)})
STORY = [
    (REQUESTS, request(user={"interests": ["tea"], "age": 3}, ads=[{"ad_id": "a1", "topics": "tea"}, {"ad_id": "a2"}])),
    (REQUESTS, request(request_id="r2", timestamp=NOW_MS + 1000)),
    (IMPRESSIONS, callback(timestamp=NOW_MS + 2000)),
    (IMPRESSIONS, callback(ad_id="a2", timestamp=NOW_MS + 2000)),
    (IMPRESSIONS, callback(request_id="r2", timestamp=NOW_MS + 3000)),
    (ENGAGEMENTS, callback(timestamp=NOW_MS + 9000)),
]
"""It gives every kind of instance."""


def delivery():
    """It also says that all input has ended, so that a join holds nothing back."""
    sources = [
        ProgressTracker(stream, 0, 9, *[NOW_MS + HOUR_MS] * 3, read_ms=NOW_MS).as_row(NOW_MS + HOUR_MS)
        for stream in range(3)
    ]
    ((_, events),) = by_user(Events.of([events_of(record, stream) for stream, record in STORY]), 1)
    return EventBatch(np.ones(3, np.int64), np.array(sources, SOURCE), events)


def instance_batch():
    replay = Replay(SETTINGS, Selection())
    for stream, record in STORY:
        replay.read(RawRecords.of([record]), stream, FOREVER, are_lines=False)
    instances = Instances.of(list(replay.run(lambda _: None)))
    replay.close()
    return InstanceBatch(Watermark(NOW_MS + HOUR_MS, 2), instances)


def prior():
    return LoadedModel(ModelSpec.of(SETTINGS, "default"))


def told(times):
    """The story's instances, again each minute. Each time, the last one's ads are learned and its own wait."""
    rows, heap = instance_batch().instances
    for number in range(times):
        later = rows.copy()
        later["key"] += number
        for name in "learn_ms", "time", "request_time", "skipped_request_time":
            later[name] += number * MINUTE_MS
        yield Instances(later, heap)


def versions(count=2, settings=SETTINGS):
    """A snapshot, and deltas on it. Each has weights, and rows in the queue."""
    trainer, published = Trainer(settings, "default", LoadedModel(ModelSpec.of(settings, "default"))), []
    first, *rest = told(count + 1)
    trainer.step(first)
    for instances in rest:
        trainer.step(instances)
        published.append(trainer.publish(None if published else 0))
    return published
