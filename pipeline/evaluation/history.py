"""Holds a log that has been parsed and joined once, so that any number of models can learn from it."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from pipeline.config.targets import DEFAULT_TARGET
from pipeline.evaluation.shards import Shards
from pipeline.formats.container import record_type, take_rows
from pipeline.model.learner import Learner, ModelSpec
from pipeline.model.matching import Matcher, outcome_rows
from pipeline.model.metrics import Quality, measure
from pipeline.model.outage import Unlearned
from pipeline.model.tables import State
from pipeline.native.kernels import Array
from pipeline.system.progress import Advance, ignore
from pipeline.times import FOREVER
from pipeline.types.ads import WORD, amounts_of, text_hashes
from pipeline.types.counts import Counts
from pipeline.types.instances import NEGATIVE, SERVED, Instances

_SHOWN = record_type(number="i8", key="i8", request="i8", request_time="i8", user="i8", pctr="f8")
"""`number` counts ads as they are shown. `request` and `user` are hashes. `pctr` is what the ad carried, or NaN."""
_NUMBER = np.dtype(np.float64)
_MOST_THREADS = 4
"""Each thread holds a model in memory."""
_UNSCORED_SHARE_OF_WARMUP = 1 / 4


class PerAd:
    """Holds a value for each shown ad, sharded in the same way as the ads."""

    def __init__(self, shown: Shards, values: Shards) -> None:
        self._shown, self.shards = shown, values

    @cached_property
    def whole(self) -> Array:
        """Returns all the values in memory, in the order that the ads were shown."""
        whole = np.empty(self.shards.size, self.shards.row_type)
        for shard in range(self.shards.count):
            whole.put(self._shown[shard]["number"], self.shards[shard])
        return whole


class Predicted(NamedTuple):
    predictions: PerAd
    """What the model predicted at each ad's request."""
    checksum: str | None
    """The checksum of the final weights, if it was asked for."""
    unlearned: Unlearned

    @property
    def pctr(self) -> Array:
        return self.predictions.whole


class ScoredShard(NamedTuple):
    """The ads of one shard that were requested after the warm-up."""

    pctrs: list[Array]
    clicked: Array
    request: Array
    user: Array


class _Recorder:
    """Trains a learner, and records its prediction for each served ad."""

    def __init__(self, spec: ModelSpec, shards: int, prior: State | None = None) -> None:
        self.learner, self.predictions = Learner(spec, prior), Shards(shards, _NUMBER)

    def learn(self, instances: Instances) -> None:
        used, predictions = self.learner.learn(instances)
        served = used["kind"] == SERVED
        self.predictions.add(predictions[served], used["request"][served])


class History:
    """Keeps a row for each shown ad on disk. The instances stay wherever `batches` reads them from.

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
        """`first_pass` and `batches()` yield the same batches. The models in `specs` learn during the first pass.

        `start_ms` and `end_ms` are the times of the first and the last request, ignoring outliers.
        """
        self.batches, self.start_ms, self.scored_from_ms, self.counts = batches, start_ms, scored_from_ms, counts
        self.end_ms = end_ms
        recorders = {spec: _Recorder(spec, shards) for spec in specs}
        self._shown, self._matcher = Shards(shards, _SHOWN), Matcher(partial(Shards, shards), record_type(key="i8"))
        for instances in first_pass:
            rows = _outcomes(instances)
            self._matcher.add(rows)
            shown = _shown_ads(take_rows(rows, rows["kind"] == NEGATIVE), instances.heap, self.size)
            self._shown.add(shown, shown["request"])
            for recorder in recorders.values():
                recorder.learn(instances)
        self._served_indices = self.per_ad(lambda shard, _: self._matcher.shown(shard), WORD).shards
        self._predicted = {spec: self._predicted_by(recorder) for spec, recorder in recorders.items()}
        self._labels: dict[int, PerAd] = {}
        self._spares: dict[tuple[type[State], int], list[State]] = defaultdict(list)

    @property
    def size(self) -> int:
        """Returns how many ads were shown, including the warm-up."""
        return self._shown.size

    @cached_property
    def shown(self) -> Array:
        """Returns a row for each shown ad, in the order that they were shown."""
        return PerAd(self._shown, self._shown).whole

    @cached_property
    def scored(self) -> Array:
        """Returns whether each shown ad was requested after the warm-up."""
        scored: Array = self.shown["request_time"] >= self.scored_from_ms
        return scored

    def labels(self, target: int = DEFAULT_TARGET) -> Array:
        """Returns whether each shown ad was ever clicked. `target` is a spec's `learning.target`."""
        return self._labels_for(target).whole

    def per_ad(self, values_of: Callable[[int, Array], Array], row_type: np.dtype[Any] = _NUMBER) -> PerAd:
        """Computes a value for each shown ad. `values_of` takes a shard's number and its rows of `shown`."""
        values = Shards(self._shown.count, row_type)
        for shard in range(values.count):
            shown = self._shown[shard]
            values.add(values_of(shard, shown), shown["request"])
        return PerAd(self._shown, values)

    def scored_parts(self, target: int, *predictions: PerAd) -> Iterator[ScoredShard]:
        """Yields the scored ads of each shard, except those for which any of the predictions is NaN."""
        for shard in range(self._shown.count):
            shown, pctrs = self._shown[shard], [each.shards[shard] for each in predictions]
            kept = (shown["request_time"] >= self.scored_from_ms) & ~np.isnan(sum(pctrs))
            clicked = self._labels_for(target).shards[shard]
            yield ScoredShard(
                [pctr[kept] for pctr in pctrs], clicked[kept], shown["request"][kept], shown["user"][kept]
            )

    def _labels_for(self, target: int) -> PerAd:
        if target not in self._labels:
            self._labels[target] = self._of_shown(partial(self._matcher.clicked, target=target), np.dtype(np.bool_))
        return self._labels[target]

    def _of_shown(self, of_served: Callable[[int], Array], row_type: np.dtype[Any]) -> PerAd:
        """Selects the shown ads' values. One index serves all targets, whose SERVED rows are in the same order."""
        return self.per_ad(lambda shard, _: of_served(shard)[self._served_indices[shard]], row_type)

    def _spare_prior(self, spec: ModelSpec) -> State | None:
        """Reuses a finished model, since clearing one is several times quicker than allocating another."""
        try:
            return self._spares[spec.state_kind].pop().cleared()
        except IndexError:
            return None

    def _predicted_by(self, recorder: _Recorder, *, with_checksum: bool = True) -> Predicted:
        predictions = self._of_shown(recorder.predictions.__getitem__, _NUMBER)
        model, learning = recorder.learner.model, recorder.learner.spec.learning
        return Predicted(
            predictions, model.checksum() if with_checksum else None, Unlearned.of(model, learning.waits_for_labels)
        )

    def quality(self, pctr: Array, target: int = DEFAULT_TARGET) -> Quality:
        """Takes a prediction for every shown ad, and measures those after the warm-up."""
        return measure(pctr[self.scored], self.labels(target)[self.scored], self.shown["request"][self.scored])

    def predict(self, spec: ModelSpec) -> Predicted:
        """Runs one model. Its target must be one of those that the log was joined for."""
        return self.predict_all([spec])[0]

    def predict_all(
        self,
        specs: Sequence[ModelSpec],
        advance: Advance = ignore,
        *,
        with_checksums: bool = True,
    ) -> list[Predicted]:
        """Runs several models in parallel. `advance` is called with 1 for each that is done.

        Checksums are optional because one reads the whole model, which can cost more than learning a warm-up does.
        """
        abandoned = Event()

        def predict(spec: ModelSpec) -> Predicted:
            if spec in self._predicted:
                return self._predicted[spec]
            recorder = _Recorder(spec, self._shown.count, self._spare_prior(spec))
            for instances in self.batches():
                if abandoned.is_set():
                    raise InterruptedError
                recorder.learn(instances)
            predicted = self._predicted_by(recorder, with_checksum=with_checksums)
            self._spares[spec.state_kind].append(recorder.learner.model)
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
        """Yields each batch's heap and the places of its shown ads, in the order of `shown`."""
        for instances in self.batches():
            rows = _outcomes(instances)
            yield instances.heap, rows["place"][rows["kind"] == NEGATIVE].astype(np.int64)

    def warmup(self) -> History:
        """Returns the history as it stood when the warm-up ended, with no later instance and no later label.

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


def _outcomes(instances: Instances) -> Array:
    return Instances(outcome_rows(instances.rows), instances.heap).in_learning_order().rows


def _shown_ads(negatives: Array, heap: Array, first: int) -> Array:
    shown = np.empty(len(negatives), _SHOWN)
    shown["number"] = np.arange(first, first + len(shown))
    for name in "key", "request", "request_time":
        shown[name] = negatives[name]
    shown["user"] = text_hashes(heap, negatives["place"], "user_id")
    shown["pctr"] = amounts_of(heap, negatives["place"], "pctr")
    return shown
