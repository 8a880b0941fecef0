"""The model that a history gives, as a version that the live trainer can go on from."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from pipeline.config.settings import Settings
from pipeline.config.targets import DEFAULT_TARGET
from pipeline.evaluation.history import History
from pipeline.model.learner import Recipe
from pipeline.times import now_ms
from pipeline.training.instance_filter import Learned, Sieve, Stretch, within_time
from pipeline.training.trainer import Trainer
from pipeline.training.versions import Loaded
from pipeline.types.instances import NEGATIVE


def trained_on(
    history: History,
    settings: Settings,
    name: str,
    skipped: Iterable[Stretch],
    advance: Callable[[float], None] = lambda _: None,
) -> Loaded:
    """`skipped` is what the history left out. `advance` is told of the shown ads learned."""
    trainer = Trainer(settings, name, Loaded(Recipe.of(settings, name)))
    first_ms, request_ms, time_ms = within_time(history.start_ms), within_time(history.end_ms), 0
    for instances in history.batches():
        if len(rows := instances.rows):
            trainer.step(instances)
            time_ms = int(rows["time"].max(initial=time_ms, where=rows["request_time"] <= request_ms))
            advance(int(((rows["kind"] == NEGATIVE) & (rows["target"] == DEFAULT_TARGET)).sum()))
    version = trainer.publish(0)
    sieve = Sieve(learned=Learned(time_ms, request_ms, first_ms)).skipping(skipped)
    return Loaded.of(version._replace(manifest=replace(version.manifest, sieve=sieve, published_ms=now_ms())))
