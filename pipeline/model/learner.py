"""Runs a model over many instances or ads, one cache-sized buffer of features at a time."""

from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from pipeline.config.settings import Settings
from pipeline.errors import PctrError
from pipeline.features.expand import Examples, expand
from pipeline.features.fields import Fields
from pipeline.features.plan import FeaturePlan
from pipeline.features.settings import FeatureSettings
from pipeline.features.word_vectors import NO_VECTORS, LoadedName, Vectors
from pipeline.model.journal import Journal, touch_coordinates
from pipeline.model.labels import schedule
from pipeline.model.methods import METHODS, Hyperparameters
from pipeline.model.outage import watch
from pipeline.model.pending import PendingQueue
from pipeline.model.state import ModelState
from pipeline.model.tables import Arrays, Sparse, State
from pipeline.native.kernels import Array
from pipeline.types.ads import NO_AD
from pipeline.types.instances import SERVED, Instances, places_of


class ModelSpec(NamedTuple):
    features: FeatureSettings
    learning: Hyperparameters
    vectors: Vectors = NO_VECTORS

    @classmethod
    def of(cls, settings: Settings, name: str) -> ModelSpec:
        """If the model names word vectors, the settings must come from `storage.word_vectors.ready_to_learn`."""
        source = settings.models[name].word_vectors
        if not source:
            return cls.for_prior(settings, name)
        if not isinstance(source, LoadedName):
            raise PctrError(f"models.{name}.word_vectors has not been loaded. Set it in the config, or with --set.")
        return cls(
            FeatureSettings.of(settings, name, source.vectors.digest),
            Hyperparameters.of(settings, name),
            source.vectors,
        )

    @classmethod
    def for_prior(cls, settings: Settings, name: str) -> ModelSpec:
        """Leaves out the word vectors, which make no difference until something has been learned."""
        return cls(FeatureSettings.of(settings, name), Hyperparameters.of(settings, name))

    @property
    def state_kind(self) -> tuple[type[State], int]:
        """Models that agree on this have arrays of the same types and sizes."""
        return METHODS[self.learning.method].state, self.features.bits


class Learner:
    def __init__(self, spec: ModelSpec, model: State | None = None, pending: PendingQueue | None = None) -> None:
        """Starts from the prior, unless it is given a state."""
        self._plan, self._method = FeaturePlan.of(spec.features, spec.vectors), METHODS[spec.learning.method]
        self.spec, self.pending = spec, pending or PendingQueue()
        self.model = model or self._method.state.prior(spec.features.bits)
        tables = self.model.tables().items()
        self._indexed_by_features = [name for name, t in tables if isinstance(t, Sparse) and t.indexed_by_features]
        self._no_journal = dict.fromkeys(self.model.sparse(), np.empty(0, np.uint64))

    def learn(self, instances: Instances, journal: Journal | None = None) -> tuple[Array, Array]:
        """Learns all the instances of one range of the learning order, which must not end within an instant.

        They may come in any order. Returns the model's own rows, in order, and a prediction for each SERVED one.
        """
        used = Instances(self.spec.learning.narrowed(instances.rows), instances.heap).in_learning_order()
        touched = journal.touched if journal else self._no_journal
        if not self._method.waits_for_labels:
            watch(self.model.totals, used.rows)
            return used.rows, self._learn_rows(*used, touched)
        updates = schedule(cast(ModelState, self.model), self.pending, used, touched["weights"])
        answers, predictions = self._learn_rows(updates, self.pending.heap, touched), np.full(len(used.rows), np.nan)
        predictions[used.rows["kind"] == SERVED] = answers[updates["kind"] == SERVED]
        return used.rows, predictions

    def _learn_rows(self, ordered: Array, heap: Array, touched: Arrays) -> Array:
        examples, predictions = Examples.empty(), np.full(len(ordered), np.nan)
        bitmaps = [touched[name] for name in self._indexed_by_features if len(touched[name])]
        for rows, coordinates in self._expanded(heap, places_of(ordered), examples):
            for bitmap in bitmaps:
                touch_coordinates(bitmap, examples.coordinates[:coordinates])
            self._method.learn(self.model, examples, ordered[rows], self.spec.learning, predictions[rows], touched)
        return predictions

    def predict(self, heap: Array, places: Array) -> Array:
        examples, predictions = Examples.empty(), np.empty(len(places))
        for rows, _ in self._expanded(heap, np.column_stack([places, np.full(len(places), NO_AD)]), examples):
            self._method.predict(self.model, examples, self.spec.learning, predictions[rows])
        return predictions

    def contributions(self, heap: Array, place: int) -> tuple[float, dict[tuple[int, int, int], float]]:
        """Returns an ad's log odds with no features, and what each family, by its kind and two fields, adds to them.

        It predicts from one more family at a time, so it suits any method, and the parts always add up to the whole.
        """
        examples = Examples.empty(with_origins=True)
        ((_, count),) = self._expanded(heap, np.array([[place, NO_AD]]), examples)
        origins = np.column_stack([examples.origins[column][:count] for column in ("kind", "first", "second")])
        families, which, sizes = np.unique(origins, axis=0, return_inverse=True, return_counts=True)
        examples.coordinates[:count] = examples.coordinates[np.argsort(which.reshape(-1), kind="stable")]
        spans, predictions = np.zeros((len(families) + 1, 2, 2), np.int64), np.empty(len(families) + 1)
        spans[1:, 0, 1] = np.cumsum(sizes)
        self._method.predict(self.model, examples._replace(spans=spans), self.spec.learning, predictions)
        log_odds = np.log(predictions) - np.log1p(-predictions)
        return float(log_odds[0]), dict(zip(map(tuple, families.tolist()), np.diff(log_odds).tolist(), strict=True))

    def _expanded(self, heap: Array, places: Array, examples: Examples) -> Iterator[tuple[slice, int]]:
        done, fields = 0, Fields.empty()
        while done < len(places):
            rows, coordinates = expand(heap, places[done:], self._plan, fields, examples)
            yield slice(done, done + rows), coordinates
            done += rows
