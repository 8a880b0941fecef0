"""A log that has been parsed and joined once, and that any number of models can then learn from."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

import numpy as np

from pipeline.ads import WORD
from pipeline.counts import Counts
from pipeline.evaluation.shown import SHOWN, shown_ads
from pipeline.instances import NEGATIVE, POSITIVE, SERVED, Instances
from pipeline.kernels import Array
from pipeline.model.learner import Learner, Recipe
from pipeline.model.metrics import Quality, measure
from pipeline.model.outage import Unlearned
from pipeline.model.scoreboard import find
from pipeline.model.state import checksum
from pipeline.packing import join_rows, take_rows
from pipeline.targets import DEFAULT_TARGET

_MOST_THREADS = 4
"""Each holds a model."""
_UNSCORED_SHARE_OF_WARMUP = 1 / 4


class Predicted(NamedTuple):
    pctr: Array
    """For each row of `History.shown`, what the model answered at the ad's request."""
    checksum: str | None
    """Of the final weights, unless it was not asked for."""
    unlearned: Unlearned


class _Pupil:
    def __init__(self, recipe: Recipe) -> None:
        self._learner = Learner(recipe)
        self._answers: list[Array] = [np.empty(0)]

    def learn(self, instances: Instances) -> None:
        used, predictions = self._learner.learn(instances)
        self._answers.append(predictions[used["kind"] == SERVED])

    def predicted(self, shown_among_served: Array, *, with_checksum: bool = True) -> Predicted:
        """Every target has the same SERVED rows in the same order, so one index suits all models."""
        model, pctr = self._learner.model, np.concatenate(self._answers)[shown_among_served]
        unlearned = Unlearned.of(model, self._learner.recipe.learning.skips_outages)
        return Predicted(pctr, checksum(model.digest()) if with_checksum else None, unlearned)


class History:
    """Memory holds some 50 bytes for each shown ad. The instances themselves stay wherever `batches` finds them."""

    def __init__(
        self,
        first_pass: Iterable[Instances],
        batches: Callable[[], Iterable[Instances]],
        *,
        start_ms: int,
        scored_from_ms: int,
        counts: Counts,
        recipes: Sequence[Recipe] = (),
    ) -> None:
        """Both give the same stretches of the learning order. `recipes` learn from the first pass, as it goes by."""
        self.batches, self.start_ms, self.scored_from_ms, self.counts = batches, start_ms, scored_from_ms, counts
        pupils = {recipe: _Pupil(recipe) for recipe in recipes}
        served: list[Array] = []
        shown: list[Array] = []
        self._clicked: dict[int, list[Array]] = defaultdict(list)
        for instances in first_pass:
            rows = _unlabelled(instances)
            served.append(rows["key"][rows["kind"] == SERVED])
            shown.append(shown_ads(take_rows(rows, rows["kind"] == NEGATIVE), instances.heap))
            clicks = take_rows(instances.rows, instances.rows["kind"] == POSITIVE)
            for target in set(clicks["target"].tolist()):
                self._clicked[target].append(clicks["key"][clicks["target"] == target])
            for pupil in pupils.values():
                pupil.learn(instances)
        self.shown = join_rows(shown, SHOWN)
        """A row for each shown ad, warm-up included, in the order that they were shown."""
        self.scored: Array = self.shown["request_time"] >= scored_from_ms
        """Which of them were requested after the warm-up."""
        self._shown_among_served = find(join_rows(served, WORD), self.shown["key"])
        self._predicted = {recipe: pupil.predicted(self._shown_among_served) for recipe, pupil in pupils.items()}
        self._labels: dict[int, Array] = {}

    def labels(self, target: int = DEFAULT_TARGET) -> Array:
        """Whether each shown ad was ever clicked. `target` is a recipe's `learning.target`."""
        if target not in self._labels:
            labels = np.zeros(len(self.shown), np.bool_)
            labels[find(self.shown["key"], join_rows(self._clicked[target], WORD))] = True
            self._labels[target] = labels
        return self._labels[target]

    def quality(self, pctr: Array, target: int = DEFAULT_TARGET) -> Quality:
        """Of predictions for all the shown ads, on those after the warm-up."""
        return measure(pctr[self.scored], self.labels(target)[self.scored], self.shown["request"][self.scored])

    def predict(self, recipe: Recipe) -> Predicted:
        """Its target must be that of a model in the settings that the log was joined under."""
        return self.predict_all([recipe])[0]

    def predict_all(
        self,
        recipes: Sequence[Recipe],
        advance: Callable[[float], None] = lambda _: None,
        *,
        with_checksums: bool = True,
    ) -> list[Predicted]:
        """Learns several side by side. `advance` is told of 1 for each recipe that is done.

        A checksum reads the whole model, which can cost more than learning a warm-up does.
        """
        abandoned = Event()

        def predict(recipe: Recipe) -> Predicted:
            if recipe in self._predicted:
                return self._predicted[recipe]
            pupil = _Pupil(recipe)
            for instances in self.batches():
                if abandoned.is_set():
                    raise InterruptedError
                pupil.learn(instances)
            return pupil.predicted(self._shown_among_served, with_checksum=with_checksums)

        results = []
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            try:
                for result in pool.map(predict, recipes):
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

    def warmup(self) -> "History":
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
        if len(times := warmup.shown["request_time"]):
            warmup.scored_from_ms = int(np.quantile(times, _UNSCORED_SHARE_OF_WARMUP))
            warmup.scored = times >= warmup.scored_from_ms
        return warmup


def _unlabelled(instances: Instances) -> Array:
    """The SERVED and NEGATIVE rows, which are the same for every target, in order."""
    wanted = (instances.rows["kind"] <= NEGATIVE) & (instances.rows["target"] == DEFAULT_TARGET)
    return Instances(take_rows(instances.rows, wanted), instances.heap).in_learning_order().rows
