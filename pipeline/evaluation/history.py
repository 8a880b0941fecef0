"""A log that has been parsed and joined once, and that any number of models can then learn from."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from pipeline.config.targets import DEFAULT_TARGET
from pipeline.evaluation.shards import Shards
from pipeline.evaluation.shown_ads import SHOWN, shown_ads
from pipeline.formats.container import take_rows
from pipeline.model.learner import Learner, ModelSpec
from pipeline.model.metrics import Quality, measure
from pipeline.model.outage import Unlearned
from pipeline.model.state import ModelState
from pipeline.native.kernels import Array
from pipeline.times import FOREVER
from pipeline.training.scoreboard import find
from pipeline.types.ads import WORD
from pipeline.types.counts import Counts
from pipeline.types.instances import NEGATIVE, POSITIVE, SERVED, Instances

_NUMBER = np.dtype(np.float64)
_MOST_THREADS = 4
"""Each holds a model."""
_UNSCORED_SHARE_OF_WARMUP = 1 / 4


class PerAd:
    """A value for each shown ad."""

    def __init__(self, shown: Shards, values: Shards) -> None:
        self._shown, self.shards = shown, values

    @cached_property
    def whole(self) -> Array:
        """In memory, in the order that the ads were shown."""
        whole = np.empty(self.shards.size, self.shards.row_type)
        for shard in range(self.shards.count):
            whole.put(self._shown[shard]["number"], self.shards[shard])
        return whole


class Predicted(NamedTuple):
    answers: PerAd
    """What the model answered at each ad's request."""
    checksum: str | None
    """Of the final weights, unless it was not asked for."""
    unlearned: Unlearned

    @property
    def pctr(self) -> Array:
        return self.answers.whole


class ScoredShard(NamedTuple):
    """The ads of one shard that were requested after the warm-up."""

    pctrs: list[Array]
    clicked: Array
    request: Array
    user: Array


class _Pupil:
    def __init__(self, spec: ModelSpec, shards: int, prior: ModelState | None = None) -> None:
        self.learner, self.answers = Learner(spec, prior), Shards(shards, _NUMBER)

    def learn(self, instances: Instances) -> None:
        used, predictions = self.learner.learn(instances)
        served = used["kind"] == SERVED
        self.answers.add(predictions[served], used["request"][served])


class History:
    """What it knows of each shown ad is on disk, and the instances stay wherever `batches` finds them.

    `scored_parts` goes through the ads in bounded memory. `shown`, `scored`, `labels` and `pctr` hold them all at once.
    """

    def __init__(
        self,
        first_pass: Iterable[Instances],
        batches: Callable[[], Iterable[Instances]],
        *,
        start_ms: int,
        scored_from_ms: int,
        counts: Counts,
        end_ms: int = FOREVER,
        specs: Sequence[ModelSpec] = (),
        shards: int = 1,
    ) -> None:
        """Both give the same stretches of the learning order. `recipes` learn from the first pass, as it goes by.

        `start_ms` and `end_ms` are the times of the first and the last request, but for strays.
        """
        self.batches, self.start_ms, self.scored_from_ms, self.counts = batches, start_ms, scored_from_ms, counts
        self.end_ms = end_ms
        pupils = {spec: _Pupil(spec, shards) for spec in specs}
        served, self._shown, self._shown_among_served = (
            Shards(shards, WORD),
            Shards(shards, SHOWN),
            Shards(shards, WORD),
        )
        self._clicked: dict[int, Shards] = defaultdict(lambda: Shards(shards, WORD))
        for instances in first_pass:
            rows = _unlabelled(instances)
            is_served = rows["kind"] == SERVED
            served.add(rows["key"][is_served], rows["request"][is_served])
            shown = shown_ads(take_rows(rows, ~is_served), instances.heap, self.size)
            self._shown.add(shown, shown["request"])
            clicks = take_rows(instances.rows, instances.rows["kind"] == POSITIVE)
            for target in set(clicks["target"].tolist()):
                own = take_rows(clicks, clicks["target"] == target)
                self._clicked[target].add(own["key"], own["request"])
            for pupil in pupils.values():
                pupil.learn(instances)
        for shard in range(shards):
            self._shown_among_served.put(shard, find(served[shard], self._shown[shard]["key"]))
        self._predicted = {spec: self._predicted_by(pupil) for spec, pupil in pupils.items()}
        self._labels: dict[int, PerAd] = {}
        self._spares: dict[int, list[ModelState]] = defaultdict(list)

    @property
    def size(self) -> int:
        """How many ads were shown, warm-up included."""
        return self._shown.size

    @cached_property
    def shown(self) -> Array:
        """A row for each, in the order that they were shown."""
        return PerAd(self._shown, self._shown).whole

    @cached_property
    def scored(self) -> Array:
        """Which of them were requested after the warm-up."""
        scored: Array = self.shown["request_time"] >= self.scored_from_ms
        return scored

    def labels(self, target: int = DEFAULT_TARGET) -> Array:
        """Whether each shown ad was ever clicked. `target` is a spec's `learning.target`."""
        return self._labels_for(target).whole

    def per_ad(self, values_of: Callable[[int, Array], Array], row_type: np.dtype[Any] = _NUMBER) -> PerAd:
        """`values_of` is given each shard's number and its rows of `shown`."""
        values = Shards(self._shown.count, row_type)
        for shard in range(values.count):
            values.put(shard, values_of(shard, self._shown[shard]))
        return PerAd(self._shown, values)

    def scored_parts(self, target: int, *predictions: PerAd) -> Iterator[ScoredShard]:
        """Without the ads for which any of the predictions is NaN."""
        for shard in range(self._shown.count):
            shown, pctrs = self._shown[shard], [each.shards[shard] for each in predictions]
            kept = (shown["request_time"] >= self.scored_from_ms) & ~np.isnan(sum(pctrs))
            clicked = self._labels_for(target).shards[shard]
            yield ScoredShard(
                [pctr[kept] for pctr in pctrs], clicked[kept], shown["request"][kept], shown["user"][kept]
            )

    def _labels_for(self, target: int) -> PerAd:
        def labels(shard: int, shown: Array) -> Array:
            clicked = np.zeros(len(shown), np.bool_)
            clicked[find(shown["key"], self._clicked[target][shard])] = True
            return clicked

        if target not in self._labels:
            self._labels[target] = self.per_ad(labels, np.dtype(np.bool_))
        return self._labels[target]

    def _spare_prior(self, bits: int) -> ModelState | None:
        """Clearing a used model is several times quicker than having the system map and clear a new one."""
        try:
            return self._spares[bits].pop().cleared()
        except IndexError:
            return None

    def _predicted_by(self, pupil: _Pupil, *, with_checksum: bool = True) -> Predicted:
        """Every target has the same SERVED rows in the same order, so one index suits all models."""
        answers = self.per_ad(lambda shard, _: pupil.answers[shard][self._shown_among_served[shard]])
        model, learning = pupil.learner.model, pupil.learner.spec.learning
        return Predicted(
            answers, model.checksum() if with_checksum else None, Unlearned.of(model, learning.waits_for_labels)
        )

    def quality(self, pctr: Array, target: int = DEFAULT_TARGET) -> Quality:
        """Of predictions for all the shown ads, on those after the warm-up."""
        return measure(pctr[self.scored], self.labels(target)[self.scored], self.shown["request"][self.scored])

    def predict(self, spec: ModelSpec) -> Predicted:
        """Its target must be that of a model in the settings that the log was joined under."""
        return self.predict_all([spec])[0]

    def predict_all(
        self,
        specs: Sequence[ModelSpec],
        advance: Callable[[float], None] = lambda _: None,
        *,
        with_checksums: bool = True,
    ) -> list[Predicted]:
        """Learns several side by side. `advance` is told of 1 for each spec that is done.

        A checksum reads the whole model, which can cost more than learning a warm-up does.
        """
        abandoned = Event()

        def predict(spec: ModelSpec) -> Predicted:
            if spec in self._predicted:
                return self._predicted[spec]
            pupil = _Pupil(spec, self._shown.count, self._spare_prior(spec.features.bits))
            for instances in self.batches():
                if abandoned.is_set():
                    raise InterruptedError
                pupil.learn(instances)
            predicted = self._predicted_by(pupil, with_checksum=with_checksums)
            self._spares[spec.features.bits].append(pupil.learner.model)
            return predicted

        results = []
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            try:
                for result in pool.map(predict, specs):
                    results.append(result)
                    advance(1)
            finally:
                abandoned.set()
        return results

    def ads(self) -> Iterator[tuple[Array, Array]]:
        """Heaps, each with places in it. One after another, the places are the ads of `shown`."""
        for instances in self.batches():
            rows = _unlabelled(instances)
            yield instances.heap, rows["place"][rows["kind"] == NEGATIVE].astype(np.int64)

    def warmup(self) -> History:
        """Just what was known when the warm-up ended: no later instance, and no later label.

        The first quarter of its ads are not scored, or tuning would favour whatever starts fastest from nothing.
        """

        def batches() -> Iterator[Instances]:
            for instances in self.batches():
                known = instances.rows["time"] < self.scored_from_ms
                if not known.all():
                    yield Instances(take_rows(instances.rows, known), instances.heap)
                    return
                yield instances

        warmup = History(batches(), batches, start_ms=self.start_ms, scored_from_ms=self.start_ms, counts=Counts())
        warmup._spares = self._spares
        if len(times := warmup.shown["request_time"]):
            warmup.scored_from_ms = int(np.quantile(times, _UNSCORED_SHARE_OF_WARMUP))
        return warmup


def _unlabelled(instances: Instances) -> Array:
    """The SERVED and NEGATIVE rows, which are the same for every target, in order."""
    wanted = (instances.rows["kind"] <= NEGATIVE) & (instances.rows["target"] == DEFAULT_TARGET)
    return Instances(take_rows(instances.rows, wanted), instances.heap).in_learning_order().rows
