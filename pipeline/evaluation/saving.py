"""The model that a history gives, as a version that the live trainer can go on from."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from pipeline.evaluation.history import History
from pipeline.evaluation.warmup import Span
from pipeline.instances import NEGATIVE, SERVED
from pipeline.model.learner import Recipe
from pipeline.model.sieve import Learned, Sieve, Stretch, within_time
from pipeline.model.versions import Loaded
from pipeline.settings import Settings
from pipeline.stages.train import Trainer
from pipeline.targets import DEFAULT_TARGET
from pipeline.times import now_ms


def trained_on(
    history: History,
    settings: Settings,
    name: str,
    skipped: Iterable[Stretch],
    advance: Callable[[float], None] = lambda _: None,
) -> Loaded:
    """`skipped` is what the history left out. `advance` is told of the shown ads learned."""
    trainer = Trainer(settings, name, Loaded(Recipe.of(settings, name)))
    time_ms, requests = 0, Span()
    for instances in history.batches():
        if len(rows := instances.rows):
            trainer.step(instances)
            time_ms = int(rows["time"].max(initial=time_ms))
            requests.add(rows["request_time"][rows["kind"] == SERVED])
            advance(int(((rows["kind"] == NEGATIVE) & (rows["target"] == DEFAULT_TARGET)).sum()))
    version = trainer.publish(0)
    first_ms, request_ms = map(within_time, requests.ends_ms)
    learned = Learned(min(time_ms, request_ms + settings.join.label_window), request_ms, first_ms)
    sieve = Sieve(learned=learned).skipping(skipped)
    return Loaded.of(version._replace(manifest=replace(version.manifest, sieve=sieve, published_ms=now_ms())))
