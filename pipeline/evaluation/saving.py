"""Trains a model on a history, as a version that the live trainer can resume from."""

from collections.abc import Iterable

from msgspec.structs import replace

from pipeline.config.settings import Settings
from pipeline.config.targets import DEFAULT_TARGET
from pipeline.evaluation.history import History
from pipeline.model.learner import ModelSpec
from pipeline.system.progress import Advance, ignore
from pipeline.times import now_ms
from pipeline.training.instance_filter import InstanceFilter, LearnedRange, TimeRange, within_time
from pipeline.training.trainer import Trainer
from pipeline.training.versions import LoadedModel
from pipeline.types.instances import NEGATIVE


def trained_on(
    history: History,
    settings: Settings,
    name: str,
    skipped: Iterable[TimeRange],
    advance: Advance = ignore,
) -> LoadedModel:
    """`skipped` has the time ranges that the history left out. `advance` counts the shown ads that are learned."""
    trainer = Trainer(settings, name, LoadedModel(ModelSpec.of(settings, name)))
    first_ms, request_ms, time_ms = within_time(history.start_ms), within_time(history.end_ms), 0
    for instances in history.batches():
        if len(rows := instances.rows):
            trainer.step(instances)
            time_ms = int(rows["time"].max(initial=time_ms, where=rows["request_time"] <= request_ms))
            advance(int(((rows["kind"] == NEGATIVE) & (rows["target"] == DEFAULT_TARGET)).sum()))
    version = trainer.publish(0)
    instance_filter = InstanceFilter(learned=LearnedRange(time_ms, request_ms, first_ms)).skipping(skipped)
    return LoadedModel.of(
        version._replace(manifest=replace(version.manifest, instance_filter=instance_filter, published_ms=now_ms()))
    )
