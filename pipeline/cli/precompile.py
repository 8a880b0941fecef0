"""Takes a few events through the step of every role, and through a replay, so that their kernels get compiled."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import orjson

from pipeline.config.settings import DEFAULT_MODEL, METHOD_NAMES, Model, Settings
from pipeline.config.targets import all_kinds
from pipeline.evaluation.ab.logged import Audit
from pipeline.evaluation.replay import Replay
from pipeline.ingest.step import Ingest, Selection
from pipeline.join.by_user import EventBatch, by_user
from pipeline.join.progress import SOURCE
from pipeline.model.learner import ModelSpec
from pipeline.monitor.facts import Facts
from pipeline.monitor.step import Monitor, MonitorProgress
from pipeline.runtime import record_batches
from pipeline.scoring.scores import score_stream
from pipeline.times import FOREVER
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel, Version
from pipeline.types.events import REQUESTS
from pipeline.types.instances import START, InstanceBatch
from pipeline.types.raw_records import RawRecords

_SETTINGS = Settings(models={name: Model(bits=10) for name in METHOD_NAMES})


def precompile() -> None:
    record_batches.precompile()
    _ingest()
    with closing(Replay(_SETTINGS, Selection())) as replay:
        history = _filled(replay).history(0)
        models = {name: LoadedModel(ModelSpec.of(_SETTINGS, name)) for name in _SETTINGS.models}
        monitor = Monitor(_SETTINGS, MonitorProgress())
        for name, loaded in models.items():
            history.predict(loaded.learner.spec)
            trainer = Trainer(_SETTINGS, name, loaded.copy())
            for instances in history.batches():
                trainer.step(instances)
            loaded.advance(Version.unpack(trainer.publish(0).pack()))
        for scored in score_stream(models, _events(REQUESTS), np.full(2, FOREVER), Selection(), 1):
            monitor.observe_scores(Facts.unpack(scored.facts[0].pack()))
        for instances in history.batches():
            monitor.observe_instances(InstanceBatch.unpack(InstanceBatch(START, instances).pack()))
        monitor.step()
    with closing(Audit(_SETTINGS, Selection())) as audit:
        _filled(audit)
        audit.accounts(ModelSpec.of(_SETTINGS, DEFAULT_MODEL))


def _ingest() -> None:
    for events, *_ in Ingest(all_kinds(_SETTINGS), Selection(), Counter()).step(_events(REQUESTS), REQUESTS, FOREVER):
        for _partition, share in by_user(events, 1):
            EventBatch.unpack(EventBatch(np.ones(3, np.int64), np.empty(0, SOURCE), share).pack())


def _filled(replay: Replay) -> Replay:
    for stream in range(3):
        replay.read(_events(stream), stream, FOREVER, are_lines=True)
    return replay


def _events(stream: int) -> RawRecords:
    """Makes two requests of one user, each with two ads that are shown, of which one is clicked."""

    def events() -> Iterator[dict[str, object]]:
        for request in range(2):
            ids = {"request_id": request, "user_id": "u", "timestamp": 1_700_000_000 + 10 * request + stream}
            if stream == REQUESTS:
                yield ids | {"ads": [{"ad_id": 0}, {"ad_id": 1}]}
            else:
                yield from (ids | {"ad_id": ad} for ad in range(3 - stream))

    return RawRecords.of([orjson.dumps(event) for event in events()])
